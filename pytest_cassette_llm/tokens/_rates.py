"""The tokens that each feature costs, for each model.

Rates come in groups, which form a tree: generic, then `gemini`, then `gemini on vertex`. A model's
rates are the sum over the groups that it is in, so a group holds only how it differs from those
above it. A later group's style overrides an earlier one's, field by field.
"""

import functools
import math
import re
from typing import Annotated, Any

import msgspec

from pytest_cassette_llm._real import package_file
from pytest_cassette_llm.tokens._media import MEDIA_COUNTS
from pytest_cassette_llm.tokens._tally import (
    ALL_TEXT,
    OLD_NAMES,
    RAW_PROTOCOLS,
    SEALED,
    Measure,
    PromptStyle,
    Tally,
    price,
)
from pytest_cassette_llm.tokens._text import text_table


class Group(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The rates of some models, as a rates file holds them."""

    name: str
    within: str | None = None
    """A model must also be in the earlier group of this name."""
    models: str | None = None
    """A pattern to find in the model's name. Without one, any model will do."""
    hosts: str | None = None
    """A pattern to find in the name of the host."""
    protocols: tuple[str, ...] = ()
    style: dict[str, Any] = {}
    """Some fields of a `PromptStyle`."""
    rates: dict[str, Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]]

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
    """The shipped rates, or a file that `llm-cassette calibrate` wrote."""

    version: Annotated[int, msgspec.Meta(ge=1)]
    extends: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """Only in versions 1 and 2: the file adds to the rates that were shipped with this version."""
    groups: list[Group]


class ModelRates(msgspec.Struct):
    """The rates of one model, under one protocol and at one host."""

    per: dict[str, float]
    """The tokens for one of each feature."""
    groups: tuple[str, ...]
    known: bool
    """False if no group names the model, so that it has only the generic rates."""
    style: PromptStyle
    measure: Measure

    @property
    def trusts_name(self) -> bool:
        """Whether the name that was asked for says which model answers."""
        return self.known and not self.style.alias

    def size(self, tally: Tally, is_old: bool) -> float:
        """Return the tokens of `tally`. It is old if the user has spoken since."""
        return price(tally.counts(self.per, self.measure, is_old), self.per)

    def media_size(self, tally: Tally) -> float:
        """Return the part of `size` that is for media."""
        features = tally.features
        return math.fsum(features.get(name, 0) * self.per.get(name, 0) for name in MEDIA_COUNTS)

    def sealed_size(self, tally: Tally, is_old: bool) -> float:
        """Return the part of `size` that is for encrypted thinking."""
        name = OLD_NAMES[SEALED] if is_old else SEALED
        return tally.features.get(SEALED, 0) * self.per.get(name, 0)

    def without_media(self) -> "ModelRates":
        """Return these rates for a request whose settings change what media costs."""
        per = {name: rate for name, rate in self.per.items() if name not in MEDIA_COUNTS}
        style = msgspec.structs.replace(self.style, images=None, sized=())
        return msgspec.structs.replace(self, per=per, style=style)

    def with_billed_signatures(self) -> "ModelRates":
        """Return these rates for a request in which every signature's thinking is billed."""
        style = msgspec.structs.replace(self.style, signatures="billed")
        return msgspec.structs.replace(self, style=style)

    def with_old_thinking(self, is_kept: bool) -> "ModelRates":
        """Return these rates for a request that says whether earlier turns' thinking is shown."""
        rate = self.per.get(SEALED, 0) if is_kept else 0
        return msgspec.structs.replace(self, per={**self.per, OLD_NAMES[SEALED]: rate})

    def with_tokenizer(self, measure: Measure) -> "ModelRates":
        """Return these rates with a real tokenizer in place of the table."""
        # The rate for all text makes up for the table, so it doesn't apply.
        return msgspec.structs.replace(self, per={**self.per, ALL_TEXT: 1}, measure=measure)


class Rates:
    """The rates of all models. `of(model, protocol, host)` returns those of one.

    A model that is in none of the groups has the shipped rates.
    """

    def __init__(self, groups: list[Group], raw_protocols: tuple[str, ...] = RAW_PROTOCOLS) -> None:
        self.groups = groups
        self._raw_protocols = raw_protocols
        self.of = functools.lru_cache(maxsize=256)(self._of)

    def _of(self, model: str | None, protocol: str, host: str = "") -> ModelRates:
        groups = self._groups_of(model, protocol, host)
        if not groups:
            return shipped().of(model, protocol, host)
        rates = self._add_up(groups)
        rates.style = msgspec.structs.replace(rates.style, raw=protocol in self._raw_protocols)
        return rates

    def _groups_of(self, model: str | None, protocol: str, host: str) -> list[Group]:
        found = []
        names: set[str | None] = {None}
        for group in self.groups:
            if group.within in names and group.holds(model, protocol, host):
                found.append(group)
                names.add(group.name)
        return found

    def _add_up(self, groups: list[Group]) -> ModelRates:
        fields: dict[str, Any] = {}
        per: dict[str, float] = {}
        for group in groups:
            fields.update(group.style)
            for name, rate in group.rates.items():
                per[name] = per.get(name, 0) + rate
        for name, rate in per.items():
            # A fit can give a negative sum, but more text must never cost less.
            if rate < 0 and _grows_with_length(name):
                per[name] = 0
        per[ALL_TEXT] = per.get(ALL_TEXT) or 1

        fields["unmeasured"] = [name for name in fields.get("unmeasured", ()) if not per.get(name)]
        style = msgspec.convert(fields, PromptStyle)
        names = tuple(group.name for group in groups)
        known = any(group.models for group in groups)
        return ModelRates(per, names, known, style, text_table(style.text).tokens)


def _grows_with_length(feature: str) -> bool:
    return feature in MEDIA_COUNTS or feature.endswith((" text", SEALED, " byte"))


def packaged_groups(name: str) -> list[Group]:
    """Return the groups of one of the files in `rates/`."""
    return msgspec.json.decode(package_file(f"tokens/rates/{name}.json"), type=RatesFile).groups


@functools.cache
def shipped() -> Rates:
    """Return the rates that come with this release."""
    return Rates(packaged_groups("shipped"))
