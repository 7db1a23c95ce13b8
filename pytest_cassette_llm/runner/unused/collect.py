"""This module gathers the facts that `--llm-unused` decides on. It changes no file.

The facts are which tests were collected, and which cassettes were opened and played. They are
plain data, since each xdist worker sends its own to the controller.
"""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette import open_log
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.collection import Collection
from pytest_cassette_llm.runner.markers import plan_for
from pytest_cassette_llm.runner.paths import folder_of, path_of_test
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.settings import settings_of


class Claim(TypedDict):
    """A collected test, and the cassette that its name leads to."""

    test: str
    file: str | None
    shared: bool
    vcr: bool


class Module(TypedDict):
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
    """These are the digests of the file's calls."""
    played: list[int]


class Facts(TypedDict):
    """What one process saw. Paths are from the root directory, since a worker has its own."""

    modules: dict[str, Module]
    """The key is the folder of a module's cassettes."""
    directories: list[str]
    plays: dict[str, list[Play]]
    by_path: list[str]
    """These files were opened by their path, and not as the cassette of a test."""


class Census:
    """The pytest plugin that watches one process, and gives its `Facts` at the end."""

    def __init__(self, config: pytest.Config, collection: Collection) -> None:
        self._config = config
        self._collection = collection
        self._collected: set[int] = set()
        self._modules: dict[str, Module] = {}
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
        open_log.note_plain_opens()
        return log

    def facts(self) -> Facts:
        """Return what this process has collected, opened and played."""
        collectors = self._collection.children
        directories = [each.path for each in collectors if isinstance(each, pytest.Directory)]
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
                "live": None in played,
                "stored": [each.digest for each in stored],
                "played": [index for index, each in enumerate(stored) if each in played],
            }

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(id(item))  # xdist may change a node id, and with it the hash.

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        for collector in self._collection.children:
            if not isinstance(collector, pytest.File):
                continue
            empty = Module(path=self._name(collector.path), whole=True, claims=[])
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
            name = plan_for(item, settings_of(self._config)).name
            claim["file"], claim["shared"] = self._name(path_of_test(item, name)), bool(name)
        return claim

    def _name(self, path: Path) -> str:
        return from_root(path, self._config.rootpath)
