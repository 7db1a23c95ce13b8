"""Recordings follow their requests when tests are renamed or moved, and when cases shift.

A test that lacks a recording may take one of the very same request from another cassette, but only
one that its owner has given up, since two cases that both exist may be samples. That is so if:

1. No test owns the cassette any more, and the call is not for another case of this test.
2. The call was recorded for this test's parameters, and its owner now has others.
3. Its owner has run, and left it unplayed.
4. This case has left its own recording, and the owner is a case that is still to run. That is a
   guess, which the end of the run checks.

Nothing is read until a request lacks a recording. The processes of a run share a `Ledger`, in which
a call is claimed by one test only, and which keeps each cassette as it was before the run changed
it. A test writes no file but its own. When the run ends, `_Settlement` removes what has been moved
from where it was, and keeps in a spare file what a case that did not run may still need.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import hashlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm._wording import command_line, counted
from pytest_cassette_llm.cassette.file_names import SUFFIX, file_name
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, text_keys
from pytest_cassette_llm.cassette.matching.pairing import questions_of
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.matching.staleness import Essentials
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, own_calls
from pytest_cassette_llm.cassette.storage import (
    path_to_show,
    read_file,
    write_file,
    write_or_delete,
)
from pytest_cassette_llm.intercept import termination
from pytest_cassette_llm.recorder.recordings import Moved, Recordings, as_matched
from pytest_cassette_llm.runner import plugin_of, terminal
from pytest_cassette_llm.runner.notices import contained
from pytest_cassette_llm.runner.owners import Location, Owners, case_of, group_of, is_numbered
from pytest_cassette_llm.runner.settings import settings_of

_NAME = "llm-cassette-renames"
_NEIGHBOURS_READ = 50

_Proof = Literal["orphan", "case", "left", "guess", "copy"]


def renames_of(config: pytest.Config) -> Renames:
    return plugin_of(config, _NAME, Renames)


class _Taken(msgspec.Struct):
    """A call that a test has taken from another cassette."""

    source: Location
    digest: str | None
    proof: _Proof
    owner: str | None
    """The node id of the test that the source belongs to, if one does."""


class _Entry(msgspec.Struct):
    """What became of the calls of a test that lacked a recording. Calls are named by digest."""

    test: str
    location: Location
    before: object
    """The cassette's `_version` when the test began to look."""
    group_size: int
    taken: list[_Taken]
    played: list[str | None]
    accepted: list[str | None]
    left: list[str | None]
    of_other_cases: list[str | None]
    of_no_case: list[str | None]
    """Recorded for parameters that no case has any more."""


class Ledger:
    """A temporary folder in which the processes of a run note what they take and replace."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def claim(self, location: Location, index: int, test: str) -> bool:
        """Give a call to a test, unless another test has it."""
        path = self._file(location, f"{index}.claim", creating=True)
        try:
            with path.open("xb") as file:
                file.write(_digest(test).encode())
        except FileExistsError:
            return path.read_text() == _digest(test)  # A test may be run again.
        return True

    def keep(self, location: Location, calls: list[Exchange]) -> None:
        """Keep a test's calls as they are, before this run first changes them."""
        from pytest_cassette_llm.cassette.formats import writer

        if not self._file(location, "json").exists():
            self._write(location, "json", writer.dumps(Contents(calls)) if calls else b"")

    def original(self, location: Location) -> list[Exchange]:
        """Return the calls that a cassette, or a section of one, held when the run began."""
        # In this order, since a test keeps its calls before it replaces them.
        calls, kept = _calls_at(location), self._file(location, "json")
        if kept.exists():
            return _calls_at(Location(str(kept), location.section)) if kept.stat().st_size else []
        return calls

    def add(self, entry: _Entry) -> None:
        if earlier := self.entry(entry.location):  # The test was run again.
            entry.before, entry.taken = earlier.before, earlier.taken + entry.taken
        self._write(entry.location, "entry", msgspec.json.encode(entry))

    def entry(self, location: Location) -> _Entry | None:
        path = self._file(location, "entry")
        return msgspec.json.decode(path.read_bytes(), type=_Entry) if path.exists() else None

    def entries(self) -> list[_Entry]:
        paths = self.folder.glob("*.entry")
        return [msgspec.json.decode(path.read_bytes(), type=_Entry) for path in paths]

    def _write(self, location: Location, kind: str, data: bytes) -> None:
        draft = self._file(location, f"{kind}.{os.getpid()}", creating=True)
        draft.write_bytes(data)
        draft.replace(self._file(location, kind))

    def _file(self, location: Location, kind: str, *, creating: bool = False) -> Path:
        if creating:
            self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / f"{_digest(tuple(location))}.{kind}"


