"""Misses in pytest: each is its test's headline, and the run ends with each cause told once.

The causes ride on the tests' reports as plain data, so they add up across xdist workers. An xdist
controller loads this module and records nothing, so it imports nothing that is slow.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypedDict

import pytest

from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm._wording import counted, plural
from pytest_cassette_llm.checks.prices import Prices, usd
from pytest_cassette_llm.intercept.patches import UnsupportedLibrary
from pytest_cassette_llm.runner import terminal
from pytest_cassette_llm.runner.notices import contained

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.misses import Cause, Miss
    from pytest_cassette_llm.recorder.session import Session


_SWALLOWED = (
    "The code under test caught this, but a miss always fails the test. "
    "If it is meant to happen, use `with llm_cassette.expect_miss():`."
)


class MissOutcome(CassetteMiss, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """The exception of a miss under pytest.

    pytest and its plugins clean up after an `Exception` or one of pytest's own outcomes, and after
    nothing else. A miss is no `Exception`, so it has to be an outcome.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.pytrace = False


def fail(message: str) -> NoReturn:
    """Fail the running test with this message and no traceback."""
    raise pytest.fail.Exception(printable(message), pytrace=False) from None


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Run a block on the real files, and turn its `CassetteError` into a plain failure."""
    try:
        with real_files():
            yield
    except UnsupportedLibrary:
        raise  # The runner must see this one, since it ends the run.
    except CassetteError as error:
        fail(str(error))


def describe_misses(sessions: list[Session], *, swallowed: bool) -> str | None:
    """Return the message for a test with a miss in one of `sessions`, or `None` if it had none."""
    logs = [session.misses for session in sessions if session.misses]
    if not logs:
        return None
    messages = [str(error) for log in logs for error in log.errors()]
    lines = [logs[0].message()]
    others = len(set(messages)) - 1
    if others:
        lines.append(f"{others} other {plural('request', others)} missed too.")
    if swallowed and not any(session.misses.were_never_raised for session in sessions):
        lines.append(_SWALLOWED)
    return "\n".join(lines)


def set_headline(report: pytest.TestReport, item: pytest.Item, message: str) -> None:
    """Make the report a failure with `message`, in place of whatever the app made of the error."""
    try:
        fail(message)
    except pytest.fail.Exception:
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())
    report.outcome = "failed"


_ATTACHED = "llm_cassette_causes"
_CAUSES_SHOWN = 4

_Lines = Iterator[tuple[str, str]]
Fate = Literal["missed", "xfailed", "accepted", "not accepted"]


class Note(TypedDict):
    """The causes that one test or fixture met, and what came of them."""

    name: str
    fate: Fate
    causes: list[Cause]
    can_accept: bool
    cost: float | None
    """What it would cost to ask again for the recordings that were not played, if that is known."""
    moved_from: str | None
    """The cassette that has the request, if the test looks renamed."""


def attach_note(report: pytest.TestReport, note: Note | None) -> None:
    """Put a note on a test's report, if there is one."""
    if note:
        vars(report).setdefault(_ATTACHED, []).append(note)


@dataclass
class _Group:
    """One cause, and the notes that have it, by the name of their test."""

    cause: Cause
    notes: dict[str, Note] = field(default_factory=dict)


class CauseSummary:
    """The pytest plugin that shortens repeated misses, and ends the run with their causes."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, object, object]:
        """Wrap pytest's own summary, so that the causes come after its list of failed tests."""
        stats = terminalreporter.stats
        # This is the order in which pytest prints them. A teardown that passed is under "".
        kinds = "error", "failed", "xfailed", ""
        reports = [report for kind in kinds for report in stats.get(kind, ())]
        notes: list[Note] = [note for report in reports for note in vars(report).get(_ATTACHED, ())]
        shows_all = terminalreporter.verbosity > 0
        faults: list[str] = []
        if not shows_all:
            with contained(faults, "shortening repeated misses"):
                _shorten_repeats(reports, terminalreporter)
        result = yield
        with contained(faults, "listing the causes of misses"):
            for title, lines in _sections(notes, shows_all=shows_all):
                terminal.section(terminalreporter, title)
                terminal.show(terminalreporter, lines)
        terminal.show(terminalreporter, [(f"llm-cassette: {fault}", "red") for fault in faults])
        return result


