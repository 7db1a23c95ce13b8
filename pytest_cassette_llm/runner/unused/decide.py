"""Which cassettes and calls are unused, and why a run can't tell for others."""

import fnmatch
import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.runner.report_rows import from_root
from pytest_cassette_llm.runner.settings import settings_of
from pytest_cassette_llm.runner.unused.collect import Claim, Facts, Module, Play

_OF_A_FIXTURE = re.compile(r"([^\[]+\.)?fixture\.")
_PASSED = ("passed", "xpassed")
_FAILED = ("failed", "error")
_WORDS = {"skipped": "was skipped", "error": "had an error", "not run": "did not run"}


class Finding(NamedTuple):
    path: Path
    contents: Contents
    unplayed: list[int] | None
    """`None` for a file that no test owns."""


class Held(NamedTuple):
    path: Path
    why: str


class Judge:
    def __init__(
        self, config: pytest.Config, facts: Sequence[Facts], outcomes: Mapping[str, str]
    ) -> None:
        """`facts` has an item for each process. All of them collected the same tests."""
        self._config, self._root, self._outcomes = config, config.rootpath, outcomes
        self._base = settings_of(config).cassette_dir
        self._modules = {name: each for part in facts for name, each in part["modules"].items()}
        self._directories = {name for part in facts for name in part["directories"]}
        # Some file systems ignore case, so there a test can own a file that is spelled otherwise.
        self._by_path = {name.casefold() for part in facts for name in part["by_path"]}
        self._plays: dict[str, list[Play]] = {}
        for part in facts:
            for name, plays in part["plays"].items():
                self._plays.setdefault(name.casefold(), []).extend(plays)
        self._claims: dict[str, list[Claim]] = {}
        for module in self._modules.values():
            for claim in module["claims"]:
                self._claims.setdefault((claim["file"] or "").casefold(), []).append(claim)
        given = (config.invocation_params.dir / arg for arg in config.args)
        self._scope = [path.resolve() for path in given if path.is_dir()]

    def verdicts(self) -> Iterator[Finding | Held]:
        for path in sorted(self._files()):
            name = from_root(path, self._root)
            claims = self._claims.get(name.casefold(), [])
            plays = self._plays.get(name.casefold(), [])
            module = self._modules.get(name.rpartition("/")[0])
            if name.casefold() in self._by_path or any(claim["vcr"] for claim in claims):
                continue
            if any(play["live"] for play in plays):
                continue  # saving has dropped what a passing test no longer uses
            unplayed = _unplayed(plays) if plays else None
            if unplayed == [] or not (plays or module or self._is_left_behind(path)):
                continue
            why = self._doubt(path, module, claims, plays)
            yield Held(path, why) if why else _finding(path, plays, unplayed)

    def _files(self) -> set[Path]:
        if self._base:
            return {*self._base.rglob(f"*{SUFFIX}")}
        folders = {self._root / name for name in self._modules}
        for name in self._directories:
            folders.update((self._root / name).glob("cassettes/*"))
        return {path for folder in folders for path in folder.glob(f"*{SUFFIX}")}

    def _source_of(self, path: Path) -> Path:
        """The module, less its ending, whose cassettes lie where `path` does."""
        if self._base:
            return self._root / path.parent.relative_to(self._base)
        return path.parent.parent.with_name(path.parent.name)

    def _covers(self, source: Path) -> bool:
        return any(source.resolve().is_relative_to(folder) for folder in self._scope)

    def _is_left_behind(self, path: Path) -> bool:
        """Outside the collected modules, only what this plugin named is its to judge."""
        source = self._source_of(path)
        if not self._is_a_test_module(source):
            return bool(_OF_A_FIXTURE.match(path.name)) and self._reaches(source)
        gone = not any(source.parent.glob(f"{glob.escape(source.name)}.*"))
        return gone and self._covers(source)

    def _is_a_test_module(self, source: Path) -> bool:
        patterns = (PurePosixPath(each).name for each in self._config.getini("python_files"))
        return any(fnmatch.fnmatch(f"{source.name}.py", pattern) for pattern in patterns)

    def _reaches(self, source: Path) -> bool:
        """Whether the run had every test that could use a fixture of this conftest or plugin."""
        everything = self._config.args_source == pytest.Config.ArgsSource.TESTPATHS
        return everything or self._covers(source if source.name == "conftest" else self._root)

    def _doubt(
        self, path: Path, module: Module | None, claims: list[Claim], plays: list[Play]
    ) -> str | None:
        if why := self._unfinished(claims):
            return why
        if not all(play["passed"] for play in plays):
            return "a part of its test or fixture failed or was skipped"
        if _OF_A_FIXTURE.match(path.name) and not claims:
            return self._doubt_of_a_fixture(path, module)
        if (
            module
            and (not claims or any(each["shared"] for each in claims))
            and (why := _partial(module))
        ):
            return why
        if claims:
            return None
        # After a rename or a move, the file is the only copy of what its test needs.
        waiting = [c for c in self._waiting if PurePosixPath(c["file"] or "").name == path.name]
        if module:
            own = {claim["test"] for claim in module["claims"]}
            waiting += [claim for claim in self._waiting if claim["test"] in own]
        else:  # its module is gone, and its tests may be anywhere
            waiting += [c for c in self._waiting if self._outcomes.get(c["test"]) != "skipped"]
        why = self._unfinished(waiting)
        return why and f"{why}, and may need one of these"

    def _doubt_of_a_fixture(self, path: Path, module: Module | None) -> str | None:
        """Any test may ask for a fixture as it runs, so all within its reach must have passed."""
        option, source = self._config.option, self._source_of(path)
        if not module and (option.ignore or option.ignore_glob or not self._reaches(source)):
            return "only a part of the suite was run"
        doubts = (
            _partial(each) or self._unfinished(each["claims"])
            for each in ([module] if module else self._modules.values())
            if module or each["claims"] or not each["whole"] or getattr(option, "lf", False)
        )
        return next(filter(None, doubts), None)

    @cached_property
    def _waiting(self) -> list[Claim]:
        """The tests that failed, and those that didn't run and have no cassette."""
        return [
            claim
            for claims in self._claims.values()
            for claim in claims
            if (outcome := self._outcomes.get(claim["test"])) not in _PASSED
            and (
                outcome in _FAILED or not (claim["file"] and (self._root / claim["file"]).exists())
            )
        ]

    def _unfinished(self, claims: Sequence[Claim]) -> str | None:
        for claim in claims:
            if (outcome := self._outcomes.get(claim["test"], "not run")) not in _PASSED:
                return f"{claim['test']} {_WORDS.get(outcome, outcome)}"
        return None


def _partial(module: Module) -> str | None:
    if module["whole"] and module["claims"]:
        return None
    return f"{module['path']} was not collected in full"


def _unplayed(plays: Sequence[Play]) -> list[int]:
    played = {index for play in plays for index in play["played"]}
    return [index for index in range(len(plays[0]["stored"])) if index not in played]


def _finding(path: Path, plays: Sequence[Play], unplayed: list[int] | None) -> Finding | Held:
    if path.is_symlink() or path.parent.is_symlink():
        return Held(path, "it is a link, which other tests may share")
    try:
        contents = read_file(path)
    except CassetteError:
        return Held(path, "it can't be read; `llm-cassette verify` says why")
    if contents.foreign:
        return Held(path, "it is another recorder's")
    if any(play["stored"] != [each.digest for each in contents.exchanges] for play in plays):
        return Held(path, "it changed during the run")
    return Finding(path, contents, unplayed)
