"""This module gives a class, module, package or session fixture a cassette of its own.

Such a fixture runs inside whichever test needs it first. If its calls went to that test's
cassette, the tests could not be run alone or in another order.
"""

from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.failures import as_failure, describe_misses, fail
from pytest_cassette_llm.runner.markers import Plan, plan_for
from pytest_cassette_llm.runner.paths import path_of_fixture
from pytest_cassette_llm.runner.settings import settings_of


class WideFixtures:
    """The fixtures that are wider than one test, and the cassettes that they have open."""

    def __init__(self) -> None:
        self._users: dict[str, list[pytest.Item]] = {}
        self._open: dict[CassetteUse, str] = {}
        self._finished: list[CassetteUse] = []
        self._ids: dict[str, list[str]] = {}

    def expect(self, item: pytest.Item) -> None:
        """Note that a test with a cassette will ask for its fixtures."""
        for name in getattr(item, "fixturenames", ()):
            self._users.setdefault(name, []).append(item)

    def used_by(self, item: pytest.Item) -> list[CassetteUse]:
        """Return the open cassettes of the fixtures that this test asks for."""
        names = getattr(item, "fixturenames", ())
        return [use for use, name in self._open.items() if name in names]

    def take_finished(self) -> list[CassetteUse]:
        """Return the fixtures that have been torn down since this was last asked."""
        finished, self._finished = self._finished, []
        return finished

    def set_up(
        self,
        fixture: pytest.FixtureDef[Any],
        request: Any,
        options: Callable[[Plan], Options],
        *,
        in_a_cassette: bool,
    ) -> Generator[None, object, object]:
        """Wrap a fixture's set-up, and later its teardown, in its cassette.

        A fixture has a cassette if it was recorded, or if a test with a cassette uses it. So it
        doesn't matter which test comes first.
        """
        ids = self._parameter_ids(fixture, request)
        path = path_of_fixture(request.config, request.node, fixture, ids)
        users = self._users.get(fixture.argname, ())
        wanted = in_a_cassette or any(request.node in item.listchain() for item in users)
        if not (wanted or path.exists()):
            return (yield)
        try:
            with as_failure():
                plan = plan_for(request.node, settings_of(request.config))
                session = Session.open(path, options(plan))
        except pytest.fail.Exception as error:
            # pytest does this for an error in the fixture itself, and can't tear it down without.
            fixture.cached_result = None, fixture.cache_key(request), (error, error.__traceback__)
            raise
        use = CassetteUse(f"fixture {fixture.argname}", session, plan)
        self._open[use] = fixture.argname
        # Finalizers run last in, first out, so these two enclose the fixture's own.
        request.addfinalizer(lambda: self._after_teardown(use))
        use.switch_on()
        try:
            return (yield)
        except BaseException:
            use.passed = False
            raise
        finally:
            use.switch_off()
            request.addfinalizer(lambda: self._before_teardown(use))

    def _parameter_ids(self, fixture: pytest.FixtureDef[Any], request: Any) -> list[str]:
        """Return the ids of the fixture's parameter and of those of the fixtures that it uses."""
        ids = [each for name in fixture.argnames for each in self._ids.get(name, ())]
        if hasattr(request, "param"):
            ids.append(_parameter_id(request))
        self._ids[fixture.argname] = list(dict.fromkeys(ids))
        return self._ids[fixture.argname]

    def _before_teardown(self, use: CassetteUse) -> None:
        if use.session.misses:  # They have failed the tests already.
            use.passed = False
            use.session.misses.clear()
        use.switch_on()

    def _after_teardown(self, use: CassetteUse) -> None:
        del self._open[use]
        self._finished.append(use)
        with as_failure():
            use.finish()
        message = describe_misses([use.session], swallowed=False)
        if message:
            fail(message)


def _parameter_id(request: Any) -> str:
    if isinstance(request.param, str | int | float | None):
        return str(request.param)
    return f"{request.fixturename}{request.param_index}"
