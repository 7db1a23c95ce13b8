"""Making concurrent calls reach the app in the same order on every run.

An answer reaches the app in steps: its head, each frame, and its end. Three things order them.

Callers
    Which of five threads sends its request first is chance, but the order in which the app started
    them is not. So a caller is named by that order: `main.2` is the third that the test started to
    run some function, and `main.2.0` is the first that `main.2` started. Equal requests are told
    apart by these names.

Turns
    When two answers end a moment apart, the code that got the first may still be parsing it while
    the second overtakes it. The app would then see an order that was never recorded. So the call
    that made the latest step has the turn, while recording and replaying alike, and the next step
    waits until that call's caller has come back for more, has finished, or is idle. A thread that
    has just started others gets to become idle too. Otherwise several could finish before it
    begins to wait for them, and it would take their results in no fixed order. Every such wait is
    short and has a limit, so nothing can deadlock.

The schedule
    A replayed step is held back until those that were recorded before it have been given. It waits
    for order and never for time, so a replay is as fast as the app. If the step that is due doesn't
    come, because the app has changed, it is passed over once the waiting call has waited as long as
    it took live.

A session has one `Timeline`, and each of its calls a `Delivery`, which notes the time of each step.
"""

import itertools
import sys
import threading
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

import msgspec

from pytest_cassette_llm._real import real_seconds
from pytest_cassette_llm.cassette.model import Exchange, Timing
from pytest_cassette_llm.recorder.clock import Clock, Waiter, new_waiter

# A task that starts its successor has ever more ancestors, so only the nearest are remembered.
_MOST_ANCESTORS = 32
_LONGEST_NAME = 64

_LOOP_TURNS = 30  # An answer climbs from the transport to the code that awaits it in about ten.
_LOOK_INTERVAL = 0.001
_IDLE_AFTER = 0.025  # A busy machine may pause a thread for less than this.
_LONGEST_TURN = 0.5
_AFTER_A_THREAD = 0.003  # Whoever waits for a finished thread wakes up and sees that it came first.
_LEAST_PATIENCE = 0.5  # A local server may answer sooner than a busy machine starts a thread.
_RIVALS = 64  # A call is compared with this many callers, so that the work is linear.

_caller_ids = itertools.count()


class Caller:
    """A thread, a task or an executor job. With no arguments, the code that opened the session."""

    def __init__(self, parent: "Caller | None" = None, number: int = 0, started: int = 0) -> None:
        self.name: str = f"{_shortened(parent.name)}.{number}" if parent else "main"
        self.root: Caller = parent.root if parent else self
        self.started = started
        self.started_from = threading.get_ident()
        self.sure_name: str = f"{_shortened(parent.sure_name)}.{number}" if parent else "main"
        """The name without what is chance in it."""
        self._was_seen_to_start = True
        self.given_up_at: int | None = None
        """When the app stopped waiting for this job, which can't be cancelled and runs on."""
        self._id = next(_caller_ids)
        self._ancestors: tuple[int, ...] = ()
        if parent:
            self._ancestors = (parent._id, *parent._ancestors[: _MOST_ANCESTORS - 1])
        self._runners: dict[int, Caller | None] = {}
        self._borrowed: set[int] = set()
        self._counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def start_child(self, function: str, now: int) -> "Caller":
        """Return the caller for a new thread, task or job that will run `function`.

        Each function is counted apart, so that unrelated work doesn't change a caller's name.
        """
        return Caller(self, next(self._counters[function]), now)

    def borrow(self, thread: int) -> None:
        """Count the calls of a pool's thread as this task's own, since the task awaits them."""
        self._borrowed.add(thread)

    def as_run_by(self, runner: int, now: int) -> "Caller":
        """Return the caller for the thread or task that is making a call in this one's name.

        Greenlets start unseen, so many may come under one name. Each after the first becomes a
        caller of its own, and is numbered by when it arrives.
        """
        if runner in self._borrowed:
            return self
        if runner not in self._runners:
            child = None
            if self._runners:
                child = self.start_child("unseen", now)
                child.sure_name, child._was_seen_to_start = self.sure_name, False
            self._runners[runner] = child
        return self._runners[runner] or self

    def could_overtake(self, other: "Caller", *, sent: int, moment: int) -> bool:
        """Return whether this caller's call might have come before what `other` got at `moment`.

        It might if this caller was running by then. But a caller usually waits for those that it
        has started, so against them it counts only from when its call was `sent`. So does one whose
        start wasn't seen.
        """
        if other is self:
            return False
        is_an_ancestor = self is other.root or self._id in other._ancestors
        if is_an_ancestor or not self._was_seen_to_start:
            return sent < moment
        return self.started < moment


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{zlib.crc32(name.encode()):08x}"


