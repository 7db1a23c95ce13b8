"""This module binds a cassette's stand-ins to the values of this run, and fills in answers.

A stand-in has one value for the whole test, and no two share one. A call that was recorded before
the variable was declared holds the old value itself, which is bound just as a stand-in is.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.variables.finder import Finder, Occurrence, Place, is_stand_in
from pytest_cassette_llm.wire.parts import Body

_Pairs = list[tuple[str, str]]


class _Section:
    """The bindings for the calls of one test. Each test of a shared file numbers its own."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.stand_ins: dict[str, str] = {}

    def accepts(self, pairs: _Pairs) -> bool:
        """Return whether all these stand-ins can have these values, beside those that are bound."""
        values: dict[str, str] = {}
        stand_ins: dict[str, str] = {}
        for stand_in, value in pairs:
            if values.setdefault(stand_in, self.values.get(stand_in, value)) != value:
                return False
            if stand_ins.setdefault(value, self.stand_ins.get(value, stand_in)) != stand_in:
                return False
        return True

    def bind(self, stand_in: str, value: str) -> None:
        """Give a stand-in a value, unless one of the two is taken."""
        if stand_in not in self.values and value not in self.stand_ins:
            self.values[stand_in] = value
            self.stand_ins[value] = stand_in

    def value_of(self, occurrence: Occurrence) -> str:
        """Return what an occurrence in a recording is in this run."""
        if occurrence.made_up:
            self.bind(occurrence.text, occurrence.made_up)
        return self.values.get(occurrence.text, occurrence.text)


class Bindings:
    """What the stand-ins of one cassette stand for, in one run of one test."""

    def __init__(self, finder: Finder, scrubber: Scrubber, counted: Callable[[Body], Body]) -> None:
        """`counted` returns the fields of a body that count in its fingerprint."""
        self._finder = finder
        self._scrubber = scrubber
        self._counted = counted
        self._sections: dict[str | None, _Section] = defaultdict(_Section)

    def fits(self, recording: Exchange, sent: Request) -> bool:
        """Return whether a request with a recording's fingerprint repeats values as that did."""
        if not self._finder.variables:
            return True
        pairs = self._pairs(recording.request, sent, counted_only=True)
        return self._sections[recording.test].accepts(pairs)

    def play(self, recording: Exchange, sent: Request) -> Exchange:
        """Bind the values of a request, and return the call with this run's values in it."""
        if not self._finder.variables:
            return replace(recording, request=sent)
        section = self._sections[recording.test]
        # A field that is ignored for matching can't make a miss, but the answer may repeat it.
        for counted_only in (True, False):
            for stand_in, value in self._pairs(recording.request, sent, counted_only=counted_only):
                section.bind(stand_in, value)
        response = self._finder.edit_response(recording.response, section.value_of)
        return replace(recording, request=sent, response=response)

    def filled(self, recording: Exchange) -> Exchange:
        """Return a call that has been played as it was stored, but with this run's values."""
        if not self._finder.variables:
            return recording
        value_of = self._sections[recording.test].value_of
        request = self._finder.edit_request(recording.request, value_of)
        response = self._finder.edit_response(recording.response, value_of)
        return replace(recording, request=request, response=response)

    def stand_ins(self, test: str | None) -> dict[str, str]:
        """Return the stand-in that each value of this run has in the calls of `test`."""
        bound = self._sections[test].stand_ins
        return {value: stand_in for value, stand_in in bound.items() if is_stand_in(stand_in)}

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
        return self._finder.in_body(read_body(request.parts)) | self._finder.in_url(url)
