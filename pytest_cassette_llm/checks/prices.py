"""What a call cost: by the user's prices, or else as the reply states, or else by genai-prices.

genai-prices prices what it has a rate for, and passes over the rest. Here a cost is whole or it is
unknown, so every part of a charge must have a rate. That goes for each unit, which is a thing that
is counted, such as audio tokens or web searches. It also goes for each term, which is a condition
that changes the rates, such as a service tier.

The library is optional and slow to import, so it is imported only when a price is needed.
"""

from __future__ import annotations

import contextlib
import datetime
import fnmatch
import re
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._optional import MissingExtra, import_optional
from pytest_cassette_llm._real import real_now

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

    from pytest_cassette_llm.cassette.billing import Entry
    from pytest_cassette_llm.cassette.model import Exchange, Request
    from pytest_cassette_llm.wire.bill import Bill, Charge
    from pytest_cassette_llm.wire.events import Usage


# These tokens cost what other tokens of a prompt do, unless the list says otherwise.
_AT_THE_USUAL_RATE = re.compile(r"input_(image|video)_tokens|cache_\w+_read_tokens")
# Any other unit needs a rate. The list names that after the unit, except for these.
_RATE_NAMES = {
    "input_characters": "input_mchars",
    "input_audio_seconds": "input_audio_hours",
    "input_document_pages": "input_document_kpages",
    "input_annotated_document_pages": "input_annotated_document_kpages",
}
# The list finds a chat model's maker by its name, but not always an embedding model's.
_EMBEDDING_MAKERS = ("openai", "google", "mistral", "cohere", "voyageai")


class _Region(NamedTuple):
    """Hosts that keep data in one region, and the models whose price there is known."""

    host: str
    at_list_price: str
    a_tenth_more: str


_NO_MODEL = r"(?!)"
_REGIONS = (
    # OpenAI adds a tenth for the models that it has released since March 2026.
    _Region(
        r"\w+\.api\.openai\.com",
        r"gpt-[34]|gpt-5(\.[123])?($|-)|o[134]|text-embedding-(3|ada)",
        r"gpt-(5\.[4-9]|[6-9])",
    ),
    # Vertex adds a tenth for Claude from 4.5 on.
    _Region(
        r"[\w-]+-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com",
        r"(?!claude)|claude-[34]-",
        r"claude",
    ),
    _Region(r"api\.\w+\.mistral\.ai", _NO_MODEL, _NO_MODEL),
)


class NoPrice(Exception):
    """Some part of a call has no price. The message names that part."""

    def __init__(self, what: str, *, user_can_price: bool = True) -> None:
        super().__init__(what)
        self.user_can_price = user_can_price
        """Whether a line in the user's `llm_prices` could give the missing rate."""


def _price_list() -> ModuleType:
    return import_optional("genai_prices", "0.4", extra="cost")


def listed_cost(exchange: Exchange, charge: Charge) -> float:
    """Return the cost in USD on the day of the recording. Raise `NoPrice` if it is unknown."""
    name = charge.model or exchange.answering_model or "an unnamed model"
    try:
        genai_prices = _price_list()
    except MissingExtra:
        raise NoPrice(name) from None
    when = real_now()
    with contextlib.suppress(ValueError):
        when = datetime.datetime.fromisoformat(exchange.recorded_at or "")

    # A listing is found with no usage, so that a unit which the library does not know is harmless.
    for model, provider in _listings(exchange, charge):
        try:
            listing = genai_prices.calc_price(
                genai_prices.Usage(),
                model,
                genai_request_timestamp=when,
                price_context=dict(charge.terms),
                **provider,
            )
        except (LookupError, ValueError):
            continue
        # The list has models with no rates at all, which would add up to nothing.
        if any(vars(listing.model_price).values()):
            return _cost(charge, listing, when, name) * _regional_factor(exchange, listing.model.id)
        if model.endswith(":free"):
            return 0.0
    raise NoPrice(name)


