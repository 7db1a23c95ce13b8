"""Turn calls into the plain rows of a report, for a test run and for the command alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_cassette_llm.cassette.billing import Entry, entries
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.checks.drift import exceeded
from pytest_cassette_llm.checks.prices import Prices, list_price, whole_bill
from pytest_cassette_llm.checks.thresholds import Gate
from pytest_cassette_llm.report.schema import CallRow, Limits, Provenance
from pytest_cassette_llm.settings import Settings

_LONGEST_BLOCK = 20_000


class Detail(NamedTuple):
    """What a row has beside its token counts. Each takes time, so it is left out until needed."""

    drift: bool = False
    costs: bool = False
    transcripts: bool = False


def call_rows(
    calls: Sequence[Call],
    settings: Settings,
    scrubber: Scrubber,
    detail: Detail,
    source_of: Callable[[Call], Provenance] = lambda call: "file",
) -> list[CallRow]:
    """Return a row for each call of one cassette. A call that was sent now always has its cost.

    Raises `CassetteError` if the user's estimator fails.
    """
    rows = []
    for call, entry in zip(calls, entries(call._exchange for call in calls), strict=True):
        row = _row(call, entry, source_of(call))
        if stale := call._why_stale(settings.max_age):
            row["stale"] = stale
        if detail.drift:
            _add_drift(row, call, settings.gate)
        if detail.costs or call._live:
            _add_cost(row, entry, settings.prices, scrubber)
        if call._live and entry.batches:
            sent = entry.batches[-1]
            tokens = sent.usage.input_tokens if sent.usage else None
            row["sent_part"] = {"input_tokens": tokens, "cost_usd": settings.prices.cost(sent).usd}
        rows.append(row)
    if detail.transcripts:
        _add_transcripts(rows, calls, scrubber)
    return rows


def _row(call: Call, entry: Entry, source: Provenance) -> CallRow:
    row: CallRow = {
        "number": call._number,
        "source": source,
        "model": None,
        "input_tokens": None,
        "output_tokens": None,
        "cache_read_tokens": None,
        "cache_write_tokens": None,
        "reasoning_tokens": None,
        "cost_usd": None,
        "estimate": None,
        "drift": None,
        "over_threshold": False,
        "unchecked": None,
        "free": entry.is_free,
    }
    if call._exchange.is_mcp:
        row["mcp"] = True
    usage = entry.usage
    if usage:
        row["input_tokens"] = usage.input_tokens
        row["output_tokens"] = usage.output_tokens
        row["cache_read_tokens"] = usage.cache_read_tokens
        row["cache_write_tokens"] = usage.cache_write_tokens
        row["reasoning_tokens"] = usage.reasoning_tokens
    return row


def _add_drift(row: CallRow, call: Call, gate: Gate) -> None:
    row["drift"] = call.drift
    row["over_threshold"] = exceeded(call, gate) is not None
    row["unchecked"] = call._unchecked if call._expects_usage else None
    row["prompt_tokens"] = call._reported
    if call._estimate:
        row["estimate"] = call._estimate.tokens
        row["estimator"] = call._estimate.source


def _add_cost(row: CallRow, entry: Entry, prices: Prices, scrubber: Scrubber) -> None:
    # A model's name may hold a secret.
    model = entry.exchange.model
    row["model"] = model and scrubber.secrets.text(model)
    if not entry.is_counted:
        return
    row["cost_usd"], why_unknown = prices.cost(entry)
    if row["cost_usd"] is None:
        missing = prices.missing(entry)
        part = str(missing) if missing else f"{model or 'a call'} ({why_unknown})"
        row["unpriced"] = scrubber.secrets.text(part)
        row["user_can_price"] = missing is not None and missing.user_can_price
    bill = whole_bill(entry.exchange)
    if bill and bill.stated_cost:
        row["stated_cost_usd"] = bill.stated_cost
        row["listed_cost_usd"] = list_price(entry.exchange)


def _add_transcripts(rows: list[CallRow], calls: Sequence[Call], scrubber: Scrubber) -> None:
    from pytest_cassette_llm.report.transcript import transcripts

    found = transcripts([call._exchange for call in calls], scrubber)
    for row, transcript in zip(rows, found, strict=True):
        row["transcript"] = transcript
        for block in transcript["sent"] + transcript["answer"]:
            more = len(block["text"]) - _LONGEST_BLOCK
            if more > 0:
                block["text"] = f"{block['text'][:_LONGEST_BLOCK]}\n[{more:,} more characters]"


def limits_of(gate: Gate) -> Limits:
    """Return a gate as plain data."""
    limits: Limits = {"under": None, "over": None, "tolerance": gate.tolerance}
    if gate.under:
        limits["under"] = gate.under.fraction
    if gate.over:
        limits["over"] = gate.over.fraction
    return limits
