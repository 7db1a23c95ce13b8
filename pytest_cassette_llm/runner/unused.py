"""Find, report and delete the cassettes and calls that no test uses, for `--llm-unused`.

Each process gathers facts in an `Inventory`: which tests were collected, and which cassettes were
opened and played. They are plain data, since an xdist worker sends its own to the controller. There
`UnusedFinder` decides, and `Unused` alone changes or deletes a file.

`--llm-unused=delete` removes whatever is called unused here, and a recording costs money to make
again. So something is unused only if this run proves it. Each cassette goes through these rules in
order, and the first that applies settles it.

A file is passed over in silence if:

1. Code opened it by its path, or it belongs to a test that vcrpy serves. Its plays are not known.
2. A test sent a live call with it, or went on from calls set aside. Saving decides what stays.
3. Every call in it was played.
4. Nothing opened it, it belongs to no collected module, and it is not left behind by a deleted
   test module or by a fixture within this run's reach. It may be anybody's.

Any other file looks unused, as a whole or in some calls. It is undecided, with a reason, if:

5. A test that owns it did not pass, or a test or fixture that played it did not finish well.
6. It is a fixture's, and some test that could ask for that fixture did not run and pass.
7. It is shared or has no owner, and its module was not collected in full.
8. It has no owner, and a test that may have been renamed or moved could still need it.
9. It is a link, can't be read, is another recorder's, or changed during the run.
10. It has no owner, and no test's name can ever have led to it, or a test module spells its name.

What remains is unused: the calls that nothing played, or the whole file if nothing opened it.
"""

import contextlib
import fnmatch
import glob
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypedDict

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette import open_log
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.storage import (
    path_to_show,
    read_file,
    write_or_delete,
)
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.report.words import some
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.collection import Collection
from pytest_cassette_llm.runner.notices import contained
from pytest_cassette_llm.runner.paths import folder_of, is_a_test_module, path_of_test
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.settings import settings_for, settings_of


class Claim(TypedDict):
    """A collected test, and the cassette that its name leads to."""

    test: str
    file: str | None
    shared: bool
    vcr: bool


class ModuleFacts(TypedDict):
    """A test module, and the tests that were collected from it."""

    path: str
    whole: bool
    """Every test in it was collected, even if it was then deselected."""
    claims: list[Claim]


class Play(TypedDict):
    """One use of a cassette by a test or a fixture."""

    passed: bool
    live: bool
    stored: list[str | None]
    """The digests of the file's calls."""
    played: list[int]


class Facts(TypedDict):
    """What one process saw. Paths are from the root directory, since a worker has its own."""

    modules: dict[str, ModuleFacts]
    """The key is the folder of a module's cassettes."""
    directories: list[str]
    plays: dict[str, list[Play]]
    by_path: list[str]
    """The files that were opened by their path, and not as the cassette of a test."""


class Inventory:
    """The pytest plugin that watches one process, and gives its `Facts` at the end."""

    def __init__(self, config: pytest.Config, collection: Collection) -> None:
        self._config = config
        self._collection = collection
        self._collected: set[int] = set()
        self._modules: dict[str, ModuleFacts] = {}
        self._plays: dict[str, dict[str, Play]] = {}
        self._log = self._start_open_log()

    def _start_open_log(self) -> Path:
        """Have this process and its children note each cassette that they open by its path."""
        folder = tempfile.TemporaryDirectory(prefix="llm-cassette-")
        self._config.add_cleanup(folder.cleanup)
        log = Path(folder.name, "opened")
        log.touch()
        environment = pytest.MonkeyPatch()
        environment.setenv(open_log.VARIABLE, str(log))
        self._config.add_cleanup(environment.undo)
        return log

    def facts(self) -> Facts:
        """Return what this process has collected, opened and played."""
        collectors = self._collection.children
        directories = [node.path for node in collectors if isinstance(node, pytest.Directory)]
        return {
            "modules": self._modules,
            "directories": sorted(set(map(self._name, directories))),
            "plays": {file: list(plays.values()) for file, plays in self._plays.items()},
            "by_path": sorted(map(self._name, open_log.read_log(self._log))),
        }

    def note(self, uses: Iterable[CassetteUse]) -> None:
        """Note what these uses played. Of a test that was rerun, the last attempt counts."""
        for use in uses:
            session = use.session
            if use.by_vcr or session.stored.foreign:
                continue
            played = {call.recording for call in session.calls()}
            stored = session.stored.exchanges
            self._plays.setdefault(self._name(session.path), {})[use.label] = {
                "passed": use.passed and not session.misses,
                "live": any(call is None or call.set_aside for call in played),
                "stored": [call.digest for call in stored],
                "played": [index for index, call in enumerate(stored) if call in played],
            }

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(id(item))  # xdist may change a node id, and with it the hash.

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        for collector in self._collection.children:
            if not isinstance(collector, pytest.File):
                continue
            empty = ModuleFacts(path=self._name(collector.path), whole=True, claims=[])
            folder = self._name(folder_of(self._config, collector.path))
            module = self._modules.setdefault(folder, empty)
            tests = self._collection.tests_in(collector)
            if not tests.complete or any(id(item) not in self._collected for item in tests.items):
                module["whole"] = False
            module["claims"] += [self._claim(item) for item in tests.items]

    def _claim(self, item: pytest.Item) -> Claim:
        vcr = item.get_closest_marker("vcr") is not None
        claim = Claim(test=item.nodeid, file=None, shared=False, vcr=vcr)
        with contextlib.suppress(CassetteError):  # The test reports it, if it runs.
            name = settings_for(item).name
            claim["file"], claim["shared"] = self._name(path_of_test(item, name)), bool(name)
        return claim

    def _name(self, path: Path) -> str:
        return from_root(path, self._config.rootpath)


