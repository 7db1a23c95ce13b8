"""Printing results."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterable

from pytest_cassette_llm.report.model import Report
from pytest_cassette_llm.report.render.usage_table import usage_table
from pytest_cassette_llm.report.render.words import one_line

_CODES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def add_outputs(parser: argparse.ArgumentParser) -> None:
    text = "write a .json, .html or .md report; may be repeated"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help=text)
    parser.add_argument("--json", action="store_true", help="print the JSON report, not the table")


def coloured(text: str, style: str) -> str:
    wanted = style and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if wanted else text


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    for text, style in lines:
        print(coloured(one_line(text), style))


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2)
    print()


def print_table(report: Report, price_setting: str) -> None:
    lines = list(usage_table(report, shutil.get_terminal_size().columns, price_setting))
    print("\n".join("".join(coloured(*piece) for piece in line) for line in lines).rstrip())
