"""The journal of the recordings that tests take from each other, and how a run settles it.

The processes of a run share one `Journal`. In it a call is claimed by one test only, and each
cassette is kept as it was before the run changed it. A test writes no file but its own. When the
run ends, a `Settlement` removes what has been moved from where it was, and keeps in a spare file
what a case that did not run may still need.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.cassette.file_names import SUFFIX, file_name
from pytest_cassette_llm.cassette.model import Contents, Exchange, own_calls
from pytest_cassette_llm.cassette.storage import (
    read_file,
    write_file,
    write_or_delete,
)
from pytest_cassette_llm.runner.owners import Location, group_of

Proof = Literal["orphan", "case", "left", "guess", "copy"]
"""The rule of `renames.py` by which the owner of a call has given it up."""


class Taken(msgspec.Struct):
    """A call that a test has taken from another cassette."""

    source: Location
    digest: str | None
    proof: Proof
    owner: str | None
    """The node id of the test that the source belongs to, if one does."""


class JournalEntry(msgspec.Struct):
    """What became of the calls of a test that lacked a recording. Calls are named by digest."""

    test: str
    location: Location
    before: object
    """The cassette's `version_of` when the test began to look."""
    group_size: int
    taken: list[Taken]
    played: list[str | None]
    accepted: list[str | None]
    left: list[str | None]
    of_other_cases: list[str | None]
    of_no_case: list[str | None]
    """Recorded for parameters that no case has any more."""


class Journal:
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

    def add(self, entry: JournalEntry) -> None:
        if earlier := self.entry(entry.location):  # The test was run again.
            entry.before, entry.taken = earlier.before, earlier.taken + entry.taken
        self._write(entry.location, "entry", msgspec.json.encode(entry))

    def entry(self, location: Location) -> JournalEntry | None:
        path = self._file(location, "entry")
        return msgspec.json.decode(path.read_bytes(), type=JournalEntry) if path.exists() else None

    def entries(self) -> list[JournalEntry]:
        paths = self.folder.glob("*.entry")
        return [msgspec.json.decode(path.read_bytes(), type=JournalEntry) for path in paths]

    def _write(self, location: Location, kind: str, data: bytes) -> None:
        draft = self._file(location, f"{kind}.{os.getpid()}", creating=True)
        draft.write_bytes(data)
        draft.replace(self._file(location, kind))

    def _file(self, location: Location, kind: str, *, creating: bool = False) -> Path:
        if creating:
            self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / f"{_digest(tuple(location))}.{kind}"


class Settlement:
    """The changes to other tests' cassettes that a finished run calls for."""

    def __init__(self, journal: Journal, passed: dict[str, bool]) -> None:
        self._journal = journal
        self._passed = passed
        self._entries = {entry.location: entry for entry in journal.entries()}
        self._to_remove: dict[Location, list[str | None]] = {}
        self._gone: dict[Location, set[str | None]] = {}
        self.moved: set[Location] = set()
        self.problems: list[str] = []

    def settle(self) -> None:
        rewritten = {
            location
            for location, entry in self._entries.items()
            if version_of(location) != entry.before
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

    def _settle_one(self, taker: JournalEntry, taken: Taken, rewritten: set[Location]) -> None:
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
            _restore(source, self._journal.original(source))
            self._complain(owner.test, f"was given the answer of {taker.test}")
        elif taken.proof == "copy" or (taken.proof == "guess" and not owner):
            return  # Its owner may still need it.
        elif source in rewritten and self._passed.get(owner.test if owner else ""):
            return  # Its owner has dropped it.
        self._to_remove.setdefault(source, []).append(taken.digest)

    def _keep_a_spare(self, entry: JournalEntry) -> None:
        """Save the calls that a test has dropped, if a case that did not pass may need them."""
        wanted = set(entry.of_other_cases)
        if entry.location in self._gone or any(taken.owner for taken in entry.taken):
            wanted = set(entry.left) - set(entry.of_no_case)  # The cases have shifted.
        wanted -= self._gone.get(entry.location, set())
        if wanted:
            wanted -= {call.digest for call in _calls_at(entry.location)}
        if wanted:
            calls = [
                call for call in self._journal.original(entry.location) if call.digest in wanted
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


def version_of(location: Location) -> object:
    """Return JSON data that changes whenever a test's calls are written."""
    if location.section:
        return [call.digest for call in _calls_at(location)]
    with contextlib.suppress(OSError):
        status = os.stat(location.path)
        return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