class Timeline:
    """What the calls of one session share: a clock, the turn, and the tree of their callers."""

    def __init__(self, *, ordered: bool = True) -> None:
        """Without `ordered`, no step waits for another. That suits calls that are never stored."""
        self.clock = Clock()
        self.turns = _Turns(self.clock) if ordered else None
        self._main = Caller()

    def start_caller(self, parent: Caller | None, function: str, *, on_a_thread: bool) -> Caller:
        """Return the caller for a thread, a task or a job that `parent` is starting."""
        if on_a_thread and self.turns:
            self.turns.note_starter()
        return self._own(parent).start_child(function, self.clock.now())

    def job_finished(self) -> None:
        """Note that the running thread has finished an executor's job."""
        if self.turns:
            self.turns.job_finished()

    def give_up_on(self, job: Caller) -> None:
        job.given_up_at = self.clock.now()

    def begin(self, caller: Caller | None, *, sync: bool) -> "Delivery":
        """Return the delivery for a call that `caller` is making now."""
        waiter = new_waiter(sync=sync)
        caller = self._own(caller).as_run_by(waiter.runner, self.clock.now())
        return Delivery(self, caller, waiter, sync=sync)

    def _own(self, caller: Caller | None) -> Caller:
        # A thread or a task that was started before this session counts as its main caller.
        return caller if caller and caller.root is self._main else self._main


class Delivery:
    """The steps of one answer. Their times are in milliseconds after the call was sent."""

    def __init__(self, timeline: Timeline, caller: Caller, waiter: Waiter, *, sync: bool) -> None:
        self._clock = timeline.clock
        self._turns = timeline.turns
        self.caller = caller
        self.waiter = waiter
        self.sync = sync
        self.sent = self._clock.stamp(self)
        self._head: int | None = None
        self._frames: list[int] = []
        self._partial: list[int] = []
        self._latest = 0
        self._gave_up = False
        self.pause()

    @property
    def ended(self) -> int:
        """The time of the latest step, by the session's clock."""
        return self.sent + self._latest

    def elapsed(self) -> int:
        return self._clock.now() - self.sent

    def pause(self) -> None:
        """Let other calls go ahead, since this one has nothing to give yet."""
        if self._turns:
            self._turns.release(self.caller)

    async def step(self, not_before: int = 0) -> None:
        """Return when the app may be given the next step, and note the time."""
        if self._turns:
            self._latest = await self._turns.take(self) - self.sent
        if not self._turns or self._latest < not_before:
            self.note_step(not_before)

    def note_step(self, not_before: int = 0) -> None:
        """Note the time of a step. A WebSocket calls this directly, since it waits for no turn."""
        self._latest = self._clock.stamp(self, self.sent + not_before) - self.sent

    def was_the_head(self) -> None:
        self._head = self._latest

    def was_a_frame(self) -> None:
        self._frames.append(self._latest)
        self._partial = []

    def was_part_of_a_frame(self) -> None:
        """Note that the latest step gave bytes that end no frame, as a plain body's do."""
        self._partial = [self._latest]

    def give_up(self, not_before: int = 0) -> None:
        """Note that the app has cancelled the call, or has left it waiting."""
        self._gave_up = True
        if self._turns:
            self._turns.take_at_once(self)
        self.note_step(not_before)

    def resume(self) -> None:
        """Note that the app reads on after a wait that it cancelled."""
        self._gave_up = False

    def timing(self, frames: int) -> Timing:
        """Return the times so far, for an answer of this many frames."""
        # Frames that came but were never read are put after the end, so nothing waits for them.
        unread = [self._latest + 1] * frames
        times = (*self._frames, *self._partial, *unread)[:frames]
        given_up_at = self.caller.given_up_at
        paced = given_up_at is not None and self.sent <= given_up_at
        return Timing(self.sent, self._head, times, self._latest, self._gave_up, paced=paced)


