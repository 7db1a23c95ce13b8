"""The limits on a test's drift.

Any run that has a setting loads it, so it imports nothing slow.
"""

import re
from typing import NamedTuple

from pytest_cassette_llm._errors import CassetteError

_NUMBER = re.compile(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?)")
_FORMS = "Write a percentage (10%), a fraction (0.1) or off"


class Threshold(NamedTuple):
    """The largest drift that passes, with the place where it was set."""

    fraction: float | None
    """`None` means that the check is off."""
    source: str

    def __str__(self) -> str:
        if self.fraction is None:
            return "off"
        return f"{self.fraction * 100:g}%"


class Gate(NamedTuple):
    """The thresholds for estimates that are too low and too high.

    A difference of at most `tolerance` tokens passes whatever its fraction.
    """

    under: Threshold | None = None
    over: Threshold | None = None
    tolerance: int = 0
    explicit: bool = False
    """A marker asked for the gate, so the test must have a call that can be checked."""

    @property
    def is_on(self) -> bool:
        return any(side and side.fraction is not None for side in (self.under, self.over))


def parse_threshold(value: object) -> float | None:
    """Return the fraction that a value like "10%" or 0.1 stands for, or `None` for "off"."""
    text = str(value).strip().strip("\"'").lower()
    if text == "off":
        return None
    found = _NUMBER.fullmatch(text)
    if not found:
        raise CassetteError(f"{value!r} is not a threshold. {_FORMS}")
    digits, percent_sign = found.groups()
    number = float(digits)
    if percent_sign:
        return number / 100
    # A bare 10 is most likely meant as 10%. Read as 1,000%, it would never fail.
    if number > 1:
        raise CassetteError(f"{value!r} is ambiguous. For percent, write {digits}%")
    return number


def parse_count(value: object) -> int:
    """Return the whole number, 0 or more, that a value stands for."""
    if not re.fullmatch(r"\d{1,15}", str(value).strip()):
        raise CassetteError(f"{value!r} is not a count. Write a whole number, 0 or more")
    return int(str(value))