def _shorten_repeats(reports: list[Any], reporter: pytest.TerminalReporter) -> None:
    """Leave one line of each miss whose causes an earlier test has shown in full."""
    shown: set[str] = set()
    for report in reports:
        notes = [note for note in vars(report).get(_ATTACHED, ()) if note["fate"] == "missed"]
        keys = {cause["key"] for note in notes for cause in note["causes"]}
        crash = getattr(report.longrepr, "reprcrash", None)
        if keys and keys <= shown and crash:
            # In CI, pytest's list of failed tests has all the lines of this message.
            crash.message = crash.message.partition("\n")[0]
            if reporter.hasopt("f" if report.when == "call" else "E"):
                report._pdbshown = True  # pytest lists such a failure, and prints no more of it.
            else:
                report.longrepr = crash.message
        shown |= keys


def _sections(notes: list[Note], *, shows_all: bool) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield the title and the lines of a section for each fate that some note has."""
    renamed = [note for note in notes if note["moved_from"]]
    notes = [note for note in notes if not note["moved_from"]]
    missed = [note for note in notes if note["fate"] == "missed"]
    accepted = [note for note in notes if note["fate"] == "accepted"]
    xfailed = [note for note in notes if note["fate"] == "xfailed"]
    has_missed = {note["name"] for note in missed + xfailed}
    failed = [note for note in notes if note["fate"] == "not accepted"]
    failed = [note for note in failed if note["name"] not in has_missed]
    if accepted:
        yield "LLM changes accepted", list(_causes(accepted, shows_all=shows_all))
    if failed:
        lines = list(_causes(failed, shows_all=shows_all))
        lines.append(
            ("These did not pass on the old answers, so their cassettes are unchanged.", "")
        )
        yield "LLM changes not accepted", lines
    if xfailed:
        lines = list(_causes(xfailed, shows_all=shows_all))
        lines.append(("These count as expected failures, but the miss may be why they failed.", ""))
        lines.append(("To see each miss in full: pytest --runxfail", ""))
        yield "LLM misses in xfailed tests", lines
    if renamed:
        yield "LLM tests that look renamed", list(_renamed(renamed, shows_all=shows_all))
    if missed:
        yield "LLM misses by cause", [*_causes(missed, shows_all=shows_all), *_ways_on(missed)]


def _renamed(notes: list[Note], *, shows_all: bool) -> _Lines:
    sources = sorted({note["name"]: note["moved_from"] for note in notes}.items())
    shown = sources if shows_all else sources[:_CAUSES_SHOWN]
    for name, source in shown:
        yield f"{name} was {source}", ""
    if len(sources) > len(shown):
        yield f"and {len(sources) - len(shown):,} more, which -v shows", ""
    tests = counted(len(sources), "test")
    yield f"To move the recordings of {tests}, offline and for free: pytest --llm-accept", "bold"


def _causes(notes: list[Note], *, shows_all: bool) -> _Lines:
    """Yield the lines for each cause, with the one that most tests have first."""
    by_key: dict[str, _Group] = {}
    # Sorting makes the example of a cause the same whichever worker reports first.
    for note in sorted(notes, key=lambda note: note["name"]):
        for cause in note["causes"]:
            by_key.setdefault(cause["key"], _Group(cause)).notes[note["name"]] = note
    groups = sorted(by_key.values(), key=lambda group: -len(group.notes))
    shown = groups if shows_all else groups[:_CAUSES_SHOWN]
    for group in shown:
        cause, names = group.cause, list(group.notes)
        headline = f"{counted(len(names), 'test')}: {cause['what']}"
        if len(groups) > 1 and _cost(group.notes.values()):
            headline += f" ({_cost(group.notes.values())} to record again)"
        yield headline, "bold"
        if "old" in cause:
            yield f"  - recorded  {cause['old']}", "red"
            yield f"  + sent      {cause['new']}", "green"
        if "rule" in cause:
            yield f"  If it should not count, set in pytest.ini: {cause['rule']}", ""
        for name in names if shows_all else names[:1]:
            yield f"  in {name}", ""
    if len(groups) > len(shown):
        yield f"and {counted(len(groups) - len(shown), 'more cause')}, which -v shows", ""


def _ways_on(missed: list[Note]) -> _Lines:
    notes = {note["name"]: note for note in missed}.values()
    cost = _cost(notes) or "an unknown cost"
    yield f"To record {counted(len(notes), 'test')}, at {cost}: pytest --llm-record", ""
    if acceptable := [note for note in notes if note["can_accept"]]:
        tests = counted(len(acceptable), "test")
        yield f"To keep the recorded answers of {tests}, offline: pytest --llm-accept", ""


def _cost(notes: Iterable[Note]) -> str | None:
    """Return what it would cost to record these tests again, or `None` if none of it is known."""
    costs = [note["cost"] for note in notes]
    known = [cost for cost in costs if cost is not None]
    if not known:
        return None
    if len(known) < len(costs):
        return f"{usd(sum(known))} or more"
    return f"about {usd(sum(known))}"


def note_of_miss(test: str, fate: Fate, sessions: list[Session], prices: Prices) -> Note | None:
    """Return the note for a test's first miss, if it had one and its cause is known."""
    session = next((session for session in sessions if session.misses), None)
    miss = session.misses.first() if session else None
    if session is None or miss is None or isinstance(miss, str) or not miss.causes:
        return None
    return Note(
        name=test,
        fate=fate,
        causes=_scrubbed(miss.causes, session),
        can_accept=miss.to_accept is not None,
        cost=None if miss.moved_from else _quote(session, miss, prices),
        moved_from=miss.moved_from,
    )


