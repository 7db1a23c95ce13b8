"""This module names the threads, tasks and executor jobs from which calls are made.

Which of five threads sends its request first is chance, but the order in which the app started
them is not. So a caller is named by that order: `main.2` is the third that the test started to run
some function, and `main.2.0` is the first that `main.2` started.
"""

import itertools
import threading
from collections import defaultdict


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
