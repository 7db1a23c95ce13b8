"""A wider fixture's new recording and its tests' take effect together, or not at all.

A test's prompts may hold what its fixtures were told. So when a fixture is recorded afresh, the old
recordings of its tests go with the old answers only, and the new with the new. No order of writing
the files is safe, since the run may end between any two.

So the new calls are all set aside in their files, where a replay doesn't see them. At the end of
the run they are put into effect, if every test that uses the fixture has passed. Otherwise all
still replay as before, and the next run that records goes on from what was paid for. Fixtures that
have a test in common are one group, since that test rests on them both.

Each process keeps a `Journal` of plain data, and an xdist worker sends its own to the controller.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

import pytest

from pytest_cassette_llm.runner import plugin_of
from pytest_cassette_llm.runner.notices import contained, warn_in_summary

if TYPE_CHECKING:
    from pytest_cassette_llm.intercept.use_cassette import CassetteUse

_NAME = "llm-cassette-renewals"
_WORKER_OUTPUT_KEY = "llm_cassette_journal"


class Renewal(TypedDict):
    """One set-up of a fixture that got new answers."""

    label: str
    users: list[str]
    obstacle: str | None
    file: str | None  # Set once its whole recording is set aside there.


class Journal(TypedDict):
    """What one process saw. Tests go by their node ids."""

    renewals: list[Renewal]
    obstacles: dict[str, str | None]  # For each finished test, why its fixtures can't change.
    sections: dict[str, tuple[str, str | None]]  # The file and owner of each test's new calls.


def renewals_of(config: pytest.Config) -> Renewals:
    return plugin_of(config, _NAME, Renewals)


class Renewals:
    """The pytest plugin that puts provisional recordings into effect."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._journal = Journal(renewals=[], obstacles={}, sections={})
        self._journals = [self._journal]
        self._open: dict[CassetteUse, Renewal] = {}

    def begin(self, fixture: CassetteUse, users: list[str]) -> None:
        """Note that a fixture has new answers. `users` are all the tests that ask for it."""
        renewal = Renewal(label=fixture.label, users=users, obstacle="was not torn down", file=None)
        self._open[fixture] = renewal
        self._journal["renewals"].append(renewal)

    def is_renewed(self, fixture: CassetteUse) -> bool:
        return fixture in self._open

    def add_user(self, fixture: CassetteUse, test: str) -> None:
        """Note a test that uses the fixture, which it may have asked for only as it ran."""
        self._open[fixture]["users"].append(test)

    def end_fixture(self, fixture: CassetteUse) -> None:
        renewal, saver = self._open.pop(fixture), fixture.session.saver
        renewal["obstacle"] = None if saver.awaits_effect else "could not be recorded"
        renewal["file"] = str(fixture.session.path) if saver.awaits_effect else None

    def end_test(self, test: str, use: CassetteUse | None, obstacle: str | None) -> None:
        """Note how a test ended. Of a test that is rerun, the last attempt counts."""
        self._journal["sections"].pop(test, None)
        if use and use.session.saver.was_shut_out:
            obstacle = "got no live answer"
        elif use and use.session.saver.awaits_effect:
            self._journal["sections"][test] = str(use.session.path), use.session.settings.owner
        self._journal["obstacles"][test] = obstacle

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Take a worker's journal. The tests of one that crashed count as not run."""
        if journal := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            self._journals.append(journal)

    # After an interruption, pytest tears fixtures down in this hook.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        worker_output = getattr(self._config, "workeroutput", None)
        if worker_output is not None:
            worker_output[_WORKER_OUTPUT_KEY] = self._journal
            return
        faults: list[str] = []
        renewals = [renewal for journal in self._journals for renewal in journal["renewals"]]
        for group in _groups(renewals):
            with contained(faults, "putting new recordings into effect"):
                self._conclude(group)
        for fault in faults:
            warn_in_summary(self._config, f"{fault} To finish: pytest --llm-record")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _conclude(self, group: list[Renewal]) -> None:
        from pytest_cassette_llm.recorder.save import put_into_effect

        obstacles: dict[str, str | None] = {}
        sections: dict[str, tuple[str, str | None]] = {}
        for journal in self._journals:
            obstacles |= journal["obstacles"]
            sections |= journal["sections"]
        users = dict.fromkeys(test for renewal in group for test in renewal["users"])
        reasons = [(test, obstacles.get(test, "did not run to its end")) for test in users]
        reasons += [(renewal["label"], renewal["obstacle"]) for renewal in group]
        reason = next((f"{who} {why}" for who, why in reasons if why), None)
        if reason:
            labels = ", ".join(dict.fromkeys(renewal["label"] for renewal in group))
            warn_in_summary(
                self._config,
                f"The tests that use {labels} still replay their old answers, since {reason}. The "
                "new ones are set aside until all of them pass. To go on from them: "
                "pytest --llm-record",
            )
            return
        files = dict.fromkeys((renewal["file"], None) for renewal in group if renewal["file"])
        put_into_effect([*files, *(sections[test] for test in users if test in sections)])


def _groups(renewals: list[Renewal]) -> list[list[Renewal]]:
    """Return the renewals in groups, no two of which have a test in common."""
    groups: list[tuple[list[Renewal], set[str]]] = []
    for renewal in renewals:
        members, users = [renewal], set(renewal["users"])
        for group in [group for group in groups if not group[1].isdisjoint(users)]:
            groups.remove(group)
            members, users = group[0] + members, group[1] | users
        groups.append((members, users))
    return [members for members, _ in groups]
