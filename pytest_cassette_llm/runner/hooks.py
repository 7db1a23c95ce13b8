"""This module holds pytest's hooks for the life of a test with its cassette.

The cassette is opened before the test's first fixture. The checks run after the test's body, and
the cassette is saved after its last fixture. The hooks are registered only when some test of the
run uses a cassette.
"""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept.patches import UnsupportedLibrary
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.between_tests import BetweenTests
from pytest_cassette_llm.runner.cassette_use import CassetteUse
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
from pytest_cassette_llm.runner.opening import is_for_vcr, open_for_test
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.verdicts import failed_checks

_NAME = "llm-cassette-runner"


def runner_of(config: pytest.Config) -> "Runner":
    """Return the run's `Runner`, and register it with pytest if this is the first time."""
    runner = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(runner, Runner):
        runner = Runner(config)
        config.pluginmanager.register(runner, _NAME)
    return runner


class Runner:
    """The pytest plugin that switches cassettes on and off, and fails a test that breaks a rule."""

    def __init__(self, config: pytest.Config) -> None:
        self._results = results_of(config)
        self._fixtures = WideFixtures()
        self._between_tests = BetweenTests(config)
        config.pluginmanager.register(self._between_tests)
        self._item: pytest.Item | None = None
        self._use: CassetteUse | None = None
        self._body_ran = False

    def expect(self, items: list[pytest.Item]) -> None:
        """Note the collected tests that use a cassette, so that their wider fixtures get one."""
        for item in items:
            if not is_for_vcr(item):
                self._fixtures.expect(item)
                self._between_tests.expect(item)

    def start(self, item: pytest.Item) -> CassetteUse:
        """Open the test's cassette and switch it on."""
        self._item, self._body_ran = item, False
        with as_failure():
            use = open_for_test(item)
        use.switch_on()
        self._use = use
        if not is_for_vcr(item):
            self._between_tests.guard(use.session.settings)
        return use

    def cassette(self, item: pytest.Item) -> LiveCassette:
        """Return the value of the fixture. A test that asks for it while it runs starts here."""
        use = self._use or self.start(item)
        return LiveCassette(use.session)

    def _show_as_vcr(self, fixture: pytest.FixtureDef[Any], request: Any) -> object:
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
        self._item = item

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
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
        message = describe_misses(self._sessions(item), swallowed=False)
        if message:
            fail(message)
        if self._use:
            with as_failure():
                failures = failed_checks(item, self._use, self._fixtures.used_by(item))
            if failures:
                self._use.failure = "\n\n".join(failures)
                fail(self._use.failure)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        use = self._use
        if use is None:
            return (yield)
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
                use.finish()
        message = describe_misses([use.session], swallowed=True)
        if message:
            fail(message)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Learn from the reports whether the test passed.

        Under unittest and with subtests, a test that failed still returns normally.
        """
        report = yield
        if not report.passed and hasattr(report, "wasxfail"):
            # pytest shows nothing of an expected failure, so a miss would hide behind it.
            self._note_a_miss(report, item, self._sessions(item), "xfailed")
        elif not report.passed:
            self._explain_failure(report, item, call)
        use = self._use
        if use and not report.passed:
            use.passed = False
        if report.failed:
            self._fixtures.note_failure(item)
        if call.when == "call":
            self._body_ran = True
        if call.when == "teardown":
            self._use = None
            fixtures = self._fixtures.take_finished()
            self._results.attach(report, item, use, fixtures)
            for each in [*fixtures, use] if use else fixtures:
                attach_note(report, note_of_accepting(each.label, each.session, passed=each.passed))
        return report

    def _explain_failure(
        self, report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        """Put a miss or an error of ours at the head of the report, whatever the app raised."""
        error = call.excinfo.value if call.excinfo else None
        if call.when != "teardown":
            sessions = self._sessions(item)
        else:  # A fixture's miss has failed the test already.
            sessions = [self._use.session] if self._use else []
        raised = any(error is miss for session in sessions for miss in session.misses.errors())
        message = describe_misses(sessions, swallowed=not raised)
        if message:
            set_headline(report, item, message)
            self._note_a_miss(report, item, sessions, "missed")
            if self._use:
                self._use.failure = message
        elif isinstance(error, UnsupportedLibrary):
            set_headline(report, item, str(error))
            item.session.shouldfail = "every test with a cassette would fail in the same way"
        elif self._use and isinstance(error, CassetteError):
            set_headline(report, item, str(error))

    def _note_a_miss(
        self, report: pytest.TestReport, item: pytest.Item, sessions: list[Session], fate: Fate
    ) -> None:
        attach_note(report, note_of_miss(item.nodeid, fate, sessions, self._results.prices))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Save the calls of a test that Ctrl-C stopped, since it has had no teardown."""
        use, self._use = self._use, None
        if use:
            use.passed = False
            with contextlib.suppress(CassetteError):
                use.finish()
