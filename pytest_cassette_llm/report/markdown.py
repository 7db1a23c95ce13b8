"""Markdown that is short enough for a CI summary, or for a comment on a pull request."""

import bisect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.comparison import (
    all_edits,
    describe_requests,
    tally,
    total_changes,
    unexplained,
)
from pytest_cassette_llm.report.schema import Change, Comparison, Edit, Report, Row, Totals

_ROWS_SHOWN = 100
_UNFOLDED = 10
_LONGEST_NAME = 200
_LONGEST_EDIT = 300
_LONGEST_IN_LINE = 60
_LONGEST_FOLD = 25_000  # Two of these fit in a comment on GitHub.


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


def review(compared: Mapping[str, Comparison], old: Totals, new: Totals, moved: int) -> str:
    """Return the comment for a pull request. What is more than one screen is folded."""
    comparisons = compared.values()
    paragraphs = ["## LLM answers", f"{tally(comparisons)}."]
    if moved:
        paragraphs[-1] += f" {counted(moved, 'cassette')} moved."
    accepted = total_changes(comparisons)["accepted"]
    if accepted:
        names = [_code(name) for name, found in compared.items() if "accepted" in found]
        paragraphs.append(
            f"**Stale: {counted(accepted, 'call')} accepted, not recorded**, in "
            f"{words.some(names)}. The answers and the figures are those of the earlier requests."
        )

    edits = [_edit(edit) for edit in all_edits(comparisons)]
    edits += [f"- {line}" for line in describe_requests(unexplained(comparisons), _code)]
    paragraphs += _folded([], edits, "more edit")

    # Every answer's words may change in a new recording, so what else changed comes first.
    changes = [(name, change) for name, found in compared.items() for change in found["changes"]]
    changes.sort(key=lambda pair: _is_only_text(pair[1]))
    folder = _shared_folder([name for name, _ in changes])
    lines = [
        f"| {_cell(name.removeprefix(folder))} | {cells} |"
        for name, change in changes
        for cells in _cells_of(change)
    ]
    title = f"File in {_cell(folder)}" if folder else "File"
    head = [f"| {title} | Call | Change | Old | New |", "| :-- | :-- | :-- | :-- | :-- |"]
    paragraphs += _folded(head, lines, "more change")

    if old["calls"] or new["calls"]:
        figures = ["| These cassettes | Old | New | Change |", "| :-- | --: | --: | --: |"]
        figures += [f"| {' | '.join(cells)} |" for cells in words.usage_changes(old, new)]
        paragraphs.append("\n".join(figures).replace("$", "\\$"))
    return "\n\n".join(paragraphs) + "\n"


def _edit(edit: Edit) -> str:
    item = f"- {counted(edit['requests'], 'request')} changed at {_code(edit['place'])}"
    old, new = _code(edit["old"], _LONGEST_EDIT), _code(edit["new"], _LONGEST_EDIT)
    if len(old) + len(new) <= _LONGEST_IN_LINE:
        return f"{item}: {old} is now {new}"
    return f"{item}\n  - was {old}\n  - now {new}"


def _folded(head: list[str], lines: list[str], noun: str) -> Iterator[str]:
    """Yield the paragraphs of a list or a table: its first lines, and the rest behind a click."""
    if lines:
        yield "\n".join(head + lines[:_UNFOLDED])
    rest = lines[_UNFOLDED:]
    if not rest:
        return
    fitting = bisect.bisect(list(accumulate(map(len, rest))), _LONGEST_FOLD)
    shown = rest[: min(fitting, _ROWS_SHOWN - _UNFOLDED)]
    yield f"<details><summary>{counted(len(rest), noun)}</summary>"
    yield "\n".join(head + shown)
    if len(rest) > len(shown):
        yield f"And {len(rest) - len(shown):,} more, which `llm-cassette diff` lists."
    yield "</details>"


def _is_only_text(change: Change) -> bool:
    return [found["path"] for found in change.get("differences", ())] == ["text"]


def _shared_folder(names: list[str]) -> str:
    start = os.path.commonprefix(names)  # noqa: RUF071 (it is cut back to a whole folder)
    return start[: start.rfind("/") + 1]


def _cells_of(change: Change) -> Iterator[str]:
    """Yield the cells after the file's name, for each line that a change takes."""
    call = f"{change['call']}: {_cell(change['request'])}"
    if change["change"] != "changed":
        yield f"{call} | {change['change']} | |"
    for found in change.get("differences", ()):
        yield " | ".join([call, _cell(found["path"]), _cell(found["old"]), _cell(found["new"])])


def _needs_a_look(row: Row) -> bool:
    return words.has_failed(row) or row["totals"]["calls_over_threshold"] > 0


def _table_of_models(report: Report) -> str:
    models = report["models"][:_ROWS_SHOWN]
    entries = [(_cell(model["model"] or "(no model)"), model["totals"]) for model in models]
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


def _code(text: str, longest: int = _LONGEST_NAME) -> str:
    """Return a user's text as a code span, in which nothing is markup, a link or a mention."""
    if len(text) > longest:
        text = text[:longest] + "..."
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
