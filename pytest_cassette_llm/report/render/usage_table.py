"""The usage table for a terminal, as pieces of text with the names of their colours."""

import textwrap
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from pytest_cassette_llm.checks.prices import how_to_price
from pytest_cassette_llm.report.model import Report, Row, Totals
from pytest_cassette_llm.report.render import words

Line = list[tuple[str, str]]


class _Entry(NamedTuple):
    name: str
    totals: Totals | None = None
    """`None` for a heading."""
    style: str = ""


def usage_table(report: Report, width: int, price_setting: str) -> Iterator[Line]:
    rows = [row for row in report["tests"] if row["calls"]]
    if not rows:
        yield [("No LLM calls.", "")]
        return
    total = _Entry("total", report["totals"], "bold")
    models = [_Entry(each["model"] or "(no model)", each["totals"]) for each in report["models"]]
    sections = {
        "file" if rows[0]["kind"] == "file" else "test": list(_by_file(rows)),
        "model": [*models, total],
    }
    entries = [entry for section in sections.values() for entry in section]
    figures = [words.COLUMNS, *(words.cells(entry.totals) for entry in entries if entry.totals)]
    widths = [max(map(len, column)) + 2 for column in zip(*figures, strict=True)]
    longest = max(_width(words.one_line(entry.name)) for entry in entries)
    room = max(min(longest, width - sum(widths)), len(total.name))
    for title, section in sections.items():
        yield [(title.ljust(room) + "".join(map(str.rjust, words.COLUMNS, widths)), "bold")]
        for name, totals, style in section:
            if totals is None:
                yield [(_fitted(name, width).rstrip(), style)]
                continue
            alone = _width(words.one_line(name)) > room
            if alone:
                yield [(_fitted(name, width).rstrip(), style)]
            cells = zip(
                map(str.rjust, words.cells(totals), widths), _styles(totals, style), strict=True
            )
            yield [(_fitted("" if alone else name, room), style), *cells]
        yield []
    yield from _notes(report, width, price_setting)


def _by_file(rows: list[Row]) -> Iterator[_Entry]:
    """A heading for each module or folder leaves the width to the names."""

    def split(row: Row) -> tuple[str, str, str]:
        return row["id"].rpartition("/") if row["kind"] == "file" else row["id"].partition("::")

    for head, group in groupby(sorted(rows, key=split), lambda row: "".join(split(row)[:2])):
        if head:
            yield _Entry(head.removesuffix("::"), style="cyan")
        for row in group:
            style = "red" if row["outcome"] in ("failed", "error") else ""
            yield _Entry("  " * bool(head) + split(row)[2], row["totals"], style)


def _styles(totals: Totals, style: str) -> list[str]:
    partial = totals["calls_without_price"] or totals["calls_without_usage"]
    drift = "red" if totals["calls_over_threshold"] else "yellow" * bool(totals["calls_unchecked"])
    plain = style if style == "bold" else ""
    return [plain] * 4 + ["yellow" if partial else plain, drift or plain]


def _notes(report: Report, width: int, price_setting: str) -> Iterator[Line]:
    def wrapped(text: str, indent: str = "") -> Iterator[Line]:
        lines = textwrap.wrap(
            words.one_line(text),
            width // 2 if _width(text) > len(text) else width,  # textwrap counts characters
            initial_indent=indent,
            subsequent_indent=indent + "  ",
            break_on_hyphens=False,
        )
        return ([(line, "yellow")] for line in lines)

    for note in words.left_out(report):
        yield from wrapped(note)
    if report["totals"]["calls_without_price"]:
        yield from wrapped(how_to_price(price_setting) + ".", "  ")
    if count := report["totals"]["calls_unchecked"]:
        yield from wrapped(f"Drift leaves out {words.counted(count, 'unchecked call')}:")
    for why, tests in words.unchecked(report["tests"]).items():
        yield from wrapped(f"{words.counted(tests.total(), 'call')}: {why}", "  ")
        names = [*tests][:3] + [f"and {len(tests) - 3:,} more"] * (len(tests) > 3)
        yield from ([(_fitted(f"    {name}", width).rstrip(), "")] for name in names)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)


def _fitted(name: str, room: int) -> str:
    """Cut in the middle, since tests differ at both ends."""
    text = whole = words.one_line(name)
    kept = room - 3
    while _width(text) > room:
        text, kept = f"{whole[: kept // 2]}...{whole[-((kept + 1) // 2) :]}", kept - 1
    return text + " " * (room - _width(text))
