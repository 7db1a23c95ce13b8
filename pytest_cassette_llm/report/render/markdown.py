"""A report as Markdown, short enough for a CI summary."""

import re
from collections.abc import Iterable, Iterator

from pytest_cassette_llm.report.model import Report, Row, Totals
from pytest_cassette_llm.report.render import words

_ROWS_SHOWN = 100
_LONGEST_NAME = 200


def markdown(report: Report) -> str:
    totals, rows = report["totals"], [row for row in report["tests"] if row["calls"]]
    if not rows:
        return "## LLM usage\n\nNo LLM calls.\n"
    models = [(_cell(each["model"] or "(no model)"), each["totals"]) for each in report["models"]]
    rows.sort(key=lambda row: (not _needs_a_look(row), -row["totals"]["input_tokens"]))
    tests = [(_cell(row["id"]) + _outcome(row), row["totals"]) for row in rows[:_ROWS_SHOWN]]
    parts = [
        "## LLM usage",
        _table("Model", [*models[:_ROWS_SHOWN], ("**Total**", totals)]),
        "\n".join(f"- {note}" for note in _notes(report)),
        _table("File" if rows[0]["kind"] == "file" else "Test", tests),
        f"{len(rows) - _ROWS_SHOWN:,} more are in the total." * (len(rows) > _ROWS_SHOWN),
    ]
    if changes := list(_changed(rows)):
        parts += ["### Changed answers", "\n".join(changes[:_ROWS_SHOWN])]
        parts.append(f"And {len(changes) - _ROWS_SHOWN:,} more." * (len(changes) > _ROWS_SHOWN))
    return "\n\n".join(filter(None, parts)) + "\n"


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = words.one_line(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "...")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _cell(text: str) -> str:
    return _code(text).replace("|", "\\|")


def _needs_a_look(row: Row) -> bool:
    return row["outcome"] in ("failed", "error") or bool(row["totals"]["calls_over_threshold"])


def _outcome(row: Row) -> str:
    return " **failed**" if row["outcome"] in ("failed", "error") else ""


def _table(title: str, entries: Iterable[tuple[str, Totals]]) -> str:
    lines = [[title, "Calls", "In", "Cached", "Out", "Cost", "Worst drift"], [":--", *["--:"] * 6]]
    for name, totals in entries:
        *cells, drift = words.cells(totals)
        lines.append([name, *cells, f"**{drift}**" if totals["calls_over_threshold"] else drift])
    # Two dollar signs in a line would be taken for a formula.
    return "\n".join(f"| {' | '.join(cells)} |".replace("| $", "| \\$") for cells in lines)


def _notes(report: Report) -> Iterator[str]:
    if count := report["totals"]["calls_over_threshold"]:
        yield f"**{words.counted(count, 'call')} drifted past the threshold.**"
    yield from words.left_out(report, _code)
    for why, tests in words.unchecked(report["tests"]).items():
        names = words.some(list(map(_code, tests)))
        yield f"{words.counted(tests.total(), 'call')} unchecked, {_code(why)}: {names}."


def _changed(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        for change in row["comparison"]["changes"] if "comparison" in row else ():
            if change["change"] == "changed":
                old, new = _code(change.get("old", "")), _code(change.get("new", ""))
                yield f"- {_code(row['id'])}, call {change['call']}: {old} is now {new}"
