"""`llm-cassette diff` prints what differs between two recordings. It writes no file."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.output import print_json, print_lines, progress_if_many
from pytest_cassette_llm.report.comparison import (
    compare,
    describe_changes,
    describe_requests,
    tally,
    total_changes,
)
from pytest_cassette_llm.report.markdown import markdown_of_comparisons
from pytest_cassette_llm.report.schema import Comparison


class _Pair(NamedTuple):
    """A pair is two cassettes to compare. A side is `None` if its folder lacks the file."""

    name: str
    old: Path | None
    new: Path | None


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "diff",
        "compare two cassettes, or two folders of them",
        "List the calls that were added, removed, or changed (another answer at the same place in "
        "the conversation). Ids, timestamps, token counts and the cut of a stream don't "
        "count. Exits with 1 if anything differs.",
        "diff old/cassettes tests/cassettes",
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="a cassette or a folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="one of the same kind")
    parsers.add_json(parser, "the differences")
    parser.add_argument("--markdown", action="store_true", help="print them for a pull request")
    return parser


def run(args: argparse.Namespace) -> int:
    """Compare each pair of cassettes, print the differences, and return the exit code."""
    if args.json and args.markdown:
        raise CassetteError("--json and --markdown each take standard output. Give one of them.")
    rules = args.settings.rules
    reader = reading.TolerantReader()
    compared: dict[str, Comparison] = {}
    for pair in progress_if_many(_pairs(args.old, args.new), "Comparing"):
        old = _read_side(reader, pair.old)
        new = _read_side(reader, pair.new)
        if old and new:
            matcher = Matcher(rules, scrubber_for(args.settings.secrets, old, new))
            compared[pair.name] = compare(old.exchanges, new.exchanges, matcher)

    differing = {
        name: found
        for name, found in compared.items()
        if found["changes"] or "changed_requests" in found
    }
    if args.json:
        files = [{"file": name, **found} for name, found in differing.items()]
        print_json({"totals": total_changes(compared.values()), "files": files})
    elif args.markdown:
        print(markdown_of_comparisons(compared), end="")
    elif compared:
        for name, found in differing.items():
            requests = [(f"  {line}", "") for line in describe_requests([found])]
            print_lines([(name, "bold"), *requests, *describe_changes(found["changes"])])
        print(tally(compared.values()))
    return reader.exit_code(has_findings=bool(differing))


def _read_side(reader: reading.TolerantReader, path: Path | None) -> Contents | None:
    """Read one side of a pair. A side that has no file counts as a cassette with no calls."""
    if path is None:
        return Contents([])
    return reader.read(path)


def _pairs(old: Path, new: Path) -> list[_Pair]:
    """Pair two files with each other, or the cassettes of two folders by their relative paths."""
    before = _by_relative_path(old)
    after = _by_relative_path(new)
    if old.is_dir() != new.is_dir():
        raise CassetteError(f"Of {old} and {new}, only one is a folder. Give two of a kind.")
    if not old.is_dir():
        return [_Pair(str(new), old, new)]
    if not before and not after:
        raise reading.no_cassette_in([old, new])

    pairs = []
    for old_name in sorted(before):
        new_name = old_name
        if old_name not in after and not old_name.name.endswith(SUFFIX):
            # Another recorder's file is compared with the file that `import` made of it.
            imported = old_name.with_name(imported_name(old_name.stem))
            if imported in after and imported not in before:
                new_name = imported
        pairs.append(_Pair(new_name.as_posix(), before[old_name], after.pop(new_name, None)))
    for new_name, path in after.items():
        pairs.append(_Pair(new_name.as_posix(), None, path))
    return pairs


def _by_relative_path(top: Path) -> dict[Path, Path]:
    return {path.relative_to(top): path for path in find_cassettes([top])}
