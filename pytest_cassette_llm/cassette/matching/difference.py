"""Find where two JSON values differ, and show a difference in one line."""

import bisect
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import encode, encode_sorted

ABSENT: Any = object()
_CONTEXT = 30
_SHOWN = 90
_MOST_COUNTED = 50


class Difference(NamedTuple):
    """One place at which two values differ. A side that lacks the place is `ABSENT`."""

    path: str
    old: Any
    new: Any


def differences(old: Any, new: Any, path: str = "") -> Iterator[Difference]:
    """Yield each innermost place at which `old` and `new` differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            inner = f"{path}.{key}" if path else key
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), inner)
    elif isinstance(old, list) and isinstance(new, list):
        # Leave out an equal end, so that one inserted item is one difference.
        end = 0
        while end < min(len(old), len(new)) and _same(old[-1 - end], new[-1 - end]):
            end += 1
        pairs = zip_longest(old[: len(old) - end], new[: len(new) - end], fillvalue=ABSENT)
        for index, pair in enumerate(pairs):
            if not _same(*pair):
                yield from differences(*pair, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Difference(path, old, new)


def first_differences(old: Any, new: Any) -> list[Difference]:
    """Return enough of the differences to tell a near miss from another request altogether."""
    return list(islice(differences(old, new), _MOST_COUNTED))


def _same(old: Any, new: Any) -> bool:
    # Python alone would take `true` for `1`, so the JSON texts are compared too.
    return old is new or (old == new and encode_sorted(old) == encode_sorted(new))


def _shared_start(old: str, new: str) -> int:
    """Return the length of the common start. Bisecting is quicker than a loop over long text."""
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: old[:length] != new[:length])


def _shared_ends(old: str, new: str) -> tuple[int, int]:
    """Return the lengths of the common start and the common end, which do not overlap."""
    start = _shared_start(old, new)
    return start, _shared_start(old[start:][::-1], new[start:][::-1])


def _spelled(value: Any, if_absent: str) -> str:
    return if_absent if value is ABSENT else encode(value).decode()


def size(difference: Difference) -> int:
    """Return about how many characters changed."""
    old, new = _spelled(difference.old, ""), _spelled(difference.new, "")
    return len(old) + len(new) - 2 * sum(_shared_ends(old, new))


def excerpts(difference: Difference) -> tuple[str, str]:
    """Return both sides as text, each cut to the part that differs."""
    old, new = _spelled(difference.old, "(absent)"), _spelled(difference.new, "(absent)")
    start, end = _shared_ends(old, new)
    first = max(start - _CONTEXT, 0)

    def cut(text: str) -> str:
        last = min(len(text) - end + _CONTEXT, first + _SHOWN)
        before = "..." if first > 0 else ""
        after = "..." if last < len(text) else ""
        return before + text[first:last] + after

    return cut(old), cut(new)
