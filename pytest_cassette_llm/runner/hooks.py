"""pytest's hooks for the life of a test with its cassette.

The cassette is opened before the test's first fixture. The checks run after the test's body, and
the cassette is saved after its last fixture. The hooks are registered only when some test of the
run uses a cassette.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept.patches import UnsupportedLibrary
from pytest_cassette_llm.intercept.remote import server
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner import plugin_of
from pytest_cassette_llm.runner.barriers import barriers_of
from pytest_cassette_llm.runner.fixtures import WideFixtures
from pytest_cassette_llm.runner.misses import (
    Fate,
    as_failure,
    attach_note,
    describe_misses,
    fail,
    note_of_accepting,
    note_of_miss,
    set_headline,
)
from pytest_cassette_llm.runner.notices import contained, warn_in_summary
from pytest_cassette_llm.runner.opening import (
    has_a_recording,
    is_for_vcr,
    open_for_test,
    warn_of_strays,
)
from pytest_cassette_llm.runner.renewals import renewals_of
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import settings_of
from pytest_cassette_llm.runner.verdicts import failed_checks

if TYPE_CHECKING:
    from _pytest.fixtures import SubRequest

_NAME = "llm-cassette-runner"


def runner_of(config: pytest.Config) -> Runner:
    return plugin_of(config, _NAME, Runner)


class Runner:
    """The pytest plugin that switches cassettes on and off, and fails a test that breaks a rule."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._results = results_of(config)
        self._fixtures = WideFixtures(config)
        self._barriers = barriers_of(config, config.option)
        self._is_worker = hasattr(config, "workerinput")
        self._faults: list[str] = []
        self._failed: set[pytest.Item] = set()
        self._item: pytest.Item | None = None
        self._use: CassetteUse | None = None
        self._body_ran = False
        self._was_skipped = False

    def expect(self, items: list[pytest.Item]) -> None:
        """Note the collected tests that use a cassette, so that their wider fixtures get one."""
        for item in items:
            if not is_for_vcr(item):
                self._fixtures.expect(item)
                self._barriers.expect(item)

    def start(self, item: pytest.Item) -> CassetteUse:
        """Open the test's cassette and switch it on."""
        self._close_as_failed()  # Some plugins rerun a test without reporting its teardown.
        self._item, self._body_ran = item, False
        is_a_rerun = item in self._failed
        self._failed.discard(item)
        with as_failure():
            use = open_for_test(item, is_a_rerun=is_a_rerun)
        if not use.session.stored.foreign:
            self._barriers.guard()
        use.switch_on()
        self._use = use
        if use.session.settings.budget:
            from pytest_cassette_llm.runner.budgets import Spending

            self._fixtures.spending = Spending(use)
            for fixture in self._fixtures.all_open():
                self._fixtures.spending.watch(fixture)
        return use

    def cassette(self, item: pytest.Item) -> LiveCassette:
        """Return the value of the fixture. A test that asks for it while it runs starts here."""
        use = self._use or self.start(item)
        return LiveCassette(use.session)

    def _show_as_vcr(self, fixture: pytest.FixtureDef[Any], request: SubRequest) -> object:
        """Give the `vcr` fixture a view of our cassette, where vcrpy's plugin gives `None`."""
        if self._use is None or self._use.session.stored.foreign:
            return None
        from pytest_cassette_llm.runner.vcr_view import VcrView

        view = VcrView(self._use.session)
        fixture.cached_result = view, fixture.cache_key(request), None
        return view

    def _sessions(self, item: pytest.Item) -> list[Session]:
        """Return the sessions whose misses fail this test: its wider fixtures', and its own."""
        uses = self._fixtures.used_by(item)
        if self._use:
            uses.append(self._use)
        return [use.session for use in uses]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._was_skipped = item, False

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: SubRequest
    ) -> Generator[None, object, object]:
        if request.scope == "function" or self._item is None:
            value = yield
            if fixturedef.argname == "vcr" and value is None:
                value = self._show_as_vcr(fixturedef, request)
            return value
        in_a_cassette = self._use is not None and not self._use.session.stored.foreign
        set_up = self._fixtures.set_up(fixturedef, request, self._item, in_a_cassette=in_a_cassette)
        return (yield from set_up)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        """Apply the checks. Failing here works with xfail, unittest, subtests and reruns."""
        result = yield
        server.settle()
        message = describe_misses(self._sessions(item), swallowed=False)
        if message:
            fail(message)
        if self._use:
            spending = self._fixtures.spending
            with as_failure():
                failures = failed_checks(self._use, self._fixtures.used_by(item))
                failures += filter(None, [spending.check_so_far()] if spending else [])
            if failures:
                self._use.failure = "\n\n".join(failures)
                fail(self._use.failure)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        # This is asked first, since the teardown may close the wider fixtures.
        is_provisional = self._fixtures.rests_on_new_answers(item)
        use = self._use
        if use is None:
            return (yield)
        use.session.saver.is_provisional = is_provisional
        if use.session.misses or not self._body_ran:
            use.passed = False
        use.session.misses.clear()  # They have failed the test already.
        try:
            result = yield
        except BaseException:
            use.passed = False
            raise
        finally:
            with as_failure():
                over_budget = self._close(use)
        warn_of_strays(item)
        message = describe_misses([use.session], swallowed=True) or over_budget
        if message:
            fail(message)
        return result

    def _close(self, use: CassetteUse) -> str | None:
        """Save a test's cassette, and return the message if it has gone over its budget."""
        spending, self._fixtures.spending = self._fixtures.spending, None
        try:
            if not (spending and use.passed):
                return None
            use.stop()
            use.passed = False  # It stays so if the check itself goes wrong.
            use.failure = spending.check()
            use.passed = use.failure is None
            return use.failure
        finally:
            use.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Learn from the reports whether the test passed.

        Under unittest and with subtests, a test that failed still returns normally.
        """
        report = yield
        if self._is_worker:
            vars(report)["llm_cassette_in_use"] = True  # `plugin.py` says why.
        if not report.passed:
            self._note_trouble(report, item, call)
        if call.when == "call":
            self._body_ran = True
        if call.when == "teardown":
            self._end_test(report, item)
        return report

    def _note_trouble(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        if hasattr(report, "wasxfail"):
            # pytest shows nothing of an expected failure, so a miss would hide behind it.
            self._note_a_miss(report, item, self._sessions(item), "xfailed")
        else:
            self._explain_failure(report, item, call)
            self._was_skipped = report.skipped
        if self._use:
            self._use.passed = False
        if report.failed:
            self._failed.add(item)
            self._fixtures.note_failure(item)

    def _end_test(self, report: pytest.TestReport, item: pytest.Item) -> None:
        use, self._use = self._use, None
        if self._settings.mode.records:
            renewals_of(self._config).end_test(item.nodeid, use, self._obstacle(item))
        fixtures = self._fixtures.take_finished()
        self._results.attach(report, item, use, fixtures)
        if self._settings.mode.accepts:
            with contained(self._faults, "listing the accepted changes"):
                for ended in [*fixtures, use] if use else fixtures:
                    note = note_of_accepting(ended.label, ended.session, passed=ended.passed)
                    attach_note(report, note)

    def _obstacle(self, item: pytest.Item) -> str | None:
        """Return why a finished test needs the old answers of its fixtures, if it does."""
        if item in self._failed:
            return "failed"
        if self._was_skipped and has_a_recording(item):
            return "was skipped, and has a recording that rests on them (run it, or delete that)"
        return None

    def _explain_failure(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        """Put a miss or an error of ours at the head of the report, whatever the app raised."""
        error = call.excinfo.value if call.excinfo else None
        if call.when != "teardown":
            sessions = self._sessions(item)
        else:  # A fixture's miss has failed the test already.
            sessions = [self._use.session] if self._use else []
        if any(session.misses for session in sessions):
            report.outcome = "failed"  # Even a skip, and even if wording the miss goes wrong.
            with contained(self._faults, "describing a miss"):
                raised = any(error in session.misses.errors() for session in sessions)
                message = describe_misses(sessions, swallowed=not raised)
                assert message
                set_headline(report, item, message)
                if self._use:
                    self._use.failure = message
            self._note_a_miss(report, item, sessions, "missed")
        elif isinstance(error, UnsupportedLibrary):
            set_headline(report, item, str(error))
            item.session.shouldfail = "every test with a cassette would fail in the same way"
        elif self._use and isinstance(error, CassetteError):
            set_headline(report, item, str(error))

    def _note_a_miss(
        self, report: pytest.TestReport, item: pytest.Item, sessions: list[Session], fate: Fate
    ) -> None:
        with contained(self._faults, "working out the cause of a miss"):
            attach_note(report, note_of_miss(item.nodeid, fate, sessions, self._results.prices))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        with contained(self._faults, "saving the calls of an interrupted test"):
            self._close_as_failed()
        for fault in dict.fromkeys(self._faults):
            warn_in_summary(self._config, fault)

    def _close_as_failed(self) -> None:
        """Save the calls of a test that has had no teardown, as after Ctrl-C."""
        use, self._use, self._fixtures.spending = self._use, None, None
        if use:
            use.passed = False
            with contextlib.suppress(CassetteError):
                use.close()
