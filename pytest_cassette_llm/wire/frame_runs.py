"""Find the runs in a stream: frames in a row that differ only in some values.

Most frames repeat the one before, but for a word and perhaps a counter. What a run's frames share
is stored once, and searched for secrets once. Cutting a frame at all its values is slow, so a frame
is first compared with the text that its run has shared so far.
"""

import re
from collections.abc import Callable, Iterable

from pytest_cassette_llm._limits import PADDING_SPACES

# A string may lack its closing quote, so that no text makes the search start over.
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NUMBER = re.compile(r"-?[0-9][-+.eE0-9]*+")
# Anthropic pads a frame with spaces, before or after its last brace. Padding is matched even where
# it is empty, so that frames with and without it are one run.
_PADDING = re.compile(rf"(?=[ }}\r\n])(?<![ \r\n]) {{0,{PADDING_SPACES}}}+(?=\}}? *+[\r\n]++\Z)")
_VALUE = re.compile(f"({_STRING.pattern}|{_NUMBER.pattern}|{_PADDING.pattern})")

Pieces = list[str]
"""A text cut at its values, which stand at the odd places. A field's name is one too."""
MayVary = Callable[[Pieces, int], bool]
"""Whether frames that differ in the value at a place may be in one run."""


def cut(text: str) -> Pieces:
    """Return the pieces of a text."""
    return _VALUE.split(text)


class Run:
    """One or more frames that have the same pieces, except at the places in `columns`."""

    def __init__(self, first: Pieces) -> None:
        self.first = first
        self.length = 1
        self.columns: dict[int, list[str]] = {}
        """For each place that varies, in order, this has each frame's value as it is spelled."""
        self._steps: list[tuple[str, re.Pattern[str]]] = []
        """For each column, this has the shared text before it and the pattern of its values."""
        self._ending = "".join(first)

    def column(self, place: int) -> list[str]:
        """Return each frame's value at a place, whether or not it varies."""
        return self.columns.get(place) or [self.first[place]] * self.length

    def texts_around(self, places: Iterable[int]) -> list[str]:
        """Return the first frame's text before each of these places, and after the last."""
        texts, start = [], 0
        for place in [*places, len(self.first)]:
            texts.append("".join(self.first[start:place]))
            start = place + 1
        return texts

    def add_if_it_fits(self, text: str) -> bool:
        """Add a frame that differs only where the run varies already, and say whether it did."""
        values, end = [], 0
        for shared, pattern in self._steps:
            value = text.startswith(shared, end) and pattern.match(text, end + len(shared))
            if not value:
                return False
            values.append(value[0])
            end = value.end()
        if text[end:] != self._ending:
            return False
        self.length += 1
        for column, spelled in zip(self.columns.values(), values):  # noqa: B905
            column.append(spelled)
        return True

    def add_with_more_columns(self, pieces: Pieces, may_vary: MayVary) -> bool:
        """Add a frame that differs in further values, and say whether it did."""
        first = self.first
        if pieces[::2] != first[::2]:
            return False
        changed = [place for place in range(1, len(first), 2) if pieces[place] != first[place]]
        for place in changed:
            if _kind(pieces[place]) is not _kind(first[place]) or not may_vary(first, place):
                return False
        places = sorted({*self.columns, *changed})
        self.columns = {place: self.column(place) for place in places}
        for place, column in self.columns.items():
            column.append(pieces[place])
        self.length += 1
        *before, self._ending = self.texts_around(places)
        self._steps = [(text, _kind(first[at])) for text, at in zip(before, places, strict=True)]
        return True


def runs_of(texts: Iterable[str], may_vary: MayVary = lambda pieces, place: True) -> list[Run]:
    """Return the runs that these frames make, in order."""
    runs: list[Run] = []
    for text in texts:
        if runs and runs[-1].add_if_it_fits(text):
            continue
        pieces = cut(text)
        if not (runs and runs[-1].add_with_more_columns(pieces, may_vary)):
            runs.append(Run(pieces))
    return runs


def _kind(value: str) -> re.Pattern[str]:
    """Return the pattern for values of the same kind as this one."""
    if value.startswith('"'):
        return _STRING
    return _NUMBER if value.strip() else _PADDING
