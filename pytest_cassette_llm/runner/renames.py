"""Recordings follow their requests when tests are renamed or moved, and when cases shift.

A test that lacks a recording may take one of the very same request from another cassette, but only
one that its owner has given up, since two cases that both exist may be samples. That is so if:

1. No test owns the cassette any more, and the call is not for another case of this test.
2. The call was recorded for this test's parameters, and its owner now has others.
3. Its owner has run, and left it unplayed.
4. This case has left its own recording, and the owner is a case that is still to run. That is a
   guess, which the end of the run checks.

Nothing is read until a request lacks a recording. What is taken is noted in `journal.py`.
"""

from __future__ import annotations

import difflib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, text_keys
from pytest_cassette_llm.cassette.matching.pairing import questions_of
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.matching.staleness import Essentials
from pytest_cassette_llm.cassette.model import Exchange, Request, own_calls
from pytest_cassette_llm.cassette.storage import (
    path_to_show,
)
from pytest_cassette_llm.intercept import termination
from pytest_cassette_llm.recorder.recordings import Moved, Recordings, as_matched
from pytest_cassette_llm.runner import plugin_of, terminal
from pytest_cassette_llm.runner.journal import (
    Journal,
    JournalEntry,
    Proof,
    Settlement,
    Taken,
    version_of,
)
from pytest_cassette_llm.runner.notices import contained
from pytest_cassette_llm.runner.owners import Location, Owners, case_of, group_of, is_numbered
from pytest_cassette_llm.runner.settings import settings_of

_NAME = "llm-cassette-renames"
_NEIGHBOURS_READ = 50


def renames_of(config: pytest.Config) -> Renames:
    return plugin_of(config, _NAME, Renames)


class _Index:
    """The calls of some cassettes, by their fingerprint and by what hints at their new owner."""

    def __init__(self, locations: Iterable[Location], journal: Journal, matcher: Matcher) -> None:
        self._slots: dict[tuple[object, ...], list[tuple[Location, int]]] = {}
        for location in locations:
            # A matcher remembers every part that it has seen, so each file gets its own.
            own = Matcher(matcher.rules, matcher.scrubber)
            for index, call in enumerate(journal.original(location)):
                keys = {own.key(as_matched(call)), *text_keys(own, call.request)}
                for key, hint in product(
                    keys, [("from", location), *_hints(location, call.case), ()]
                ):
                    self._slots.setdefault((key, *hint), []).append((location, index))

    def numbers(self, fingerprint: str, source: Location) -> list[int]:
        """Return which of a cassette's calls have a fingerprint."""
        return [number for _, number in self._slots.get((fingerprint, "from", source), ())]

    def sources(self, fingerprint: str, location: Location, case: str | None) -> Iterator[Location]:
        """Yield the cassettes that have a request, with the likeliest former `location` first."""
        for hint in _hints(location, case):
            yield from (source for source, _ in self._slots.get((fingerprint, *hint), ()))
        rest = [source for source, _ in self._slots.get((fingerprint,), ())]
        if len(rest) <= _NEIGHBOURS_READ:
            likeness = difflib.SequenceMatcher
            rest.sort(key=lambda source: -likeness(None, source.name, location.name).ratio())
        yield from rest


def _hints(location: Location, case: str | None) -> Iterator[tuple[object, ...]]:
    """Yield what a test keeps when it is renamed or moved, with the most telling first."""
    if case:
        yield "function and case", location.function, case
    yield "name", location.name
    if case:
        yield "case", case
    if location.case_id:
        yield "id", location.case_id
    yield "function", location.function