class _Index:
    """The calls of some cassettes, by their fingerprint and by what hints at their new owner."""

    def __init__(self, locations: Iterable[Location], ledger: Ledger, matcher: Matcher) -> None:
        self._slots: dict[tuple[object, ...], list[tuple[Location, int]]] = {}
        for location in locations:
            # A matcher remembers every part that it has seen, so each file gets its own.
            own = Matcher(matcher.rules, matcher.scrubber)
            for index, call in enumerate(ledger.original(location)):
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
        self.ledger = Ledger(Path(shared or Path(tempfile.gettempdir(), name)))
        if not shared:
            config.add_cleanup(lambda: shutil.rmtree(self.ledger.folder, ignore_errors=True))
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
            self._indexes[name, matcher.rules] = _Index(locations(), self.ledger, matcher)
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
            calls = [call for location in locations for call in self.ledger.original(location)]
            self._questions[key] = list({questions_of(call.request, essentials) for call in calls})
        return self._questions[key]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_NAME] = str(self.ledger.folder)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._failed.discard(report.nodeid)
        if not report.passed:
            self._failed.add(report.nodeid)
        if report.when == "teardown":
            self.passed[report.nodeid] = report.nodeid not in self._failed

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Settle the ledger, after every cassette has been saved."""
        if self._is_worker or not self.writes or not self.ledger.folder.exists():
            return
        settlement = _Settlement(self.ledger, self.passed)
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
        with _blocking():
            if self.writes and self.ledger.folder.exists():
                _Settlement(self.ledger, self.passed).settle()
                shutil.rmtree(self.ledger.folder, ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminal.section(terminalreporter, "LLM recordings moved")
            terminal.show(terminalreporter, self._summary)


class Neighbours:
    """The other cassettes of the project, as a test sees them, or a fixture that it sets up."""

    def __init__(
        self, item: pytest.Item, location: Location, *, is_a_fixture: bool = False
    ) -> None:
        self._renames = renames_of(item.config)
        self._item = item
        self._location = location
        self._is_a_fixture = is_a_fixture
        self._taken: dict[tuple[Location, int], _Taken] = {}
        self._sources: dict[Location, list[Exchange]] = {}
        self._has_looked = False
        self._before: object = None

    @functools.cached_property
    def case(self) -> str | None:
        return None if self._is_a_fixture else case_of(self._item)

    def belongs_elsewhere(self, recording: Exchange) -> bool:
        if recording.case is None or self.case in (None, recording.case):
            return False
        with _blocking():
            return recording.case in self._renames.owners.siblings(self._item).cases

    def likely_calls(self) -> list[Exchange]:
        renames, location = self._renames, self._location
        with _blocking():
            hints = [*_hints(location, None), ("folder", os.path.dirname(location.path))]
            likely = [
                renames.orphan_by_hint.get((location.is_of_a_fixture, *hint)) for hint in hints
            ]
            siblings = renames.owners.siblings(self._item).tests if self.case else ()
            sources = filter(None, [*likely, *islice(siblings, 2)])
            return next(filter(None, map(renames.ledger.original, sources)), [])

    def questions(self, matcher: Matcher) -> list[tuple[str, ...]]:
        with _blocking():
            return [] if self._is_a_fixture else self._renames.questions(self._item, matcher)

    def find(
        self,
        request: Request,
        caller: str | None,
        recordings: Recordings,
        text_key: str | None = None,
    ) -> Moved | None:
        with _blocking():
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
        with _blocking():
            siblings = () if self._is_a_fixture else self._renames.owners.siblings(self._item).tests
            entry = _Entry(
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
            self._renames.ledger.add(entry)

    def _begin(self, recordings: Recordings) -> None:
        if not self._has_looked and self._renames.writes:
            self._before = _version(self._location)
            stored = own_calls(recordings.exchanges, self._location.section)
            self._renames.ledger.keep(self._location, stored)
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
        matcher, ledger = recordings.matcher, self._renames.ledger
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
                    self._is_a_fixture or ledger.claim(source, number, self._item.nodeid)
                ):
                    owner = self._owner_of(source)
                    self._taken[source, number] = _Taken(
                        source, call.digest, proof, owner.nodeid if owner else None
                    )
                    return Moved(call, calls, path_to_show(Path(source.path)))
        return None

    def _calls_of(self, source: Location) -> list[Exchange]:
        if source not in self._sources:
            calls = self._renames.ledger.original(source)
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
    ) -> _Proof | None:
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
        if entry := renames.ledger.entry(source):
            return "left" if call.digest in entry.left + entry.accepted else None
        if self.case is None or owner.nodeid in renames.passed or not renames.owners.runs(owner):
            return None
        unplayed = [own for own in recordings.own if own not in recordings.played]
        if call.case == owners_case and all(own.case not in (None, self.case) for own in unplayed):
            return None  # This case was changed into the like of one that is as it was.
        is_an_edit = recordings.pairing.find(request, caller, recordings.played).recording
        return "guess" if unplayed and not is_an_edit else None


class _Settlement:
    """The changes to other tests' cassettes that a finished run calls for."""

    def __init__(self, ledger: Ledger, passed: dict[str, bool]) -> None:
        self._ledger = ledger
        self._passed = passed
        self._entries = {entry.location: entry for entry in ledger.entries()}
        self._to_remove: dict[Location, list[str | None]] = {}
        self._gone: dict[Location, set[str | None]] = {}
        self.moved: set[Location] = set()
        self.problems: list[str] = []

    def settle(self) -> None:
        rewritten = {
            location
            for location, entry in self._entries.items()
            if _version(location) != entry.before
        }
        for location in sorted(rewritten, key=str):
            for taken in self._entries[location].taken:
                self._settle_one(self._entries[location], taken, rewritten)
        passed = Counter(group_of(test) for test, has_passed in self._passed.items() if has_passed)
        for location in rewritten:
            entry = self._entries[location]
            if passed[group_of(entry.test)] < entry.group_size:
                self._keep_a_spare(entry)
        for location in sorted(self._to_remove, key=lambda location: location.is_of_a_fixture):
            # A fixture's answers stay while tests that may rest on them are left beside it.
            if not location.is_of_a_fixture or not _has_tests_beside_it(location):
                _remove(location, self._to_remove[location])

    def _settle_one(self, taker: _Entry, taken: _Taken, rewritten: set[Location]) -> None:
        source, owner = taken.source, self._entries.get(taken.source)
        if owner:
            is_shared = taken.digest in owner.played
        else:
            is_shared = taken.proof == "guess" and self._passed.get(taken.owner or "", False)
        if is_shared and taken.proof == "guess":
            self._to_remove.setdefault(taker.location, []).append(taken.digest)
            self._complain(taker.test, f"sends the same request as {taken.owner}")
            return
        self.moved.add(taker.location)
        self._gone.setdefault(source, set()).add(taken.digest)
        if owner and taken.digest in owner.accepted and source in rewritten:
            _restore(source, self._ledger.original(source))
            self._complain(owner.test, f"was given the answer of {taker.test}")
        elif taken.proof == "copy" or (taken.proof == "guess" and not owner):
            return  # Its owner may still need it.
        elif source in rewritten and self._passed.get(owner.test if owner else ""):
            return  # Its owner has dropped it.
        self._to_remove.setdefault(source, []).append(taken.digest)

    def _keep_a_spare(self, entry: _Entry) -> None:
        """Save the calls that a test has dropped, if a case that did not pass may need them."""
        wanted = set(entry.of_other_cases)
        if entry.location in self._gone or any(taken.owner for taken in entry.taken):
            wanted = set(entry.left) - set(entry.of_no_case)  # The cases have shifted.
        wanted -= self._gone.get(entry.location, set())
        if wanted:
            wanted -= {call.digest for call in _calls_at(entry.location)}
        if wanted:
            calls = [
                call for call in self._ledger.original(entry.location) if call.digest in wanted
            ]
            name = file_name(
                f"{entry.location.function}[moved-{_digest(sorted(map(str, wanted)))[:8]}]"
            )
            spare = Contents([replace(call, test=None) for call in calls])
            write_file(Path(entry.location.path).with_name(name), spare)

    def _complain(self, test: str, what: str) -> None:
        command = command_line(["pytest", "--llm-record", test])
        problem = f"{test} {what}, and two cases never share one. To record it: {command}"
        if problem not in self.problems:
            self.problems.append(problem)


