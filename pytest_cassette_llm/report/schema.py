"""The plain data of a report, and its sums.

The data crosses xdist and is the JSON report as it stands, so its keys are a released format. A
new key is `NotRequired`, since the reports of earlier releases must still merge.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

VERSION = 1

Provenance = Literal["replayed", "recorded", "live", "scripted", "file"]


class ShownBlock(TypedDict):
    """One piece of a prompt or an answer, as text for people to read."""

    role: str
    kind: str
    name: str
    text: str


class Transcript(TypedDict):
    """What one call sent and got, less what an earlier call has shown."""

    request: str
    settings: str
    repeats_call: int | None
    repeated_blocks: int  # at the start of the prompt, and shown with `repeats_call` instead
    sent: list[ShownBlock]
    answer: list[ShownBlock]
    finish_reason: str | None


class SentPart(TypedDict):
    """The figures of the texts that were sent, in a batch whose other texts were replayed."""

    input_tokens: int | None
    cost_usd: float | None


class CallRow(TypedDict):
    """The figures of one call. A figure that is unknown is `None`, never zero."""

    number: int
    source: Provenance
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
    unchecked: str | None  # why the drift says nothing
    stale: NotRequired[str]  # why a stored call is stale
    estimator: NotRequired[str]
    # What drift is measured against. `input_tokens` may also hold media, or further passes.
    prompt_tokens: NotRequired[int | None]
    free: NotRequired[bool]  # known to add nothing to the bill, so it needs no figures
    mcp: NotRequired[bool]  # sent to an MCP server, and in none of the totals
    unpriced: NotRequired[str]  # the model, or the part of the call, that has no price
    user_can_price: NotRequired[bool]  # a line of `llm_prices` would give that price
    # Where the reply states its cost: that, and what the price list makes of the same call.
    stated_cost_usd: NotRequired[float]
    listed_cost_usd: NotRequired[float | None]
    sent_part: NotRequired[SentPart]
    transcript: NotRequired[Transcript]


class AnswerDifference(TypedDict):
    """One place at which two answers differ, with an excerpt of each."""

    path: str
    old: str
    new: str


class Change(TypedDict):
    """One call that differs between two recordings."""

    change: Literal["added", "removed", "changed"]
    call: int  # its number in the new recording, or for a removed call in the old one
    request: str
    # These three repeat the first of `differences`.
    path: NotRequired[str]
    old: NotRequired[str]
    new: NotRequired[str]
    differences: NotRequired[list[AnswerDifference]]  # one for each part of the answer
    differs_in: list[str]  # the names of `--llm-fail-on-change` under which the call counts


class Edit(TypedDict):
    """One edit of a prompt or a setting, with an excerpt of each side."""

    place: str  # such as "system", "tool definition weather" or "temperature"
    old: str
    new: str
    # What the excerpts differ by, cut short. Equal edits have these in common, in any context.
    removed: str
    added: str
    requests: int  # how many have it


class Comparison(TypedDict):
    """How two recordings differ."""

    same: int
    changes: list[Change]
    changed_requests: NotRequired[dict[str, int]]  # by the path of their first difference
    edits: NotRequired[list[Edit]]
    accepted: NotRequired[list[int]]  # the calls that now have the answer to an earlier request


class Limits(TypedDict):
    """A row's drift thresholds as fractions, and its tolerance in tokens."""

    under: float | None
    over: float | None
    tolerance: int


class Totals(TypedDict):
    """The sums of some calls, and how many calls each sum had to leave out."""

    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    calls_free: NotRequired[int]
    calls_without_usage: int  # that may have been billed
    calls_without_price: int
    calls_unchecked: int
    calls_over_threshold: int
    worst_drift: float | None


class Row(TypedDict):
    """A test, a fixture with its own cassette, or a file that was read with no test run."""

    id: str
    kind: Literal["test", "fixture", "file"]
    outcome: str | None
    cassette: str
    threshold: Limits
    calls: list[CallRow]
    failure: NotRequired[str]  # the message of the miss or the check that failed the test
    comparison: NotRequired[Comparison]
    totals: NotRequired[Totals]


class ModelRow(TypedDict):
    """The totals of all calls to one model."""

    model: str | None
    totals: Totals


class Report(TypedDict):
    """Every row, with the totals for each model and for the whole run."""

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
    return len(row["calls"]), sum(map(was_sent, row["calls"]))


def was_sent(call: CallRow) -> bool:
    """Return whether the call went to the provider in this run."""
    return call["source"] in ("recorded", "live")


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
    checked = [call for call in calls if not call["unchecked"]]
    drifts = [call["drift"] for call in checked if call["drift"] is not None]
    # Neither figure may depend on the order of the calls, hence `fsum` and the tie-break on sign.
    cost = None
    is_whole = all(call["cost_usd"] is not None or call.get("free") for call in calls)
    if any(costs) or (calls and is_whole):  # Free calls beside unknown ones don't add up to zero.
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
    models = [ModelRow(model=name, totals=totals_of(own)) for name, own in by_model.items()]
    return {
        "version": VERSION,
        "totals": totals_of(calls),
        "models": sorted(models, key=lambda model: -model["totals"]["input_tokens"]),
        "tests": [{**row, "totals": totals_of(row["calls"])} for row in tests],
    }
