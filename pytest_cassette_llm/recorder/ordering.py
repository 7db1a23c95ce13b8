"""These modules make concurrent calls reach the app in the same order on every run.

An answer reaches the app in steps: its head, each frame, and its end. Three things order them.

- `callers.py` names each thread and task, so that equal requests can be told apart.
- `turnstile.py` lets one step through at a time, in a recording and in a replay alike. So the
  order in which steps are handed over is the order in which the app acts on them.
- `schedule.py` holds a replayed step back until those that came before it have been handed over.

`delivery.py` joins these for one call, and notes the time of each step.

This module names the threads, tasks and executor jobs from which calls are made.

Which of five threads sends its request first is chance, but the order in which the app started
them is not. So a caller is named by that order: `main.2` is the third that the test started to run
some function, and `main.2.0` is the first that `main.2` started.

This module lets the steps of concurrent answers reach the app one at a time.

When two answers end a moment apart, the code that got the first may still be parsing it while the
second overtakes it. The app would then see an order that was never recorded. So the call that
made the latest step holds the turnstile, and the next step waits until one of these has happened:

- That call's reader has come back for more, or its caller has begun another call.
- Its thread or executor job has finished.
- It has come to rest: a task has had many turns of its loop, or a thread has stopped moving.

A thread that has just started others gets to come to rest too. Otherwise several could finish
before it begins to wait for them, and it would take their results in no fixed order.

Every wait is short and has a limit, so nothing here can deadlock.

This module holds a replayed step back until those that were recorded before it have been given.

It waits for order and never for time, so a replay is as fast as the app. If the step that is due
doesn't come, because the app has changed, it is passed over once the waiting call has waited as
long as it took live.

This module times the steps in which one answer reaches the app, live or replayed.
"""

import itertools
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice

import msgspec

from pytest_cassette_llm.cassette.model import Exchange, Timing
from pytest_cassette_llm.recorder.clock import Clock, Waiter, new_waiter, real_seconds


class Caller:
    """A thread, a task or an executor job."""

    def __init__(self, parent: "Caller | None" = None, number: int = 0, started: int = 0) -> None:
        """With no arguments, this is the code that opened the session."""
        self.name: str = f"{parent.name}.{number}" if parent else "main"
        self.root: Caller = parent.root if parent else self
        self.started_from = threading.get_ident()
        self._parent = parent
        self._was_seen_to_start = True
        self._runners: dict[int, Caller | None] = {}
        self.started = started
        self._counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def start_child(self, function: str, now: int) -> "Caller":
        """Return the caller for a new thread, task or job that will run `function`.

        Each function is counted apart, so that unrelated work doesn't change a caller's name.
        """
        return Caller(self, next(self._counters[function]), now)

    def as_run_by(self, runner: int, now: int) -> "Caller":
        """Return the caller for the thread or task that is making a call in this one's name.

        Greenlets and uvloop's tasks start unseen, so many may come under one name. Each after the
        first becomes a caller of its own, and is numbered by when it arrives.
        """
        if runner not in self._runners:
            child = None
            if self._runners:
                child = self.start_child("unseen", now)
                child._was_seen_to_start = False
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
        if other._descends_from(self) or not self._was_seen_to_start:
            return sent < moment
        return self.started < moment

    def _descends_from(self, ancestor: "Caller") -> bool:
        parent = self._parent
        while parent is not None and parent is not ancestor:
            parent = parent._parent
        return parent is ancestor


_TURNS_TO_REST = 30
"""An answer climbs from the transport to the code that awaits it in about ten turns of the loop."""
_LOOK_INTERVAL = 0.025
_MOST_LOOKS = 20
_AFTER_A_THREAD = 0.003
"""This lets whoever waits for a finished thread or job wake up and see that it came first."""


class Reader(msgspec.Struct, eq=False):
    """The code that takes one answer."""

    caller: Caller
    waiter: Waiter
    sync: bool
    sent: int


class _Hold(msgspec.Struct, eq=False):
    reader: Reader
    thread: int
    since: int
    taken_at: float = msgspec.field(default_factory=real_seconds)
    finished: bool = False


