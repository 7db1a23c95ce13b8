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
        self.started = started
        self._counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def start_child(self, function: str, now: int) -> "Caller":
        """Return the caller for a new thread, task or job that will run `function`.

        Each function is counted apart, so that unrelated work doesn't change a caller's name.
        """
        return Caller(self, next(self._counters[function]), now)

    def could_overtake(self, other: "Caller", *, sent: int, moment: int) -> bool:
        """Return whether this caller's call might have come before what `other` got at `moment`.

        It might if this caller was running by then. But a caller usually waits for those that it
        has started, so against them it counts only from when its call was `sent`.
        """
        if other is self:
            return False
        running_since = sent if other._descends_from(self) else self.started
        return running_since < moment

    def _descends_from(self, ancestor: "Caller") -> bool:
        parent = self._parent
        while parent is not None and parent is not ancestor:
            parent = parent._parent
        return parent is ancestor
