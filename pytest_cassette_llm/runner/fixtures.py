"""A fixture wider than a test has a cassette of its own, so tests run alone and in any order."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.store import open_session
from pytest_cassette_llm.runner.failures import as_failure, describe_misses, fail
from pytest_cassette_llm.runner.markers import Plan, plan_for
from pytest_cassette_llm.runner.paths import path_of_fixture
from pytest_cassette_llm.runner.settings import settings_of
from pytest_cassette_llm.runner.uses import Use


class WideFixtures:
    def __init__(self, options: Callable[[Plan], Options]) -> None:
        self.wanted: dict[str, list[pytest.Item]] = {}
        """By a fixture's name, the tests with a cassette that ask for it."""
        self.open: dict[Use, str] = {}
        """Each with its fixture's name."""
        self.finished: list[Use] = []
        self._options = options
        self._ids: dict[str, list[str]] = {}

    def used_by(self, item: pytest.Item) -> list[Use]:
        names = getattr(item, "fixturenames", ())
        return [use for use, name in self.open.items() if name in names]

    def set_up(
        self, fixture: pytest.FixtureDef[Any], request: Any, *, in_a_cassette: bool
    ) -> Generator[None, object, object]:
        """Whichever test comes first: if it was recorded, or a test with a cassette shares it."""
        ids = [each for name in fixture.argnames for each in self._ids.get(name, ())]
        self._ids[fixture.argname] = ids = list(dict.fromkeys([*ids, *_own_id(request)]))
        users = self.wanted.get(fixture.argname, ())
        path = path_of_fixture(request.config, request.node, fixture, ids)
        shared = in_a_cassette or any(request.node in item.listchain() for item in users)
        if not (shared or path.exists()):
            return (yield)
        try:
            with as_failure():
                use = self._open(fixture, request, path)
        except pytest.fail.Exception as error:
            # As pytest does for an error in the fixture itself, or it could not be torn down.
            fixture.cached_result = None, fixture.cache_key(request), (error, error.__traceback__)
            raise
        # Finalizers run last in, first out: these two enclose the fixture's own.
        request.addfinalizer(lambda: self._finish(use))
        use.switch_on()
        try:
            return (yield)
        except BaseException:
            use.passed = False
            raise
        finally:
            use.switch_off()
            request.addfinalizer(lambda: self._tear_down(use))

    def _open(self, fixture: pytest.FixtureDef[Any], request: Any, path: Path) -> Use:
        plan = plan_for(request.node, settings_of(request.config))
        use = Use(f"fixture {fixture.argname}", open_session(path, self._options(plan)), plan)
        self.open[use] = fixture.argname
        return use

    def _tear_down(self, use: Use) -> None:
        if use.session.misses:  # they have failed the tests already
            use.passed = False
            use.session.misses.clear()
        use.switch_on()

    def _finish(self, use: Use) -> None:
        del self.open[use]
        self.finished.append(use)
        try:
            use.finish()
        except CassetteError as error:
            fail(str(error))
        if message := describe_misses([use.session], swallowed=False):
            fail(message)


def _own_id(request: Any) -> list[str]:
    if not hasattr(request, "param"):
        return []
    plain = isinstance(request.param, str | int | float | None)
    return [str(request.param) if plain else f"{request.fixturename}{request.param_index}"]
