"""A session's clock, and one way to wait for threads, asyncio and trio.

Code that waits is written once, as a coroutine. For a sync caller its waits block the thread and
never suspend, so `run_sync` can run it to its end with no event loop. No wait goes by the clock of
an event loop, which a test may have frozen or sped up.
"""

import _queue
import _thread
import contextlib
import functools
import os
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from typing import Any, Protocol, TypeVar

from pytest_cassette_llm._real import real_module, real_seconds, start_real_thread

R = TypeVar("R")


class Clock:
    """Whole milliseconds since a session began, which put the steps of calls in a strict order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._start = real_seconds()
        self._skipped = 0
        self._latest = 0
        self._latest_call: object = None

    def now(self) -> int:
        """Return the time, which is never before the latest stamp."""
        elapsed = int((real_seconds() - self._start) * 1000)
        return max(elapsed + self._skipped, self._latest)

    def stamp(self, call: object, not_before: int = 0) -> int:
        """Return the time of a step of `call`, which is later than any step of another call.

        A replayed step comes sooner than it did live. `not_before` skips the clock ahead, so that
        a file that mixes replayed and new calls keeps the speed at which each was recorded.
        """
        with self._lock:
            moment = self.now()
            if not_before > moment:
                self._skipped += not_before - moment
                moment = not_before
            if moment == self._latest and self._latest_call not in (None, call):
                moment += 1
            self._latest, self._latest_call = moment, call
            return moment


class Waiter(Protocol):
    """One caller's means of waiting. Any thread may wake it."""

    runner: int
    """The identity of the thread, greenlet or task that waits."""

    async def wait(self, seconds: float) -> bool:
        """Return true once it is woken, or false after `seconds`. An early wake-up is kept."""

    def wake(self) -> None: ...

    async def let_others_run(self) -> None:
        """Give every other task of this event loop one turn."""


def new_waiter(*, sync: bool, eager: bool = False) -> Waiter:
    """Return a waiter for the thread or the task that is running.

    With `eager`, an asyncio task that is woken by another runs before that one's next turn.
    """
    # Both libraries are slow to import, and raise `RuntimeError` outside a task of theirs.
    if not sync and real_module("trio"):
        with contextlib.suppress(RuntimeError):
            return _trio_waiter()
    if not sync and real_module("asyncio"):
        # The task of a child process is served by a thread, on which no loop is running.
        with contextlib.suppress(RuntimeError):
            return _asyncio_waiter(eager=eager)
    return _ThreadWaiter()


def run_sync(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: R = done.value
        return result
    raise RuntimeError("a sync request waited on an event loop")


class _ThreadWaiter:
    def __init__(self) -> None:
        self.runner = threading.get_ident()
        self._woken = threading.Event()

    async def wait(self, seconds: float) -> bool:
        woken = self._woken.wait(seconds)
        self._woken.clear()
        return woken

    def wake(self) -> None:
        self._woken.set()

    async def let_others_run(self) -> None:
        """Do nothing, since other threads run anyway."""


class _Event(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


class _TaskWaiter:
    def __init__(
        self,
        task: object,
        new_event: Callable[[], _Event],
        call_soon: Callable[[Callable[[], None]], object],
        one_turn: Callable[[], Awaitable[None]],
        *,
        eager: bool = False,
    ) -> None:
        self.runner = id(task)
        self._new_event = new_event
        self._call_soon = call_soon
        self._one_turn = one_turn
        self._eager_on = threading.get_ident() if eager else None
        self._event: _Event | None = None
        self._woken = False

    async def wait(self, seconds: float) -> bool:
        if not self._woken:
            self._event = self._new_event()
            time_out = functools.partial(self._on_the_loop, self._event.set)
            with _timers_of(os.getpid()).after(seconds, time_out):
                await self._event.wait()
        woken, self._woken = self._woken, False
        return woken

    def wake(self) -> None:
        if self._eager_on == threading.get_ident():
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                self._end_the_wait()
        else:
            self._on_the_loop(self._end_the_wait)

    async def let_others_run(self) -> None:
        await self._one_turn()

    def _end_the_wait(self) -> None:
        self._woken = True
        if self._event is not None:
            self._event.set()

    def _on_the_loop(self, function: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._call_soon(function)


def _asyncio_waiter(*, eager: bool) -> Waiter:
    import asyncio

    call_soon = asyncio.get_running_loop().call_soon_threadsafe
    return _TaskWaiter(asyncio.current_task(), asyncio.Event, call_soon, _asyncio_turn, eager=eager)


@types.coroutine
def _asyncio_turn() -> Generator[None, None, None]:
    yield  # `asyncio.sleep(0)` does the same, but tests often mock it.


def _trio_waiter() -> Waiter:
    from trio import Event, lowlevel

    task, token = lowlevel.current_task(), lowlevel.current_trio_token()
    return _TaskWaiter(task, Event, token.run_sync_soon, lowlevel.checkpoint)


class _Timers:
    """Timeouts in real time. Their thread lives only while there are any."""

    def __init__(self) -> None:
        # gevent replaces the lock of `threading` and the queue of `queue`, but not these.
        self._lock = _thread.RLock()
        self._changes: _queue.SimpleQueue[None] = _queue.SimpleQueue()
        self._deadlines: dict[Callable[[], None], float] = {}
        self._next_check: float | None = None  # `None` while there is no thread.

    @contextlib.contextmanager
    def after(self, seconds: float, function: Callable[[], None]) -> Iterator[None]:
        """Call `function` on another thread if the block lasts for `seconds`."""
        with self._lock:
            deadline = self._deadlines[function] = real_seconds() + seconds
            if self._next_check is None:
                start_real_thread(self._run)
                self._next_check = deadline
            elif deadline < self._next_check:
                self._changes.put(None)
        try:
            yield
        finally:
            with self._lock:
                if self._deadlines.pop(function, None) and not self._deadlines:
                    self._changes.put(None)

    def _run(self) -> None:
        while (seconds := self._call_the_next_if_due()) is not None:
            with contextlib.suppress(_queue.Empty):
                self._changes.get(timeout=min(seconds, threading.TIMEOUT_MAX))

    def _call_the_next_if_due(self) -> float | None:
        """Return the seconds until the next check, or `None` if there is no timeout left."""
        with self._lock:
            if not self._deadlines:
                self._next_check = None
                return None
            function, deadline = min(self._deadlines.items(), key=lambda item: item[1])
            self._next_check, seconds = deadline, max(deadline - real_seconds(), 0)
            if not seconds:
                del self._deadlines[function]
                function()
            return seconds


@functools.cache
def _timers_of(process: int) -> _Timers:
    """Return the timers of a process. A fork has none of its parent's threads."""
    return _Timers()
