"""Lay out the usage table for a terminal. Importing this loads rich, which few runs need.

Names are given to rich as `Text`, in which nothing is markup.
"""

import io
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segments
from rich.table import Column, Table
from rich.text import Text

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import how_to_price
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.schema import Report, Row, Totals, calls_of

_Line = tuple[Text, list[Text]]  # a name and its figures, of which a heading has none

_GAP = 2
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
    _print_table(console, list(_lines(report, rows)))
    console.line()
    for note in _notes(report, price_setting):
        console.print(note)
    lines = (line.rstrip() for line in output.getvalue().splitlines())
    return "\n".join(lines).rstrip() + "\n"


def _print_table(console: Console, lines: list[_Line]) -> None:
    """Print the figures in columns. A name that doesn't fit beside them gets a line of its own."""
    columns = zip(*(figures for _, figures in lines if figures), strict=True)
    room = console.width - sum(max(map(len, column)) + _GAP for column in columns)
    table = Table.grid(
        Column(), *(Column(justify="right") for _ in words.COLUMNS), padding=(0, _GAP)
    )
    for name, figures in lines:
        table.add_row(name if name.cell_len <= room else "", *figures)
    laid_out = console.render_lines(table, pad=False, new_lines=True)
    for (name, figures), segments in zip(lines, laid_out, strict=True):
        if name.cell_len > room:
            console.print(name, overflow="fold")
        if figures or name.cell_len <= room:
            console.print(Segments(segments))


def _lines(report: Report, rows: list[Row]) -> Iterator[_Line]:
    titles = [_text(title, "bold") for title in words.COLUMNS]
    yield _text("file" if rows[0]["kind"] == "file" else "test", "bold"), titles
    # A heading for each module or folder keeps the names short.
    last_heading = ""
    for row in sorted(rows, key=_split_id):
        group, separator, name = _split_id(row)
        heading = group + separator
        if heading not in ("", last_heading):
            yield _text(heading.removesuffix("::"), "cyan"), []
        last_heading = heading
        style = "red" if words.has_failed(row) else ""
        yield _text(f"  {name}" if heading else name, style), _cells(row["totals"])
    yield Text(), []
    yield _text("model", "bold"), titles
    for model in report["models"]:
        yield _text(model["model"] or "(no model)"), _cells(model["totals"])
    yield _text("total", "bold"), _cells(report["totals"])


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