# A fixture's cassette is named `fixture.<name>`, after the names of its classes if it has any.
_FIXTURE_FILE = re.compile(r"([^\[]+\.)?fixture\.")
_PASSED = ("passed", "xpassed")
_FAILED = ("failed", "error")
_OUTCOME_PHRASES = {"skipped": "was skipped", "error": "had an error", "not run": "did not run"}


class UnusedFile(NamedTuple):
    """A cassette that is proven to be unused, as a whole or in some calls."""

    path: Path
    contents: Contents
    unplayed: list[int] | None
    """The indices of the unused calls, or `None` if no test owns the file."""


class UndecidedFile(NamedTuple):
    """A cassette that looks unused. This run can't prove that, so it is left alone."""

    path: Path
    reason: str


class UnusedFinder:
    """Applies this module's rules to the facts of one finished run.

    `facts` has an item for each process, all of which collected the same tests. `outcomes` has the
    outcome of each test that ran, by its node id.
    """

    def __init__(
        self, config: pytest.Config, facts: Sequence[Facts], outcomes: Mapping[str, str]
    ) -> None:
        self._config = config
        self._root = config.rootpath
        self._outcomes = outcomes
        self._cassette_dir = settings_of(config).cassette_dir
        arguments = [config.invocation_params.dir / argument for argument in config.args]
        self._folders_run = [path.resolve() for path in arguments if path.is_dir()]

        self._modules: dict[str, ModuleFacts] = {}
        self._directories: set[str] = set()
        # These three are keyed by case-folded file names. Some file systems ignore case, and there
        # a test can own a file that is spelled otherwise.
        self._opened_by_path: set[str] = set()
        self._plays: dict[str, list[Play]] = {}
        self._claims: dict[str, list[Claim]] = {}
        for process in facts:
            self._modules.update(process["modules"])
            self._directories.update(process["directories"])
            self._opened_by_path.update(name.casefold() for name in process["by_path"])
            for name, plays in process["plays"].items():
                self._plays.setdefault(name.casefold(), []).extend(plays)
        for module in self._modules.values():
            for claim in module["claims"]:
                name = claim["file"] or ""
                self._claims.setdefault(name.casefold(), []).append(claim)

    def find(self) -> Iterator[UnusedFile | UndecidedFile]:
        """Yield each cassette that is unused or looks unused, in the order of their paths."""
        for path in sorted(self._cassettes()):
            decision = self._decide(path)
            if decision is not None:
                yield decision

    def _cassettes(self) -> set[Path]:
        """Return the cassettes in every folder where the collected tests might keep one."""
        if self._cassette_dir:
            return set(self._cassette_dir.rglob(f"*{SUFFIX}"))
        folders = {self._root / name for name in self._modules}
        for name in self._directories:
            folders.update((self._root / name).glob("cassettes/*"))
        return {path for folder in folders for path in folder.glob(f"*{SUFFIX}")}

    def _decide(self, path: Path) -> UnusedFile | UndecidedFile | None:
        """Apply the rules to one cassette. Return `None` if it is passed over."""
        name = from_root(path, self._root)
        claims = self._claims.get(name.casefold(), [])
        plays = self._plays.get(name.casefold(), [])
        folder_name, _, _ = name.rpartition("/")
        module = self._modules.get(folder_name)

        # Rule 1: it is not known which calls such a reader needs.
        if name.casefold() in self._opened_by_path or any(claim["vcr"] for claim in claims):
            return None
        # Rule 2: saving has decided which calls stay.
        if any(play["live"] for play in plays):
            return None
        # Rule 3: every call was played.
        if plays and not _unplayed(plays):
            return None
        # Rule 4: nothing shows that the file is this run's to decide on.
        if not plays and module is None and not self._is_left_behind(path):
            return None

        reason = self._why_unproven(path, module, claims, plays)
        if reason:
            return UndecidedFile(path, reason)
        decision = _confirm_on_disk(path, plays)
        # Rule 10: only what this package opens is in the log.
        is_an_orphan = not claims and not plays
        if (
            is_an_orphan
            and isinstance(decision, UnusedFile)
            and self._may_be_read_by_hand(decision)
        ):
            return UndecidedFile(path, "a test's own code may read it")
        return decision

    def _why_unproven(
        self, path: Path, module: ModuleFacts | None, claims: list[Claim], plays: list[Play]
    ) -> str | None:
        """Return why this run can't prove that the cassette is unused, or `None` if it can."""
        # Rule 5: a test that stopped early might have gone on to play the other calls.
        reason = self._first_not_passed(claims)
        if reason:
            return reason
        if not all(play["passed"] for play in plays):
            return "a part of its test or fixture failed or was skipped"

        # Rule 6: any test may ask for a fixture as it runs, so no test claims a fixture's file.
        if _FIXTURE_FILE.match(path.name) and not claims:
            return self._why_a_fixture_may_be_needed(path, module)

        # Rule 7: a test that was not collected may own the file, or share it.
        is_shared = any(claim["shared"] for claim in claims)
        if module is not None and (is_shared or not claims):
            reason = _why_incomplete(module)
            if reason:
                return reason

        # Rule 8: after a rename or a move, the file is the only copy of what its test needs.
        if not claims:
            reason = self._first_not_passed(self._possible_owners(path, module))
            if reason:
                return f"{reason}, and may need one of these"
        return None

    def _why_a_fixture_may_be_needed(self, path: Path, module: ModuleFacts | None) -> str | None:
        """Return why some test might still ask for the fixture, or `None` if all have passed."""
        if module is not None:
            return _why_incomplete(module) or self._first_not_passed(module["claims"])

        # The fixture is a conftest's or a plugin's, so a test of any module could ask for it.
        option = self._config.option
        if option.ignore or option.ignore_glob or not self._ran_all_users(self._source_of(path)):
            return "only a part of the suite was run"
        for other in self._modules.values():
            # A module with no tests needs no fixture. But under --lf, pytest makes a module whose
            # tests all passed last time look empty.
            is_empty = other["whole"] and not other["claims"]
            if is_empty and not getattr(option, "lf", False):
                continue
            reason = _why_incomplete(other) or self._first_not_passed(other["claims"])
            if reason:
                return reason
        return None

    def _may_be_read_by_hand(self, file: UnusedFile) -> bool:
        """Return whether code may open the file itself, which leaves no trace."""
        function = re.split(r"[\[~]", file.path.name.removesuffix(SUFFIX))[0].rpartition(".")[2]
        patterns = ("test", *self._config.getini("python_functions"))
        was_owned = (
            any(function.startswith(name) or fnmatch.fnmatch(function, name) for name in patterns)
            or _FIXTURE_FILE.match(file.path.name)
            or any(call.test for call in file.contents.exchanges)
        )
        return not was_owned or any(file.path.name.encode() in text for text in self._sources)

    @cached_property
    def _sources(self) -> list[bytes]:
        paths = [self._root / module["path"] for module in self._modules.values()]
        paths += [self._root / folder / "conftest.py" for folder in self._directories]
        return [path.read_bytes() for path in paths if path.is_file()]

    def _possible_owners(self, path: Path, module: ModuleFacts | None) -> list[Claim]:
        """Return the tests that may have owned the file before they were renamed or moved."""
        candidates = self._tests_that_may_lack_a_cassette
        # A test that moved to another module keeps the name of its file.
        moved = [test for test in candidates if PurePosixPath(test["file"] or "").name == path.name]
        if module is not None:
            # A test that was renamed is still in the same module.
            tests = {claim["test"] for claim in module["claims"]}
            return moved + [claim for claim in candidates if claim["test"] in tests]
        # The module is gone, and its tests may be anywhere under any name.
        return moved + [claim for claim in candidates if self._outcome_of(claim) != "skipped"]

    @cached_property
    def _tests_that_may_lack_a_cassette(self) -> list[Claim]:
        """Return the tests that failed, and those that did not pass and have no file."""
        found = []
        for claims in self._claims.values():
            for claim in claims:
                outcome = self._outcome_of(claim)
                if outcome in _PASSED:
                    continue
                has_file = claim["file"] and (self._root / claim["file"]).exists()
                if outcome in _FAILED or not has_file:
                    found.append(claim)
        return found

    def _first_not_passed(self, claims: Sequence[Claim]) -> str | None:
        """Return what became of the first of these tests that did not pass, if there is one."""
        for claim in claims:
            outcome = self._outcome_of(claim)
            if outcome not in _PASSED:
                return f"{claim['test']} {_OUTCOME_PHRASES.get(outcome, outcome)}"
        return None

    def _outcome_of(self, claim: Claim) -> str:
        return self._outcomes.get(claim["test"], "not run")

    def _is_left_behind(self, path: Path) -> bool:
        """Return whether a file outside the collected modules is this run's to decide on.

        It is if its test module was deleted from a folder that was run, or if it is a fixture's
        and the run had every test that could use that fixture.
        """
        source = self._source_of(path)
        if is_a_test_module(self._config, Path(f"{source}.py")):
            still_exists = any(source.parent.glob(f"{glob.escape(source.name)}.*"))
            return not still_exists and self._is_in_a_folder_run(source)
        return bool(_FIXTURE_FILE.match(path.name)) and self._ran_all_users(source)

    def _source_of(self, path: Path) -> Path:
        """Return the module, without its `.py`, whose cassettes are kept where this one is."""
        folder = path.parent
        if self._cassette_dir:
            return self._root / folder.relative_to(self._cassette_dir)
        # The cassettes of `tests/test_x.py` are in `tests/cassettes/test_x/`.
        return folder.parent.with_name(folder.name)

    def _is_in_a_folder_run(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in self._folders_run)

    def _ran_all_users(self, source: Path) -> bool:
        """Return whether the run had every test that could use a fixture of this module."""
        if self._config.args_source == pytest.Config.ArgsSource.TESTPATHS:
            return True
        # A conftest serves the tests below it, and a plugin serves all tests.
        if source.name == "conftest":
            return self._is_in_a_folder_run(source)
        return self._is_in_a_folder_run(self._root)


