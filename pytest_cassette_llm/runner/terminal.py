"""This module writes the plugin's part of pytest's terminal summary, and nothing else.

Most runs print only the summary line, so the table and the comparison are imported when needed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import pytest

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.report import words
from pytest_cassette_llm.report.schema import Row, report_of

_TESTS_SHOWN = 20


def show(terminal: pytest.TerminalReporter, lines: Iterable[tuple[str, str]]) -> None:
    """Write lines, each of which comes with the name of its colour, or with "" for none."""
    for text, style in lines:
        terminal.write_line(words.one_line(text), **_markup(style))


def section(terminal: pytest.TerminalReporter, title: str) -> None:
    """Start a section of the summary."""
    terminal.ensure_newline()
    terminal.section(title)


def _markup(style: str) -> dict[str, bool]:
    """Return the keyword arguments with which pytest writes text in this style."""
    if not style:
        return {}
    return {style: True}


def show_summary(
    terminal: pytest.TerminalReporter, rows: Sequence[Row], refused: Counter[str], *, caveats: bool
) -> None:
    """Write the line of totals, the unchecked calls if `caveats` is set, and the refused calls."""
    if rows or refused:
        terminal.write_line(words.summary(rows))
    if caveats:
        show(terminal, ((line, "yellow") for line in words.caveats(rows)))
    show(terminal, ((line, "yellow") for line in words.stale_notes(rows)))
    for why, count in sorted(refused.items()):
        show(terminal, [(f"  {counted(count, 'call')} not sent: {why}", "red")])


def show_usage(terminal: pytest.TerminalReporter, rows: Sequence[Row]) -> None:
    """Write the table of tokens, cost and drift that `--llm-usage` asks for."""
    from pytest_cassette_llm.report.usage_table import usage_table

    section(terminal, "LLM usage")
    width = terminal.config.get_terminal_writer().fullwidth
    for line in usage_table(report_of(rows), width, "llm_prices"):
        for text, style in line:
            terminal.write(text, **_markup(style))
        terminal.line("")


def show_changes(terminal: pytest.TerminalReporter, rows: Sequence[Row]) -> None:
    """Write how new answers differ from their recordings, if any were compared."""
    compared = {row["id"]: row["comparison"] for row in rows if "comparison" in row}
    if not compared:
        return
    from pytest_cassette_llm.report.comparison import describe_changes, describe_requests, tally

    section(terminal, "LLM answers against their recordings")
    names = sorted(name for name, found in compared.items() if found["changes"])
    shown = names
    if terminal.verbosity <= 0:
        shown = names[:_TESTS_SHOWN]
    for name in shown:
        show(terminal, [(name, "bold"), *describe_changes(compared[name]["changes"])])
    more = len(names) - len(shown)
    if more:
        terminal.write_line(f"and {counted(more, 'more test')}, which -v shows")
    show(terminal, ((line, "") for line in describe_requests(compared.values())))
    terminal.write_line(tally(compared.values()))
