"""A cassette of its own for each class, module, package or session fixture.

Such a fixture runs inside whichever test needs it first. If its calls went to that test's
cassette, the tests could not be run alone or in another order.

The tests' own recordings may rest on what the fixture was told. So a run records a fixture only
once, however many workers set it up, and only if it has all the tests that use it. `renewals.py`
says when the new answers take effect.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_files, real_now
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.model import Contents, own_calls
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.cassette.storage import locked, path_to_show
from pytest_cassette_llm.cassette.variables.undeclared import undeclared_variables
from pytest_cassette_llm.intercept.use_cassette import CassetteUse
from pytest_cassette_llm.recorder.save import afresh_if_stale, read_for
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner import paths
from pytest_cassette_llm.runner.collection import collection_of
from pytest_cassette_llm.runner.misses import as_failure, describe_misses, fail
from pytest_cassette_llm.runner.opening import session_settings
from pytest_cassette_llm.runner.owners import Location
from pytest_cassette_llm.runner.renames import ProjectCassettes
from pytest_cassette_llm.runner.renewals import renewals_of
from pytest_cassette_llm.runner.results import results_of
from pytest_cassette_llm.runner.settings import settings_for
from pytest_cassette_llm.settings import Mode, Settings

if TYPE_CHECKING:
    from _pytest.fixtures import SubRequest

    from pytest_cassette_llm.cassette.variables.variable import Variable
    from pytest_cassette_llm.runner.budgets import Spending


class WideFixtures:
    """The fixtures that are wider than one test, and the cassettes that they have open."""

    def __init__(self, config: pytest.Config) -> None:
        self.spending: Spending | None = None  # That of the running test, if it has a budget.
        self._config = config
        self._users: dict[str, list[pytest.Item]] = {}
        self._open: dict[CassetteUse, str] = {}
        self._finished: list[CassetteUse] = []
        self._parameters: dict[str, dict[str, paths.Parameter]] = {}

    def expect(self, item: pytest.Item) -> None:
        """Note that a test with a cassette will ask for its fixtures."""
        for name in getattr(item, "fixturenames", ()):
            self._users.setdefault(name, []).append(item)

    def all_open(self) -> list[CassetteUse]:
        return list(self._open)

    def used_by(self, item: pytest.Item) -> list[CassetteUse]:
        """Return the open cassettes of the fixtures that a running test has asked for."""
        if not self._open:
            return []
        # Only the request knows of the fixtures that were asked for with `getfixturevalue`.
        names = getattr(getattr(item, "_request", None) or item, "fixturenames", ())
        return [use for use, name in self._open.items() if name in names]

    def note_failure(self, item: pytest.Item) -> None:
        """Keep the old requests of a failed test's fixtures, whose accepted answers may be why."""
        for use in self.used_by(item):
            if use.session.settings.mode.accepts and use.session.stored.exchanges:
                use.passed = False

    def rests_on_new_answers(self, item: pytest.Item) -> bool:
        """Return whether a test uses a fixture that this run renews, and note that it does."""
        uses = [use for use in self.used_by(item) if use.session.saver.is_provisional]
        renewed = [use for use in uses if renewals_of(self._config).is_renewed(use)]
        for use in renewed:
            renewals_of(self._config).add_user(use, item.nodeid)
        return bool(renewed)

    def take_finished(self) -> list[CassetteUse]:
        """Return the fixtures that have been torn down since this was last asked."""
        finished, self._finished = self._finished, []
        return finished

    def set_up(
        self,
        fixture: pytest.FixtureDef[Any],
        request: SubRequest,
        item: pytest.Item,
        *,
        in_a_cassette: bool,
    ) -> Generator[None, object, object]:
        """Wrap a fixture's set-up, and later its teardown, in its cassette.

        A fixture has a cassette if it was recorded, or if a test with a cassette uses it. So it
        doesn't matter which test comes first.
        """
        variables = functools.partial(_variables_of_users, request, item)
        path, former_path = self._paths(fixture, request, variables)
        users = self._users.get(fixture.argname, ())
        wanted = in_a_cassette or any(request.node in user.listchain() for user in users)
        with real_files():
            wanted = wanted or path.exists() or former_path.exists()
        if not wanted:
            return (yield)
        with contextlib.ExitStack() as stack:
            try:
                with as_failure():
                    settings = replace(session_settings(request.node, item), variables=variables())
                    if settings.mode.records and hasattr(self._config, "workerinput"):
                        # The other workers wait here, and then replay what this one has saved.
                        stack.enter_context(locked(path))
                    settings, stored = self._read(fixture, request, settings, path, former_path)
                    more = undeclared_variables(stored, settings.variables, settings.presets)
                    settings = replace(settings, variables=(*settings.variables, *more))
                    neighbours = ProjectCassettes(
                        item, Location(str(path), None), is_a_fixture=True
                    )
                    session = Session(path, settings, stored, neighbours)
            except pytest.fail.Exception as error:
                # pytest does this for an error in the fixture, and can't tear it down without.
                key = fixture.cache_key(request)
                fixture.cached_result = None, key, (error, error.__traceback__)
                raise
            use = CassetteUse(f"fixture {fixture.argname}", session)
            return (yield from self._set_up_in(use, request, item))

    def _set_up_in(
        self, use: CassetteUse, request: SubRequest, item: pytest.Item
    ) -> Generator[None, object, object]:
        self._open[use] = str(request.fixturename)
        # Finalizers run last in, first out, so these two enclose the fixture's own.
        request.addfinalizer(lambda: self._after_teardown(use, request, item))
        use.switch_on()
        try:
            return (yield)
        except BaseException:
            use.passed = False
            raise
        finally:
            use.switch_off()
            request.addfinalizer(lambda: self._before_teardown(use))
            if self.spending:
                self.spending.watch(use)
            saver = use.session.saver
            saver.is_provisional = self.rests_on_new_answers(item)
            if use.passed and saver.renews_answers:
                saver.is_provisional = True
                self._begin_renewal(use, request, item)
            use.save_so_far()

    def _begin_renewal(self, use: CassetteUse, request: SubRequest, item: pytest.Item) -> None:
        users = _possible_users(request.node, str(request.fixturename))
        renewals_of(self._config).begin(use, [user.nodeid for user in [item, *users]])

    def _paths(
        self,
        fixture: pytest.FixtureDef[Any],
        request: SubRequest,
        variables: Callable[[], Iterable[Variable]],
    ) -> tuple[Path, Path]:
        """Return the fixture's file, and the one in which format 1 kept the same calls."""
        parameters: dict[str, paths.Parameter] = {}
        for name in fixture.argnames:
            parameters |= self._parameters.get(name, {})
        if hasattr(request, "param"):
            parameters[fixture.argname] = paths.parameter_of(fixture, request)
        self._parameters[fixture.argname] = parameters
        ids, former_ids = paths.ids_of(parameters)
        path = paths.path_of_fixture(self._config, request.node, fixture, ids, variables)
        if former_ids == ids:
            return path, path
        return path, paths.path_of_fixture(
            self._config, request.node, fixture, former_ids, variables
        )

    def _read(
        self,
        fixture: pytest.FixtureDef[Any],
        request: SubRequest,
        settings: Settings,
        path: Path,
        former_path: Path,
    ) -> tuple[Settings, Contents]:
        """Return the settings and the recordings that the fixture starts with."""
        source = path
        if not path.exists() and former_path.exists():
            source = former_path
            note_opened(source)
        stored = read_for(source, settings.mode)
        settings = afresh_if_stale(settings, stored, whole=True)
        has_set_aside = any(call.set_aside for call in stored.exchanges)
        would_renew = settings.mode is Mode.ALL or (settings.mode.records and has_set_aside)
        if not (would_renew and source.exists()):
            return settings, stored
        leaves_out_a_user = _leaves_out_a_user(request.node, fixture)
        # It may have been recorded in this run already, in this process or another.
        is_fresh = (
            results_of(self._config).began <= source.stat().st_mtime <= real_now().timestamp()
        )
        if settings.mode is Mode.ALL and not (is_fresh or leaves_out_a_user):
            return settings, stored
        # These modes can't do without a damaged file, and only a whole run may resolve a conflict.
        stored = read_for(source, Mode.REPLAY if leaves_out_a_user else Mode.RECORD)
        if leaves_out_a_user:
            stored = replace(stored, exchanges=own_calls(stored.exchanges, None))
            if not is_fresh:
                warnings.warn(
                    f"{path_to_show(source)} was not recorded afresh, since tests outside this run "
                    "may rest on its answers. Run all the tests that use the fixture, or delete "
                    "the file.",
                    stacklevel=1,
                )
        return replace(settings, mode=Mode.RECORD, renews_stale=False), stored

    def _before_teardown(self, use: CassetteUse) -> None:
        if self.spending:
            self.spending.unwatch(use)
        if use.session.misses:  # They have failed the tests already.
            use.passed = False
            use.session.misses.clear()
        use.switch_on()

    def _after_teardown(self, use: CassetteUse, request: SubRequest, item: pytest.Item) -> None:
        del self._open[use]
        self._finished.append(use)
        with as_failure():
            use.close()
        if use.session.saver.is_provisional:
            renewals = renewals_of(self._config)
            if use.session.saver.awaits_effect and not renewals.is_renewed(use):
                self._begin_renewal(use, request, item)  # Only its teardown had new calls.
            if renewals.is_renewed(use):
                renewals.end_fixture(use)
        message = describe_misses([use.session], swallowed=False)
        if message:
            fail(message)


