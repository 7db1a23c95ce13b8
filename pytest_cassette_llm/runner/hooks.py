"""A test's life with its cassette. Registered only when some test uses one."""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.failures import as_failure, describe_misses, fail, headline
from pytest_cassette_llm.runner.fixtures import WideFixtures
from pytest_cassette_llm.runner.markers import Plan, plan_for
from pytest_cassette_llm.runner.paths import path_of_test
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import settings_of
from pytest_cassette_llm.runner.uses import Use, is_for_vcr, open_for_test, options_for
from pytest_cassette_llm.runner.verdicts import verdicts

_NAME = "llm-cassette-runner"


def runner_of(config: pytest.Config) -> "Runner":
    runner = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(runner, Runner):
        config.pluginmanager.register(runner := Runner(config), _NAME)
    return runner


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self._settings = settings_of(config)
        self._results = results_of(config)
        self._fixtures = WideFixtures(self._options)
        self._item: pytest.Item | None = None
        self._use: Use | None = None
        self._ran = False

    def expect(self, items: list[pytest.Item]) -> None:
        for item in items:
            for name in () if is_for_vcr(item) else getattr(item, "fixturenames", ()):
                self._fixtures.wanted.setdefault(name, []).append(item)

    def start(self, item: pytest.Item) -> Use:
        """Before the test's first fixture."""
        self._item, self._ran = item, False
        with as_failure():
            plan = plan_for(item, self._settings)
            use = open_for_test(item, path_of_test(item, plan.name), plan, self._options(plan))
        use.switch_on()
        self._use = use
        return use

    def cassette(self, item: pytest.Item) -> LiveCassette:
        return LiveCassette((self._use or self.start(item)).session, self._settings.rates)

    def _options(self, plan: Plan) -> Options:
        assert self._item
        return options_for(self._item, plan)

    def _sessions(self, item: pytest.Item) -> list[Session]:
        uses = [*self._fixtures.used_by(item), *filter(None, [self._use])]
        return [use.session for use in uses]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if request.scope == "function":
            return (yield)
        ours = bool(self._use and not self._use.session.contents.foreign)
        return (yield from self._fixtures.set_up(fixturedef, request, in_a_cassette=ours))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        """Raising here gives FAILED, and works with xfail, unittest, subtests and reruns."""
        result = yield
        if message := describe_misses(self._sessions(item), swallowed=False):
            fail(message)
        if self._use:
            with as_failure():
                failures = verdicts(item, self._use, self._fixtures.used_by(item))
            if failures:
                fail("\n\n".join(failures))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        if not (use := self._use):
            return (yield)
        use.passed &= self._ran and not use.session.misses
        use.session.misses.clear()  # they have failed the test already
        try:
            result = yield
        except BaseException:
            use.passed = False
            raise
        finally:
            with as_failure():
                use.finish()
        if message := describe_misses([use.session], swallowed=True):
            fail(message)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A normal return from the call is no pass under unittest or with subtests: reports are."""
        report = yield
        use, error = self._use, call.excinfo and call.excinfo.value
        if not report.passed and not hasattr(report, "wasxfail"):
            sessions = self._sessions(item)
            if call.when == "teardown":
                sessions = [use.session] if use else []
            raised = any(error is miss for session in sessions for miss in session.misses)
            if message := describe_misses(sessions, swallowed=not raised):
                headline(report, item, message)
            elif use and isinstance(error, CassetteError):
                headline(report, item, str(error))
        if use:
            use.passed &= report.passed
            self._ran |= call.when == "call"
        if call.when == "teardown":
            finished, self._fixtures.finished, self._use = self._fixtures.finished, [], None
            self._results.attach(report, item, use, finished)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """After Ctrl-C the running test has had no teardown, and its calls were paid for."""
        if use := self._use:
            use.passed, self._use = False, None
            with contextlib.suppress(CassetteError):
                use.finish()
