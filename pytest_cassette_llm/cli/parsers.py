"""The command-line arguments that several commands have in common."""

import argparse
import glob
import os
from pathlib import Path
from typing import Any, TypeAlias

from pytest_cassette_llm.settings import TABLE, Settings
from pytest_cassette_llm.settings.values import Given

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def new_parser(
    commands: Commands, name: str, summary: str, description: str, example: str | None = None
) -> argparse.ArgumentParser:
    """Add a subcommand to `commands`, and return its parser."""
    parser = commands.add_parser(name, help=summary, description=description)
    if example:
        parser.epilog = f"Example: llm-cassette {example}"
    return parser


def add_paths(
    parser: argparse.ArgumentParser,
    text: str = "files or folders",
    metavar: str = "PATH",
    nargs: str = "+",
) -> None:
    """Add the paths that a command reads."""
    parser.add_argument("paths", nargs=nargs, action=_Paths, metavar=metavar, help=text)


class _Paths(argparse.Action):
    """Stores the paths for which the words stand."""

    def __call__(self, parser: Any, namespace: Any, words: Any, option_string: Any = None) -> None:
        namespace.paths = [Path(name) for word in words for name in _expanded(word)]


def _expanded(word: str) -> list[str]:
    """Return the names that match `*` and `?` in a word, since no Windows shell looks for them."""
    if os.name != "nt":
        return [word]
    # Brackets are no wildcard there, and the cassettes of parametrised tests have them.
    return sorted(glob.glob(word.replace("[", "[[]"))) or [word]


def add_json(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what} as JSON")


def add_report_outputs(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where a report goes."""
    text = "write a .json, .html or .md report; may be repeated"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help=text)
    parser.add_argument("--json", action="store_true", help="print the JSON report, not the table")


def add_settings(parser: argparse.ArgumentParser, command: str) -> None:
    """Add the options that the table of settings has for a subcommand."""
    rows = {name: row for name, row in TABLE.items() if command in row.commands}
    about = "These are laid over the project's pytest settings." if rows else None
    group = parser.add_argument_group("settings", about)
    for name, row in rows.items():
        assert row.option
        group.add_argument(row.option, dest=f"setting_{name}", **row.argparse_arguments)
    parser.set_defaults(has_settings=bool(rows))


def given_options(args: argparse.Namespace) -> list[Given]:
    """Return the settings that the command line gives."""
    return [
        Given(name, value, row.option, "shell")
        for name, row in TABLE.items()
        if row.option and (value := getattr(args, f"setting_{name}", None)) is not None
    ]


def settings_of(args: argparse.Namespace) -> Settings:
    """Return the pytest settings of the project that holds the input, overlaid with the options."""
    from pytest_cassette_llm.cli.project import project_values

    # Of the two paths of `diff`, the last is the project's own.
    inputs = [*getattr(args, "paths", ())[-1:], getattr(args, "cassette", None)]
    near = next(filter(None, inputs), Path())
    return Settings().overlaid(project_values(near)).overlaid(given_options(args))
