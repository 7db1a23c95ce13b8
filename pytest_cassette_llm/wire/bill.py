"""What a provider says that it charges for one reply, in the same terms for all.

The public `Usage` is the sum of a bill's tokens. The rest is what a price depends on.
"""

import dataclasses
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object, at, count

_TICKS_PER_USD = 10**10
_STANDARD_TERMS = frozenset(("default", "standard", "auto", "on_demand", "global", "not_available"))
# Hosts add these to the usage of any protocol: times, rates of speed, and what they say it cost.
_NOT_A_COUNT = re.compile(
    r"(market_)?cost(_details|_in_usd_ticks)?|estimated_cost|pydantic_ai_gateway|latency_checkpoint"
    r"|\w+_(time|ms|latency|per_sec(ond)?)|time_\w+"
)


class Charge(Struct, frozen=True):
    """One pass of one model. Most replies have a single charge."""

    usage: Usage | None
    """`None` for work that is not billed in tokens, such as a minute of audio."""
    units: Mapping[str, float] = {}
    """What has a rate of its own, by the names that genai-prices gives them. A name that
    ends in `_tokens` is a share of `usage`. Any other, such as `web_searches`, comes on top."""
    terms: Mapping[str, str] = {}
    """What changes the rates, as a `service_tier` does. Standard terms are left out."""
    model: str | None = None
    """`None` for the model that the reply names."""
    is_sum: bool = False
    """The tokens are those of many requests, so the length of any one prompt is not known."""


class Bill(Struct, frozen=True):
    """Everything that one reply says it is charged for."""

    charges: tuple[Charge, ...]
    usage: Usage | None
    """The sum of the charges' tokens."""
    prompt_tokens: int
    """The input tokens of the pass that saw the request."""
    prompt_modalities: Mapping[str, int]
    stated_cost: float | None
    """The cost in USD, where the reply gives it."""
    ids: tuple[str, ...]
    """A later request can ask for the same work by any of these."""


def amount(value: Any) -> float:
    """Return `value` if it is a number above zero, or else zero."""
    if type(value) in (int, float) and 0 < value < 2**53:
        return value  # type: ignore[no-any-return]
    return 0


def units_of(**given: Any) -> dict[str, float]:
    """Return the units of which some were used."""
    return {name: value for name, value in given.items() if value and amount(value)}


def with_unread(charge: Charge, fields: Any, known: Container[str]) -> Charge:
    """Return the charge with a unit for each count in a usage object that `known` does not name.

    `known` has the dotted paths that are read, or that never change the price. A provider that
    adds a count has usually added a rate, so such a call must not get the plain price.
    """
    if not (charge.usage or charge.units):
        return charge
    unread = {f"usage field {path}": number for path, number in _unread(fields, "", known)}
    return replace(charge, units={**charge.units, **unread}) if unread else charge


def _unread(value: Any, path: str, known: Container[str]) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            inner_path = f"{path}.{name}" if path else name
            if inner and inner_path not in known and not _NOT_A_COUNT.fullmatch(name):
                yield from _unread(inner, inner_path, known)
    elif isinstance(value, list):
        for item in value:
            yield from _unread(item, path, known)
    elif amount(value):
        yield path, value


def paths(*fields: str, **nested: str) -> frozenset[str]:
    """Return dotted paths from names with spaces between them. A keyword names their parent."""
    inner = (f"{parent}.{name}" for parent, names in nested.items() for name in names.split())
    return frozenset([*" ".join(fields).split(), *inner])


def terms_of(**given: Any) -> dict[str, str]:
    """Return the terms that are named, and are not the standard ones."""
    terms = {}
    for name, value in given.items():
        if value and isinstance(value, str) and value.lower() not in _STANDARD_TERMS:
            terms[name] = value.lower()
    return terms


def missing_count(usage: Usage, *, has_output: bool) -> Literal["input", "output"] | None:
    """Return the count that a reply has left out, which must not be read as zero."""
    if not usage.input_tokens:
        return "input"
    return "output" if has_output and not usage.output_tokens else None


def beyond(usage: Usage, stated_total: Any) -> int:
    """Return how many tokens the provider's own total has that `usage` has not."""
    return max((count(stated_total) or 0) - usage.input_tokens - usage.output_tokens, 0)


def with_hidden_thinking(usage: Usage, stated_total: Any) -> Usage:
    """Return `usage` with the tokens that only the provider's total shows, as output.

    xAI and Gemini leave thinking out of the output count when they speak OpenAI's protocols.
    """
    hidden = beyond(usage, stated_total)
    if not hidden:
        return usage
    return dataclasses.replace(
        usage,
        output_tokens=usage.output_tokens + hidden,
        reasoning_tokens=usage.reasoning_tokens or hidden,
    )


def stated_cost(fields: Object) -> float | None:
    """Return the USD that a `usage` object states, which gateways add to that of any protocol."""
    if "cost_in_usd_ticks" in fields:  # xAI
        return amount(fields["cost_in_usd_ticks"]) / _TICKS_PER_USD or None
    stated = fields.get("cost")
    if stated is None:
        return None
    cost = amount(stated) or amount(at(stated, "total_cost"))  # the latter is Perplexity's
    if fields.get("is_byok"):
        # With the user's own key, a gateway states only its fee, and the provider bills the rest.
        upstream = at(fields, "cost_details", "upstream_inference_cost")
        upstream = amount(upstream) or amount(fields.get("market_cost"))
        return cost + upstream if upstream else None
    return cost or None
