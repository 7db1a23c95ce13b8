"""Read and write rates files, which give the tokens for each counted thing by group of models.

The shipped editions and the files that `llm-cassette calibrate` writes have the same format. A file
stored by one release must open, with the same meaning, in every later one.
"""

import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.tokens._media import MEDIA_COUNTS
from pytest_cassette_llm.tokens._tally import (
    ALL_TEXT,
    OLD_NAMES,
    SEALED,
    TEXT_COUNTS,
    Measure,
    PromptStyle,
    Tally,
)
from pytest_cassette_llm.tokens._text import table_names, text_table

EDITION = 2
"""A new cassette is recorded under this edition of the shipped rates."""
VERSION = 2
"""This is the newest version of the file format. Version 2 added `hosts` and `style`."""
FOLDER = Path(__file__).with_name("rates")

_LARGEST_FILE = 10_000_000
_Rate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Group(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Rates for some models. A model's rates are the sum over all the groups that it is in."""

    name: str
    within: str | None = None
    """A model must also be in the earlier group of this name."""
    models: str | None = None
    """This pattern must be found in the model's name. Without one, any model will do."""
    hosts: str | None = None
    """This pattern must be found in the name of the host."""
    protocols: tuple[str, ...] = ()
    style: dict[str, Any] = {}
    """These fields of `PromptStyle` override those of the earlier groups."""
    rates: dict[str, _Rate]

    def holds(self, model: str | None, protocol: str, host: str) -> bool:
        """Return whether the model, the protocol and the host match. The caller checks `within`."""
        if self.protocols and protocol not in self.protocols:
            return False
        if self.hosts is not None and not re.search(self.hosts, host, re.IGNORECASE):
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

    @property
    def edition(self) -> int:
        """Return the edition whose counts the rates are for."""
        # A file that extends none was fitted afresh, by the release that brought in its version.
        return self.extends or self.version

    def base(self) -> list[Group]:
        """Return the groups of the edition that the file extends."""
        return shipped(self.extends).groups if self.extends else []

    def rates(self) -> "Rates":
        """Return the rates that the file gives, with those of its edition."""
        return Rates(self.base() + self.groups, self.edition)


def _is_by_length(name: str) -> bool:
    """Return whether the count of this name grows with the length of a text."""
    if name in TEXT_COUNTS or name in MEDIA_COUNTS:
        return True
    return name.endswith((" text", "sealed thinking", " byte"))


class ModelRates(msgspec.Struct):
    """The rates of one model, under one protocol and at one host."""

    per: dict[str, float]
    """This gives the tokens for one of each counted thing."""
    groups: tuple[str, ...]
    known: bool
    """This is false if no group names the model, so that it has only the generic rates."""
    style: PromptStyle
    measure: Measure | None
    """This gives the tokens of text. Edition 1 has rates for kinds of characters in its place."""

    @property
    def trusts_name(self) -> bool:
        """Return whether the name that was asked for says which model answers."""
        return self.style.edition == 1 or (self.known and not self.style.alias)

    def size(self, tally: Tally, is_old: bool) -> float:
        """Return the tokens of `tally`. It is old if the user has spoken since."""
        return tally.size(self.per, is_old, self.measure)

    def media_size(self, tally: Tally) -> float:
        """Return the part of `size` that is for media."""
        return math.fsum(tally.things.get(name, 0) * self.per.get(name, 0) for name in MEDIA_COUNTS)

    def without_media(self) -> "ModelRates":
        """Return these rates for a request whose settings change what media costs."""
        per = {name: rate for name, rate in self.per.items() if name not in MEDIA_COUNTS}
        style = msgspec.structs.replace(self.style, images=None, sized=())
        return msgspec.structs.replace(self, per=per, style=style)

    def with_billed_signatures(self) -> "ModelRates":
        """Return these rates for a request in which every signature's thinking is billed."""
        style = msgspec.structs.replace(self.style, signatures="billed")
        return msgspec.structs.replace(self, style=style)

    def sealed_size(self, tally: Tally, is_old: bool) -> float:
        """Return the part of `size` that is for encrypted thinking."""
        name = OLD_NAMES[SEALED] if is_old else SEALED
        return tally.things.get(SEALED, 0) * self.per.get(name, 0)


Tokenizers = Callable[[tuple[str | None, ...], PromptStyle], Measure | None]
"""This returns the real tokenizer of the model with these names, or `None` to keep its table."""


class Rates:
    """The rates of all models. `of(model, protocol, host)` returns those of one."""

    def __init__(
        self, groups: list[Group], edition: int, tokenizers: Tokenizers | None = None
    ) -> None:
        self.groups = groups
        self.edition = edition
        self.tokenizers = tokenizers
        self.of = functools.lru_cache(maxsize=256)(self._of)

    def _of(self, model: str | None, protocol: str, host: str = "") -> ModelRates:
        fields: dict[str, Any] = {}
        groups: dict[str, Group] = {}
        per: dict[str, float] = {}
        for group in self.groups:
            if group.within and group.within not in groups:
                continue
            if group.holds(model, protocol, host):
                fields.update(group.style)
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

        style = msgspec.convert({**fields, "edition": self.edition}, PromptStyle)
        measure = text_table(style.text).tokens if style.text else None
        known = any(group.models for group in groups.values())
        return ModelRates(per, tuple(groups), known, style, measure)

    def with_tokenizer(self, rates: ModelRates, *names: str | None) -> ModelRates:
        """Return a model's rates with its real tokenizer in place of its table, if one is used."""
        measure = self.tokenizers(names, rates.style) if self.tokenizers else None
        if measure is None:
            return rates
        # The rate for all text makes up for the table, so it doesn't apply.
        return msgspec.structs.replace(rates, per={**rates.per, ALL_TEXT: 1}, measure=measure)


@functools.cache
def shipped(edition: int = EDITION) -> Rates:
    """Return an edition of the rates that come with this package."""
    if not 1 <= edition <= EDITION:
        raise CassetteError(
            f"Edition {edition} of the token rates is not in this release, whose newest is "
            f"{EDITION}. Upgrade pytest-cassette-llm."
        )
    path = FOLDER / f"edition-{edition}.json"
    return Rates(msgspec.json.decode(path.read_bytes(), type=RatesFile).groups, edition)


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
        unknown = group.rates.keys() - shipped(file.edition).groups[0].rates.keys()
        if unknown:
            raise ValueError(
                f"{group.name!r} has a rate for {min(unknown)!r}, which is not counted"
            )
        for field, pattern in (("models", group.models), ("hosts", group.hosts)):
            try:
                re.compile(pattern or "")
            except re.error as error:
                problem = f"`{field}` of {group.name!r} is not a pattern ({error})"
                raise ValueError(problem) from None
        _check_style(group, file.edition)
    return file.rates()


def _check_style(group: Group, edition: int) -> None:
    if group.style and edition == 1:
        raise ValueError(f"{group.name!r} has a `style`, which edition 1 does not")
    try:
        table = msgspec.convert(group.style, PromptStyle).text
    except msgspec.ValidationError as error:
        raise ValueError(f"the `style` of {group.name!r} is wrong ({error})") from None
    if table is not None and table not in table_names():
        raise ValueError(f"`text` of {group.name!r} must be one of {', '.join(table_names())}")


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
