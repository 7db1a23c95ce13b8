"""`llm-cassette diff`: what differs between two recordings."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli import reading
from pytest_cassette_llm.cli.output import print_json, print_lines
from pytest_cassette_llm.report.comparison import compare, describe_changes, tally, total_changes
from pytest_cassette_llm.report.model import Comparison

_Pair = tuple[str, Path | None, Path | None]


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = reading.new_parser(
        commands,
        "diff",
        "compare two cassettes, or two folders of them",
        "List the calls that were added, removed, or changed (the same request with another "
        "answer). Ids, timestamps, token counts and the cut of a stream don't count. "
        "Exits with 1 if anything differs.",
        "diff old/cassettes tests/cassettes",
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="a cassette or a folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="one of the same kind")
    reading.add_rules(parser)
    reading.add_secrets(parser)
    parser.add_argument("--json", action="store_true", help="print the differences as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    rules, reader, compared = reading.rules_of(args), reading.Reader(), dict[str, Comparison]()
    for name, *paths in reading.counting(list(_pairs(args.old, args.new)), "Comparing"):
        old, new = (reader.read(path) if path else Contents([], 1) for path in paths)
        if old and new:
            matcher = Matcher(rules, scrubber_for(args.secret, old, new))
            compared[name] = compare(old.exchanges, new.exchanges, matcher)
    differing = {name: found["changes"] for name, found in compared.items() if found["changes"]}
    if args.json:
        files = [{"file": name, "changes": changes} for name, changes in differing.items()]
        print_json({"totals": total_changes(compared.values()), "files": files})
    elif compared:
        for name, changes in differing.items():
            print_lines([(name, "bold"), *describe_changes(changes)])
        print(tally(compared.values()))
    return reader.exit_code(bool(differing))


def _pairs(old: Path, new: Path) -> Iterator[_Pair]:
    before, after = ({p.relative_to(top): p for p in find_cassettes([top])} for top in (old, new))
    if old.is_dir() != new.is_dir():
        raise CassetteError(f"Of {old} and {new}, only one is a folder. Give two of a kind.")
    if not old.is_dir():
        yield str(new), old, new
        return
    if not (before or after):
        raise CassetteError(f"Found no cassette in {old} or {new}. Check the paths.")
    for name in sorted(before):
        twin = name
        if name not in after and not name.name.endswith(SUFFIX):
            imported = name.with_name(imported_name(name.stem))
            twin = imported if imported in after and imported not in before else name
        yield twin.as_posix(), before[name], after.pop(twin, None)
    yield from ((name.as_posix(), None, path) for name, path in after.items())
