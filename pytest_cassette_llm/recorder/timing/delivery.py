"""This module times the steps in which one answer reaches the app, live or replayed."""

from collections.abc import Sequence
from itertools import islice

from pytest_cassette_llm.cassette.model import Timing
from pytest_cassette_llm.recorder.timing.callers import Caller
from pytest_cassette_llm.recorder.timing.clock import Clock
from pytest_cassette_llm.recorder.timing.turnstile import Reader, Turnstile
from pytest_cassette_llm.recorder.timing.waiting import Waiter, new_waiter

_RIVALS = 64
"""A call is compared with this many of the callers that ended next, so that the work is linear."""


class Deliveries:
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
