"""`llm-cassette import`: other recorders' cassettes to ours."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.formats.writer import dumps
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes, read_file, shown, write_file
from pytest_cassette_llm.cli.progress import progress
from pytest_cassette_llm.recorder.side_traffic import is_side_traffic


@dataclass
class _Outcome:
    converted: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    side_calls: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        "import",
        help="convert vcrpy's and cassetter's cassettes",
        description="Convert cassettes, scrubbing their secrets. The sources are never changed. "
        "Afterwards, swap @pytest.mark.vcr for @pytest.mark.llm_cassette. "
        "Exits with 1 if a file was skipped.",
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="files or folders")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write here, not beside each source"
    )
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    parser.add_argument(
        "--secret",
        action="append",
        default=[],
        metavar="NAME",
        help="a further header, field or environment variable to scrub; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    return parser


def run(args: argparse.Namespace) -> int:
    jobs = dict(_jobs(args.paths, args.output))
    if not jobs:
        raise CassetteError("Found no cassette to import. Give a folder of vcrpy's or cassetter's.")
    outcome, written = _Outcome(), dict[Path, Path]()
    for source in progress(list(jobs), "Importing"):
        target = jobs[source]
        try:
            if target in written:
                raise CassetteError(f"{shown(written[target])} has become {shown(target)} already.")
            _convert(source, target, args, outcome)
            written[target] = source
        except CassetteError as error:
            outcome.skipped[shown(source)] = str(error)
    print(json.dumps(asdict(outcome), indent=2) if args.json else printable(_summary(outcome)))
    return 1 if outcome.skipped else 0


def _jobs(paths: list[Path], output: Path | None) -> Iterator[tuple[Path, Path]]:
    for given in paths:
        top = given if given.is_dir() else given.parent
        # A YAML file too damaged to look like a cassette is reported, not passed over.
        yamls = filter(Path.is_file, [*given.rglob("*.yaml"), *given.rglob("*.yml")])
        for source in sorted({*find_cassettes([given]), *yamls}):
            folder = output / source.parent.relative_to(top) if output else source.parent
            if source == given or not source.name.endswith(SUFFIX):
                yield source.absolute(), folder.absolute() / imported_name(source.name)


def _convert(source: Path, target: Path, args: argparse.Namespace, outcome: _Outcome) -> None:
    found = read_file(source)
    if not found.foreign:
        raise CassetteError("It is in our format already.")
    scrubbed = scrubber_for(args.secret, found).exchanges(found.exchanges)
    calls = [each for each in scrubbed if not is_side_traffic(each.request)]
    contents = Contents(calls, found.edition, imported_from=source.name)
    if target.is_file() and not args.force and target.read_bytes() != dumps(contents):
        raise CassetteError(f"{shown(target)} exists and differs. To replace it, add --force.")
    write_file(target, contents)
    outcome.converted[shown(source)] = shown(target)
    outcome.calls += len(calls)
    outcome.side_calls += len(found.exchanges) - len(calls)
    outcome.bytes_before += source.stat().st_size
    outcome.bytes_after += target.stat().st_size


def _summary(outcome: _Outcome) -> str:
    lines = [f"Skipped {source}: {why}" for source, why in outcome.skipped.items()]
    lines.append(
        f"Converted {len(outcome.converted):,} file(s) with {outcome.calls:,} call(s), "
        f"skipped {len(outcome.skipped):,}. "
        f"Size: {outcome.bytes_before:,} bytes before, {outcome.bytes_after:,} after."
    )
    if outcome.side_calls:
        lines.append(
            f"Left out {outcome.side_calls:,} sign-in, telemetry or download request(s), "
            "which a replay needs no recording of."
        )
    if outcome.converted:
        lines.append("Next, swap @pytest.mark.vcr for @pytest.mark.llm_cassette.")
    return "\n".join(lines)
