"""The plain data of a report, as it crosses xdist and as the JSON file holds it."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

VERSION = 1
STALE = "stale"
"""The start of the reason why a stale call is unchecked."""


class Block(TypedDict):
    role: str
    kind: str
    name: str
    text: str


class Transcript(TypedDict):
    request: str
    settings: str
    repeats_call: int | None
    repeated_blocks: int
    """How many blocks at the start of the prompt were shown with `repeats_call`, and not here."""
    sent: list[Block]
    answer: list[Block]
    finish_reason: str | None


class CallRow(TypedDict):
    number: int
    source: Literal["replayed", "recorded", "live", "file"]
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    estimate: int | None
    drift: float | None
    over_threshold: bool
    unchecked: str | None
    transcript: NotRequired[Transcript]


class Change(TypedDict):
    change: Literal["added", "removed", "changed"]
    call: int
    """Its number in the new recording; for a removed call, in the old one."""
    request: str
    path: NotRequired[str]
    old: NotRequired[str]
    new: NotRequired[str]


class Comparison(TypedDict):
    same: int
    changes: list[Change]


class Limits(TypedDict):
    under: float | None
    over: float | None
    tolerance: int


class Totals(TypedDict):
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    calls_without_usage: int
    calls_without_price: int
    calls_unchecked: int
    calls_over_threshold: int
    worst_drift: float | None


class Row(TypedDict):
    """A test, a fixture with a cassette of its own, or a file that was read with no test run."""

    id: str
    kind: Literal["test", "fixture", "file"]
    outcome: str | None
    cassette: str
    threshold: Limits
    calls: list[CallRow]
    comparison: NotRequired[Comparison]
    totals: NotRequired[Totals]


class ModelRow(TypedDict):
    model: str | None
    totals: Totals


class Report(TypedDict):
    version: int
    totals: Totals
    models: list[ModelRow]
    tests: list[Row]


def add_row(rows: dict[str, Row], row: Row) -> None:
    """A test counts as it last ran. A fixture counts once, however many workers set it up."""
    old = rows.get(row["id"])
    if not (old and row["kind"] == "fixture" and _fullness(old) >= _fullness(row)):
        rows[row["id"]] = row


def _fullness(row: Row) -> tuple[int, int]:
    return len(row["calls"]), sum(call["source"] != "replayed" for call in row["calls"])


def calls_of(rows: Iterable[Row]) -> list[CallRow]:
    return [call for row in rows for call in row["calls"]]


def totals_of(calls: Sequence[CallRow]) -> Totals:
    counted = [call for call in calls if call["input_tokens"] is not None]
    costs = [call["cost_usd"] for call in counted if call["cost_usd"] is not None]
    drifts = [c["drift"] for c in calls if c["drift"] is not None and not c["unchecked"]]
    return {
        "calls": len(calls),
        "input_tokens": sum(call["input_tokens"] or 0 for call in counted),
        "output_tokens": sum(call["output_tokens"] or 0 for call in counted),
        "cache_read_tokens": sum(call["cache_read_tokens"] or 0 for call in counted),
        "cache_write_tokens": sum(call["cache_write_tokens"] or 0 for call in counted),
        "reasoning_tokens": sum(call["reasoning_tokens"] or 0 for call in counted),
        "cost_usd": round(math.fsum(costs), 12) if costs else None,
        "calls_without_usage": len(calls) - len(counted),
        "calls_without_price": len(counted) - len(costs),
        "calls_unchecked": sum(bool(call["unchecked"]) for call in calls),
        "calls_over_threshold": sum(call["over_threshold"] for call in calls),
        "worst_drift": max(drifts, key=lambda drift: (abs(drift), drift), default=None),
    }


def report_of(rows: Iterable[Row]) -> Report:
    """The same rows give the same report, in whatever order they came."""
    tests = sorted(rows, key=lambda row: row["id"])
    calls = calls_of(tests)
    by_model: dict[str | None, list[CallRow]] = {}
    for call in calls:
        by_model.setdefault(call["model"], []).append(call)
    models = [ModelRow(model=name, totals=totals_of(each)) for name, each in by_model.items()]
    return {
        "version": VERSION,
        "totals": totals_of(calls),
        "models": sorted(models, key=lambda each: -each["totals"]["input_tokens"]),
        "tests": [{**row, "totals": totals_of(row["calls"])} for row in tests],
    }