class Turnstile:
    """The turnstile of one session."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._hold: _Hold | None = None
        self._queue: deque[Reader] = deque()
        self._starters: dict[int, float] = {}
        """This gives the time at which each thread last started another, until it has rested."""

    async def enter(self, reader: Reader) -> int:
        """Wait until `reader` may be given its next step, and return the time of that step.

        The reader then holds the turnstile.
        """
        if self._starters:
            await self._until_the_starter_rests(reader)
        with self._lock:
            hold = self._hold
            keeps_it = hold is not None and hold.reader is reader
            if keeps_it or not (self._queue or self._blocks(hold, reader)):
                return self._take(reader)
            self._queue.append(reader)
        try:
            return await self._wait_in_line(reader)
        finally:
            with self._lock:
                self._queue.remove(reader)
                self._wake_the_next()

    def note_starter(self) -> None:
        """Note that the running thread is starting another thread, or a job on one."""
        self._starters[threading.get_ident()] = real_seconds()

    def seize(self, reader: Reader) -> None:
        """Give `reader` the turnstile at once, for a step that can't wait, like a cancellation."""
        with self._lock:
            self._take(reader)

    def release(self, caller: Caller) -> None:
        """Free the turnstile if `caller` holds it, since that caller has come back to wait."""
        with self._lock:
            if self._hold and self._hold.reader.caller is caller:
                self._hold = None
                self._wake_the_next()

    def thread_finished(self) -> None:
        """Note that the running thread has finished the job that it was started or lent for."""
        with self._lock:
            if self._hold and self._hold.thread == threading.get_ident():
                self._hold.finished = True
                self._wake_the_next()

    async def _until_the_starter_rests(self, reader: Reader) -> None:
        thread = reader.caller.started_from
        since = self._starters.get(thread)
        if since is None or thread == threading.get_ident():
            return
        if _is_recent(since):
            await _until_thread_rests(thread, reader.waiter, lambda: False)
        if self._starters.get(thread) == since:
            self._starters.pop(thread, None)

    async def _wait_in_line(self, reader: Reader) -> int:
        while True:
            hold = self._hold
            if self._queue[0] is reader:
                if hold and self._blocks(hold, reader):
                    await self._until_at_rest(hold, reader)
            elif await reader.waiter.wait(_LOOK_INTERVAL * _MOST_LOOKS):
                continue
            # If the line hasn't moved for that long, its first is a task whose loop is blocked.
            with self._lock:
                if self._hold is hold:
                    return self._take(reader)

    async def _until_at_rest(self, hold: _Hold, reader: Reader) -> None:
        """Return when the holder has come to rest, has moved on, or has had its time."""
        if hold.thread == threading.get_ident():
            for _ in range(0 if reader.sync else _TURNS_TO_REST):
                if self._hold is not hold:
                    return
                await reader.waiter.let_others_run()
            return
        await _until_thread_rests(
            hold.thread, reader.waiter, lambda: hold.finished or self._hold is not hold
        )
        while hold.finished and await reader.waiter.wait(_AFTER_A_THREAD):
            pass

    def _blocks(self, hold: _Hold | None, reader: Reader) -> bool:
        if hold is None or not _is_recent(hold.taken_at):
            return False
        return reader.caller.could_overtake(hold.reader.caller, sent=reader.sent, moment=hold.since)

    def _take(self, reader: Reader) -> int:
        moment = self._clock.stamp(reader)
        self._hold = _Hold(reader, threading.get_ident(), moment)
        return moment

    def _wake_the_next(self) -> None:
        if self._queue:
            self._queue[0].waiter.wake()


def _is_recent(real_moment: float) -> bool:
    return real_seconds() - real_moment < _LOOK_INTERVAL * _MOST_LOOKS


async def _until_thread_rests(thread: int, waiter: Waiter, is_over: Callable[[], bool]) -> None:
    """Return when a thread has stopped moving, has had its time, or `is_over` says so."""
    for _ in range(_MOST_LOOKS):
        position = _position_of(thread)
        if position is None or is_over():
            return
        woken = await waiter.wait(_LOOK_INTERVAL)
        if not woken and position == _position_of(thread):
            return


def _position_of(thread: int) -> tuple[object, int] | None:
    """Return where in its code a thread is. That stays the same while the thread is blocked."""
    frame = sys._current_frames().get(thread)
    return (frame, frame.f_lasti) if frame else None


_LEAST_PATIENCE = 0.5
"""A local server may answer in less time than a busy machine takes to start a thread."""


class Schedule:
    """The moments at which the calls of a recording made a step, and which of them are past."""

    def __init__(self, recordings: Sequence[Exchange]) -> None:
        timings = {each: each.timing for each in recordings if each.timing}
        if not any(timing.caller for timing in timings.values()):
            timings = {}  # The calls were made one after another, so none of them ever waits.
        self._moments = {each: timing.moments() for each, timing in timings.items()}
        steps = [(moment, each) for each, moments in self._moments.items() for moment in moments]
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
            waiting = {self._steps[each][1] for each in list(self._waiting)}
            for _, recording in self._steps[self._due : place]:
                if recording not in waiting and recording not in self._on_a_timer:
                    self.finish(recording)


_RIVALS = 64
"""A call is compared with this many of the callers that ended next, so that the work is linear."""