def _why_incomplete(module: ModuleFacts) -> str | None:
    """Return a reason if the module may have tests that this run did not see."""
    if module["whole"] and module["claims"]:
        return None
    return f"{module['path']} was not collected in full"


def _unplayed(plays: Sequence[Play]) -> list[int]:
    """Return the indices of the file's calls that none of these plays used."""
    played = {index for play in plays for index in play["played"]}
    call_count = len(plays[0]["stored"])
    return [index for index in range(call_count) if index not in played]


def _confirm_on_disk(path: Path, plays: Sequence[Play]) -> UnusedFile | UndecidedFile:
    """Apply rule 9: call the file unused only if it is ours alone and is as the tests saw it."""
    if path.is_symlink() or path.parent.is_symlink():
        return UndecidedFile(path, "it is a link, which other tests may share")
    try:
        contents = read_file(path)
    except CassetteError:
        return UndecidedFile(path, "it can't be read; `llm-cassette verify` says why")
    if contents.foreign:
        return UndecidedFile(path, "it is another recorder's")
    if not plays:
        return UnusedFile(path, contents, unplayed=None)
    digests = [exchange.digest for exchange in contents.exchanges]
    if any(play["stored"] != digests for play in plays):
        return UndecidedFile(path, "it changed during the run")
    return UnusedFile(path, contents, _unplayed(plays))


