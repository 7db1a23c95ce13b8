"""Where two JSON values differ, and short excerpts that show it."""

import bisect
import difflib
import re
from collections.abc import Iterator
from itertools import accumulate, islice, zip_longest
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import encode, encode_sorted

ABSENT: Any = object()
_CONTEXT = 30
_SHOWN = 90
_LONGEST_EDIT_SHOWN = 240
_MOST_COUNTED = 50
_SHORTEST_GAP = 12  # Two edits with fewer characters between them read better as one.
_MOST_COMPARED_EXACTLY = 1000  # difflib takes quadratic time on text that repeats itself.

# These cut a text that is spelled as JSON, in which a line ends in a backslash and an n.
_SENTENCE = re.compile(r".*?(?:\\n|[.!?] |\Z)")
_WORD = re.compile(r"\\.|\w+ ?|.")


class Difference(NamedTuple):
    """One place at which two values differ. A side that lacks the place is `ABSENT`."""

    path: str
    old: Any
    new: Any

    @property
    def name(self) -> str:
        """The path as a user would write it in an ignore rule."""
        return self.path.removeprefix("body.")

    @property
    def is_reordering(self) -> bool:
        """Whether both sides list the same objects, such as tools, in another order."""
        old, new = self.old, self.new
        if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > 1):
            return False
        if not all(isinstance(item, dict) for item in old):
            return False
        return sorted(map(encode_sorted, old)) == sorted(map(encode_sorted, new))


class Hunk(NamedTuple):
    """One changed stretch of a value. `old` and `new` show it with the text around it."""

    old: str
    new: str
    removed: str
    added: str


class _Span(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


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
        if end < len(old) and Difference(path, old, new).is_reordering:
            yield Difference(path, old, new)
            return
        pairs = zip_longest(old[: len(old) - end], new[: len(new) - end], fillvalue=ABSENT)
        for index, pair in enumerate(pairs):
            if not _same(*pair):
                yield from differences(*pair, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Difference(path, old, new)


def first_differences(old: Any, new: Any) -> list[Difference]:
    """Return enough of the differences to tell a near miss from another request altogether."""
    return list(islice(differences(old, new), _MOST_COUNTED))


def distance(found: list[Difference]) -> tuple[int, int]:
    """Return how far apart two values are: in places, and then in characters."""
    characters = 0
    for difference in found:
        old, new = _spelled(difference, if_absent="")
        characters += len(old) + len(new) - 2 * sum(_shared_ends(old, new))
    return len(found), characters


def excerpts(difference: Difference) -> tuple[str, str]:
    """Return both sides as one short line each, from where they begin to differ."""
    old, new = _spelled(difference)
    start, end = _shared_ends(old, new)
    first = max(start - _CONTEXT, 0)

    def cut(text: str) -> str:
        return _cut(text, first, min(len(text) - end + _CONTEXT, first + _SHOWN))

    return cut(old), cut(new)


def edits(difference: Difference) -> list[Hunk]:
    """Return every edit of a text, in order. Any other difference is one edit."""
    old, new = _spelled(difference)
    if not (isinstance(difference.old, str) and isinstance(difference.new, str)):
        return [Hunk(*excerpts(difference), old, new)]
    spans: list[_Span] = []
    for sentences in _changed(old, new, _Span(0, len(old), 0, len(new)), _SENTENCE):
        for span in _changed(old, new, sentences, _WORD):
            if spans and span.old_start - spans[-1].old_end < _SHORTEST_GAP:
                spans[-1] = spans[-1]._replace(old_end=span.old_end, new_end=span.new_end)
            else:
                spans.append(span)
    return [
        Hunk(
            _in_context(old, span.old_start, span.old_end),
            _in_context(new, span.new_start, span.new_end),
            old[span.old_start : span.old_end],
            new[span.new_start : span.new_end],
        )
        for span in spans
    ]


def _changed(old: str, new: str, within: _Span, piece: re.Pattern[str]) -> Iterator[_Span]:
    """Yield the stretches in which two texts differ, when they are compared piece by piece."""
    old_pieces = piece.findall(old[within.old_start : within.old_end])
    new_pieces = piece.findall(new[within.new_start : within.new_end])
    old_at = list(accumulate(map(len, old_pieces), initial=within.old_start))
    new_at = list(accumulate(map(len, new_pieces), initial=within.new_start))
    is_long = len(new_pieces) > _MOST_COMPARED_EXACTLY
    matcher = difflib.SequenceMatcher(None, old_pieces, new_pieces, autojunk=is_long)
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield _Span(old_at[old_start], old_at[old_end], new_at[new_start], new_at[new_end])


def _in_context(text: str, start: int, end: int) -> str:
    line = _cut(text, max(start - _CONTEXT, 0), end + _CONTEXT)
    if len(line) <= _LONGEST_EDIT_SHOWN:
        return line
    half = _LONGEST_EDIT_SHOWN // 2
    return f"{line[:half]}[{len(line) - 2 * half:,} more characters]{line[-half:]}"


def _cut(text: str, start: int, end: int) -> str:
    before = "..." if start > 0 else ""
    after = "..." if end < len(text) else ""
    return before + text[start:end] + after


def _same(old: Any, new: Any) -> bool:
    # Python alone would take `true` for `1`, so the JSON texts are compared too.
    return old is new or (old == new and encode_sorted(old) == encode_sorted(new))


def _shared_start(old: str, new: str) -> int:
    # Bisecting is quicker than a loop over long text.
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: old[:length] != new[:length])


def _shared_ends(old: str, new: str) -> tuple[int, int]:
    """Return the lengths of the common start and the common end, which do not overlap."""
    start = _shared_start(old, new)
    return start, _shared_start(old[start:][::-1], new[start:][::-1])


def _spelled(difference: Difference, if_absent: str = "(absent)") -> tuple[str, str]:
    old, new = (
        if_absent if value is ABSENT else encode(value).decode()
        for value in (difference.old, difference.new)
    )
    return old, new
