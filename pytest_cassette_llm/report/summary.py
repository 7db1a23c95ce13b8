"""The lines with which a test run ends. They are few, however large the suite is."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.schema import CallRow, Row, Totals, calls_of, model_calls, totals_of

_VERBS = {
    "replayed": "replayed",
    "recorded": "recorded",
    "live": "sent live",
    "scripted": "scripted",
}
_REASONS_SHOWN = 3


def headline(rows: Sequence[Row]) -> str:
    """Return a run's calls and tokens, and its worst drift if anything was estimated."""
    calls = calls_of(rows)
    totals = totals_of(calls)
    parts = [_calls_by_source(model_calls(calls))]
    to_mcp_servers = len(calls) - totals["calls"]
    if to_mcp_servers:
        parts.append(counted(to_mcp_servers, "MCP call"))
    if words.has_usage(totals):
        parts.append(_tokens(totals))
    if totals["worst_drift"] is not None:
        parts.append(f"worst drift {words.drift(totals)}")
    return "llm-cassette: " + "; ".join(parts)


def _calls_by_source(calls: Sequence[CallRow]) -> str:
    """Return words like "3 calls replayed, 1 recorded", in which only the first has the noun."""
    counts = Counter[str](call["source"] for call in calls)
    phrases: list[str] = []
    for source, verb in _VERBS.items():
        if counts[source]:
            count = f"{counts[source]:,}" if phrases else counted(counts[source], "call")
            phrases.append(f"{count} {verb}")
    return ", ".join(phrases) or "0 calls replayed"


def _tokens(totals: Totals) -> str:
    return f"{totals['input_tokens']:,} tokens in, {totals['output_tokens']:,} out"


def spent(sent: Sequence[CallRow]) -> Iterator[str]:
    """Yield a line for what the calls that went to a provider in this run came to, if any did."""
    totals = totals_of([{**row, **row["sent_part"]} if "sent_part" in row else row for row in sent])
    if totals["calls"]:
        cost = "an unknown cost" if totals["cost_usd"] is None else words.cost(totals)
        calls = counted(totals["calls"], "call")
        tokens = f"; {_tokens(totals)}" if words.has_usage(totals) else ""
        yield f"  spent now: {cost} on {calls}{tokens}"


def left_out(rows: Sequence[Row], *, verbose: bool) -> Iterator[str]:
    """Yield the lines for the calls that have no tokens, or that no threshold could apply to."""
    without_usage = totals_of(calls_of(rows))["calls_without_usage"]
    if without_usage:
        yield f"  the tokens leave out {counted(without_usage, 'call')} with no usage"
    # A stale call has a line of its own.
    tests = words.tests_by_reason(
        rows, lambda call: None if _is_unchecked_as_stale(call) else call["unchecked"]
    )
    yield from _by_reason(tests, "unchecked", verbose=verbose)


def _is_unchecked_as_stale(call: CallRow) -> bool:
    return "stale" in call and (call["unchecked"] or "").startswith("stale")


def stale(rows: Sequence[Row], *, verbose: bool) -> Iterator[str]:
    """Yield the lines for the stale calls, and how to renew them."""
    tests = words.tests_by_reason(rows, lambda call: call.get("stale"))
    yield from _by_reason(tests, "stale", verbose=verbose)
    # Another recorder's flags renew its own files.
    if any("stale" in call for call in calls_of(row for row in rows if _is_ours(row))):
        yield "  To record the stale calls afresh: pytest --llm-record=stale"


def _is_ours(row: Row) -> bool:
    return row["cassette"].endswith(SUFFIX)


def _by_reason(tests: Mapping[str, Counter[str]], state: str, *, verbose: bool) -> Iterator[str]:
    """Yield a line for each common reason with its first test, or else every reason and test."""
    reasons = list(tests)
    shown = reasons if verbose else reasons[:_REASONS_SHOWN]
    for reason in shown:
        line = f"  {counted(tests[reason].total(), 'call')} {state} ({reason})"
        first, *others = tests[reason]
        if verbose:
            yield line
            yield from (f"    {test}" for test in tests[reason])
        else:
            yield f"{line} in {first}" + (f" and {len(others):,} more" if others else "")
    rest = sum(tests[reason].total() for reason in reasons[len(shown) :])
    if rest:
        yield f"  {counted(rest, 'call')} {state} for other reasons, which -v lists"


def refused(reasons: Counter[str]) -> Iterator[str]:
    """Yield the lines for the calls that a limit kept from being sent."""
    ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
    for reason, count in ranked[:_REASONS_SHOWN]:
        yield f"  {counted(count, 'call')} not sent: {reason}"
    rest = sum(count for _, count in ranked[_REASONS_SHOWN:])
    if rest:
        yield f"  {counted(rest, 'call')} not sent for other reasons"
