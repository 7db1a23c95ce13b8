"""`llm-cassette verify` looks for damage, hand edits and leftover secrets. It writes no file."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.leaks import leaks
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.storage import path_to_show, read_file
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.output import (
    EXIT_FINDINGS,
    EXIT_FINE,
    print_json,
    print_line,
    progress_if_many,
)

_ADVICE = {
    "edit": "Record an edited cassette afresh with --llm-record=all, or pass --allow-edits.",
    "secret": "Revoke a real secret. Then record afresh, or convert with `llm-cassette import`.",
}


class _Finding(NamedTuple):
    """One problem in one file. Its kind is "format", "edit" or "secret"."""

    file: str
    kind: str
    message: str


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "verify",
        "check cassettes for damage, hand edits and secrets",
        "Check that each file can be read, that no call was edited since it was recorded, and "
        "that no credential is left in it. A secret is located and never printed. "
        "Exits with 1 if anything is found.",
        "verify tests/",
    )
    parsers.add_paths(parser)
    parser.add_argument("--allow-edits", action="store_true", help="don't report hand edits")
    parsers.add_json(parser, "the findings")
    return parser


def run(args: argparse.Namespace) -> int:
    """Check every cassette, print the findings, and return the exit code."""
    paths = reading.cassettes_in(args.paths)
    findings: list[_Finding] = []
    for path in progress_if_many(paths, "Verifying"):
        findings.extend(_check(path, args))
    if args.json:
        print_json({"files": len(paths), "findings": [finding._asdict() for finding in findings]})
    else:
        _print_findings(findings, len(paths))
    return EXIT_FINDINGS if findings else EXIT_FINE


def _print_findings(findings: list[_Finding], file_count: int) -> None:
    """Print each finding, the advice for each kind that was found, and the totals."""
    for finding in findings:
        if finding.kind == "format":
            print_line(finding.message)  # The loader's message names the file already.
        else:
            print_line(f"{finding.file}: {finding.message}")
    kinds = {finding.kind for finding in findings}
    for kind, advice in _ADVICE.items():
        if kind in kinds:
            print_line(advice)
    totals = f"Verified {counted(file_count, 'cassette')}: {counted(len(findings), 'finding')}."
    print_line(totals, "red" if findings else "green")


def _check(path: Path, args: argparse.Namespace) -> Iterator[_Finding]:
    """Yield everything that is wrong with one file."""
    name = path_to_show(path)
    try:
        contents = read_file(path)
    except CassetteError as error:
        yield _Finding(name, "format", str(error))
        return
    # Other recorders store no digest, so an edit of their files can't be seen.
    if not args.allow_edits and not contents.foreign:
        for message in _edits(contents):
            yield _Finding(name, "edit", message)
    for place in leaks(path, contents, args.settings.secrets):
        yield _Finding(name, "secret", f"a secret in {place}")


def _edits(contents: Contents) -> Iterator[str]:
    """Yield a message for each call that is not as it was recorded."""
    for number, exchange in enumerate(contents.exchanges, 1):
        if not exchange.digest:
            yield f"call {number} has no digest, so it was written or edited by hand"
        elif exchange.digest != digest_of(exchange):
            yield f"call {number} was edited by hand: it doesn't match its digest"
