"""Print the commands' results, errors and progress, and name their exit codes."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from pytest_cassette_llm._errors import printable
from pytest_cassette_llm.report.schema import Report
from pytest_cassette_llm.report.words import one_line

T = TypeVar("T")

EXIT_FINE = 0
EXIT_FINDINGS = 1
EXIT_BAD_INPUT = 2

_FEW_ITEMS = 10
_ANSI_CODES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def coloured(text: str, style: str) -> str:
    """Return the text in the named style, if standard output is a terminal that wants colour."""
    if not (style and _wants_colour()):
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
    from pytest_cassette_llm.report.usage_table import usage_table

    width = shutil.get_terminal_size().columns
    print(usage_table(report, width, price_setting, colour=_wants_colour()), end="")


def progress(items: Sequence[T], doing: str) -> Iterator[T]:
    """Yield the items, and show on standard error how many of them are done."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    columns = "{task.description}", MofNCompleteColumn(), BarColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:
        yield from display.track(items, description=doing)


def progress_if_many(items: Sequence[T], doing: str) -> Iterable[T]:
    """Return the items to loop over, with progress unless there are only a few."""
    return progress(items, doing) if len(items) > _FEW_ITEMS else items
