"""This module lets the steps of concurrent answers reach the app one at a time.

When two answers end a moment apart, the code that got the first may still be parsing it while the
second overtakes it. The app would then see an order that was never recorded. So the call that
made the latest step holds the turnstile, and the next step waits until one of these has happened:

- That call's reader has come back for more, or its caller has begun another call.
- Its thread or executor job has finished.
- It has come to rest: a task has had many turns of its loop, or a thread has stopped moving.

A thread that has just started others gets to come to rest too. Otherwise several could finish
before it begins to wait for them, and it would take their results in no fixed order.

Every wait is short and has a limit, so nothing here can deadlock.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable

import msgspec

from pytest_cassette_llm.recorder.timing.callers import Caller
from pytest_cassette_llm.recorder.timing.clock import Clock, real_seconds
from pytest_cassette_llm.recorder.timing.waiting import Waiter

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