def _has_tests_beside_it(fixture: Location) -> bool:
    """Return whether the module or class of a fixture still has the cassette of a test."""
    path = Path(fixture.path)
    classes = path.name.partition("fixture.")[0]
    beside = [Location(str(other), None) for other in path.parent.glob(f"*{SUFFIX}")]
    return any(other.name.startswith(classes) and not other.is_of_a_fixture for other in beside)


def _remove(location: Location, digests: list[str | None]) -> None:
    """Remove calls from a cassette, and the file and its folder if nothing is left in them."""
    to_remove, kept = Counter(digests), []
    for call in _calls_at(location):
        to_remove[call.digest] -= 1
        if to_remove[call.digest] < 0:
            kept.append(call)
    _restore(location, kept)


def _restore(location: Location, calls: list[Exchange]) -> None:
    path = Path(location.path)
    if path.is_symlink() or not path.exists():
        return
    contents = read_file(path)
    others = [call for call in contents.exchanges if call.test != location.section]
    write_or_delete(path, replace(contents, exchanges=others + calls))


def _calls_at(location: Location) -> list[Exchange]:
    try:
        contents = read_file(location.path)
    except CassetteError:
        return []  # Its own test says what is wrong with it, if it has one.
    return [] if contents.foreign else own_calls(contents.exchanges, location.section)


def _version(location: Location) -> object:
    """Return JSON data that changes whenever a test's calls are written."""
    if location.section:
        return [call.digest for call in _calls_at(location)]
    with contextlib.suppress(OSError):
        status = os.stat(location.path)
        return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


@contextlib.contextmanager
def _blocking() -> Iterator[None]:
    """Use real files, even from a test that fakes them or forbids blocking its event loop."""
    import asyncio

    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        with real_files():
            yield
    finally:
        asyncio._set_running_loop(loop)
