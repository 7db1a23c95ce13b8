"""Progress on standard error, for a command that goes through many files."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_STEPS = 10


def progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """A terminal gets one line that counts up. A log gets a line for each tenth, or each second."""
    in_place, shown_at = sys.stderr.isatty(), time.monotonic()
    step = max(len(items) // _STEPS, _STEPS)
    for done, item in enumerate(items, 1):
        yield item
        if in_place or done % step == 0 or done == len(items) or time.monotonic() > shown_at + 1:
            end = "\r" if in_place and done < len(items) else "\n"
            print(f"{doing} {done:,}/{len(items):,}", end=end, file=sys.stderr, flush=True)
            shown_at = time.monotonic()
