"""Bind a cassette's stand-ins to the values of this run, and fill in answers.

A stand-in has one value for the whole test, and no two share one. A recording may hold a value
itself: one that an answer gave, or one from before the variable was declared. That is bound just as
a stand-in is.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.rewriting import Rewriter
from pytest_cassette_llm.cassette.variables.finder import (
    Finder,
    Occurrence,
    Place,
    is_stand_in,
    number_of,
)
from pytest_cassette_llm.cassette.variables.made_up import made_up
from pytest_cassette_llm.wire.parts import Body

_Pairs = list[tuple[str, str]]
_MOST_TRIES = 100


class _Section:
    """The bindings for the calls of one test. Each test of a shared file numbers its own."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.values: dict[str, str] = {}
        self.stand_ins: dict[str, str] = {}
        self._answered: set[str] = set()  # The values that answers have given as recorded.

    def accepts(self, pairs: _Pairs) -> bool:
        """Return whether all these stand-ins can have these values, beside those that are bound."""
        values: dict[str, str] = {}
        stand_ins: dict[str, str] = {}
        for stand_in, value in self._to_bind(pairs):
            if values.setdefault(stand_in, self.values.get(stand_in, value)) != value:
                return False
            if stand_ins.setdefault(value, self.stand_ins.get(value, stand_in)) != stand_in:
                return False
        return True

    def bind(self, pairs: _Pairs) -> None:
        """Give each stand-in its value, unless one of the two is taken."""
        for stand_in, value in self._to_bind(pairs):
            if stand_in not in self.values and value not in self.stand_ins:
                self.values[stand_in] = value
                self.stand_ins[value] = stand_in

    def value_of(self, occurrence: Occurrence) -> str | None:
        """Return what an occurrence in a recording is in this run, or `None` if it is the same."""
        if occurrence.text not in self.values:
            if not is_stand_in(occurrence.text):
                self._answered.add(occurrence.text)
                return None
            self._make_up(occurrence)
        value = self.values[occurrence.text][: occurrence.length]
        return None if value == occurrence.text else value

    def _to_bind(self, pairs: _Pairs) -> _Pairs:
        # The date that an answer gave may be today's by now, and is still only sent back.
        return [(old, new) for old, new in pairs if old != new or old not in self._answered]

    def _make_up(self, occurrence: Occurrence) -> None:
        """Bind a stand-in that no request has bound to a value that this run does not have."""
        number, variables = number_of(occurrence.text), self._finder.variables
        like = Occurrence(occurrence.kind, occurrence.made_up or "")
        value = occurrence.made_up or made_up(like, number, variables)
        for attempt in range(1, _MOST_TRIES):
            if value not in self.stand_ins:
                break
            value = made_up(like, number + attempt, variables)
        self.values[occurrence.text] = value
        self.stand_ins.setdefault(value, occurrence.text)
        self._finder.remember(occurrence.kind, value)  # The app may send it back.


class Bindings:
    """What the stand-ins of one cassette stand for, in one run of one test."""

    def __init__(self, finder: Finder, scrubber: Scrubber, counted: Callable[[Body], Body]) -> None:
        """`counted` returns the fields of a body that count in its fingerprint."""
        self._finder = finder
        self._scrubber = scrubber
        self._counted = counted
        self._sections: dict[str | None, _Section] = defaultdict(lambda: _Section(finder))

    def fits(self, recording: Exchange, sent: Request) -> bool:
        """Return whether a request with a recording's fingerprint repeats values as that did."""
        if not self._finder.variables:
            return True
        pairs = self._pairs(recording.request, sent, counted_only=True)
        return self._sections[recording.test].accepts(pairs)

    def play(self, recording: Exchange, sent: Request) -> Exchange:
        """Bind the values of a request, and return the call with this run's values in it."""
        # An answer may hold stand-ins of a variable that this run no longer declares.
        if not (self._finder.variables or _has_stand_ins(recording.response)):
            return replace(recording, request=sent)
        section = self._sections[recording.test]
        # A field that is ignored for matching can't make a miss, but the answer may repeat it.
        for counted_only in (True, False):
            section.bind(self._pairs(recording.request, sent, counted_only=counted_only))
        response = self._filler(recording).response(recording.response)
        return replace(recording, request=sent, response=response)

    def filled(self, recording: Exchange) -> Exchange:
        """Return a call that has been played as it was stored, but with this run's values."""
        return self._filler(recording).exchange(recording) if self._finder.variables else recording

    def stand_ins(self, test: str | None) -> dict[str, str]:
        """Return the stand-in that each value of this run has in the calls of `test`."""
        bound = self._sections[test].stand_ins
        return {value: stand_in for value, stand_in in bound.items() if is_stand_in(stand_in)}

    def _filler(self, recording: Exchange) -> Rewriter:
        return Rewriter(self._finder.replacing(self._sections[recording.test].value_of))

    def _pairs(self, recorded: Request, sent: Request, *, counted_only: bool) -> _Pairs:
        """Return what the two requests hold at each place where both hold the same kind."""
        old, new = self._read(recorded, counted_only), self._read(sent, counted_only)
        return [
            (occurrence.text, new[place].text)
            for place, occurrence in old.items()
            if place in new and new[place].kind == occurrence.kind
        ]

    def _read(self, request: Request, counted_only: bool) -> dict[Place, Occurrence]:
        read_body = self._counted if counted_only else self._scrubber.body
        url = self._scrubber.secrets.url(request.url)
        found = self._finder.in_body(read_body(request.parts)) | self._finder.in_url(url)
        return found | self._finder.in_headers(None if counted_only else request.counted_headers)


def _has_stand_ins(response: Response) -> bool:
    content = response.content
    is_in_the_body = b"<" in content and b"<llm:" in content  # One byte is far quicker to find.
    return is_in_the_body or "<llm:" in "".join(response.headers.values())
