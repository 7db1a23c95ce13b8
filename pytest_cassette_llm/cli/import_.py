"""`llm-cassette import` converts other recorders' cassettes, and never changes a source.

pytest-recording keeps a module's cassettes in `cassettes/<module>/` beside it, and so do we. But a
project may have chosen any other folder, where no test would look for the imported files. So each
new file goes where its test module, found by name, will look.

The module's name has an underscore because `import` is a keyword.
"""

import argparse
import os
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError, printable
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.formats.writer import dumps
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes, path_to_show, read_file, write_file
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.output import EXIT_FINDINGS, EXIT_FINE, print_json, progress
from pytest_cassette_llm.recorder.side_traffic import is_side_traffic


@dataclass
class _Outcome:
    """What was converted and skipped. The fields are the keys of `--json`."""

    converted: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    side_calls: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def add_parser(commands: parsers.Commands) -> argparse.ArgumentParser:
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
    parsers.add_json(parser, "the outcome")
    return parser


def run(args: argparse.Namespace) -> int:
    """Convert every file that can be converted, print the outcome, and return the exit code."""
    targets = _targets_by_source(args.paths, args.output)
    if not targets:
        raise reading.no_cassette_in(
            args.paths, "Give a folder of vcrpy's or cassetter's to import"
        )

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
    # A HAR file, or YAML too damaged to look like a cassette, is reported and not passed over.
    for pattern in ("*.yaml", "*.yml", "*.har"):
        found.update(path for path in given.rglob(pattern) if path.is_file())
    return [path for path in sorted(found) if path == given or not path.name.endswith(SUFFIX)]


def _convert(source: Path, target: Path, args: argparse.Namespace, outcome: _Outcome) -> None:
    """Write the source's calls to the target without their secrets, and add to the outcome."""
    found = read_file(source)
    if not found.foreign:
        raise CassetteError("It is in our format already.")
    scrubbed = scrubber_for(args.settings.secrets, found).exchanges(found.exchanges)
    calls = [call for call in scrubbed if not is_side_traffic(call.request)]
    contents = Contents(calls, imported_from=source.name)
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


_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py")
_DEFINITION = re.compile(r"^\s*(?:async\s+def|def|class)\s+(\w+)", re.MULTILINE)
_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class TestModules:
    """The test modules under one folder. They are read as text, and never imported."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def folder_for(self, cassette: Path) -> Path:
        """Return the folder in which the cassette's test will look, or else the cassette's own."""
        folder = cassette.parent
        is_in_place = (folder.parent.parent / f"{folder.name}.py").exists()
        if (is_in_place and folder.parent.name == "cassettes") or not self._may_move(cassette):
            return folder
        # A cassette is named after its test, or after the test's class and then the test.
        first_name = re.split(r"[.\[]", cassette.name)[0]
        in_its_folder = [module for module in self._names if module.stem == folder.name]
        defining = [module for module, names in self._names.items() if first_name in names]
        owners = _nearest(cassette, in_its_folder or defining)
        if len(owners) != 1:
            return folder
        return owners[0].parent / "cassettes" / owners[0].stem

    def _may_move(self, cassette: Path) -> bool:
        return cassette.is_relative_to(self._root) and not self._has_a_cassette_dir

    @cached_property
    def _has_a_cassette_dir(self) -> bool:
        """Whether the project says itself where its cassettes are."""
        files = [self._root / name for name in _SETTINGS_FILES]
        return any(file.is_file() and b"llm_cassette_dir" in file.read_bytes() for file in files)

    @cached_property
    def _names(self) -> dict[Path, set[str]]:
        """The functions and classes that each module defines."""
        names = {}
        for folder, subfolders, files in os.walk(self._root):
            if "pyvenv.cfg" in files:
                subfolders.clear()
            subfolders[:] = [name for name in subfolders if not _is_not_the_projects(name)]
            for path in (Path(folder, name) for name in files if _TEST_MODULE.fullmatch(name)):
                source = path.read_text(encoding="utf-8", errors="replace")
                # A module that opens its cassettes by path will look beside the old ones.
                if "use_cassette(" not in source:
                    names[path] = set(_DEFINITION.findall(source))
        return names


def _is_not_the_projects(folder: str) -> bool:
    return folder.startswith(".") or folder in ("node_modules", "site-packages")


def _nearest(cassette: Path, modules: list[Path]) -> list[Path]:
    """Return the modules whose paths have the most folders in common with the cassette's."""
    shared = {module: len(set(module.parent.parts) & set(cassette.parts)) for module in modules}
    most = max(shared.values(), default=0)
    return [module for module in modules if shared[module] == most]
