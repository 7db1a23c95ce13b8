"""Which test owns which cassette, and which cassettes no test owns any more.

A run may collect only a part of the suite, so a cassette is an orphan only where that is certain:
its module is gone, or was collected and lacks the test. Of a module that was not collected, a
cassette is an orphan if a collected test has its name, and the module's source no longer does.
"""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.runner.collection import collection_of
from pytest_cassette_llm.runner.paths import folder_of, is_a_test_module, path_of_test, section_of
from pytest_cassette_llm.runner.settings import settings_for, settings_of

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DIGEST_IN_NAME = re.compile(r"~[0-9a-f]{8}$")


class Location(NamedTuple):
    """Where the calls of one test or fixture are kept: a file, or a section of a shared one."""

    path: str
    section: str | None

    @property
    def name(self) -> str:
        """The owner's name, as `Class.test_function[id]`."""
        if self.section:
            return self.section.replace("::", ".")
        return _DIGEST_IN_NAME.sub("", os.path.basename(self.path).removesuffix(SUFFIX))

    @property
    def outermost(self) -> str:
        """The class or the function that the owner's module defines."""
        return self.name.partition("[")[0].partition(".")[0]

    @property
    def function(self) -> str:
        return self.name.partition("[")[0].rpartition(".")[2]

    @property
    def case_id(self) -> str:
        return self.name.partition("[")[2]

    @property
    def is_of_a_fixture(self) -> bool:
        return self.name.partition("[")[0].split(".")[-2:-1] == ["fixture"]


class Siblings(NamedTuple):
    """The cases of one test function, or the tests of one module that have no parameters."""

    tests: dict[Location, pytest.Item]
    cases: set[str | None]


class Orphans(NamedTuple):
    """The cassettes that a renamed test or fixture may have left behind."""

    tests: list[Location]
    fixtures: dict[Location, bool]
    """Each is beside an orphan, or is one. True says that its own module or class is gone."""


