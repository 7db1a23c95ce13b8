"""This module gives a class, module, package or session fixture a cassette of its own.

Such a fixture runs inside whichever test needs it first. If its calls went to that test's
cassette, the tests could not be run alone or in another order.

The tests' own recordings may rest on what the fixture was told. So a run records a fixture only
once, however many workers set it up, and replaces its answers only if all its tests pass on them.
"""

import contextlib
import time
import warnings
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.cassette.storage import locked, path_to_show
from pytest_cassette_llm.recorder.save import afresh_if_stale, read_for
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner import paths
from pytest_cassette_llm.runner.cassette_use import CassetteUse
from pytest_cassette_llm.runner.misses import as_failure, describe_misses, fail
from pytest_cassette_llm.runner.opening import session_settings
from pytest_cassette_llm.runner.owners import Place
from pytest_cassette_llm.runner.paths import path_of_fixture
from pytest_cassette_llm.runner.renames import Neighbours
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.settings import Mode, Settings


class WideFixtures:
    """The fixtures that are wider than one test, and the cassettes that they have open."""

    def __init__(self) -> None:
        self._users: dict[str, list[pytest.Item]] = {}
        self._open: dict[CassetteUse, str] = {}
        self._finished: list[CassetteUse] = []
        self._parameters: dict[str, dict[str, paths.Parameter]] = {}

    def expect(self, item: pytest.Item) -> None:
        """Note that a test with a cassette will ask for its fixtures."""
        for name in getattr(item, "fixturenames", ()):
            self._users.setdefault(name, []).append(item)

    def used_by(self, item: pytest.Item) -> list[CassetteUse]:
        """Return the open cassettes of the fixtures that this test asks for."""
        names = getattr(item, "fixturenames", ())
        return [use for use, name in self._open.items() if name in names]

    def note_failure(self, item: pytest.Item) -> None:
        """Keep the old answers of the fixtures that a failed test used, since it needs them."""
        for use in self.used_by(item):
            settings = use.session.settings
            if settings.mode in (Mode.ALL, Mode.ACCEPT) and use.session.stored.exchanges:
                use.passed = False

    def take_finished(self) -> list[CassetteUse]:
        """Return the fixtures that have been torn down since this was last asked."""
        finished, self._finished = self._finished, []
        return finished

    def set_up(
        self,
        fixture: pytest.FixtureDef[Any],
        request: Any,
        item: pytest.Item,
        *,
        in_a_cassette: bool,
    ) -> Generator[None, object, object]:
        """Wrap a fixture's set-up, and later its teardown, in its cassette.

        A fixture has a cassette if it was recorded, or if a test with a cassette uses it. So it
        doesn't matter which test comes first.
        """
        path, former_path = self._paths(fixture, request)
        users = self._users.get(fixture.argname, ())
        wanted = in_a_cassette or any(request.node in item.listchain() for item in users)
        if not (wanted or path.exists() or former_path.exists()):
            return (yield)
        with contextlib.ExitStack() as stack:
            try:
                with as_failure():
                    chosen = session_settings(request.node, item)
                    if chosen.mode.records and hasattr(request.config, "workerinput"):
                        # The other workers wait here, and then replay what this one has saved.
                        stack.enter_context(locked(path))
                    session = self._open_session(request, chosen, path, former_path)
            except pytest.fail.Exception as error:
                # pytest does this for an error in the fixture, and can't tear it down without.
                key = fixture.cache_key(request)
                fixture.cached_result = None, key, (error, error.__traceback__)
                raise
            use = CassetteUse(f"fixture {fixture.argname}", session)
            return (yield from self._set_up_in(use, request))

    def _set_up_in(self, use: CassetteUse, request: Any) -> Generator[None, object, object]:
        self._open[use] = request.fixturename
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
            use.save_so_far()

    def _paths(self, fixture: pytest.FixtureDef[Any], request: Any) -> tuple[Path, Path]:
        """Return the fixture's file, and the one in which format 1 kept the same calls."""
        parameters: dict[str, paths.Parameter] = {}
        for name in fixture.argnames:
            parameters |= self._parameters.get(name, {})
        if hasattr(request, "param"):
            parameters[fixture.argname] = paths.parameter_of(fixture, request)
        self._parameters[fixture.argname] = parameters
        ids, former_ids = paths.ids_of(parameters)
        config, node = request.config, request.node
        path = path_of_fixture(config, node, fixture, ids)
        return path, path_of_fixture(config, node, fixture, former_ids)

    def _open_session(
        self, request: Any, settings: Settings, path: Path, former_path: Path
    ) -> Session:
        source = path
        if not path.exists() and former_path.exists():
            source = former_path
            note_opened(source)
        stored = read_for(source, settings.mode)
        settings = afresh_if_stale(settings, stored)
        if settings.mode is Mode.ALL and source.exists() and not self._may_replace(source, request):
            settings = replace(settings, mode=Mode.RECORD)
            stored = read_for(source, settings.mode)  # This mode can't do without a damaged file.
        neighbours = Neighbours(request._pyfuncitem, Place(str(path), None), is_a_fixture=True)
        return Session(path, settings, stored, neighbours)

    def _may_replace(self, path: Path, request: Any) -> bool:
        """Return whether `--llm-record=all` records this fixture afresh."""
        results = results_of(request.config)
        if results.began <= path.stat().st_mtime <= time.time():
            return False  # It has done so already, in this process or another.
        collection = results.collection
        if collection and collection.leaves_out_a_user(request.node, request.fixturename):
            warnings.warn(
                f"{path_to_show(path)} was not recorded afresh, since tests outside this run may "
                "rest on its answers. Run all the tests that use the fixture, or delete the file.",
                stacklevel=1,
            )
            return False
        return True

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
