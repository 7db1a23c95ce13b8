"""This module prints the commands' results and errors, and names their exit codes."""

import json
import os
import shutil
import sys
from collections.abc import Iterable

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm.report.render.usage_table import usage_table
from pytest_cassette_llm.report.render.words import one_line
from pytest_cassette_llm.report.schema import Report

EXIT_FINE = 0
EXIT_FINDINGS = 1
EXIT_BAD_INPUT = 2

_ANSI_CODES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def coloured(text: str, style: str) -> str:
    """Return the text in the named style, if standard output is a terminal that wants colour."""
    if not style or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m"


def print_line(text: str, style: str = "") -> None:
    """Print the text on one line, with its control characters spelled out."""
    print(coloured(one_line(text), style))


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    for text, style in lines:
        print_line(text, style)


def print_error(message: str) -> None:
    print(f"llm-cassette: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2)
    print()


def print_table(report: Report, price_setting: str) -> None:
    """Print the usage table. `price_setting` names the place where the user can give a price."""
    width = shutil.get_terminal_size().columns
    lines = []
    for pieces in usage_table(report, width, price_setting):
        lines.append("".join(coloured(text, style) for text, style in pieces))
    print("\n".join(lines).rstrip())
