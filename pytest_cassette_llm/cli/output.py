"""This module prints the commands' results and errors, and names their exit codes.

This module shows progress on standard error while a command goes through many files.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm.report.schema import Report
from pytest_cassette_llm.report.usage_table import usage_table
from pytest_cassette_llm.report.words import one_line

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


T = TypeVar("T")

_FEW_ITEMS = 10
_LINES_IN_A_LOG = 10
_LONGEST_SILENCE_SECONDS = 1


def progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Yield the items, and report how many of them are done.

    A terminal gets one line that counts up. A log gets a line for each tenth, or each second.
    """
    is_terminal = sys.stderr.isatty()
    step = max(len(items) // _LINES_IN_A_LOG, _FEW_ITEMS)
    shown_at = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        is_last = done == len(items)
        is_overdue = time.monotonic() > shown_at + _LONGEST_SILENCE_SECONDS
        if is_terminal or is_last or is_overdue or done % step == 0:
            end = "\r" if is_terminal and not is_last else "\n"
            print(f"{doing} {done:,}/{len(items):,}", end=end, file=sys.stderr, flush=True)
            shown_at = time.monotonic()


def progress_if_many(items: Sequence[T], doing: str) -> Iterable[T]:
    """Return the items to loop over, with progress unless there are only a few."""
    if len(items) > _FEW_ITEMS:
        return progress(items, doing)
    return items