def _variables_of_users(request: SubRequest, item: pytest.Item) -> tuple[Variable, ...]:
    """Return the variables of a fixture: those of its scope, and of each test that uses it."""
    users = collection_of(item.config).users_of(request.node, str(request.fixturename))
    variables: dict[Variable, None] = {}
    for node in request.node, *users, item:
        with contextlib.suppress(CassetteError):  # The test reports it, if it runs.
            variables |= dict.fromkeys(settings_for(node).variables)
    return tuple(variables)


def _possible_users(scope: pytest.Collector, fixture: str) -> list[pytest.Item]:
    """Return the tests that ask for a fixture, and those that may do so with `getfixturevalue`."""
    collection = collection_of(scope.config)
    with_a_request = collection.users_of(scope, "request")
    quoted = re.compile(f"['\"]{re.escape(fixture)}['\"]".encode())
    with real_files():
        modules = {item.path for item in with_a_request}
        naming_it = {
            path for path in modules if path.is_file() and quoted.search(path.read_bytes())
        }
    users = collection.users_of(scope, fixture)
    return users + [item for item in with_a_request if item.path in naming_it]


def _leaves_out_a_user(scope: pytest.Collector, fixture: pytest.FixtureDef[Any]) -> bool:
    """Return whether a test in `scope` that may use the fixture is not part of this run."""
    collection = collection_of(scope.config)
    running = {id(item) for item in scope.session.items}
    if any(id(item) not in running for item in _possible_users(scope, fixture.argname)):
        return True
    if not isinstance(scope, pytest.Session):
        return not collection.tests_in(scope).complete
    is_whole = {
        module.path: collection.tests_in(module).complete for module in collection.modules()
    }
    source = paths.defining_module(scope.config, fixture)
    if source in is_whole:
        return not is_whole[source]
    reach = source.parent if source.name == "conftest.py" else scope.config.rootpath
    return not all(is_whole.get(module) for module in _recorded_modules(scope.config, reach))


def _recorded_modules(config: pytest.Config, folder: Path) -> Iterator[Path]:
    """Yield the test modules below `folder` that have cassettes."""
    skipped, tests = config.getini("norecursedirs"), config.getini("python_files")
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not any(map(Path(name).match, skipped))]
        for module in (Path(parent, name) for name in files):
            if any(map(module.match, tests)) and any(
                paths.folder_of(config, module).glob(f"*{SUFFIX}")
            ):
                yield module
