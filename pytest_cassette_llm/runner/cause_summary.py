"""This module tells each cause of a miss once, and lists what `--llm-accept` has accepted.

The causes ride on the tests' reports as plain data, so they add up across xdist workers. An xdist
controller loads this module and records nothing, so it imports nothing that is slow.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import pytest

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import usd
from pytest_cassette_llm.runner import terminal

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.causes import Cause

_ATTACHED = "llm_cassette_causes"
_CAUSES_SHOWN = 4

_Lines = Iterator[tuple[str, str]]
Fate = Literal["missed", "xfailed", "accepted", "not accepted"]


class Note(TypedDict):
    """A note has the causes that one test or fixture met, and what came of them."""

    name: str
    fate: Fate
    causes: list[Cause]
    can_accept: bool
    cost: float | None
    """This is what the recordings that were not played once cost, if that is known."""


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
        reports = [each for kind in kinds for each in stats.get(kind, ())]
        notes: list[Note] = [note for each in reports for note in vars(each).get(_ATTACHED, ())]
        shows_all = terminalreporter.verbosity > 0
        if not shows_all:
            _shorten_repeats(reports, terminalreporter)
        result = yield
        for title, lines in _sections(notes, shows_all=shows_all):
            terminal.section(terminalreporter, title)
            terminal.show(terminalreporter, lines)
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
    if missed:
        yield "LLM misses by cause", [*_causes(missed, shows_all=shows_all), *_ways_on(missed)]


def _causes(notes: list[Note], *, shows_all: bool) -> _Lines:
    """Yield the lines for each cause, with the one that most tests have first."""
    by_key: dict[str, _Group] = {}
    # Sorting makes the example of a cause the same whichever worker reports first.
    for note in sorted(notes, key=lambda each: each["name"]):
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
    acceptable = [note for note in notes if note["can_accept"]]
    if acceptable:
        tests = counted(len(acceptable), "test")
        yield f"To keep the recorded answers of {tests}, offline: pytest --llm-accept", ""
    cost = _cost(notes) or "an unknown cost"
    yield f"To record {counted(len(notes), 'test')}, at {cost}: pytest --llm-record", ""


def _cost(notes: Iterable[Note]) -> str | None:
    """Return what it would cost to record these tests again, or `None` if none of it is known."""
    costs = [note["cost"] for note in notes]
    known = [cost for cost in costs if cost is not None]
    if not known:
        return None
    if len(known) < len(costs):
        return f"{usd(sum(known))} or more"
    return f"about {usd(sum(known))}"
