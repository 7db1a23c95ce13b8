"""This module shows progress on standard error while a command goes through many files."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_FEW_ITEMS = 10
_LINES_IN_A_LOG = 10
_LONGEST_SILENCE_SECONDS = 1


def progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Yield the items, and report how many of them are done.

    A terminal gets one line that counts up. A log gets a line for each tenth, or each second.
    """
    is_terminal = sys.stderr.isatty()
    step = max(len(items) // _LINES_IN_A_LOG, _FEW_ITEMS)
    shown_at = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        is_last = done == len(items)
        is_overdue = time.monotonic() > shown_at + _LONGEST_SILENCE_SECONDS
        if is_terminal or is_last or is_overdue or done % step == 0:
            end = "\r" if is_terminal and not is_last else "\n"
            print(f"{doing} {done:,}/{len(items):,}", end=end, file=sys.stderr, flush=True)
            shown_at = time.monotonic()


def progress_if_many(items: Sequence[T], doing: str) -> Iterable[T]:
    """Return the items to loop over, with progress unless there are only a few."""
    if len(items) > _FEW_ITEMS:
        return progress(items, doing)
    return items