class Renames:
    """The pytest plugin that lets tests take the recordings which others have left behind."""

    def __init__(self, config: pytest.Config) -> None:
        self.owners = Owners(config)
        self.passed: dict[str, bool] = {}
        """The outcome of each test that this process has seen run to its end."""
        self.writes = settings_of(config).mode.writes
        self._is_worker = hasattr(config, "workerinput")
        shared = getattr(config, "workerinput", {}).get(_NAME)
        name = f"llm-cassette-{os.urandom(8).hex()}"
        self.journal = Journal(Path(shared or Path(tempfile.gettempdir(), name)))
        if not shared:
            config.add_cleanup(lambda: shutil.rmtree(self.journal.folder, ignore_errors=True))
            termination.after_saving.append(self._settle_early)
            config.add_cleanup(lambda: termination.after_saving.remove(self._settle_early))
        self._failed: set[str] = set()
        self._indexes: dict[tuple[object, Rules], _Index] = {}
        self._questions: dict[tuple[object, Rules], list[tuple[str, ...]]] = {}
        self._summary: list[tuple[str, str]] = []

    def index(
        self, name: object, locations: Callable[[], Iterable[Location]], matcher: Matcher
    ) -> _Index:
        if (name, matcher.rules) not in self._indexes:
            self._indexes[name, matcher.rules] = _Index(locations(), self.journal, matcher)
        return self._indexes[name, matcher.rules]

    @functools.cached_property
    def orphan_by_hint(self) -> dict[tuple[object, ...], Location]:
        orphans = self.owners.orphans
        return {
            (location.is_of_a_fixture, *hint): location
            for location in [*orphans.tests, *orphans.fixtures]
            for hint in [*_hints(location, None), ("folder", os.path.dirname(location.path))]
        }

    def questions(self, item: pytest.Item, matcher: Matcher) -> list[tuple[str, ...]]:
        """Return what the first few of a test's siblings asked when they were recorded."""
        key = group_of(item.nodeid), matcher.rules
        if key not in self._questions:
            essentials = Essentials(matcher)
            locations = list(self.owners.siblings(item).tests)[:_NEIGHBOURS_READ]
            calls = [call for location in locations for call in self.journal.original(location)]
            self._questions[key] = list({questions_of(call.request, essentials) for call in calls})
        return self._questions[key]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_NAME] = str(self.journal.folder)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._failed.discard(report.nodeid)
        if not report.passed:
            self._failed.add(report.nodeid)
        if report.when == "teardown":
            self.passed[report.nodeid] = report.nodeid not in self._failed

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Settle the journal, after every cassette has been saved."""
        if self._is_worker or not self.writes or not self.journal.folder.exists():
            return
        settlement = Settlement(self.journal, self.passed)
        with contained(settlement.problems, "removing moved recordings from their old files"):
            try:
                settlement.settle()
            except (CassetteError, OSError) as error:
                problem = f"Moved recordings may still be in their old files: {error}"
                settlement.problems.append(problem)
        if settlement.moved:
            tests = counted(len(settlement.moved), "cassette")
            self._summary.append((f"{tests} took recordings of renamed tests or shifted cases", ""))
        self._summary += [(problem, "red") for problem in settlement.problems]
        if settlement.problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _settle_early(self) -> None:
        with real_files():
            if self.writes and self.journal.folder.exists():
                Settlement(self.journal, self.passed).settle()
                shutil.rmtree(self.journal.folder, ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminal.section(terminalreporter, "LLM recordings moved")
            terminal.show(terminalreporter, self._summary)


class ProjectCassettes:
    """The other cassettes of the project, as a test sees them, or a fixture that it sets up."""

    def __init__(
        self, item: pytest.Item, location: Location, *, is_a_fixture: bool = False
    ) -> None:
        self._renames = renames_of(item.config)
        self._item = item
        self._location = location
        self._is_a_fixture = is_a_fixture
        self._taken: dict[tuple[Location, int], Taken] = {}
        self._sources: dict[Location, list[Exchange]] = {}
        self._has_looked = False
        self._before: object = None

    @functools.cached_property
    def case(self) -> str | None:
        return None if self._is_a_fixture else case_of(self._item)

    def belongs_elsewhere(self, recording: Exchange) -> bool:
        if recording.case is None or self.case in (None, recording.case):
            return False
        with real_files():
            return recording.case in self._renames.owners.siblings(self._item).cases

    def likely_calls(self) -> list[Exchange]:
        renames, location = self._renames, self._location
        with real_files():
            hints = [*_hints(location, None), ("folder", os.path.dirname(location.path))]
            likely = [
                renames.orphan_by_hint.get((location.is_of_a_fixture, *hint)) for hint in hints
            ]
            siblings = renames.owners.siblings(self._item).tests if self.case else ()
            sources = filter(None, [*likely, *islice(siblings, 2)])
            return next(filter(None, map(renames.journal.original, sources)), [])

    def questions(self, matcher: Matcher) -> list[tuple[str, ...]]:
        with real_files():
            return [] if self._is_a_fixture else self._renames.questions(self._item, matcher)

    def find(
        self,
        request: Request,
        caller: str | None,
        recordings: Recordings,
        text_key: str | None = None,
    ) -> Moved | None:
        with real_files():
            self._begin(recordings)
            for index in self._indexes(recordings.matcher):
                if found := self._find_in(index, request, caller, recordings, text_key):
                    return found
        return None

    def finish(self, recordings: Recordings) -> None:
        if not self._has_looked:
            return
        stored = own_calls(recordings.exchanges, self._location.section)
        left = [call for call in stored if call not in recordings.played]
        played = [call for call in stored if call not in left and call not in recordings.replaced]
        of_other_cases = [call for call in left if self.belongs_elsewhere(call)]
        labelled = [call for call in left if call.case not in (None, self.case)]
        with real_files():
            siblings = () if self._is_a_fixture else self._renames.owners.siblings(self._item).tests
            entry = JournalEntry(
                test=self._item.nodeid,
                location=self._location,
                before=self._before,
                group_size=len(siblings),
                taken=list(self._taken.values()),
                played=[call.digest for call in played],
                accepted=[call.digest for call in recordings.replaced],
                left=[call.digest for call in left],
                of_other_cases=[call.digest for call in of_other_cases],
                of_no_case=[call.digest for call in labelled if call not in of_other_cases],
            )
            self._renames.journal.add(entry)

    def _begin(self, recordings: Recordings) -> None:
        if not self._has_looked and self._renames.writes:
            self._before = version_of(self._location)
            stored = own_calls(recordings.exchanges, self._location.section)
            self._renames.journal.keep(self._location, stored)
        self._has_looked = True

    def _indexes(self, matcher: Matcher) -> Iterator[_Index]:
        renames, owners, item = self._renames, self._renames.owners, self._item
        if self._is_a_fixture:
            yield renames.index("fixtures", lambda: owners.orphans.fixtures, matcher)
        else:
            yield renames.index(group_of(item.nodeid), lambda: owners.siblings(item).tests, matcher)
            yield renames.index("orphans", lambda: owners.orphans.tests, matcher)

    def _find_in(
        self,
        index: _Index,
        request: Request,
        caller: str | None,
        recordings: Recordings,
        text_key: str | None,
    ) -> Moved | None:
        matcher, journal = recordings.matcher, self._renames.journal
        fingerprint = text_key or matcher.key(request)
        earlier = [source for source, _ in reversed(self._taken)]
        seen = {self._location}
        for source in chain(earlier, index.sources(fingerprint, self._location, self.case)):
            numbers = index.numbers(fingerprint, source)
            if source in seen or not numbers:
                continue
            seen.add(source)
            calls = self._calls_of(source)
            # A run that records it afresh may have shortened the cassette since it was indexed.
            numbers = [number for number in numbers if number < len(calls)]
            # Equal requests that were sent together each get the answer that their caller got.
            for number in sorted(numbers, key=lambda number: calls[number].caller != caller):
                call = calls[number]
                if (source, number) in self._taken:
                    continue
                if text_key:
                    is_equal = text_key in text_keys(matcher, call.request)
                else:
                    is_equal = matcher.key(as_matched(call)) == fingerprint and recordings.fits(
                        call, request
                    )
                if not (is_equal and matcher.headers_agree(call.request, request)):
                    continue
                proof = self._proof(source, call, request, caller, recordings)
                if proof and (
                    self._is_a_fixture or journal.claim(source, number, self._item.nodeid)
                ):
                    owner = self._owner_of(source)
                    self._taken[source, number] = Taken(
                        source, call.digest, proof, owner.nodeid if owner else None
                    )
                    return Moved(call, calls, path_to_show(Path(source.path)))
        return None

    def _calls_of(self, source: Location) -> list[Exchange]:
        if source not in self._sources:
            calls = self._renames.journal.original(source)
            self._sources[source] = [replace(call, test=self._location.section) for call in calls]
        return self._sources[source]

    def _owner_of(self, source: Location) -> pytest.Item | None:
        if self._is_a_fixture:
            return None
        return self._renames.owners.siblings(self._item).tests.get(source)

    def _proof(
        self,
        source: Location,
        call: Exchange,
        request: Request,
        caller: str | None,
        recordings: Recordings,
    ) -> Proof | None:
        """Return by which rule the owner of a call has given it up, if it has."""
        renames, owner = self._renames, self._owner_of(source)
        if self._is_a_fixture:
            if renames.owners.orphans.fixtures[source]:
                return "orphan"
            # The fixture lives on there, but tests that rest on its answers have moved here.
            is_the_same = (source.function, source.case_id) == (
                self._location.function,
                self._location.case_id,
            )
            return "copy" if is_the_same else None
        if owner is None:
            is_anothers = self.belongs_elsewhere(call) and not is_numbered(self._item)
            return None if is_anothers else "orphan"
        owners_case = case_of(owner)
        if call.case != owners_case and call.case in renames.owners.siblings(self._item).cases:
            return "case" if call.case == self.case else None
        if entry := renames.journal.entry(source):
            return "left" if call.digest in entry.left + entry.accepted else None
        if self.case is None or owner.nodeid in renames.passed or not renames.owners.runs(owner):
            return None
        unplayed = [own for own in recordings.own if own not in recordings.played]
        if call.case == owners_case and all(own.case not in (None, self.case) for own in unplayed):
            return None  # This case was changed into the like of one that is as it was.
        is_an_edit = recordings.pairing.find(request, caller, recordings.played).recording
        return "guess" if unplayed and not is_an_edit else None
