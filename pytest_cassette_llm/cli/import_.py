"""`llm-cassette import` converts other recorders' cassettes to our format.

It writes new files and never changes a source. The module's name has an underscore because
`import` is a keyword.
"""

import argparse
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.formats.writer import dumps
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes, path_to_show, read_file, write_file
from pytest_cassette_llm.cli.shared import parsers
from pytest_cassette_llm.cli.shared.output import EXIT_FINDINGS, EXIT_FINE, print_json
from pytest_cassette_llm.cli.shared.owners import TestModules
from pytest_cassette_llm.cli.shared.progress import progress
from pytest_cassette_llm.recorder.side_traffic import is_side_traffic


@dataclass
class _Outcome:
    """An outcome adds up what was converted and skipped. Its fields are the keys of `--json`."""

    converted: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    side_calls: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def add_parser(commands: Any) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "import",
        "convert other recorders' cassettes",
        "Convert cassettes, scrubbing their secrets. The sources are never changed. "
        "Afterwards, swap @pytest.mark.vcr for @pytest.mark.llm_cassette. "
        "Exits with 1 if a file was skipped.",
    )
    parsers.add_paths(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write here, not where each test will look"
    )
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    parsers.add_secrets(parser, "a further header, field or environment variable to scrub")
    parsers.add_json(parser, "the outcome")
    return parser


def run(args: argparse.Namespace) -> int:
    """Convert every file that can be converted, print the outcome, and return the exit code."""
    targets = _targets_by_source(args.paths, args.output)
    if not targets:
        raise CassetteError("Found no cassette to import. Give a folder of vcrpy's or cassetter's.")

    outcome = _Outcome()
    written: dict[Path, Path] = {}
    for source in progress(list(targets), "Importing"):
        target = targets[source]
        try:
            # Two sources, such as a.yaml and a.yml, can have the same target.
            if target in written:
                raise CassetteError(
                    f"{path_to_show(written[target])} has become {path_to_show(target)} already."
                )
            _convert(source, target, args, outcome)
            written[target] = source
        except CassetteError as error:
            outcome.skipped[path_to_show(source)] = str(error)

    if args.json:
        print_json(asdict(outcome))
    else:
        print(printable(_summary(outcome)))
    return EXIT_FINDINGS if outcome.skipped else EXIT_FINE


def _targets_by_source(paths: list[Path], output: Path | None) -> dict[Path, Path]:
    """Return each file to convert, with the path that its conversion is written to."""
    targets, modules = {}, TestModules(Path.cwd())
    for given in paths:
        top = given if given.is_dir() else given.parent
        for source in _sources_in(given):
            if output:
                folder = output / source.parent.relative_to(top)
            else:
                folder = modules.folder_for(source.absolute())
            targets[source.absolute()] = folder.absolute() / imported_name(source.name)
    return targets


def _sources_in(given: Path) -> list[Path]:
    """Return the given file, or the files of other recorders in the given folder."""
    found = set(find_cassettes([given]))
    # A YAML file too damaged to look like a cassette is reported, not passed over.
    for pattern in ("*.yaml", "*.yml"):
        found.update(path for path in given.rglob(pattern) if path.is_file())
    return [path for path in sorted(found) if path == given or not path.name.endswith(SUFFIX)]


def _convert(source: Path, target: Path, args: argparse.Namespace, outcome: _Outcome) -> None:
    """Write the source's calls to the target without their secrets, and add to the outcome."""
    found = read_file(source)
    if not found.foreign:
        raise CassetteError("It is in our format already.")
    scrubbed = scrubber_for(args.secret, found).exchanges(found.exchanges)
    calls = [each for each in scrubbed if not is_side_traffic(each.request)]
    contents = Contents(calls, found.edition, imported_from=source.name)
    if target.is_file() and not args.force and target.read_bytes() != dumps(contents):
        raise CassetteError(
            f"{path_to_show(target)} exists and differs. To replace it, add --force."
        )
    write_file(target, contents)
    outcome.converted[path_to_show(source)] = path_to_show(target)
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
        lines.append("Then run `pytest --llm-accept`, in case a request has changed.")
    return "\n".join(lines)
