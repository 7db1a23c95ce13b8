"""What the commands that read cassettes have in common."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.rules import PRESETS, Rules, parse_path, parse_patterns
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file
from pytest_cassette_llm.cli.progress import progress

T = TypeVar("T")
_FEW = 10


def new_parser(
    commands: Any, name: str, summary: str, description: str, example: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description, epilog=f"Example: llm-cassette {example}"
    )
    return parser


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="files or folders")


def add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, text: str) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated"
    )


def add_secrets(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--secret", "NAME", "a further secret header, field or environment variable")


def add_rules(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--ignore-field", "PATH", "a body path, as in llm_ignore_fields")
    add_list(parser, "--ignore-pattern", "REGEX", "a regex or preset, as in llm_ignore_patterns")


def rules_of(args: argparse.Namespace) -> Rules:
    fields = tuple(map(parse_path, args.ignore_field))
    return Rules("exact", fields, tuple(parse_patterns(args.ignore_pattern, PRESETS)))


def cassettes_in(paths: Sequence[Path]) -> list[Path]:
    if not (found := find_cassettes(paths)):
        raise CassetteError(f"Found no cassette in {', '.join(map(str, paths))}. Check the path.")
    return found


def counting(items: Sequence[T], doing: str) -> Iterable[T]:
    return progress(items, doing) if len(items) > _FEW else items


class Reader:
    """One damaged file doesn't keep a command from the others."""

    def __init__(self) -> None:
        self.unreadable = 0

    def read(self, path: Path) -> Contents | None:
        try:
            return read_file(path)
        except CassetteError as error:
            print(f"llm-cassette: {error}", file=sys.stderr)
            self.unreadable += 1
            return None

    def each(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Contents]]:
        return ((path, contents) for path in paths if (contents := self.read(path)))

    def exit_code(self, findings: bool = False) -> int:
        return 2 if self.unreadable else int(findings)
