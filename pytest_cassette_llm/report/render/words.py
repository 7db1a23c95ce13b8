"""Figures as people read them, alike in the terminal and in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm.checks.prices import usd
from pytest_cassette_llm.report.model import STALE, Report, Row, Totals, calls_of, totals_of

COLUMNS = ("calls", "in", "cached", "out", "cost", "drift")
_VERBS = {"replayed": "replayed", "recorded": "recorded", "live": "sent live"}
_NAMES_SHOWN = 3
_STALE_SHOWN = 20


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def cost(totals: Totals) -> str:
    """A plus marks a sum that leaves out calls."""
    if totals["cost_usd"] is None:
        return "unknown"
    partial = totals["calls_without_price"] or totals["calls_without_usage"]
    return usd(totals["cost_usd"]) + "+" * bool(partial)


def drift(totals: Totals) -> str:
    worst = totals["worst_drift"]
    return "-" if worst is None else f"{worst:+.1%}" if abs(worst) < 10 else f"{worst:+,.0%}"


def cells(totals: Totals) -> list[str]:
    """One for each of `COLUMNS`."""
    tokens = totals["input_tokens"], totals["cache_read_tokens"], totals["output_tokens"]
    reported = totals["calls"] > totals["calls_without_usage"]
    shown = (f"{count:,}" if reported else "-" for count in tokens)
    return [f"{totals['calls']:,}", *shown, cost(totals), drift(totals)]


def left_out(report: Report, quoted: Callable[[str], str] = str) -> Iterator[str]:
    """What the totals don't include."""
    totals = report["totals"]
    if count := totals["calls_without_usage"]:
        yield f"Tokens and cost leave out {counted(count, 'call')} with no usage."
    if count := totals["calls_without_price"]:
        models = [each for each in report["models"] if each["totals"]["calls_without_price"]]
        names = some([quoted(each["model"] or "(unnamed)") for each in models])
        yield f"The cost leaves out {counted(count, 'call')} with no known price: {names}."


def unchecked(rows: Sequence[Row]) -> dict[str, Counter[str]]:
    """For each reason, how many calls of each test it kept from the drift check."""
    found: dict[str, Counter[str]] = {}
    for row in rows:
        for call in row["calls"]:
            if why := call["unchecked"]:
                found.setdefault(why, Counter())[row["id"]] += 1
    return dict(sorted(found.items(), key=lambda pair: (-pair[1].total(), pair[0])))


def summary(rows: Sequence[Row]) -> str:
    calls = calls_of(rows)
    totals, sources = totals_of(calls), Counter[str](call["source"] for call in calls)
    counts = [(sources[key], verb) for key, verb in _VERBS.items() if sources[key]]
    (count, verb), *rest = counts or [(0, "replayed")]
    parts = [", ".join([f"{counted(count, 'call')} {verb}", *(f"{n:,} {v}" for n, v in rest)])]
    if totals["calls"] > totals["calls_without_usage"]:
        parts.append(f"{totals['input_tokens']:,} tokens in, {totals['output_tokens']:,} out")
    if totals["worst_drift"] is not None:
        parts.append(f"worst drift {drift(totals)}")
    return "llm-cassette: " + "; ".join(parts)


def caveats(rows: Sequence[Row]) -> Iterator[str]:
    """A stale call means that a test passed on the answer to another request, so it is named."""
    for why, tests in unchecked(rows).items():
        yield f"  {counted(tests.total(), 'call')} unchecked ({why})"
        if why.startswith(STALE):
            yield from (f"    {one_line(test)}" for test in sorted(tests)[:_STALE_SHOWN])
            if len(tests) > _STALE_SHOWN:
                yield f"    and {len(tests) - _STALE_SHOWN:,} more, which --llm-report lists"
