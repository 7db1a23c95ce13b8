"""Invent a value with the form of a real one, for a stand-in that no request binds."""

import datetime
import re
import string
from collections.abc import Sequence

from pytest_cassette_llm.cassette.variables.finder import Occurrence
from pytest_cassette_llm.cassette.variables.variable import Variable

_LONGEST = 200
_ANYTHING = re.compile(".*", re.DOTALL)


def made_up(real: Occurrence, number: int, variables: Sequence[Variable]) -> str:
    """Return the value for a stand-in's number. `real.text` is empty if its form is unknown."""
    if real.kind == "uuid":
        value = f"00000000-0000-4000-8000-{number:012}"
        return value.replace("-", "") if len(real.text) == 32 else value
    if real.kind == "email":
        return f"person{number}{'%40' if '%40' in real.text else '@'}example.com"
    if real.kind == "date":
        return _date(real.text or "2000-01-01", number)
    if real.kind == "time":
        return _time(real.text, number)
    if real.kind == "tmp_path":
        return f"/tmp/pytest-of-user/pytest-0/test{number}"
    patterns = [variable.pattern for variable in variables if variable.kind == real.kind]
    # Angle brackets would end the stand-in that carries the value.
    if len(real.text) <= _LONGEST and not re.search("[<>]", real.text):
        for pattern in [*patterns, _ANYTHING]:
            similar = pattern.fullmatch(real.text) and _like(real.text, number, pattern)
            if similar and similar != real.text:
                return similar
    return f"{real.kind}{number}"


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
        return string.digits[::-1]  # An app counts its own ids up from the other end.
    if character.isupper():
        return string.ascii_uppercase
    return string.ascii_lowercase if character.isalpha() else ""
