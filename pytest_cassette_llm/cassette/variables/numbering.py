"""Put numbered stand-ins in place of values, in calls that are stored or shown."""

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.redaction.known_values import cut_short_at
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.rewriting import Edit, Rewriter
from pytest_cassette_llm.cassette.variables.finder import (
    Finder,
    Occurrence,
    is_stand_in,
    number_of,
    stand_in,
)
from pytest_cassette_llm.cassette.variables.made_up import made_up
from pytest_cassette_llm.wire.parts import Body

_SHORTEST_START = 4
_SHORTEST_FRESH_START = 8
_EMAIL_CUT_SHORT = re.compile(r"(?<![\w.+%-])[\w.+-]{1,64}@[\w-]{0,63}\.?[^\W\d_]?\Z")


def with_stand_ins(
    exchanges: Sequence[Exchange], finder: Finder, bound: Mapping[str, str]
) -> list[Exchange]:
    """Return one test's calls without their values. `bound` has the stand-ins that are taken."""
    return Numbering(finder, bound).hide(exchanges)


class Numbering:
    """Gives each new value of one test the lowest number of its kind that is free."""

    def __init__(self, finder: Finder, bound: Mapping[str, str]) -> None:
        self._finder = finder
        self._stand_ins = dict(bound)
        self._taken = set(bound.values())
        self._counts: collections.Counter[str] = collections.Counter()
        self._as_recorded: set[str] = set()  # Fresh values that an answer was the first to hold.
        self._known = set(bound)  # The values that a replay has by the call that is being hidden.
        self._changed_calls: list[int] = []

    def hide(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Return the calls with stand-ins.

        Requests are numbered before answers, so that what a model says moves no number in one.
        """
        if not self._finder.variables:
            return list(exchanges)
        for exchange in exchanges:
            self._finder.masked(exchange.request.parts)  # It finds the values to remember.
        sent = []
        reader = Rewriter(self._finder.replacing(self._note_in_an_answer))
        for exchange in exchanges:
            sent.append(self._number(exchange.request))
            reader.response(exchange.response)
        requests = Rewriter(self._finder.replacing(self._stand_in))
        return [
            replace(self._hide_answer(call, number, values), request=requests.request(call.request))
            for number, (call, values) in enumerate(zip(exchanges, sent, strict=True), 1)
        ]

    def notices(self) -> list[str]:
        """Return the warning for the answers that a replay can't give as they were."""
        if not self._changed_calls:
            return []
        return [
            f"the answer in call {', '.join(map(str, self._changed_calls))} holds a variable's "
            "value that no request had sent. A replay gives a made-up one in its place, so the "
            "test must not depend on that text."
        ]

    def _number(self, request: Request) -> set[str]:
        """Number the values in a request, and return them."""
        found = self._finder.in_url(request.url) | self._finder.in_body(request.parts)
        found |= self._finder.in_headers(request.counted_headers)
        return {occurrence.text for occurrence in found.values() if self._stand_in(occurrence)}

    def _note_in_an_answer(self, occurrence: Occurrence) -> None:
        if occurrence.text not in self._stand_ins and not self._finder.is_private(occurrence):
            self._as_recorded.add(occurrence.text)

    def _hide_answer(self, call: Exchange, number: int, sent: set[str]) -> Exchange:
        """Return a call with its answer hidden. `sent` are the values in its own request."""
        self._known |= sent
        unknown: set[bytes] = set()

        def hide(occurrence: Occurrence) -> str | None:
            name = self._stand_in(occurrence)
            if name is None:
                return None
            text = name[:-1] + (f":{occurrence.length}" if occurrence.length else "")
            if occurrence.text not in self._known:
                unknown.add(f"{text}=".encode())
            if occurrence.text not in sent:  # A run may play this call without the earlier ones.
                text += "=" + made_up(occurrence, number_of(name), self._finder.variables)
            return text + ">"

        def find_cut_short(text: str) -> Edit | None:
            start, occurrence = self._cut_short(text) or (0, None)
            new = occurrence and hide(occurrence)
            return Edit(start, len(text), new) if new else None

        response = Rewriter(self._finder.replacing(hide), find_cut_short).response(call.response)
        if unknown and any(map(response.content.__contains__, unknown)):
            self._changed_calls.append(number)
        return replace(call, response=response)

    def _cut_short(self, text: str) -> tuple[int, Occurrence] | None:
        """Return the value of which a text ends with only the start, and where that begins."""
        for value, name in self._stand_ins.items():
            occurrence = Occurrence(name.split(":")[1], value)
            is_private = self._finder.is_private(occurrence)
            start = cut_short_at(
                text, value, _SHORTEST_START if is_private else _SHORTEST_FRESH_START
            )
            if start is not None and not text[:start][-1:].isalnum():
                return start, occurrence._replace(length=len(text) - start)
        if any(variable.kind == "email" for variable in self._finder.variables):
            address = _EMAIL_CUT_SHORT.search(text, max(len(text) - 200, 0))
            return address and (address.start(), Occurrence("email", address[0]))
        return None

    def _stand_in(self, occurrence: Occurrence) -> str | None:
        """Return a value's stand-in, or `None` for what is stored as it is."""
        if is_stand_in(occurrence.text) or occurrence.text in self._as_recorded:
            return None
        while occurrence.text not in self._stand_ins:
            self._counts[occurrence.kind] += 1
            name = stand_in(occurrence.kind, self._counts[occurrence.kind])
            if name not in self._taken:
                self._stand_ins[occurrence.text] = name
        return self._stand_ins[occurrence.text]


class ReportScrubber(Scrubber):
    """The scrubber for what is shown. It hides the values of variables as well as secrets."""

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
