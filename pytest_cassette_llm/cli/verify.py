"""`llm-cassette verify`: format, hand edits and leftover secrets."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats.writer import digest_of
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.leaks import leaks
from pytest_cassette_llm.cassette.storage import read_file, shown
from pytest_cassette_llm.cli import reading
from pytest_cassette_llm.cli.output import print_json, print_lines
from pytest_cassette_llm.report.render.words import counted

_ADVICE = {
    "edit": "Record an edited cassette afresh with --llm-record=all, or pass --allow-edits.",
    "secret": "Revoke a real secret. Then record afresh, or convert with `llm-cassette import`.",
}


class _Finding(NamedTuple):
    file: str
    kind: str
    message: str


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = reading.new_parser(
        commands,
        "verify",
        "check cassettes for damage, hand edits and secrets",
        "Check that each file can be read, that no call was edited since it was recorded, and "
        "that no credential is left in it. A secret is located and never printed. "
        "Exits with 1 if anything is found.",
        "verify tests/",
    )
    reading.add_paths(parser)
    parser.add_argument("--allow-edits", action="store_true", help="don't report hand edits")
    reading.add_secrets(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    paths = reading.cassettes_in(args.paths)
    found = [each for path in reading.counting(paths, "Verifying") for each in _check(path, args)]
    if args.json:
        print_json({"files": len(paths), "findings": [each._asdict() for each in found]})
        return int(bool(found))
    for file, kind, message in found:
        print_lines([(message if kind == "format" else f"{file}: {message}", "")])
    print_lines((text, "") for kind, text in _ADVICE.items() if any(f.kind == kind for f in found))
    result = f"Verified {counted(len(paths), 'cassette')}: {counted(len(found), 'finding')}."
    print_lines([(result, "red" if found else "green")])
    return int(bool(found))


def _check(path: Path, args: argparse.Namespace) -> Iterator[_Finding]:
    name = shown(path)
    try:
        contents = read_file(path)
    except CassetteError as error:
        yield _Finding(name, "format", str(error))
        return
    if not (args.allow_edits or contents.foreign):
        yield from (_Finding(name, "edit", message) for message in _edits(contents))
    for place in leaks(path, contents, args.secret):
        yield _Finding(name, "secret", f"a secret in {place}")


def _edits(contents: Contents) -> Iterator[str]:
    for number, exchange in enumerate(contents.exchanges, 1):
        if not exchange.digest:
            yield f"call {number} has no digest, so it was written or edited by hand"
        elif exchange.digest != digest_of(exchange):
            yield f"call {number} was edited by hand: it doesn't match its digest"
