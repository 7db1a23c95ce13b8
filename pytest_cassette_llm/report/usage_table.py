"""Lay out the usage table for a terminal. Importing this loads rich, which few runs need.

Names are given to rich as `Text`, in which nothing is markup.
"""

import io
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import how_to_price
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.schema import Report, Row, Totals, calls_of

_TESTS_NAMED = 3
_NARROWEST = 80  # With less room, rich would cut digits off the figures.


def usage_table(report: Report, width: int, price_setting: str, *, colour: bool = False) -> str:
    """Return a table by test and by model, and notes on what it leaves out.

    `price_setting` names the place where the user can give a missing price.
    """
    rows = [row for row in report["tests"] if row["calls"]]
    if not rows:
        return "No LLM calls.\n"
    output = io.StringIO()
    console = Console(
        file=output,
        width=max(width, _NARROWEST),
        height=1,  # On a dumb terminal, rich ignores a width that comes alone.
        color_system="standard" if colour else None,
        legacy_windows=False,
    )
    console.print(_table(report, rows))
    console.line()
    for note in _notes(report, price_setting):
        console.print(note)
    lines = (line.rstrip() for line in output.getvalue().splitlines())
    return "\n".join(lines).rstrip() + "\n"


def _table(report: Report, rows: list[Row]) -> Table:
    figures = (Column(justify="right", no_wrap=True) for _ in words.COLUMNS)
    table = Table.grid(Column(overflow="fold"), *figures, padding=(0, 2))
    table.add_row("file" if rows[0]["kind"] == "file" else "test", *words.COLUMNS, style="bold")
    # A heading for each module or folder keeps the names short.
    last_heading = ""
    for row in sorted(rows, key=_split_id):
        group, separator, name = _split_id(row)
        heading = group + separator
        if heading not in ("", last_heading):
            table.add_row(_text(heading.removesuffix("::"), "cyan"))
        last_heading = heading
        label = _text(name, "red" if words.has_failed(row) else "")
        table.add_row(_indented(label, 2) if heading else label, *_cells(row["totals"]))
    table.add_row()
    table.add_row("model", *words.COLUMNS, style="bold")
    for model in report["models"]:
        table.add_row(_text(model["model"] or "(no model)"), *_cells(model["totals"]))
    table.add_row("total", *_cells(report["totals"]), style="bold")
    return table


def _split_id(row: Row) -> tuple[str, str, str]:
    """Return a row's folder or module, the separator, and the rest of its id."""
    if row["kind"] == "file":
        return row["id"].rpartition("/")
    return row["id"].partition("::")


def _cells(totals: Totals) -> list[Text]:
    """Return a row's figures: yellow if one leaves out calls, and red if it fails."""
    cells = dict(zip(words.COLUMNS, map(Text, words.cells(totals)), strict=True))
    if words.is_cost_partial(totals):
        cells["cost"].stylize("yellow")
    if totals["calls_over_threshold"]:
        cells["drift"].stylize("red")
    elif totals["calls_unchecked"]:
        cells["drift"].stylize("yellow")
    return list(cells.values())


def _notes(report: Report, price_setting: str) -> Iterator[RenderableType]:
    """Yield the lines that say which calls the tokens, the cost and the drift leave out."""
    for note in words.left_out(report):
        yield _text(note, "yellow")
    if any(call.get("user_can_price") for call in calls_of(report["tests"])):
        yield _indented(_text(how_to_price(price_setting) + ".", "yellow"), 2)
    unchecked = report["totals"]["calls_unchecked"]
    if unchecked:
        yield _text(f"Drift leaves out {counted(unchecked, 'unchecked call')}:", "yellow")
    for reason, tests in words.unchecked(report["tests"]).items():
        yield _indented(_text(f"{counted(tests.total(), 'call')}: {reason}", "yellow"), 2)
        names = list(tests)[:_TESTS_NAMED]
        if len(tests) > _TESTS_NAMED:
            names.append(f"and {len(tests) - _TESTS_NAMED:,} more")
        yield from (_indented(_text(name), 4) for name in names)


def _text(text: str, style: str = "") -> Text:
    return Text(words.one_line(text), style)


def _indented(text: Text, columns: int) -> Padding:
    return Padding.indent(text, columns)