def _cost(charge: Charge, listing: PriceCalculation, when: datetime.datetime, name: str) -> float:
    import genai_prices

    for term, value in charge.terms.items():
        if not _has_variant(listing, term, value, when):
            raise NoPrice(f"{name} with {term}={value}")
    rates = {key: rate for key, rate in vars(listing.model_price).items() if rate is not None}
    for unit in charge.units:
        if _needs_a_rate(unit, listing) and _rate_name(unit) not in rates:
            raise NoPrice(f"the {_in_words(unit)} of {name}", user_can_price=_is_tokens(unit))

    counts: dict[str, Any] = dict(charge.units)
    if "input_audio_seconds" in counts:
        counts["audio_seconds"] = counts["input_audio_seconds"]
    usage = charge.usage
    if usage is not None:
        tiers = [tier for rate in rates.values() for tier in getattr(rate, "tiers", ())]
        if charge.is_sum and any(usage.input_tokens > tier.start for tier in tiers):
            raise NoPrice(f"a batch of {name}, whose rate depends on the length of each prompt")
        counts["input_tokens"] = usage.input_tokens
        counts["output_tokens"] = usage.output_tokens
        counts["cache_read_tokens"] = usage.cache_read_tokens
        counts["cache_write_tokens"] = usage.cache_write_tokens
        if "output_reasoning_mtok" in rates:
            counts["output_reasoning_tokens"] = usage.reasoning_tokens
    try:
        cost = listing.model_price.calc_price(genai_prices.Usage(**counts))["total_price"]
    except ValueError:
        raise NoPrice(f"{name}, whose counts do not add up") from None
    if not cost:
        raise NoPrice(name)
    return float(cost)


def _is_tokens(unit: str) -> bool:
    return unit.endswith(("_tokens", "Tokens", "TokenCount"))


def _in_words(unit: str) -> str:
    """Return a unit for a message. That of an unread usage field is in words already."""
    return unit if " " in unit else unit.replace("_", " ")


def _regional_factor(exchange: Exchange, model: str) -> float:
    """Return what a host for one region multiplies the list's price by."""
    host = urlsplit(exchange.request.url).hostname or ""
    for region in _REGIONS:
        if re.fullmatch(region.host, host):
            if re.match(region.at_list_price, model):
                return 1
            if re.match(region.a_tenth_more, model):
                return 1.1
            raise NoPrice(f"{model} at the regional host {host}")
    return 1


def _has_variant(listing: PriceCalculation, term: str, value: str, when: datetime.datetime) -> bool:
    """Return whether the list had rates for a term, such as a service tier, on that day."""
    # The library ignores the variants of a model that a host only borrows from its maker's list.
    if not any(model is listing.model for model in listing.provider.models):
        return False
    for variant in listing.model.price_variants or ():
        is_active = variant.constraint is None or variant.constraint.active(when)
        if is_active and variant.when.get(term) == value:
            return True
    return False


def _needs_a_rate(unit: str, listing: PriceCalculation) -> bool:
    if unit == "input_audio_tokens":
        # A Gemini model with no audio rate bills audio as it does text. Other makers charge more.
        return not listing.model.id.rpartition("/")[2].startswith("gemini")
    if unit == "output_image_tokens":
        # A model that gives nothing but images has their rate as its rate for output.
        return not listing.model.id.startswith("gpt-image")
    return not _AT_THE_USUAL_RATE.fullmatch(unit)


def _rate_name(unit: str) -> str:
    if unit.endswith("_tokens"):
        return unit.removesuffix("_tokens") + "_mtok"
    return _RATE_NAMES.get(unit, f"{unit}_kcount")