def concurrent(deliveries: Sequence[Delivery]) -> set[Delivery]:
    """Return the calls that could have ended in another order."""
    found: set[Delivery] = set()
    later: dict[Caller, Delivery] = {}  # For each caller, its next call to end after this one.
    for delivery in sorted(deliveries, key=lambda delivery: delivery.ended, reverse=True):
        for caller, other in list(itertools.islice(reversed(later.items()), _RIVALS)):
            if caller.could_overtake(delivery.caller, sent=other.sent, moment=delivery.ended):
                found.update((delivery, other))
                break
            if caller.started >= delivery.ended:
                del later[caller]  # It started too late for the earlier calls as well.
        later.pop(delivery.caller, None)
        later[delivery.caller] = delivery
    return found


class _Turn(msgspec.Struct, eq=False):
    delivery: Delivery
    thread: int
    since: int
    taken_at: float = msgspec.field(default_factory=real_seconds)
    finished: bool = False


_Position = tuple[tuple[int, int], ...]
"""Where a thread is: the code and the instruction of each frame on its stack."""


class _Turns:
    """Lets the steps of concurrent answers reach the app one at a time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._turn: _Turn | None = None
        self._queue: deque[Delivery] = deque()
        self._starters: dict[int, float] = {}
        """When each thread last started another, until it has been idle."""
        self._time_spent_at: dict[_Position, float] = {}

    async def take(self, delivery: Delivery) -> int:
        """Wait until a call may be given its next step, and return the time of that step."""
        if self._starters:
            await self._until_the_starter_is_idle(delivery)
        with self._lock:
            turn = self._turn
            keeps_it = turn is not None and turn.delivery is delivery
            if keeps_it or not (self._queue or self._blocks(turn, delivery)):
                return self.take_at_once(delivery)
            self._queue.append(delivery)
        try:
            return await self._wait_in_line(delivery)
        finally:
            with self._lock:
                self._queue.remove(delivery)
                self._wake_the_next()

    def take_at_once(self, delivery: Delivery) -> int:
        with self._lock:
            moment = self._clock.stamp(delivery)
            self._turn = _Turn(delivery, threading.get_ident(), moment)
            return moment

    def release(self, caller: Caller) -> None:
        """End the turn if it is that of `caller`, which has come back to wait."""
        with self._lock:
            if self._turn and self._turn.delivery.caller is caller:
                self._turn = None
                self._wake_the_next()

    def note_starter(self) -> None:
        self._starters[threading.get_ident()] = real_seconds()

    def job_finished(self) -> None:
        with self._lock:
            if self._turn and self._turn.thread == threading.get_ident():
                self._turn.finished = True
                self._wake_the_next()

    async def _until_the_starter_is_idle(self, delivery: Delivery) -> None:
        thread = delivery.caller.started_from
        since = self._starters.get(thread)
        if since is None or thread == threading.get_ident():
            return
        await self._until_idle(thread, delivery.waiter, since, lambda: False)
        if self._starters.get(thread) == since:
            self._starters.pop(thread, None)

    async def _wait_in_line(self, delivery: Delivery) -> int:
        while True:
            turn = self._turn
            if self._queue[0] is delivery:
                if turn and self._blocks(turn, delivery):
                    await self._until_over(turn, delivery)
            elif await delivery.waiter.wait(_LONGEST_TURN):
                continue
            # If the line hasn't moved for that long, its first is a task whose loop is blocked.
            with self._lock:
                if self._turn is turn:
                    return self.take_at_once(delivery)

    async def _until_over(self, turn: _Turn, delivery: Delivery) -> None:
        waiter = delivery.waiter
        if turn.thread == threading.get_ident():
            for _ in range(0 if delivery.sync else _LOOP_TURNS):
                if self._turn is not turn:
                    return
                await waiter.let_others_run()
            return
        await self._until_idle(
            turn.thread, waiter, turn.taken_at, lambda: turn.finished or self._turn is not turn
        )
        if turn.finished or _position_of(turn.thread) is None:
            while await waiter.wait(_AFTER_A_THREAD):
                pass

    async def _until_idle(
        self, thread: int, waiter: Waiter, since: float, is_over: Callable[[], bool]
    ) -> None:
        """Return when a thread is idle, has ended or has had its time, or when `is_over` says so.

        A thread that stands still may be blocked, or only paused by a busy machine. It takes a
        while to tell, so the places where threads block are remembered: ten readers that sleep on
        each frame would otherwise take turns at sleeping.
        """
        spent, position, stayed = self._time_spent_at, _position_of(thread), False
        while position is not None and not is_over() and _is_recent(since):
            if spent.get(position, 0) >= _IDLE_AFTER:
                return
            looked_at = real_seconds()
            await waiter.wait(_LOOK_INTERVAL)
            before, position = position, _position_of(thread)
            if position == before:
                # A look that came late shows that the machine is busy, and not that the thread is.
                waited = min(real_seconds() - looked_at, _IDLE_AFTER / 5)
                spent[before] = spent.get(before, 0) + waited
            elif not stayed:
                spent.pop(before, None)  # Threads pass through there.
            stayed = position == before

    def _blocks(self, turn: _Turn | None, delivery: Delivery) -> bool:
        if turn is None or not _is_recent(turn.taken_at):
            return False
        holder = turn.delivery.caller
        return delivery.caller.could_overtake(holder, sent=delivery.sent, moment=turn.since)

    def _wake_the_next(self) -> None:
        if self._queue:
            self._queue[0].waiter.wake()


def _is_recent(moment: float) -> bool:
    return real_seconds() - moment < _LONGEST_TURN


def _position_of(thread: int) -> _Position | None:
    """Return where a thread is, or `None` if it has ended."""
    frame, position = sys._current_frames().get(thread), []
    while frame:
        position.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(position) or None


class Schedule:
    """The moments at which the calls of a recording made a step, and which of them are past."""

    def __init__(self, recordings: Sequence[Exchange]) -> None:
        timings = {call: call.timing for call in recordings if call.timing}
        if not any(timing.caller for timing in timings.values()):
            timings = {}  # The calls were made one after another, so none of them ever waits.
        self._moments = {call: timing.moments() for call, timing in timings.items()}
        steps = [(moment, call) for call, moments in self._moments.items() for moment in moments]
        self._steps = sorted(dict.fromkeys(steps), key=lambda step: step[0])
        self._places = {step: place for place, step in enumerate(self._steps)}
        self._lock = threading.RLock()
        self._due = 0
        self._given: set[int] = set()
        self._waiting: dict[int, Waiter] = {}
        self._on_a_timer: set[Exchange] = set()

    def holds(self, recording: Exchange) -> bool:
        """Return whether this call's steps must keep to the schedule."""
        return recording in self._moments

    def is_due(self, recording: Exchange, moment: int) -> bool:
        """Return whether every step before this one has been given."""
        return self._places.get((moment, recording), 0) <= self._due

    async def until_due(self, recording: Exchange, moment: int, waiter: Waiter) -> None:
        """Return when this step is due, or when the one that is due seems never to come."""
        assert recording.timing
        place = self._places[moment, recording]
        patience = max(recording.timing.ended / 1000, _LEAST_PATIENCE)
        self._waiting[place] = waiter
        try:
            while self._due < place:
                due = self._due
                woken = await waiter.wait(patience)
                if not woken and self._due == due and self._steps[due][1] not in self._on_a_timer:
                    self._pass_over(place)
        finally:
            del self._waiting[place]

    def give(self, recording: Exchange, moment: int) -> None:
        """Note that a step has reached the app."""
        with self._lock:
            self._given.add(self._places.get((moment, recording), -1))
            while self._due in self._given:
                self._due += 1
            waiter = self._waiting.get(self._due)
            if waiter:
                waiter.wake()

    def finish(self, recording: Exchange) -> None:
        """Note that the app wants no more of this call, so that nothing waits for its steps."""
        for moment in self._moments.get(recording, ()):
            self.give(recording, moment)

    def set_on_a_timer(self, recording: Exchange, on: bool) -> None:
        """Note that a call is waiting for time to pass. Its next step will come, however late."""
        if on:
            self._on_a_timer.add(recording)
        else:
            self._on_a_timer.discard(recording)

    def _pass_over(self, place: int) -> None:
        """Drop the calls that hold up `place` and aren't waiting their turn themselves."""
        with self._lock:
            waiting = {self._steps[held][1] for held in list(self._waiting)}
            for _, recording in self._steps[self._due : place]:
                if recording not in waiting and recording not in self._on_a_timer:
                    self.finish(recording)
