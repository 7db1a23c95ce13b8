"""This module puts a report's figures into words, alike for the terminal and for Markdown."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm._wording import counted as counted
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.checks.prices import usd
from pytest_cassette_llm.report.schema import (
    STALE,
    CallRow,
    Report,
    Row,
    Totals,
    calls_of,
    model_calls,
    totals_of,
)

COLUMNS = ("calls", "in", "cached", "out", "cost", "drift")
_VERBS = {
    "replayed": "replayed",
    "recorded": "recorded",
    "live": "sent live",
    "scripted": "scripted",
}
_NAMES_SHOWN = 3
_STALE_SHOWN = 5


def one_line(text: str) -> str:
    """Return the text as one line that is safe to print, with line breaks and tabs spelled out."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def some(names: Sequence[str]) -> str:
    """Return the first few names, and how many more there are."""
    text = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        text += f" and {len(names) - _NAMES_SHOWN:,} more"
    return text


def has_failed(row: Row) -> bool:
    return row["outcome"] in ("failed", "error")


def is_cost_partial(totals: Totals) -> bool:
    """Return whether the cost leaves out calls, for want of a price or of their usage."""
    return totals["calls_without_price"] > 0 or totals["calls_without_usage"] > 0


def cost(totals: Totals) -> str:
    """Return the cost, with a plus after a sum that leaves out calls."""
    if totals["cost_usd"] is None:
        return "unknown"
    text = usd(totals["cost_usd"])
    if is_cost_partial(totals):
        text += "+"
    return text


def drift(totals: Totals) -> str:
    """Return the worst drift as a percentage, which has no decimal from 1,000% on."""
    worst = totals["worst_drift"]
    if worst is None:
        return "-"
    if abs(worst) < 10:
        return f"{worst:+,.1%}"
    return f"{worst:+,.0%}"


def cells(totals: Totals) -> list[str]:
    """Return the text for each of `COLUMNS`. Tokens that no call reported are a dash, not zero."""
    tokens = ["-", "-", "-"]
    if _has_usage(totals):
        counts = (totals["input_tokens"], totals["cache_read_tokens"], totals["output_tokens"])
        tokens = [f"{count:,}" for count in counts]
    return [f"{totals['calls']:,}", *tokens, cost(totals), drift(totals)]


def _has_usage(totals: Totals) -> bool:
    return totals["calls"] > totals["calls_without_usage"] + totals.get("calls_free", 0)


def left_out(report: Report, quoted: Callable[[str], str] = str) -> Iterator[str]:
    """Yield a sentence for each kind of call that the totals leave out.

    `quoted` makes a model's name safe for the place where the sentence is shown.
    """
    without_usage = report["totals"]["calls_without_usage"]
    if without_usage:
        yield f"Tokens and cost leave out {counted(without_usage, 'call')} with no usage."
    without_price = report["totals"]["calls_without_price"]
    if without_price:
        models = [each for each in report["models"] if each["totals"]["calls_without_price"]]
        names = some([quoted(each["model"] or "(unnamed)") for each in models])
        yield f"The cost leaves out {counted(without_price, 'call')} with no known price: {names}."


def unchecked(rows: Sequence[Row]) -> dict[str, Counter[str]]:
    """Count each test's unchecked calls by their reason, with the commonest reason first."""
    tests_by_reason: dict[str, Counter[str]] = {}
    for row in rows:
        for call in row["calls"]:
            reason = call["unchecked"]
            if reason:
                tests_by_reason.setdefault(reason, Counter())[row["id"]] += 1
    reasons = sorted(tests_by_reason, key=lambda each: (-tests_by_reason[each].total(), each))
    return {reason: tests_by_reason[reason] for reason in reasons}


def summary(rows: Sequence[Row]) -> str:
    """Return the one line that sums up a run: its calls, its tokens and its worst drift."""
    calls = calls_of(rows)
    totals = totals_of(calls)
    parts = [_calls_by_source(model_calls(calls))]
    to_mcp_servers = len(calls) - totals["calls"]
    if to_mcp_servers:
        parts.append(counted(to_mcp_servers, "MCP call"))
    if _has_usage(totals):
        parts.append(f"{totals['input_tokens']:,} tokens in, {totals['output_tokens']:,} out")
    if totals["worst_drift"] is not None:
        parts.append(f"worst drift {drift(totals)}")
    return "llm-cassette: " + "; ".join(parts)


def _calls_by_source(calls: Sequence[CallRow]) -> str:
    """Return words like "3 calls replayed, 1 recorded", in which only the first has the noun."""
    counts = Counter[str](call["source"] for call in calls)
    phrases: list[str] = []
    for source, verb in _VERBS.items():
        count = counts[source]
        if count == 0:
            continue
        if phrases:
            phrases.append(f"{count:,} {verb}")
        else:
            phrases.append(f"{counted(count, 'call')} {verb}")
    return ", ".join(phrases) or "0 calls replayed"


def caveats(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the lines that tell of unchecked calls.

    A test with a stale call passed on the answer to another request, so those tests are named.
    """
    for why, tests in unchecked(rows).items():
        yield f"  {counted(tests.total(), 'call')} unchecked ({why})"
        if why.startswith(STALE):
            yield from _first_tests(tests)


def stale_notes(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the lines that tell of the stale calls which were checked, and how to renew any."""
    tests_by_reason: dict[str, Counter[str]] = {}
    can_be_renewed = False
    for row in rows:
        for call in row["calls"]:
            if "stale" not in call:
                continue
            # Another recorder's flags renew its own files.
            can_be_renewed = can_be_renewed or row["cassette"].endswith(SUFFIX)
            if not (call["unchecked"] or "").startswith(STALE):
                tests_by_reason.setdefault(call["stale"], Counter())[row["id"]] += 1
    for why, tests in sorted(tests_by_reason.items()):
        yield f"  {counted(tests.total(), 'call')} stale ({why})"
        yield from _first_tests(tests)
    if can_be_renewed:
        yield "  To record the tests with stale calls afresh: pytest --llm-record=stale"


def _first_tests(tests: Counter[str]) -> Iterator[str]:
    for test in sorted(tests)[:_STALE_SHOWN]:
        yield f"    {one_line(test)}"
    if len(tests) > _STALE_SHOWN:
        yield f"    and {len(tests) - _STALE_SHOWN:,} more, which --llm-report lists"
