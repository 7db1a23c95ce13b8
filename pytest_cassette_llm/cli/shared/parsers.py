"""This module declares the command-line arguments that several commands have in common."""

import argparse
import glob
import os
from pathlib import Path
from typing import Any

from pytest_cassette_llm.cassette.matching.rules import PRESETS, Rules, parse_path, parse_patterns


def new_parser(
    commands: Any, name: str, summary: str, description: str, example: str | None = None
) -> argparse.ArgumentParser:
    """Add a subcommand to `commands`, and return its parser."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description
    )
    if example:
        parser.epilog = f"Example: llm-cassette {example}"
    return parser


def add_paths(
    parser: argparse.ArgumentParser, text: str = "files or folders", metavar: str = "PATH"
) -> None:
    """Add the one or more paths that a command reads."""
    parser.add_argument("paths", nargs="+", action=_Paths, metavar=metavar, help=text)


class _Paths(argparse.Action):
    """This stores the paths for which the words stand."""

    def __call__(self, parser: Any, namespace: Any, words: Any, option_string: Any = None) -> None:
        namespace.paths = [Path(name) for word in words for name in _expanded(word)]


def _expanded(word: str) -> list[str]:
    """Return the names that match `*` and `?` in a word, since no Windows shell looks for them."""
    if os.name != "nt":
        return [word]
    # Brackets are no wildcard there, and the cassettes of parametrised tests have them.
    return sorted(glob.glob(word.replace("[", "[[]"))) or [word]


def add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, text: str) -> None:
    """Add an option that may be repeated, and whose values are collected in a list."""
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated"
    )


def add_secrets(
    parser: argparse.ArgumentParser,
    text: str = "a further secret header, field or environment variable",
) -> None:
    add_list(parser, "--secret", "NAME", text)


def add_json(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what} as JSON")


def add_report_outputs(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where a report goes."""
    text = "write a .json, .html or .md report; may be repeated"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help=text)
    parser.add_argument("--json", action="store_true", help="print the JSON report, not the table")


def add_rules(parser: argparse.ArgumentParser) -> None:
    """Add the options that leave parts of a request out of its fingerprint."""
    add_list(parser, "--ignore-field", "PATH", "a body path, as in llm_ignore_fields")
    add_list(parser, "--ignore-pattern", "REGEX", "a regex or preset, as in llm_ignore_patterns")


def rules_of(args: argparse.Namespace) -> Rules:
    """Return the matching rules that the options of `add_rules` ask for."""
    fields = tuple(parse_path(text) for text in args.ignore_field)
    patterns = tuple(parse_patterns(args.ignore_pattern, PRESETS))
    return Rules("exact", fields, patterns)
