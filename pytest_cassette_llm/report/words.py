"""A report's figures in words, alike for the terminal and for Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import usd
from pytest_cassette_llm.report.schema import (
    CallRow,
    Report,
    Row,
    Totals,
    calls_of,
    model_calls,
)

COLUMNS = ("calls", "in", "cached", "out", "cost", "drift")
_NAMES_SHOWN = 3


def one_line(text: str) -> str:
    """Return the text as one line that is safe to print, with line breaks and tabs spelled out."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def some(names: Sequence[str], separator: str = ", ") -> str:
    """Return the first few names, and how many more there are."""
    text = separator.join(names[:_NAMES_SHOWN])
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
    if has_usage(totals):
        counts = (totals["input_tokens"], totals["cache_read_tokens"], totals["output_tokens"])
        tokens = [f"{count:,}" for count in counts]
    return [f"{totals['calls']:,}", *tokens, cost(totals), drift(totals)]


def has_usage(totals: Totals) -> bool:
    return totals["calls"] > totals["calls_without_usage"] + totals.get("calls_free", 0)


def left_out(report: Report, quoted: Callable[[str], str] = str) -> Iterator[str]:
    """Yield a sentence for each kind of call that the totals leave out.

    `quoted` makes a user's text safe for the place where the sentence is shown.
    """
    without_usage = report["totals"]["calls_without_usage"]
    if without_usage:
        yield f"Tokens and cost leave out {counted(without_usage, 'call')} with no usage."
    unpriced = Counter(
        call.get("unpriced") or call["model"] or "(unnamed)"
        for call in model_calls(calls_of(report["tests"]))
        if call["input_tokens"] is not None and call["cost_usd"] is None
    )
    if unpriced:
        calls = counted(unpriced.total(), "call")
        parts = some([quoted(part) for part, _ in unpriced.most_common()], "; ")
        yield f"The cost leaves out {calls} with no known price: {parts}."


def tests_by_reason(
    rows: Iterable[Row], reason_of: Callable[[CallRow], str | None]
) -> dict[str, Counter[str]]:
    """Count each test's calls under their reason, if they have one, the commonest reason first."""
    tests: dict[str, Counter[str]] = {}
    for row in sorted(rows, key=lambda row: row["id"]):
        for reason in filter(None, map(reason_of, row["calls"])):
            tests.setdefault(reason, Counter())[row["id"]] += 1
    return dict(sorted(tests.items(), key=lambda item: (-item[1].total(), item[0])))


def unchecked(rows: Iterable[Row]) -> dict[str, Counter[str]]:
    return tests_by_reason(rows, lambda call: call["unchecked"])


def usage_changes(old: Totals, new: Totals) -> Iterator[tuple[str, str, str, str]]:
    """Yield each figure's name, its old and its new text, and its change if both are whole."""
    sides = old, new
    yield "calls", f"{old['calls']:,}", f"{new['calls']:,}", _change(old["calls"], new["calls"])
    is_partial = any(side["calls_without_usage"] for side in sides)
    for name, counts in (
        ("tokens in", [side["input_tokens"] for side in sides]),
        ("tokens out", [side["output_tokens"] for side in sides]),
    ):
        was, now = (
            f"{count:,}{'+' if side['calls_without_usage'] else ''}"
            for count, side in zip(counts, sides, strict=True)
        )
        yield name, was, now, "" if is_partial else _change(*counts)
    was, now = (cost(side) if side["calls"] else usd(0) for side in sides)
    is_partial = any(map(is_cost_partial, sides))
    yield "cost", was, now, "" if is_partial else _change(old["cost_usd"], new["cost_usd"])


def _change(old: float | None, new: float | None) -> str:
    return f"{(new - old) / old:+,.1%}" if old and new is not None and new != old else ""
