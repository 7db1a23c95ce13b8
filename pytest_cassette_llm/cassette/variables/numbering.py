"""This module puts numbered stand-ins in place of values, in calls that are stored or shown."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.variables.finder import Finder, Occurrence, is_stand_in, stand_in
from pytest_cassette_llm.cassette.variables.made_up import made_up
from pytest_cassette_llm.wire.parts import Body


def with_stand_ins(
    exchanges: Sequence[Exchange], finder: Finder, bound: Mapping[str, str]
) -> list[Exchange]:
    """Return one test's calls without their values. `bound` has the stand-ins that are taken.

    Requests are numbered before answers, so that what a model says moves no number in a request.
    """
    if not finder.variables:
        return list(exchanges)
    numbering = _Numbering(finder, bound)
    for exchange in exchanges:
        finder.masked(exchange.request.parts)  # This finds the values to remember.
    sent = [numbering.number_request(exchange) for exchange in exchanges]
    return [numbering.hide(*pair) for pair in zip(exchanges, sent, strict=True)]


class _Numbering:
    """This gives each new value the lowest number of its kind that is free."""

    def __init__(self, finder: Finder, bound: Mapping[str, str]) -> None:
        self._finder = finder
        self._stand_ins = dict(bound)
        self._taken = set(bound.values())
        self._counts: collections.Counter[str] = collections.Counter()

    def number_request(self, exchange: Exchange) -> set[str]:
        """Number the values in a call's request, and return their stand-ins."""
        request = exchange.request
        found = self._finder.in_url(request.url) | self._finder.in_body(request.parts)
        return {self._stand_in(occurrence) for occurrence in found.values()}

    def hide(self, exchange: Exchange, sent: set[str]) -> Exchange:
        """Return a call with stand-ins. One that its request lacks carries a made-up value."""

        def in_the_answer(occurrence: Occurrence) -> str | None:
            if is_stand_in(occurrence.text):
                return None
            name = self._stand_in(occurrence)
            if name in sent:
                return name
            number = int(name[:-1].rpartition(":")[2])
            value = made_up(occurrence, number, self._finder.variables)
            return f"{name[:-1]}={value}>" if value else name

        request = self._finder.edit_request(exchange.request, self._stand_in)
        response = self._finder.edit_response(exchange.response, in_the_answer)
        return replace(exchange, request=request, response=response)

    def _stand_in(self, occurrence: Occurrence) -> str:
        if is_stand_in(occurrence.text):
            return occurrence.text
        while occurrence.text not in self._stand_ins:
            self._counts[occurrence.kind] += 1
            name = stand_in(occurrence.kind, self._counts[occurrence.kind])
            if name not in self._taken:
                self._stand_ins[occurrence.text] = name
        return self._stand_ins[occurrence.text]


class ReportScrubber(Scrubber):
    """This scrubber is for what is shown. It hides the values of variables as well as secrets."""

    def __init__(self, scrubber: Scrubber, finder: Finder) -> None:
        super().__init__(scrubber.secrets)
        self._scrubber = scrubber
        self._finder = finder

    def exchanges(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Return copies of `exchanges` with no secrets, and with stand-ins."""
        return with_stand_ins(self._scrubber.exchanges(exchanges), self._finder, {})

    def body(self, body: Body) -> Body:
        """Return a request's body with no secrets, and with only the kind of each value."""
        body = self._scrubber.body(body)
        return self._finder.masked(body) if self._finder.variables else body
