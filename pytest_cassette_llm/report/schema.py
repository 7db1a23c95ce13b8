"""This module defines the plain data of a report, and adds it up. It touches no file.

The data crosses xdist and is the JSON report as it stands, so its keys are a released format.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

VERSION = 1
STALE = "stale"
"""The reason why a stale call is unchecked starts with this word."""


class ShownBlock(TypedDict):
    """A block is one piece of a prompt or an answer, as text for people to read."""

    role: str
    kind: str
    name: str
    text: str


class Transcript(TypedDict):
    """A transcript is what one call sent and got, less what an earlier call has shown."""

    request: str
    settings: str
    repeats_call: int | None
    repeated_blocks: int
    """This many blocks at the start of the prompt were shown with `repeats_call`, and not here."""
    sent: list[ShownBlock]
    answer: list[ShownBlock]
    finish_reason: str | None


class CallRow(TypedDict):
    """A call row has the figures of one call. A figure that is unknown is `None`, never zero."""

    number: int
    source: Literal["replayed", "recorded", "live", "scripted", "file"]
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
    stale: NotRequired[str]
    """This says why a replayed call is stale."""
    estimator: NotRequired[str]
    """This names the method that made the estimate."""
    prompt_tokens: NotRequired[int | None]
    """Drift is against this count. `input_tokens` may hold further passes, such as an advisor's."""
    free: NotRequired[bool]
    """The call is known to add nothing to the bill, so it needs no figures."""
    mcp: NotRequired[bool]
    """The call went to an MCP server. It has a transcript, and is in none of the totals."""
    stated_cost_usd: NotRequired[float]
    listed_cost_usd: NotRequired[float | None]
    """Where the reply states its cost, this is what the price list makes of the same call."""
    transcript: NotRequired[Transcript]


class AnswerDifference(TypedDict):
    """An answer difference is one place at which two answers differ, with an excerpt of each."""

    path: str
    old: str
    new: str


class Change(TypedDict):
    """A change is one call that differs between two recordings."""

    change: Literal["added", "removed", "changed"]
    call: int
    """This is the call's number in the new recording, or for a removed call in the old one."""
    request: str
    path: NotRequired[str]
    old: NotRequired[str]
    new: NotRequired[str]
    differences: NotRequired[list[AnswerDifference]]
    """There is one for each part of the answer that differs. `path` is that of the first."""
    differs_in: list[str]
    """These are the names of `--llm-fail-on-change` under which the call counts."""


class Comparison(TypedDict):
    """A comparison counts the calls that two recordings share, and lists the others."""

    same: int
    changes: list[Change]
    changed_requests: NotRequired[dict[str, int]]
    """This counts the paired calls whose requests differ, by the path of the difference."""


class Limits(TypedDict):
    """The limits are a row's drift thresholds as fractions, and its tolerance in tokens."""

    under: float | None
    over: float | None
    tolerance: int


class Totals(TypedDict):
    """The totals add up some calls, and count those that each sum had to leave out."""

    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    calls_free: NotRequired[int]
    calls_without_usage: int
    """This counts the calls that may have been billed, and have no token counts."""
    calls_without_price: int
    calls_unchecked: int
    calls_over_threshold: int
    worst_drift: float | None


class Row(TypedDict):
    """A row is a test, a fixture with its own cassette, or a file read with no test run."""

    id: str
    kind: Literal["test", "fixture", "file"]
    outcome: str | None
    cassette: str
    threshold: Limits
    calls: list[CallRow]
    failure: NotRequired[str]
    """This is the message of the miss or the check that failed the test, without secrets."""
    comparison: NotRequired[Comparison]
    totals: NotRequired[Totals]


class ModelRow(TypedDict):
    """A model row has the totals of all calls to one model."""

    model: str | None
    totals: Totals


class Report(TypedDict):
    """A report has every row, with the totals for each model and for the whole run."""

    version: int
    totals: Totals
    models: list[ModelRow]
    tests: list[Row]


def add_row(rows: dict[str, Row], row: Row) -> None:
    """Add a row by its id.

    A test that was rerun counts as it last ran. A fixture counts once, however many workers set it
    up, and its fullest row is kept.
    """
    old = rows.get(row["id"])
    if old and row["kind"] == "fixture" and _fullness(old) >= _fullness(row):
        return
    rows[row["id"]] = row


def _fullness(row: Row) -> tuple[int, int]:
    """Return a key that ranks rows by their calls, and then by those that were really sent."""
    sent = [call for call in row["calls"] if call["source"] not in ("replayed", "scripted")]
    return len(row["calls"]), len(sent)


def calls_of(rows: Iterable[Row]) -> list[CallRow]:
    return [call for row in rows for call in row["calls"]]


def model_calls(calls: Iterable[CallRow]) -> list[CallRow]:
    """Return the calls without those to MCP servers."""
    return [call for call in calls if not call.get("mcp")]


def totals_of(calls: Sequence[CallRow]) -> Totals:
    """Add up the calls. The worst drift is taken from the checked calls only."""
    calls = model_calls(calls)
    counted = [call for call in calls if call["input_tokens"] is not None]
    free = sum(call.get("free", False) for call in calls)
    costs = [call["cost_usd"] for call in calls if call["cost_usd"] is not None]
    drifts = [c["drift"] for c in calls if c["drift"] is not None and not c["unchecked"]]
    # Neither figure may depend on the order of the calls, hence `fsum` and the tie-break on sign.
    cost = None
    if costs or free == len(calls) > 0:
        cost = round(math.fsum(costs), 12)
    worst_drift = max(drifts, key=lambda drift: (abs(drift), drift), default=None)
    return {
        "calls": len(calls),
        "input_tokens": sum(call["input_tokens"] or 0 for call in counted),
        "output_tokens": sum(call["output_tokens"] or 0 for call in counted),
        "cache_read_tokens": sum(call["cache_read_tokens"] or 0 for call in counted),
        "cache_write_tokens": sum(call["cache_write_tokens"] or 0 for call in counted),
        "reasoning_tokens": sum(call["reasoning_tokens"] or 0 for call in counted),
        "cost_usd": cost,
        "calls_free": free,
        "calls_without_usage": len(calls) - len(counted) - free,
        "calls_without_price": sum(call["cost_usd"] is None for call in counted),
        "calls_unchecked": sum(bool(call["unchecked"]) for call in calls),
        "calls_over_threshold": sum(call["over_threshold"] for call in calls),
        "worst_drift": worst_drift,
    }


def report_of(rows: Iterable[Row]) -> Report:
    """Return the report of these rows, which is the same in whatever order they come."""
    tests = sorted(rows, key=lambda row: row["id"])
    calls = model_calls(calls_of(tests))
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
