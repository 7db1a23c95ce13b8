"""This module puts numbered stand-ins in place of values, in calls that are stored or shown.

This module invents a value with the form of a real one, for a stand-in that no request binds.
"""

import collections
import datetime
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.variables.finder import Finder, Occurrence, is_stand_in, stand_in
from pytest_cassette_llm.cassette.variables.variable import Variable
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


_LONGEST = 200


def made_up(real: Occurrence, number: int, variables: Sequence[Variable]) -> str | None:
    """Return the value for a stand-in's number, or `None` if its pattern allows no other."""
    patterns = [each.pattern for each in variables if each.kind == real.kind]
    pattern = next((each for each in patterns if each.fullmatch(real.text)), None)
    if pattern is None or len(real.text) > _LONGEST:
        return None
    if real.kind == "uuid":
        value = f"00000000-0000-4000-8000-{number:012}"
        return value if "-" in real.text else value.replace("-", "")
    if real.kind == "email":
        return f"person{number}{'@' if '@' in real.text else '%40'}example.com"
    if real.kind == "date":
        return _date(real.text, number)
    if real.kind == "time":
        return _time(real.text, number)
    if real.kind == "tmp_path":
        return f"/tmp/pytest-of-user/pytest-0/test{number}"
    if re.search("[<>]", real.text):  # These would end the stand-in that carries the value.
        return None
    return _like(real.text, number, pattern)


def _date(real: str, number: int) -> str:
    """Return the first of January, which reads the same with the day or the month first."""
    day = datetime.date(2000 + number, 1, 1)
    value = re.sub(r"(?<!\d)\d{1,2}(?!\d)", lambda digits: "1".zfill(len(digits[0])), real)
    value = re.sub(r"\d{4}", str(day.year), value)
    value = re.sub(r"0?1(?:st|nd|rd|th)", "1st", value)
    weekday = ("Mon", "Tues", "Wednes", "Thurs", "Fri", "Satur", "Sun")[day.weekday()] + "day"

    def rename(word: re.Match[str]) -> str:
        name = weekday if re.match("Mon|Tue|Wed|Thu|Fri|Sat|Sun", word[0]) else "January"
        return name[:3] if len(word[0]) == 3 else name

    return re.sub("[A-Z][a-z]+", rename, value)


def _time(real: str, number: int) -> str:
    hours, minutes = divmod(number, 60)
    rest = re.sub(r"^\d+:\d\d", "", real)
    return f"{hours % 12 + 1:02}:{minutes:02}" + re.sub(r"\d", "0", rest)


def _like(real: str, number: int, pattern: re.Pattern[str]) -> str | None:
    """Return `real` with each letter and digit replaced, as far as the pattern still matches.

    The last ones spell out `number`, so that two values get two different ones.
    """
    value, had_a_choice = real, False
    for index in reversed(range(len(real))):
        alphabet = _alphabet_of(real[index])
        shift = number % len(alphabet) if alphabet else 0
        options = [value[:index] + new + value[index + 1 :] for new in alphabet]
        fitting = list(filter(pattern.fullmatch, options[shift:] + options[:shift]))
        if len(fitting) > 1:
            value, had_a_choice = fitting[0], True
            number //= len(alphabet)
    return value if had_a_choice else None


def _alphabet_of(character: str) -> str:
    if character.isdigit():
        return string.digits
    if character.isupper():
        return string.ascii_uppercase
    return string.ascii_lowercase if character.isalpha() else ""
