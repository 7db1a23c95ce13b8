"""Read and write rates files, which give the tokens for each counted thing by group of models.

The shipped editions and the files that `llm-cassette calibrate` writes have the same format. A file
stored by one release must open, with the same meaning, in every later one.
"""

import functools
import re
from pathlib import Path
from typing import Annotated

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._features.tally import OLD_NAMES, SEALED, Tally
from pytest_cassette_llm.tokens._features.text_counts import TEXT_COUNTS

EDITION = 1
"""A new cassette is recorded under this edition of the shipped rates."""
VERSION = 1
"""This is the newest version of the file format."""
FOLDER = Path(__file__).with_name("rates")

ALL_TEXT = "all text"
"""This rate multiplies every text rate, which is most of how two tokenizers differ."""

_LARGEST_FILE = 10_000_000
_Rate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Group(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Rates for some models. A model's rates are the sum over all the groups that it is in."""

    name: str
    within: str | None = None
    """A model must also be in the earlier group of this name."""
    models: str | None = None
    """This pattern must be found in the model's name. Without one, any model will do."""
    protocols: tuple[str, ...] = ()
    rates: dict[str, _Rate]

    def holds(self, model: str | None, protocol: str) -> bool:
        """Return whether the model and the protocol match. The caller checks `within`."""
        if self.protocols and protocol not in self.protocols:
            return False
        if self.models is None:
            return True
        return re.search(self.models, model or "", re.IGNORECASE) is not None


class RatesFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The content of a rates file."""

    version: Annotated[int, msgspec.Meta(ge=1)]
    extends: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """The groups of this shipped edition come before the file's own."""
    groups: list[Group]

    def base(self) -> list[Group]:
        """Return the groups of the edition that the file extends."""
        return shipped(self.extends).groups if self.extends else []

    def rates(self) -> "Rates":
        """Return the rates that the file gives, with those of its edition."""
        return Rates(self.base() + self.groups)


def _is_by_length(name: str) -> bool:
    """Return whether the count of this name grows with the length of a text."""
    return name in TEXT_COUNTS or name.endswith((" text", "sealed thinking", " byte"))


class ModelRates(msgspec.Struct):
    """The rates of one model under one protocol."""

    per: dict[str, float]
    """This gives the tokens for one of each counted thing."""
    groups: tuple[str, ...]
    known: bool
    """This is false if no group names the model, so that it has only the generic rates."""

    def size(self, tally: Tally, is_old: bool) -> float:
        """Return the tokens of `tally`. It is old if the user has spoken since."""
        return tally.size(self.per, is_old)

    def sealed_size(self, tally: Tally, is_old: bool) -> float:
        """Return the part of `size` that is for encrypted thinking."""
        name = OLD_NAMES[SEALED] if is_old else SEALED
        return tally.things.get(SEALED, 0) * self.per.get(name, 0)


class Rates:
    """The rates of all models. `of(model, protocol)` returns those of one."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.of = functools.lru_cache(maxsize=256)(self._of)

    def _of(self, model: str | None, protocol: str) -> ModelRates:
        groups: dict[str, Group] = {}
        per: dict[str, float] = {}
        for group in self.groups:
            if group.within and group.within not in groups:
                continue
            if group.holds(model, protocol):
                groups[group.name] = group
                for name, rate in group.rates.items():
                    per[name] = per.get(name, 0) + rate
        for name, rate in per.items():
            # A fit can give a negative sum, but more text must never cost less.
            if rate < 0 and _is_by_length(name):
                per[name] = 0
        per[ALL_TEXT] = per.get(ALL_TEXT) or 1
        for name in TEXT_COUNTS.intersection(per):
            per[name] *= per[ALL_TEXT]
        return ModelRates(per, tuple(groups), any(group.models for group in groups.values()))


@functools.cache
def shipped(edition: int = EDITION) -> Rates:
    """Return an edition of the rates that come with this package."""
    if not 1 <= edition <= EDITION:
        raise CassetteError(
            f"Edition {edition} of the token rates is not in this release, whose newest is "
            f"{EDITION}. Upgrade pytest-cassette-llm."
        )
    path = FOLDER / f"edition-{edition}.json"
    return Rates(msgspec.json.decode(path.read_bytes(), type=RatesFile).groups)


def read_rates(path: Path) -> Rates:
    """Return the rates in a user's file, or raise a `CassetteError` that names its fault."""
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
    """The version alone is read first, since a later format may have fields that we refuse."""

    version: int


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> Rates:
    version = msgspec.json.decode(text, type=_Versioned).version
    if version > VERSION:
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
        # The first shipped group has a rate for everything that is counted.
        unknown = group.rates.keys() - shipped().groups[0].rates.keys()
        if unknown:
            raise ValueError(
                f"{group.name!r} has a rate for {min(unknown)!r}, which is not counted"
            )
        try:
            re.compile(group.models or "")
        except re.error as error:
            raise ValueError(f"`models` of {group.name!r} is not a pattern ({error})") from None
    return file.rates()


def is_rates_file(path: Path) -> bool:
    """Return whether the file is empty or starts as a rates file does, and so may be replaced."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    opening = rb'\W*("(version|extends)"\s*:\s*\d+\s*,\s*)*"groups"\s*:'
    return not start.strip() or bool(re.match(opening, start))


def dumps(file: RatesFile) -> bytes:
    """Return the file as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(file)) + b"\n"
