"""This module tells the time of a session, in whole milliseconds since it began."""

import threading
import time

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
