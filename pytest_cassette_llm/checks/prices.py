"""This module works out what a call cost.

The user's prices come first, then the cost that the reply states, and then genai-prices.
"""

from __future__ import annotations

import fnmatch
import importlib.util
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.checks.listed_prices import NoPrice, listed_cost

if TYPE_CHECKING:
    from pytest_cassette_llm.cassette.billing import Entry
    from pytest_cassette_llm.cassette.model import Exchange
    from pytest_cassette_llm.wire.bill import Bill, Charge
    from pytest_cassette_llm.wire.events import Usage

_AMOUNT = r"\$?\s*((?:\d{1,9}\.?\d*|\.\d+)(?:e-\d+)?)"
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


class Cost(NamedTuple):
    """A cost is an amount in USD, or else the reason why that is unknown."""

    usd: float | None
    unknown: str | None = None


class Prices:
    """This is the price list of a run: the user's lines first, and then genai-prices.

    Each line is `model: input, output[, cache read[, cache write]]`, and the model may be a glob.
    """

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._given = dict(_parse_line(line) for line in lines)

    def cost(self, entry: Entry) -> Cost:
        """Return what a call adds to the bill, at the prices of the day when it was recorded."""
        if entry.is_free:
            return Cost(0.0)
        bill = whole_bill(entry.exchange)
        if bill is None or entry.unknown:
            return Cost(None, entry.unknown)
        given = [self._price_of(entry.exchange, charge) for charge in bill.charges]
        try:
            if bill.stated_cost and not any(given):
                return Cost(bill.stated_cost)
            costs = [
                _given_cost(price, charge) if price else listed_cost(entry.exchange, charge)
                for price, charge in zip(given, bill.charges, strict=True)
            ]
        except NoPrice as error:
            if bill.stated_cost:
                return Cost(bill.stated_cost)
            advice = f". {how_to_price()}" if error.user_can_price else ""
            return Cost(None, f"no price for {error}{advice}")
        return Cost(sum(costs))

    def _price_of(self, exchange: Exchange, charge: Charge) -> Price | None:
        """Return the user's price for the model that did the work, or else for the one asked for.

        A name that is given in full is preferred to a glob, whichever of the two models it is.
        """
        if not self._given:
            return None
        names = [exchange.answering_model, exchange.model]
        # A pass by another model, such as an advisor's, is not priced as the one asked for.
        if charge.model and charge.model != exchange.answering_model:
            names = [charge.model]
        lowered = [(name or "").lower() for name in names]
        for name in lowered:
            if name in self._given:
                return self._given[name]
        for name in lowered:
            for glob, price in self._given.items():
                if fnmatch.fnmatchcase(name, glob):
                    return price
        return None


def whole_bill(exchange: Exchange) -> Bill | None:
    """Return a call's bill with the units that only its whole answer shows."""
    return exchange.reply.bill or exchange.bill


def list_price(exchange: Exchange) -> float | None:
    """Return the cost by genai-prices alone, to set beside the one that a reply states."""
    bill = whole_bill(exchange)
    try:
        return sum(listed_cost(exchange, each) for each in bill.charges) if bill else None
    except NoPrice:
        return None


def _given_cost(price: Price, charge: Charge) -> float:
    """Return the cost at the user's price, which is for tokens of every kind and tier."""
    if not any(price):  # The model is free, whatever it does.
        return 0.0
    for unit in charge.units:
        if not unit.endswith("_tokens"):
            what = f"{unit.replace('_', ' ')}, since a price that you give is for tokens only"
            raise NoPrice(what, user_can_price=False)
    return price.of(charge.usage) if charge.usage else 0.0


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