def _listings(exchange: Exchange, charge: Charge) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each model name and provider to look up, the best first.

    The price of the host that was called comes first. A gateway may not be listed, so the maker's
    price comes next, except for Ollama, which runs the model on the user's own machine.
    """
    names = _names(exchange.model, charge.model or exchange.reply.model)
    for name in names:
        yield name, {"provider_api_url": exchange.request.url}
    protocol = exchange.protocol
    if protocol and protocol.name == "ollama":
        return
    for name in names:
        maker, _, model = name.rpartition("/")
        if maker:
            yield model, {"provider_id": maker}
        elif re.search(r"/model/.+/(invoke|converse)", exchange.request.url):
            yield model, {"provider_id": "aws"}
        else:
            yield model, {}
            if exchange.is_embedding:
                yield from ((model, {"provider_id": maker}) for maker in _EMBEDDING_MAKERS)
    # Only a gateway may answer with another model than was asked for, and gateways take names such
    # as `openai/gpt-4o`. So a name with no slash is priced as asked, whatever the answer calls it.
    if exchange.model and "/" not in exchange.model and charge.model is None:
        yield exchange.model, {"provider_api_url": exchange.request.url}


def _names(asked: str | None, answered: str | None) -> list[str]:
    """Return the names of the model that did the work, with the most telling one first.

    The name that was asked for counts only if it is of the same model, since a gateway may have
    fallen back to another.
    """
    # The ARN of one of Bedrock's own models or profiles ends in its id.
    asked, answered = (re.sub(r"^arn:.*/", "", name or "").lower() for name in (asked, answered))
    if not asked or not answered:
        return [name for name in (asked, answered) if name]
    # A request's name may add a region, a maker or a variant, as `global.anthropic.` or `:free`.
    if re.search(rf"(^|[./]){re.escape(answered)}(-v\d+)?([:@]|$)", asked):
        return [asked, answered]
    # An answer's name may add a date or a version.
    stem = re.sub(r"-latest$|:.*", "", asked).replace("@", "-")
    if re.search(rf"(^|/){re.escape(stem)}($|[-@:]v?\d)", answered):
        return [asked, answered] if ":" in asked else [answered, asked]
    return [answered]


_AMOUNT = r"\$?\s*((?:\d{1,9}\.?\d*|\.\d+)(?:e-\d+)?)"
_TOKENS_PER_PRICE = 1_000_000
_MOST_DECIMALS = 12


class Price(NamedTuple):
    """The rates of one model, in USD per million tokens."""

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
    """An amount in USD, or else the reason why that is unknown."""

    usd: float | None
    unknown: str | None = None


class Prices:
    """The price list of a run: the user's lines first, and then genai-prices.

    Each line is `model: input, output[, cache read[, cache write]]`, and the model may be a glob.
    """

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._given = dict(_parse_line(line) for line in lines)

    def cost(self, entry: Entry) -> Cost:
        """Return what a call adds to the bill, at the prices of the day when it was recorded."""
        try:
            return self._cost(entry)
        except NoPrice as error:
            advice = f". {how_to_price()}" if error.user_can_price else ""
            return Cost(None, f"no price for {error}{advice}")

    def missing(self, entry: Entry) -> NoPrice | None:
        """Return the model or the part of a call that has no price, if there is one."""
        try:
            self._cost(entry)
        except NoPrice as error:
            return error
        return None

    def _cost(self, entry: Entry) -> Cost:
        if entry.is_free:
            return Cost(0.0)
        if entry.batches is not None and not entry.unknown:
            return Cost(sum(self._cost(batch).usd or 0.0 for batch in entry.batches))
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
        except NoPrice:
            if bill.stated_cost:
                return Cost(bill.stated_cost)
            raise
        return Cost(sum(costs))

    def quote(self, entry: Entry, request: Request) -> Cost:
        """Return what a call's tokens would cost today, if `request`'s model had used them."""
        bill = whole_bill(entry.exchange)
        if bill is None or entry.is_free or entry.unknown:
            return self.cost(entry)
        return self.of_charges(bill.charges, request)

    def of_charges(self, charges: Iterable[Charge], request: Request) -> Cost:
        """Return what the model that `request` asks for would cost today, for these charges."""
        from pytest_cassette_llm.cassette.model import Exchange, Response

        asked, total = Exchange(request, Response(None)), 0.0
        try:
            for charge in (replace(charge, model=None) for charge in charges):
                price = self._price_of(asked, charge)
                total += _given_cost(price, charge) if price else listed_cost(asked, charge)
        except NoPrice as error:
            return Cost(None, f"no price for {error}")
        return Cost(total)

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
        return sum(listed_cost(exchange, charge) for charge in bill.charges) if bill else None
    except NoPrice:
        return None


def _given_cost(price: Price, charge: Charge) -> float:
    """Return the cost at the user's price, which is for tokens of every kind and tier."""
    if not any(price):  # The model is free, whatever it does.
        return 0.0
    for unit in charge.units:
        if not _is_tokens(unit):
            what = f"{_in_words(unit)}, since a price that you give is for tokens only"
            raise NoPrice(what, user_can_price=False)
    return price.of(charge.usage) if charge.usage else 0.0


def how_to_price(setting: str = "llm_prices") -> str:
    """Return advice on how to give a model a price."""
    try:
        _price_list()
    except MissingExtra as error:
        return f"{error}, or give the price in {setting}"
    return f"Give the price in {setting}"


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
