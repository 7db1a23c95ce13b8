"""This module renders a report as Markdown that is short enough for a CI summary."""

import re
from collections.abc import Iterable, Iterator, Mapping

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.comparison import describe_requests, tally
from pytest_cassette_llm.report.schema import Change, Comparison, Report, Row, Totals

_ROWS_SHOWN = 100
_LONGEST_NAME = 200


def markdown(report: Report) -> str:
    """Return the totals by model, the notes, the tests and any changed answers."""
    rows = [row for row in report["tests"] if row["calls"]]
    if not rows:
        return "## LLM usage\n\nNo LLM calls.\n"
    # The table may be cut short, so the rows that need a look come first, and then the largest.
    rows.sort(key=lambda row: (not _needs_a_look(row), -row["totals"]["input_tokens"]))

    paragraphs = ["## LLM usage", _table_of_models(report)]
    notes = [f"- {note}" for note in _notes(report)]
    if notes:
        paragraphs.append("\n".join(notes))
    paragraphs.append(_table_of_rows(rows[:_ROWS_SHOWN]))
    if len(rows) > _ROWS_SHOWN:
        paragraphs.append(f"{len(rows) - _ROWS_SHOWN:,} more are in the total.")

    changes = list(_changed_answers(rows))
    if changes:
        paragraphs.append("### Changed answers")
        paragraphs.append("\n".join(changes[:_ROWS_SHOWN]))
    if len(changes) > _ROWS_SHOWN:
        paragraphs.append(f"And {len(changes) - _ROWS_SHOWN:,} more.")
    return "\n\n".join(paragraphs) + "\n"


def markdown_of_comparisons(compared: Mapping[str, Comparison]) -> str:
    """Return a table of the calls that differ in these files, for a pull request."""
    paragraphs = ["## LLM answers", f"{tally(compared.values())}."]
    requests = [f"- {line}" for line in describe_requests(compared.values(), _code)]
    if requests:
        paragraphs.append("\n".join(requests))
    lines = []
    for name, comparison in compared.items():
        for change in comparison["changes"]:
            lines += [f"| {_cell(name)} | {cells} |" for cells in _cells_of(change)]
    if lines:
        head = ["| File | Call | Change | Old | New |", "| :-- | :-- | :-- | :-- | :-- |"]
        paragraphs.append("\n".join(head + lines[:_ROWS_SHOWN]))
    if len(lines) > _ROWS_SHOWN:
        paragraphs.append(f"And {len(lines) - _ROWS_SHOWN:,} more.")
    return "\n\n".join(paragraphs) + "\n"


def _cells_of(change: Change) -> Iterator[str]:
    """Yield the cells after the file's name, for each line that a change takes."""
    call = f"{change['call']}: {_cell(change['request'])}"
    if change["change"] != "changed":
        yield f"{call} | {change['change']} | |"
    for each in change.get("differences", ()):
        yield " | ".join([call, _cell(each["path"]), _cell(each["old"]), _cell(each["new"])])


def _needs_a_look(row: Row) -> bool:
    return words.has_failed(row) or row["totals"]["calls_over_threshold"] > 0


def _table_of_models(report: Report) -> str:
    models = report["models"][:_ROWS_SHOWN]
    entries = [(_cell(each["model"] or "(no model)"), each["totals"]) for each in models]
    return _table("Model", [*entries, ("**Total**", report["totals"])])


def _table_of_rows(rows: list[Row]) -> str:
    entries = []
    for row in rows:
        name = _cell(row["id"])
        if words.has_failed(row):
            name += " **failed**"
        entries.append((name, row["totals"]))
    title = "File" if rows[0]["kind"] == "file" else "Test"
    return _table(title, entries)


def _table(title: str, entries: Iterable[tuple[str, Totals]]) -> str:
    """Return a table with a line for each name and its totals. A failing drift is in bold."""
    lines = [
        f"| {title} | Calls | In | Cached | Out | Cost | Worst drift |",
        "| :-- | --: | --: | --: | --: | --: | --: |",
    ]
    for name, totals in entries:
        *figures, drift = words.cells(totals)
        if totals["calls_over_threshold"]:
            drift = f"**{drift}**"
        line = "| " + " | ".join([name, *figures, drift]) + " |"
        # Two dollar signs in a line would be taken for a formula.
        lines.append(line.replace("| $", "| \\$"))
    return "\n".join(lines)


def _notes(report: Report) -> Iterator[str]:
    """Yield a sentence for the calls that drifted, and for each kind that the figures leave out."""
    drifted = report["totals"]["calls_over_threshold"]
    if drifted:
        yield f"**{counted(drifted, 'call')} drifted past the threshold.**"
    yield from words.left_out(report, _code)
    for reason, tests in words.unchecked(report["tests"]).items():
        names = words.some([_code(test) for test in tests])
        yield f"{counted(tests.total(), 'call')} unchecked, {_code(reason)}: {names}."


def _changed_answers(rows: list[Row]) -> Iterator[str]:
    """Yield a list item for each call whose answer differs from its recording."""
    for row in rows:
        if "comparison" not in row:
            continue
        for change in row["comparison"]["changes"]:
            if change["change"] == "changed":
                old = _code(change.get("old", ""))
                new = _code(change.get("new", ""))
                yield f"- {_code(row['id'])}, call {change['call']}: {old} is now {new}"


def _code(text: str) -> str:
    """Return a user's text as a code span, in which nothing is markup, a link or a mention."""
    if len(text) > _LONGEST_NAME:
        text = text[:_LONGEST_NAME] + "..."
    text = words.one_line(text)
    if text and "`" not in text:
        return f"`{text}`"
    # The fence must be longer than any run of backticks inside it.
    longest_run = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {text} {fence}"


def _cell(text: str) -> str:
    """Return a user's text for a table, where a bar ends the cell even inside a code span."""
    return _code(text).replace("|", "\\|")
