"""This module works out what a call cost, from the user's prices or else from genai-prices.

That library is optional and slow to import, so it is imported only when a price is needed.
"""

from __future__ import annotations

import contextlib
import datetime
import fnmatch
import importlib.util
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError

if TYPE_CHECKING:
    from pytest_cassette_llm.cassette.model import Exchange
    from pytest_cassette_llm.wire.events import Usage

_AMOUNT = r"\$?\s*((?:\d{1,9}\.?\d*|\.\d+)(?:e-\d+)?)"
_FREE_PATH = r"(?i)(count_?tokens|input_tokens|tokenize|moderations)/?(\?|$)"
_TOKENS_PER_PRICE = 1_000_000
_MOST_DECIMALS = 12


class Price(NamedTuple):
    """A price has the rates of one model, in USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, usage: Usage) -> float:
        """Return the cost of this usage in USD."""
        # The count of input tokens includes the cached ones, which have prices of their own.
        read = usage.cache_read_tokens
        written = usage.cache_write_tokens
        uncached = max(usage.input_tokens - read - written, 0)
        counts = (uncached, usage.output_tokens, read, written)
        return (
            sum(rate * count for rate, count in zip(self, counts, strict=True)) / _TOKENS_PER_PRICE
        )


class Prices:
    """This is the price list of a run: the user's lines first, and then genai-prices.

    Each line is `model: input, output[, cache read[, cache write]]`, and the model may be a glob.
    """

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._given = dict(_parse_line(line) for line in lines)

    def cost(self, exchange: Exchange) -> float | None:
        """Return a call's cost in USD on the day when it was recorded, or `None` if unknown."""
        usage = exchange.usage
        if usage is None:
            return None
        price = self._given_price((exchange.model or "").lower())
        if price is None:
            return _listed_cost(exchange, usage)
        return price.of(usage)

    def _given_price(self, model: str) -> Price | None:
        """Return the user's price for this very name, or else for the first glob that matches."""
        if model in self._given:
            return self._given[model]
        for glob, price in self._given.items():
            if fnmatch.fnmatchcase(model, glob):
                return price
        return None


def is_billed(exchange: Exchange) -> bool:
    """Return whether a call with no usage may be billed: it reached a model and succeeded."""
    request = exchange.request
    names_a_model = "model" in request.parts.fields
    for_a_model = exchange.protocol or (names_a_model and not re.search(_FREE_PATH, request.url))
    return bool(for_a_model) and not exchange.response.problem


def how_to_price(setting: str = "llm_prices") -> str:
    """Return advice on how to give a model a price."""
    if importlib.util.find_spec("genai_prices"):
        return f"Give the price in {setting}"
    return f"Install pytest-cassette-llm[cost], or give the price in {setting}"


def parse_usd(value: object) -> float:
    """Return the dollars that a value like 0.5 or "$0.50" stands for."""
    found = re.fullmatch(_AMOUNT, str(value).strip().strip("\"'"))
    if not found:
        raise CassetteError(f"{value!r} is not an amount. Write dollars as a number, like 0.50")
    return float(found[1])


def usd(amount: float) -> str:
    """Return an amount with two significant digits or more, so a small cost is never zero."""
    digits = 2
    while amount and amount < 10 ** (1 - digits) and digits < _MOST_DECIMALS:
        digits += 1
    return f"${amount:,.{digits}f}"


def _parse_line(line: str) -> tuple[str, Price]:
    """Return the model's name or glob, and its price, from one line of the user's prices."""
    model, _, numbers = line.rpartition(":")  # Ollama's and Bedrock's names have colons
    model = model.strip().strip("\"'").lower()
    fields = numbers.split(",")
    # In `0,15, 0,60` some commas are decimal commas, and four prices would be read.
    if re.search(r"\d,\d", numbers) and re.search(r",\s", numbers):
        raise CassetteError(f"the commas in {line!r} are ambiguous. Write decimals with a point")
    if not model or not 2 <= len(fields) <= 4:
        raise CassetteError(
            f"{line!r} is not a price. Write a line like `my-model: 0.15, 0.60`, "
            "for input and output in USD per million tokens"
        )
    rates = [parse_usd(field.strip()) for field in fields]
    # A price for the cache that is not given is the price for input.
    while len(rates) < len(Price._fields):
        rates.append(rates[0])
    return model, Price(*rates)


def _listed_cost(exchange: Exchange, usage: Usage) -> float | None:
    """Return the cost according to genai-prices, or `None` if it is missing or has no price."""
    try:
        import genai_prices
    except ImportError:
        return None
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    when = None
    with contextlib.suppress(ValueError):
        when = datetime.datetime.fromisoformat(exchange.recorded_at or "")
    for model, provider in _listings(exchange):
        with contextlib.suppress(LookupError, ValueError):
            found = genai_prices.calc_price(counts, model, genai_request_timestamp=when, **provider)
            # The list has models with no price for tokens, which add up to nothing.
            if found.total_price or model.endswith(":free") or not usage.input_tokens:
                return float(found.total_price)
    return None


def _listings(exchange: Exchange) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each model name and provider to look up in genai-prices, the best first.

    The price of the host that was called comes first. A gateway may not be listed, so the maker's
    price comes next, except for Ollama, which runs the model on the user's own machine.
    """
    for model in filter(None, (exchange.reply.model, exchange.model)):
        yield model, {"provider_api_url": exchange.request.url}
    if exchange.model and exchange.protocol and exchange.protocol.name != "ollama":
        maker, _, model = exchange.model.rpartition("/")
        if maker:
            yield model, {"provider_id": maker}
        else:
            yield model, {}
