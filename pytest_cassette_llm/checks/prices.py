"""What a call cost. Kept light: genai-prices is slow to import, so that waits for a need."""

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
_PER = 1_000_000


class Price(NamedTuple):
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        counts = max(usage.input_tokens - read - written, 0), usage.output_tokens, read, written
        return sum(rate * count for rate, count in zip(self, counts, strict=True)) / _PER


class Prices:
    def __init__(self, lines: Iterable[str] = ()) -> None:
        """Each line is `model: input, output[, cache read[, cache write]]`."""
        self._given = dict(map(_parse_line, lines))

    def cost(self, exchange: Exchange) -> float | None:
        """In USD, at the prices of the day on which it was recorded; `None` if unknown."""
        if (usage := exchange.usage) is None:
            return None
        model = (exchange.model or "").lower()
        matching = (p for glob, p in self._given.items() if fnmatch.fnmatchcase(model, glob))
        price = self._given.get(model) or next(matching, None)
        return price.of(usage) if price else _listed_cost(exchange, usage)


def is_billed(exchange: Exchange) -> bool:
    """Whether a call with no usage may have cost something: it reached a model and succeeded."""
    request = exchange.request
    names_a_model = "model" in request.parts.fields
    for_a_model = exchange.protocol or (names_a_model and not re.search(_FREE_PATH, request.url))
    return bool(for_a_model) and not exchange.response.problem


def how_to_price(setting: str = "llm_prices") -> str:
    if importlib.util.find_spec("genai_prices"):
        return f"Give the price in {setting}"
    return f"Install pytest-cassette-llm[cost], or give the price in {setting}"


def parse_usd(value: object) -> float:
    if not (found := re.fullmatch(_AMOUNT, str(value).strip().strip("\"'"))):
        raise CassetteError(f"{value!r} is not an amount. Write dollars as a number, like 0.50")
    return float(found[1])


def usd(amount: float) -> str:
    """With two significant digits at least, so that a small cost never shows as zero."""
    digits = next((n for n in range(2, 12) if amount >= 10 ** (1 - n)), 12) if amount else 2
    return f"${amount:,.{digits}f}"


def _parse_line(line: str) -> tuple[str, Price]:
    model, _, numbers = line.rpartition(":")  # Ollama's and Bedrock's names have colons
    model, fields = model.strip().strip("\"'").lower(), numbers.split(",")
    if re.search(r"\d,\d", numbers) and re.search(r",\s", numbers):
        raise CassetteError(f"the commas in {line!r} are ambiguous. Write decimals with a point")
    if not model or not 2 <= len(fields) <= 4:
        raise CassetteError(
            f"{line!r} is not a price. Write a line like `my-model: 0.15, 0.60`, "
            "for input and output in USD per million tokens"
        )
    rates = list(map(parse_usd, map(str.strip, fields)))
    return model, Price(*(rates + rates[:1] * 2)[:4])


def _listed_cost(exchange: Exchange, usage: Usage) -> float | None:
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
    """The provider's price for the model that answered; behind a gateway, its maker's."""
    for model in filter(None, (exchange.reply.model, exchange.model)):
        yield model, {"provider_api_url": exchange.request.url}
    if exchange.model and exchange.protocol and exchange.protocol.name != "ollama":
        maker, _, model = exchange.model.rpartition("/")
        yield model, {"provider_id": maker} if maker else {}