def note_of_accepting(name: str, session: Session, *, passed: bool) -> Note | None:
    """Return the note for a finished test or fixture, if it was given answers by accepting."""
    causes = _scrubbed(session.accepted_causes(), session)
    if not causes:
        return None
    fate: Fate = "accepted" if passed and not session.misses else "not accepted"
    return Note(name=name, fate=fate, causes=causes, can_accept=False, cost=None, moved_from=None)


def _quote(session: Session, miss: Miss, prices: Prices) -> float | None:
    """Return what the test's unplayed recordings would cost, with the model that it asks now."""
    from pytest_cassette_llm.cassette.billing import entries
    from pytest_cassette_llm.cassette.model import own_calls
    from pytest_cassette_llm.wire.protocols import requested_model

    old_model = miss.recording.model if miss.recording else None
    request = miss.request
    is_another = request and requested_model(request.url, request.parts) not in (None, old_model)
    played = {call.recording for call in session.calls()}
    own = own_calls(session.stored.exchanges, session.settings.owner)
    costs = [
        prices.quote(entry, request)
        if request and is_another and entry.exchange.model == old_model
        else prices.cost(entry)
        for entry in entries(call for call in own if call not in played)
    ]
    if not costs or any(cost.unknown for cost in costs):
        return None
    return sum(cost.usd or 0 for cost in costs)


def _scrubbed(causes: list[Cause], session: Session) -> list[Cause]:
    """Return the causes without the secrets that the test has made known since they were found."""
    scrub = session.matcher.scrubber.secrets.text
    clean = []
    for cause in causes:
        copy = cause.copy()
        copy["what"] = scrub(cause["what"])
        if "old" in cause:
            copy["old"], copy["new"] = scrub(cause["old"]), scrub(cause["new"])
        clean.append(copy)
    return clean
