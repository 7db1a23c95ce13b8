"""Write the plugin's part of pytest's terminal summary.

Most runs print only one line, so the table and the comparison are imported when they are needed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

import pytest

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.report import summary, words
from pytest_cassette_llm.report.schema import CallRow, Row, report_of

_CHANGES_SHOWN = 3


def show(terminal: pytest.TerminalReporter, lines: Iterable[tuple[str, str]]) -> None:
    """Write lines, each of which comes with the name of its colour, or with "" for none."""
    for text, style in lines:
        terminal.write_line(words.one_line(text), **({style: True} if style else {}))


def section(terminal: pytest.TerminalReporter, title: str) -> None:
    terminal.ensure_newline()
    terminal.section(title)


def show_summary(
    terminal: pytest.TerminalReporter,
    rows: Sequence[Row],
    sent: Sequence[CallRow],
    refused: Counter[str],
    *,
    with_left_out: bool,
) -> None:
    """Write the run's totals, what it spent, and the calls that need a look."""
    verbose = terminal.verbosity > 0
    lines = {
        "": [summary.headline(rows), *summary.spent(sent)],
        "yellow": [
            *(summary.left_out(rows, verbose=verbose) if with_left_out else ()),
            *summary.stale(rows, verbose=verbose),
        ],
        "red": list(summary.refused(refused)),
    }
    show(terminal, ((line, style) for style, texts in lines.items() for line in texts))


def show_usage(terminal: pytest.TerminalReporter, rows: Sequence[Row]) -> None:
    """Write the table of tokens, cost and drift that `--llm-usage` asks for."""
    from pytest_cassette_llm.report.usage_table import usage_table

    section(terminal, "LLM usage")
    width = terminal.config.get_terminal_writer().fullwidth
    terminal.write(usage_table(report_of(rows), width, "llm_prices", colour=terminal.hasmarkup))
    terminal.line("")


def show_changes(terminal: pytest.TerminalReporter, rows: Sequence[Row]) -> None:
    """Write how new answers differ from their recordings, if any were compared."""
    compared = {row["id"]: row["comparison"] for row in rows if "comparison" in row}
    if not compared:
        return
    from pytest_cassette_llm.report.comparison import describe_changes, describe_requests, tally

    section(terminal, "LLM answers against their recordings")
    changes = [(name, change) for name in sorted(compared) for change in compared[name]["changes"]]
    shown = changes if terminal.verbosity > 0 else changes[:_CHANGES_SHOWN]
    for name, group in groupby(shown, lambda pair: pair[0]):
        show(terminal, [(name, "bold"), *describe_changes([change for _, change in group])])
    if len(changes) > len(shown):
        more = counted(len(changes) - len(shown), "more change")
        terminal.write_line(f"and {more}, which -v shows")
    show(terminal, ((line, "") for line in describe_requests(compared.values())))
    terminal.write_line(tally(compared.values()))
