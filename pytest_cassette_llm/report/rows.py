"""This module turns measured calls into the plain rows of a report. It touches no file.

Every replay needs `figures`. Costs and transcripts are slower, so they are added only on request.
"""

from collections.abc import Sequence
from typing import Any

from pytest_cassette_llm.cassette.billing import Entry, entries
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.checks.drift import exceeded
from pytest_cassette_llm.checks.prices import Prices, list_price, whole_bill
from pytest_cassette_llm.checks.thresholds import Gate
from pytest_cassette_llm.report.schema import CallRow, Limits

_LONGEST_BLOCK = 20_000


def figures(calls: Sequence[Call], sources: Sequence[Any]) -> list[CallRow]:
    """Return the row of each call of one cassette, without its model, cost and transcript."""
    billed = entries(call._exchange for call in calls)
    return [_row(*fields) for fields in zip(calls, billed, sources, strict=True)]


def _row(call: Call, entry: Entry, source: Any) -> CallRow:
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


def add_drift(rows: list[CallRow], calls: Sequence[Call], gate: Gate) -> None:
    """Fill in each row's estimate, its drift, and what the gate makes of that."""
    for row, call in zip(rows, calls, strict=True):
        row["drift"] = call.drift
        row["over_threshold"] = exceeded(call, gate) is not None
        row["unchecked"] = call._unchecked if call._expects_usage else None
        row["prompt_tokens"] = call._reported
        if call._estimate:
            row["estimate"] = call._estimate.tokens
            row["estimator"] = call._estimate.source


def limits_of(gate: Gate) -> Limits:
    """Return a gate as plain data."""
    limits: Limits = {"under": None, "over": None, "tolerance": gate.tolerance}
    if gate.under:
        limits["under"] = gate.under.fraction
    if gate.over:
        limits["over"] = gate.over.fraction
    return limits


def add_costs(
    rows: list[CallRow], calls: Sequence[Call], scrubber: Scrubber, prices: Prices
) -> None:
    """Fill in each row's model and cost. A model's name is scrubbed, since it may hold a secret."""
    for row, entry in zip(rows, entries(call._exchange for call in calls), strict=True):
        model = entry.exchange.model
        row["model"] = model and scrubber.secrets.text(model)
        if not entry.is_counted:
            continue
        row["cost_usd"] = prices.cost(entry).usd
        bill = whole_bill(entry.exchange)
        if bill and bill.stated_cost:
            row["stated_cost_usd"] = bill.stated_cost
            row["listed_cost_usd"] = list_price(entry.exchange)


def add_transcripts(rows: list[CallRow], calls: Sequence[Call], scrubber: Scrubber) -> None:
    """Give each row its call's transcript, with very long blocks cut short."""
    from pytest_cassette_llm.report.transcript import transcripts

    found = transcripts([call._exchange for call in calls], scrubber)
    for row, transcript in zip(rows, found, strict=True):
        row["transcript"] = transcript
        for block in transcript["sent"] + transcript["answer"]:
            more = len(block["text"]) - _LONGEST_BLOCK
            if more > 0:
                block["text"] = f"{block['text'][:_LONGEST_BLOCK]}\n[{more:,} more characters]"