class Timeline:
    """What the calls of one session share: a clock, a turnstile and the tree of their callers."""

    def __init__(self) -> None:
        self._clock = Clock()
        self._turnstile = Turnstile(self._clock)
        self._main = Caller()

    def start_caller(self, parent: Caller | None, function: str, *, on_a_thread: bool) -> Caller:
        """Return the caller for a thread, a task or a job that `parent` is starting."""
        if on_a_thread:
            self._turnstile.note_starter()
        return self._own(parent).start_child(function, self._clock.now())

    def thread_finished(self) -> None:
        """Note that the running thread has finished the job that it was started or lent for."""
        self._turnstile.thread_finished()

    def begin(self, caller: Caller | None, *, sync: bool) -> "Delivery":
        """Return the delivery for a call that `caller` is making now."""
        waiter = new_waiter(sync=sync)
        caller = self._own(caller).as_run_by(waiter.runner, self._clock.now())
        return Delivery(self._clock, self._turnstile, Reader(caller, waiter, sync, sent=0))

    def _own(self, caller: Caller | None) -> Caller:
        """A thread or a task that was started before this session counts as its main caller."""
        return caller if caller and caller.root is self._main else self._main


class Delivery:
    """The steps of one answer. Their times are in milliseconds after the call was sent."""

    def __init__(self, clock: Clock, turnstile: Turnstile, reader: Reader) -> None:
        self._clock = clock
        self._turnstile = turnstile
        self._reader = reader
        self._reader.sent = clock.stamp(self._reader)
        self._head: int | None = None
        self._frames: list[int] = []
        self._partial: list[int] = []
        self._latest = 0
        self._gave_up = False
        turnstile.release(reader.caller)

    @property
    def caller(self) -> Caller:
        return self._reader.caller

    @property
    def sync(self) -> bool:
        return self._reader.sync

    @property
    def waiter(self) -> Waiter:
        return self._reader.waiter

    @property
    def sent(self) -> int:
        """This is when the call was sent, by the session's clock."""
        return self._reader.sent

    @property
    def ended(self) -> int:
        """This is when the call made its latest step, by the session's clock."""
        return self.sent + self._latest

    def elapsed(self) -> int:
        """Return the time since the call was sent."""
        return self._clock.now() - self.sent

    def pause(self) -> None:
        """Let other calls go ahead, since this one has nothing to give yet."""
        self._turnstile.release(self.caller)

    async def step(self, not_before: int = 0) -> None:
        """Return when the app may be given the next step, and note the time."""
        self._latest = await self._turnstile.enter(self._reader) - self.sent
        if self._latest < not_before:
            self.note_step(not_before)

    def note_step(self, not_before: int = 0) -> None:
        """Note the time of a step. A WebSocket calls this directly, since it waits for no turn."""
        self._latest = self._clock.stamp(self._reader, self.sent + not_before) - self.sent

    def was_the_head(self) -> None:
        """Note that the latest step gave the status and the headers."""
        self._head = self._latest

    def was_a_frame(self) -> None:
        """Note that the latest step completed a frame."""
        self._frames.append(self._latest)
        self._partial = []

    def give_up(self, not_before: int = 0) -> None:
        """Note that the app has cancelled the call, or has left it waiting."""
        self._gave_up = True
        self._turnstile.seize(self._reader)
        self.note_step(not_before)

    def resume(self) -> None:
        """Note that the app reads on after a wait that it cancelled."""
        self._gave_up = False

    def was_part_of_a_frame(self) -> None:
        """Note that the latest step gave bytes that end no frame, as a plain body's do."""
        self._partial = [self._latest]

    def timing(self, frames: int) -> Timing:
        """Return the times so far, for an answer of this many frames."""
        # Frames that came but were never read are put after the end, so nothing waits for them.
        unread = [self._latest + 1] * frames
        times = (*self._frames, *self._partial, *unread)[:frames]
        return Timing(self.sent, self._head, times, self._latest, gave_up=self._gave_up)


def concurrent(deliveries: Sequence[Delivery]) -> set[Delivery]:
    """Return the calls that could have ended in another order."""
    found: set[Delivery] = set()
    later: dict[Caller, Delivery] = {}  # For each caller, its next call to end after this one.
    for delivery in sorted(deliveries, key=lambda each: each.ended, reverse=True):
        for caller, other in list(islice(reversed(later.items()), _RIVALS)):
            if caller.could_overtake(delivery.caller, sent=other.sent, moment=delivery.ended):
                found.update((delivery, other))
                break
            if caller.started >= delivery.ended:
                del later[caller]  # It started too late for the earlier calls as well.
        later.pop(delivery.caller, None)
        later[delivery.caller] = delivery
    return found
