"""Rates files: tokens per counted thing, for groups of models."""

import functools
import re
from pathlib import Path
from typing import Annotated

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._text import TEXT_COUNTS

EDITION = 1
"""The edition of the shipped rates that a new cassette is recorded under."""
VERSION = 1
"""Of the file format."""
FOLDER = Path(__file__).with_name("rates")

ALL_TEXT = "all text"
"""Multiplies every text rate, which is most of how two tokenizers differ."""

_LARGEST_FILE = 10_000_000
_Rate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Group(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A model's rates are the sum over all the groups that it is in."""

    name: str
    within: str | None = None
    """The name of an earlier group that the model must be in."""
    models: str | None = None
    """A pattern to find in the model's name. Without one, any model."""
    protocols: tuple[str, ...] = ()
    rates: dict[str, _Rate]

    def holds(self, model: str | None, protocol: str) -> bool:
        return (not self.protocols or protocol in self.protocols) and (
            self.models is None or bool(re.search(self.models, model or "", re.IGNORECASE))
        )


class RatesFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    version: Annotated[int, msgspec.Meta(ge=1)]
    extends: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """The shipped edition whose groups come before these."""
    groups: list[Group]

    def base(self) -> list[Group]:
        return shipped(self.extends).groups if self.extends else []

    def rates(self) -> "Rates":
        return Rates(self.base() + self.groups)


def _is_by_length(name: str) -> bool:
    """Whether this counts text. Such a rate is never negative, or more text would cost less."""
    return name in TEXT_COUNTS or name.endswith((" text", "sealed thinking", " byte"))


class ModelRates(msgspec.Struct):
    per: dict[str, float]
    groups: tuple[str, ...]
    known: bool


class Rates:
    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.of = functools.lru_cache(maxsize=256)(self._of)

    def _of(self, model: str | None, protocol: str) -> ModelRates:
        groups: dict[str, Group] = {}
        per: dict[str, float] = {}
        for group in self.groups:
            if (not group.within or group.within in groups) and group.holds(model, protocol):
                groups[group.name] = group
                for name, rate in group.rates.items():
                    per[name] = per.get(name, 0) + rate
        per |= {name: 0 for name, rate in per.items() if rate < 0 and _is_by_length(name)}
        scale = per[ALL_TEXT] = per.get(ALL_TEXT) or 1
        per |= {name: per[name] * scale for name in TEXT_COUNTS.intersection(per)}
        return ModelRates(per, tuple(groups), any(group.models for group in groups.values()))


@functools.cache
def shipped(edition: int = EDITION) -> Rates:
    if not 1 <= edition <= EDITION:
        raise CassetteError(
            f"Edition {edition} of the token rates is not in this release, whose newest is "
            f"{EDITION}. Upgrade pytest-cassette-llm."
        )
    path = FOLDER / f"edition-{edition}.json"
    return Rates(msgspec.json.decode(path.read_bytes(), type=RatesFile).groups)


def read_rates(path: Path) -> Rates:
    try:
        status = path.stat()
        if status.st_size > _LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {_LARGEST_FILE // 10**6} MB")
        return _parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = error.strerror
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problem = str(error)
    except CassetteError as error:
        raise CassetteError(f"Can't use the rates file {path}. {error}") from None
    raise CassetteError(
        f"Can't read the rates file {path}: {problem}. "
        "Check llm_rates, or write the file again with `llm-cassette calibrate`."
    )


class _Versioned(msgspec.Struct):
    version: int


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> Rates:
    if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
        raise CassetteError(
            f"It has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade pytest-cassette-llm."
        )
    file = msgspec.json.decode(text, type=RatesFile)
    names = {None, *(group.name for group in file.base())}
    for group in file.groups:
        if group.within not in names:
            raise ValueError(
                f"{group.name!r} is within {group.within!r}, which is no earlier group"
            )
        names.add(group.name)
        if unknown := group.rates.keys() - shipped().groups[0].rates.keys():
            raise ValueError(
                f"{group.name!r} has a rate for {min(unknown)!r}, which is not counted"
            )
        try:
            re.compile(group.models or "")
        except re.error as error:
            raise ValueError(f"`models` of {group.name!r} is not a pattern ({error})") from None
    return file.rates()


def is_rates_file(path: Path) -> bool:
    """Whether this is one, even a damaged one, or is empty: so whether it may be replaced."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    opening = rb'\W*("(version|extends)"\s*:\s*\d+\s*,\s*)*"groups"\s*:'
    return not start.strip() or bool(re.match(opening, start))


def dumps(file: RatesFile) -> bytes:
    return msgspec.json.format(msgspec.json.encode(file)) + b"\n"