_WORKER_OUTPUT_KEY = "llm_cassette_inventory"
_REASONS_SHOWN = 10
_RAN_TO_THE_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Unused:
    """The pytest plugin that is registered when `--llm-unused` is given.

    `outcomes` has each test's outcome by its node id. The caller fills it in as the tests run.
    """

    def __init__(
        self, config: pytest.Config, outcomes: Mapping[str, str], collection: Collection
    ) -> None:
        self._config = config
        self._outcomes = outcomes
        self._action = settings_of(config).unused
        self.inventory = Inventory(config, collection)
        config.pluginmanager.register(self.inventory)
        self._facts_of_workers: list[Facts] = []
        self._lines: list[tuple[str, str]] = []
        # An incomplete run proves nothing, since a test that it missed may need any cassette.
        self._why_incomplete: str | None = None
        if config.option.collectonly or config.option.setuponly:
            self._why_incomplete = "no test was run"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._why_incomplete = f"{report.nodeid or 'the suite'} could not be collected"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Take the facts from an xdist worker that has ended."""
        if error or _WORKER_OUTPUT_KEY not in getattr(node, "workeroutput", {}):
            self._why_incomplete = f"the worker {node.gateway.id} crashed or was interrupted"
        else:
            self._facts_of_workers.append(node.workeroutput[_WORKER_OUTPUT_KEY])

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """On a worker, hand the facts over. On the controller, decide and act."""
        worker_output = getattr(self._config, "workeroutput", None)
        if worker_output is not None:
            worker_output[_WORKER_OUTPUT_KEY] = self.inventory.facts()
            return
        if self._why_incomplete is None and exitstatus not in _RAN_TO_THE_END:
            self._why_incomplete = "the run was stopped early"
        if self._why_incomplete:
            self._lines = [(f"Held back: {self._why_incomplete}, so nothing was judged.", "yellow")]
            return
        faults: list[str] = []
        with contained(faults, "looking for unused cassettes"):
            self._judge(session)
        self._lines += [(fault, "red") for fault in faults]
        if faults and self._action != "report":
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _judge(self, session: pytest.Session) -> None:
        facts = [*self._facts_of_workers, self.inventory.facts()]
        decisions = list(UnusedFinder(self._config, facts, self._outcomes).find())
        unused = [file for file in decisions if isinstance(file, UnusedFile)]
        undecided = [file for file in decisions if isinstance(file, UndecidedFile)]
        for file in unused:
            line, style = self._act_on(file)
            self._lines.append((line, style))
            if style == "red":
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        for line in self._describe_undecided(undecided):
            self._lines.append((line, ""))
        self._lines.append((self._conclusion(unused, undecided), "bold"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminal.section(terminalreporter, "unused LLM cassettes")
            terminal.show(terminalreporter, self._lines)

    def _act_on(self, file: UnusedFile) -> tuple[str, str]:
        """Delete what is unused if that was asked for, and return a line with its colour.

        The line is red if the run must fail.
        """
        line = _describe_unused(file)
        if self._action == "report":
            return line, "yellow"
        if self._action == "fail":
            return line, "red"
        assert self._action == "delete"
        try:
            _delete(file)
        except (OSError, CassetteError) as error:
            return f"{line} (can't delete: {error})", "red"
        return f"{line} (deleted)", ""

    def _describe_undecided(self, files: list[UndecidedFile]) -> Iterator[str]:
        """Yield a line for each reason why files were left alone. Only -v shows them all."""
        names_by_reason: dict[str, list[str]] = {}
        for file in files:
            names_by_reason.setdefault(file.reason, []).append(file.path.name)
        is_verbose = self._config.get_verbosity() > 0
        not_shown = 0
        for index, (reason, names) in enumerate(names_by_reason.items()):
            if is_verbose or index < _REASONS_SHOWN:
                yield f"Held back, as {reason}: {some(names)}"
            else:
                not_shown += len(names)
        if not_shown:
            yield f"Held back {counted(not_shown, 'more file')}; -v says why."

    def _conclusion(self, unused: list[UnusedFile], undecided: list[UndecidedFile]) -> str:
        """Return the section's last line, which counts what was found."""
        if not unused and undecided:
            return "Found nothing unused in the other cassettes."
        if not unused:
            return "Found nothing unused."
        files = sum(1 for file in unused if file.unplayed is None)
        calls = sum(len(file.unplayed) for file in unused if file.unplayed)
        line = f"Found {counted(files, 'orphaned cassette')} and {counted(calls, 'unplayed call')}."
        if self._action != "delete":
            line += " To remove them: --llm-unused=delete"
        return line


def _describe_unused(file: UnusedFile) -> str:
    if file.unplayed is None:
        return f"{path_to_show(file.path)}: no test owns it"
    numbers = some([str(index + 1) for index in file.unplayed])
    total = len(file.contents.exchanges)
    return f"{path_to_show(file.path)}: no test played call {numbers} of {total}"


def _delete(file: UnusedFile) -> None:
    """Remove the unused calls. A file or a folder that this leaves empty is removed too."""
    kept = []
    if file.unplayed is not None:
        unplayed = set(file.unplayed)
        kept = [call for index, call in enumerate(file.contents.exchanges) if index not in unplayed]
    write_or_delete(file.path, replace(file.contents, exchanges=kept))
