"""How much drift a test may have. Kept light, since settings are read on every run."""

import re
from dataclasses import dataclass

from pytest_cassette_llm._errors import CassetteError

_NUMBER = re.compile(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(%?)")
_FORMS = "Write a percentage (10%), a fraction (0.1) or off"


@dataclass(frozen=True)
class Threshold:
    fraction: float | None
    """`None` is off."""
    source: str

    def __str__(self) -> str:
        return "off" if self.fraction is None else f"{self.fraction * 100:g}%"


@dataclass(frozen=True)
class Gate:
    under: Threshold | None = None
    over: Threshold | None = None
    tolerance: int = 0
    explicit: bool = False
    """A marker asked for it, so the test must have a call that can be checked."""

    @property
    def is_on(self) -> bool:
        return any(side and side.fraction is not None for side in (self.under, self.over))


def parse_threshold(value: object) -> float | None:
    text = str(value).strip().strip("\"'").lower()
    if text == "off":
        return None
    if not (found := _NUMBER.fullmatch(text)):
        raise CassetteError(f"{value!r} is not a threshold. {_FORMS}")
    if found[2]:
        return float(found[1]) / 100
    if float(found[1]) > 1:
        raise CassetteError(f"{value!r} is ambiguous. For percent, write {found[1]}%")
    return float(found[1])


def parse_count(value: object) -> int:
    if not re.fullmatch(r"\d{1,15}", str(value).strip()):
        raise CassetteError(f"{value!r} is not a count. Write a whole number, 0 or more")
    return int(str(value))