def case_of(item: pytest.Item) -> str | None:
    """Return a digest of a test's parameters, or `None` if it has none that can be spelled."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return None
    with contextlib.suppress(Exception):  # A user's `__repr__` may raise anything.
        text = _ADDRESS.sub("", ascii(sorted(callspec.params.items())))
        return hashlib.sha256(text.encode()).hexdigest()[:12]
    return None


def is_numbered(item: pytest.Item) -> bool:
    """Return whether a test's parameters may be mere indices, which don't move with its case."""
    callspec = getattr(item, "callspec", None)
    return callspec is not None and all(type(value) is int for value in callspec.params.values())


def group_of(nodeid: str) -> str:
    """Return what the node ids of `Siblings` have in common."""
    module, _, name = nodeid.partition("::")
    function, has_parameters, _ = name.partition("[")
    return f"{module}::{function}" if has_parameters else module


class Owners:
    """The cassettes of a project, as one process of a run sees them. All is worked out late."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collection = collection_of(config)
        self._by_module: dict[pytest.Collector, dict[str, Siblings]] = {}

    def siblings(self, item: pytest.Item) -> Siblings:
        """Return the tests whose recordings may shift to this one, whether or not they run."""
        module = next((node for node in item.listchain() if isinstance(node, pytest.File)), None)
        groups = self._groups_in(module) if module else {}
        return groups.get(group_of(item.nodeid)) or Siblings({}, set())

    def runs(self, item: pytest.Item) -> bool:
        """Return whether a test is selected, in this process or another."""
        return id(item) in self._selected

    @cached_property
    def _selected(self) -> set[int]:
        session = next(iter(self._collection.children)).session
        return set(map(id, session.items))

    @cached_property
    def orphans(self) -> Orphans:
        modules: dict[Path, list[pytest.File]] = {}
        for collector in self._collection.children:
            if isinstance(collector, pytest.File):
                modules.setdefault(folder_of(self._config, collector.path), []).append(collector)
        orphans = Orphans([], {})
        for folder, source in self._folders():
            files = sorted(folder.glob(f"*{SUFFIX}"))
            if folder in modules:
                self._add_those_of_collected(modules[folder], files, orphans)
            elif source.exists():
                self._add_those_that_moved_out(source, files, orphans)
            elif source.name == "conftest.py" or is_a_test_module(self._config, source):
                _add(list(self._locations_in(files)), files, set(), orphans)
        return orphans

    def _add_those_of_collected(
        self, modules: list[pytest.File], files: list[Path], orphans: Orphans
    ) -> None:
        if any(self._collection.children[module] is None for module in modules):
            return  # It was skipped, or could not be imported.
        children = [
            child for module in modules for child in self._collection.children[module] or ()
        ]
        unopened = {
            child.name
            for child in children
            if isinstance(child, pytest.Collector) and not self._collection.tests_in(child).complete
        }
        groups = [group for module in modules for group in self._groups_in(module).values()]
        # Some file systems ignore case, and there a test owns a file that is spelled otherwise.
        owned = {(path.casefold(), section) for group in groups for path, section in group.tests}
        shared = {path for path, section in owned if section}
        others = [file for file in files if (str(file).casefold(), None) not in owned]
        locations = [
            location
            for location in self._locations_in(others)
            if (location.path.casefold(), location.section) not in owned
            and (location.section or location.path.casefold() not in shared)
            and location.outermost not in unopened
        ]
        _add(locations, files, {"fixture", *(child.name for child in children)}, orphans)

    def _add_those_that_moved_out(self, source: Path, files: list[Path], orphans: Orphans) -> None:
        suspects = [file for file in files if Location(str(file), None).outermost in self._names]
        if not suspects:
            return
        text = source.read_text("utf-8", errors="replace")
        if "import *" not in text:
            words = {"fixture", *re.findall(r"\w+", text)}
            gone = [
                location
                for location in self._locations_in(suspects)
                if location.outermost not in words
            ]
            _add(gone, files, words, orphans)

    @cached_property
    def _names(self) -> set[str]:
        """The names of the classes and test functions that the collected modules define."""
        return {
            child.name.partition("[")[0]
            for collector, children in self._collection.children.items()
            if isinstance(collector, pytest.File)
            for child in children or ()
        }

    def _locations_in(self, files: list[Path]) -> Iterator[Location]:
        """Yield what tests have left in these files. Any other file may be opened by its path."""
        patterns = ["test", *self._config.getini("python_functions")]
        for file in files:
            whole = Location(str(file), None)
            if whole.is_of_a_fixture:
                continue
            if any(fnmatch.fnmatch(whole.function, f"{pattern}*") for pattern in patterns):
                yield whole
                if not _has_sections(file):
                    continue
            with contextlib.suppress(CassetteError):
                sections = dict.fromkeys(call.test for call in read_file(file).exchanges)
                yield from (Location(str(file), section) for section in sections if section)

    def _groups_in(self, module: pytest.Collector) -> dict[str, Siblings]:
        if module not in self._by_module:
            groups = self._by_module[module] = {}
            for item in self._collection.tests_in(module).items:
                group = groups.setdefault(group_of(item.nodeid), Siblings({}, set()))
                with contextlib.suppress(CassetteError):  # The test reports it, if it runs.
                    name = settings_for(item).name
                    location = Location(str(path_of_test(item, name)), name and section_of(item))
                    group.tests[location] = item
                    group.cases.update(filter(None, [case_of(item)]))
        return self._by_module[module]

    def _folders(self) -> Iterator[tuple[Path, Path]]:
        """Yield each folder of cassettes in the project, with the module that it is named after."""
        root, cassette_dir = self._config.rootpath, settings_of(self._config).cassette_dir
        if cassette_dir:
            for found, _, _ in sorted(os.walk(cassette_dir)):
                yield Path(found), root / f"{os.path.relpath(found, cassette_dir)}.py"
            return
        skipped = [*self._config.getini("norecursedirs"), "cassettes", "__pycache__"]
        for parent, names, files in os.walk(root):
            for folder in sorted(Path(parent).glob("cassettes/*/")) if "cassettes" in names else ():
                yield folder, Path(parent, f"{folder.name}.py")
            if "pyvenv.cfg" in files or "conda-meta" in names:
                names.clear()
            names[:] = [
                name
                for name in sorted(names)
                if not any(fnmatch.fnmatch(name, pattern) for pattern in skipped)
                # Another project's tests, or another checkout's, are not renamed ones of this.
                and not any(Path(parent, name, mark).exists() for mark in (".git", "pytest.ini"))
            ]


def _add(tests: list[Location], files: list[Path], living: set[str], orphans: Orphans) -> None:
    """Add a folder's orphans. `living` has the names that its module still defines."""
    orphans.tests.extend(tests)
    for location in (Location(str(file), None) for file in files):
        is_gone = location.outermost not in living
        if location.is_of_a_fixture and (tests or is_gone):
            orphans.fixtures[location] = is_gone


def _has_sections(file: Path) -> bool:
    """Return whether tests share a file, without the cost of parsing it."""
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return b'"tests"' in opened.read(256)
    return False
