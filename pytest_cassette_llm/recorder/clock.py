"""This module tells the time of a session, in whole milliseconds since it began.

This module gives one way to wait, for threads, asyncio and trio.

Code that waits is written once, as a coroutine. For a sync caller its waits block the thread and
never suspend, so `run_sync` can run it to its end with no event loop.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

# freezegun replaces the clock in every module's globals, but it doesn't look inside a tuple.
# `time.monotonic` would not do: on Windows before Python 3.13, it moves in steps of 16 ms.
_REAL_CLOCK = (time.perf_counter,)


def real_seconds() -> float:
    """Return a reading of a clock that no test can freeze, and that never skips."""
    return _REAL_CLOCK[0]()


class Clock:
    """A clock whose readings put the steps of different calls in a strict order."""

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


R = TypeVar("R")


class Waiter(Protocol):
    """One caller's means of waiting. Any thread may wake it."""

    runner: int
    """This tells the thread, greenlet or task that waits from any other that is running."""

    async def wait(self, seconds: float) -> bool:
        """Return true once it is woken, or false after `seconds`. An early wake-up is kept."""

    def wake(self) -> None: ...

    async def let_others_run(self) -> None:
        """Give every other task of this event loop one turn."""


def new_waiter(*, sync: bool, eager: bool = False) -> Waiter:
    """Return a waiter for the thread or the task that is running.

    With `eager`, an asyncio task that is woken by another runs before that one's next turn.
    """
    if not sync:
        # Neither library is imported here, since both are slow to import.
        trio = sys.modules.get("trio")
        if trio and _is_a_trio_task(trio):
            return _TrioWaiter(trio)
        if "asyncio" in sys.modules:
            # The task of a child process is served by a thread, on which no loop is running.
            with contextlib.suppress(RuntimeError):
                return _AsyncioWaiter(sys.modules["asyncio"], eager=eager)
    return _ThreadWaiter()


def run_sync(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: R = done.value
        return result
    raise RuntimeError("a sync request waited on an event loop")


def _is_a_trio_task(trio: Any) -> bool:
    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        return False
    return True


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


class _AsyncioWaiter:
    def __init__(self, asyncio: Any, *, eager: bool) -> None:
        self._eager_on = threading.get_ident() if eager else None
        self.runner = id(asyncio.current_task())
        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with self._asyncio.timeout(seconds):
                await self._woken.wait()
        woken: bool = self._woken.is_set()
        self._woken.clear()
        return woken

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            if self._eager_on == threading.get_ident():
                self._woken.set()
            else:
                self._loop.call_soon_threadsafe(self._woken.set)

    async def let_others_run(self) -> None:
        await self._asyncio.sleep(0)


class _TrioWaiter:
    def __init__(self, trio: Any) -> None:
        self.runner = id(trio.lowlevel.current_task())
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._woken = trio.Event()

    async def wait(self, seconds: float) -> bool:
        with self._trio.move_on_after(seconds):
            await self._woken.wait()
        woken: bool = self._woken.is_set()
        self._woken = self._trio.Event()  # One of trio's events can't be cleared.
        return woken

    def wake(self) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(lambda: self._woken.set())

    async def let_others_run(self) -> None:
        await self._trio.lowlevel.checkpoint()
