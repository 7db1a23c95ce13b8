"""This module lays out the usage table for a terminal. It prints nothing itself."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import how_to_price
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.schema import Report, Row, Totals

# A line is made of pieces of text, each with the name of its colour, or with "" for none.
Line = list[tuple[str, str]]

_GAP = 2
_TESTS_NAMED = 3
_ELLIPSIS = "..."


class _Entry(NamedTuple):
    """An entry is a name with its figures, or a heading if it has no totals."""

    name: str
    totals: Totals | None = None
    style: str = ""


class _Layout(NamedTuple):
    """A layout has the widths of the terminal, the column of names and each column of figures."""

    terminal: int
    names: int
    figures: list[int]


def usage_table(report: Report, width: int, price_setting: str) -> Iterator[Line]:
    """Yield the lines of a table by test, a table by model, and notes on what they leave out.

    `price_setting` names the place where the user can give a missing price.
    """
    rows = [row for row in report["tests"] if row["calls"]]
    if not rows:
        yield [("No LLM calls.", "")]
        return
    tests = list(_entries_of_rows(rows))
    models = [_Entry(each["model"] or "(no model)", each["totals"]) for each in report["models"]]
    models.append(_Entry("total", report["totals"], "bold"))
    layout = _layout_for(tests + models, width)
    title = "file" if rows[0]["kind"] == "file" else "test"
    yield from _section(title, tests, layout)
    yield from _section("model", models, layout)
    yield from _notes(report, width, price_setting)


def _entries_of_rows(rows: list[Row]) -> Iterator[_Entry]:
    """Yield the rows under a heading for each module or folder, which keeps their names short."""
    last_heading = ""
    for row in sorted(rows, key=_split_id):
        group, separator, name = _split_id(row)
        heading = group + separator
        if heading:
            name = f"  {name}"
            if heading != last_heading:
                yield _Entry(heading.removesuffix("::"), style="cyan")
        last_heading = heading
        style = "red" if words.has_failed(row) else ""
        yield _Entry(name, row["totals"], style)


def _split_id(row: Row) -> tuple[str, str, str]:
    """Return a row's folder or module, the separator, and the rest of its id."""
    if row["kind"] == "file":
        return row["id"].rpartition("/")
    return row["id"].partition("::")


def _layout_for(entries: list[_Entry], width: int) -> _Layout:
    """Give the figures the width that they need, and the names what is left of the terminal."""
    cells = [words.cells(entry.totals) for entry in entries if entry.totals]
    figures = []
    for column in zip(words.COLUMNS, *cells, strict=True):
        figures.append(max(len(cell) for cell in column) + _GAP)
    longest_name = max(_width(words.one_line(entry.name)) for entry in entries)
    names = min(longest_name, width - sum(figures))
    return _Layout(width, max(names, len("total")), figures)


def _section(title: str, entries: list[_Entry], layout: _Layout) -> Iterator[Line]:
    """Yield one table, and a blank line after it."""
    headings = _aligned(words.COLUMNS, layout)
    yield [(title.ljust(layout.names) + "".join(headings), "bold")]
    for name, totals, style in entries:
        # A heading has a line of its own, and so has a name that is too long for its column.
        if totals is None or _width(words.one_line(name)) > layout.names:
            yield [(_fitted(name, layout.terminal).rstrip(), style)]
            name = ""
        if totals is not None:
            cells = _aligned(words.cells(totals), layout)
            styles = _styles_of_cells(totals, style)
            yield [(_fitted(name, layout.names), style), *zip(cells, styles, strict=True)]
    yield []


def _aligned(cells: Sequence[str], layout: _Layout) -> list[str]:
    return [cell.rjust(width) for cell, width in zip(cells, layout.figures, strict=True)]


def _styles_of_cells(totals: Totals, style_of_name: str) -> list[str]:
    """Return each column's colour: yellow if its figure leaves out calls, and red if it fails."""
    plain = "bold" if style_of_name == "bold" else ""
    styles = dict.fromkeys(words.COLUMNS, plain)
    if words.is_cost_partial(totals):
        styles["cost"] = "yellow"
    if totals["calls_over_threshold"]:
        styles["drift"] = "red"
    elif totals["calls_unchecked"]:
        styles["drift"] = "yellow"
    return list(styles.values())


def _notes(report: Report, width: int, price_setting: str) -> Iterator[Line]:
    """Yield the lines that say which calls the tokens, the cost and the drift leave out."""
    totals = report["totals"]
    for note in words.left_out(report):
        yield from _wrapped(note, width)
    if totals["calls_without_price"]:
        yield from _wrapped(how_to_price(price_setting) + ".", width, indent="  ")
    if totals["calls_unchecked"]:
        calls = counted(totals["calls_unchecked"], "unchecked call")
        yield from _wrapped(f"Drift leaves out {calls}:", width)
    for reason, tests in words.unchecked(report["tests"]).items():
        yield from _wrapped(f"{counted(tests.total(), 'call')}: {reason}", width, indent="  ")
        names = list(tests)[:_TESTS_NAMED]
        if len(tests) > _TESTS_NAMED:
            names.append(f"and {len(tests) - _TESTS_NAMED:,} more")
        for name in names:
            yield [(_fitted(f"    {name}", width).rstrip(), "")]


def _wrapped(note: str, width: int, indent: str = "") -> Iterator[Line]:
    """Yield a note as yellow lines that fit the terminal."""
    if _width(note) > len(note):
        width //= 2  # textwrap counts characters, and a wide character takes two columns.
    lines = textwrap.wrap(
        words.one_line(note),
        width,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
    )
    for line in lines:
        yield [(line, "yellow")]


def _width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    columns = 0
    for character in text:
        if unicodedata.combining(character):
            continue
        is_wide = unicodedata.east_asian_width(character) in ("W", "F")
        columns += 2 if is_wide else 1
    return columns


def _fitted(name: str, room: int) -> str:
    """Pad or cut a name to a width. It is cut in the middle, since tests differ at both ends."""
    whole = words.one_line(name)
    text = whole
    kept = room - len(_ELLIPSIS)
    # Wide characters take more room than their number, so it may take several tries.
    while _width(text) > room:
        at_start = kept // 2
        at_end = kept - at_start
        text = whole[:at_start] + _ELLIPSIS + whole[-at_end:]
        kept -= 1
    return text + " " * (room - _width(text))
