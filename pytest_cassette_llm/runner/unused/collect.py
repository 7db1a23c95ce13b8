"""What a run collected, and which cassettes it opened and played, as plain data for a verdict."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, TypedDict

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.call import Cassette
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.markers import plan_for
from pytest_cassette_llm.runner.paths import folder_of, path_of_test
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.settings import settings_of
from pytest_cassette_llm.runner.uses import Use


class Claim(TypedDict):
    """A test, and the cassette that is its own by name."""

    test: str
    file: str | None
    shared: bool
    vcr: bool


class Module(TypedDict):
    path: str
    whole: bool
    """Every test in it was collected, even if it was then deselected."""
    claims: list[Claim]


class Play(TypedDict):
    passed: bool
    live: bool
    stored: list[str | None]
    """The digests of the file's calls."""
    played: list[int]


class Facts(TypedDict):
    """Paths are from the root directory, since a remote worker has its own."""

    modules: dict[str, Module]
    """By the folder of their cassettes."""
    directories: list[str]
    plays: dict[str, list[Play]]
    by_path: list[str]
    """Opened by `use_cassette` or `Cassette.load`."""


class Census:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: dict[pytest.Collector, list[pytest.Item | pytest.Collector] | None] = {}
        self._collected: set[int] = set()
        self._modules: dict[str, Module] = {}
        self._plays: dict[str, dict[str, Play]] = {}
        self._opened: dict[int, str] = {}
        self._by_path: set[str] = set()
        patches = Patches()
        for reader in Session, Cassette:
            patches.wrap(reader, "__init__", self._open)
        config.add_cleanup(patches.undo)

    def facts(self) -> Facts:
        directories = [each.path for each in self._reports if isinstance(each, pytest.Directory)]
        return {
            "modules": self._modules,
            "directories": sorted(set(map(self._name, directories))),
            "plays": {file: list(plays.values()) for file, plays in self._plays.items()},
            "by_path": sorted(self._by_path.union(self._opened.values())),
        }

    def note(self, uses: Iterable[Use]) -> None:
        """Of a test that was rerun, the last attempt counts."""
        for use in uses:
            session = use.session
            self._opened.pop(id(session), None)
            if use.by_vcr or session.contents.foreign:
                continue
            played = {turn.recording for turn in session.turns}
            stored = session.contents.exchanges
            self._plays.setdefault(self._name(session.path), {})[use.label] = {
                "passed": use.passed and not session.misses,
                "live": None in played,
                "stored": [each.digest for each in stored],
                "played": [index for index, each in enumerate(stored) if each in played],
            }

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Innermost, to see the tests before --lf takes some away."""
        report = yield
        self._reports[collector] = list(report.result) if report.passed else None
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(id(item))  # xdist may change a node id, and with it the hash

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        for collector in self._reports:
            if isinstance(collector, pytest.File):
                empty = Module(path=self._name(collector.path), whole=True, claims=[])
                folder = self._name(folder_of(self._config, collector.path))
                self._walk(collector, self._modules.setdefault(folder, empty))

    def _walk(self, collector: pytest.Collector, module: Module) -> None:
        children = self._reports.get(collector)
        module["whole"] &= children is not None
        for child in children or ():
            if isinstance(child, pytest.Item):
                module["whole"] &= id(child) in self._collected
                module["claims"].append(self._claim(child))
            else:
                self._walk(child, module)

    def _claim(self, item: pytest.Item) -> Claim:
        vcr = item.get_closest_marker("vcr") is not None
        claim = Claim(test=item.nodeid, file=None, shared=False, vcr=vcr)
        with contextlib.suppress(CassetteError):  # which the test reports itself, if it runs
            name = plan_for(item, settings_of(self._config)).name
            claim["file"], claim["shared"] = self._name(path_of_test(item, name)), bool(name)
        return claim

    def _open(
        self, init: Callable[..., None], reader: object, path: Path, *args: Any, **more: Any
    ) -> None:
        """Until `note` shows it to be a test's or a fixture's, it was opened by its path."""
        if earlier := self._opened.get(id(reader)):  # a dead object's id is used again
            self._by_path.add(earlier)
        self._opened[id(reader)] = self._name(path)
        init(reader, path, *args, **more)

    def _name(self, path: Path) -> str:
        return from_root(path, self._config.rootpath)
