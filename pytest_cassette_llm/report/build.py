"""Measured calls to plain data. Every replay comes through here, so the rest is asked for."""

from collections.abc import Sequence
from typing import Any

from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.checks.drift import exceeded
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.checks.thresholds import Gate
from pytest_cassette_llm.report.model import CallRow, Limits

_LONGEST_BLOCK = 20_000


def figures(call: Measured, source: Any, gate: Gate) -> CallRow:
    usage = call.exchange.usage
    return {
        "number": call.number,
        "source": source,
        "model": None,
        "input_tokens": usage.input_tokens if usage else None,
        "output_tokens": usage.output_tokens if usage else None,
        "cache_read_tokens": usage.cache_read_tokens if usage else None,
        "cache_write_tokens": usage.cache_write_tokens if usage else None,
        "reasoning_tokens": usage.reasoning_tokens if usage else None,
        "cost_usd": None,
        "estimate": call.estimate.tokens if call.estimate else None,
        "drift": call.drift,
        "over_threshold": gate.is_on and exceeded(call, gate) is not None,
        "unchecked": call.unchecked,
    }


def limits_of(gate: Gate) -> Limits:
    under, over = (side.fraction if side else None for side in (gate.under, gate.over))
    return {"under": under, "over": over, "tolerance": gate.tolerance}


def add_costs(
    rows: list[CallRow], calls: Sequence[Measured], scrubber: Scrubber, prices: Prices
) -> None:
    for row, call in zip(rows, calls, strict=True):
        model = call.exchange.model
        row["model"] = model and scrubber.secrets.text(model)
        row["cost_usd"] = prices.cost(call.exchange)


def add_transcripts(rows: list[CallRow], calls: Sequence[Measured], scrubber: Scrubber) -> None:
    from pytest_cassette_llm.report.transcript import transcripts

    found = transcripts([call.exchange for call in calls], scrubber)
    for row, transcript in zip(rows, found, strict=True):
        row["transcript"] = transcript
        for block in transcript["sent"] + transcript["answer"]:
            if (more := len(block["text"]) - _LONGEST_BLOCK) > 0:
                block["text"] = f"{block['text'][:_LONGEST_BLOCK]}\n[{more:,} more characters]"
