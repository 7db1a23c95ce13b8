"""This module is the pytest entry point. It declares the flags, ini keys, markers and fixtures.

Every pytest run loads it, whether or not a test uses a cassette. So it only finds out whether the
plugin is needed, and imports the rest of the package inside the functions that need it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm.runner.collection import collection_of
from pytest_cassette_llm.settings import MARKERS, MODE_FLAGS, TABLE

if TYPE_CHECKING:
    from warnings import WarningMessage

    from pytest_cassette_llm.intercept.remote.server import Server
    from pytest_cassette_llm.recorder.live_cassette import LiveCassette
    from pytest_cassette_llm.runner.hooks import Runner

_INI_KEYS = [row.ini for row in TABLE.values() if row.ini]

# These match pytest's own warnings.
_UNKNOWN_KEY = r"Unknown config option: (\S+)"
_UNKNOWN_MARKER = r"Unknown pytest\.mark\.(\w+)"

_PLUGINS_WITH_A_VCR_FIXTURE = ("recording", "pytest_recording.plugin", "vcr", "cassetter")

# A test with one of these markers uses a cassette. They are ours and the user's drift markers.
_CASSETTE_MARKERS = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llm-cassette", "recording and replay of LLM calls")
    for flag, text in MODE_FLAGS.values():
        dest = re.sub("[-=]", "_", flag.removeprefix("--"))
        group.addoption(flag, dest=dest, action="store_true", help=text)
    # Native TOML has types, and pytest lets a key have several from 9.2 on.
    scalar: Any = "string"
    if pytest.version_tuple >= (9, 2):
        scalar = str | bool | int | float
    for row in TABLE.values():
        if row.flag:
            group.addoption(row.flag, **row.argparse_arguments)
        if row.ini and row.is_list:
            parser.addini(row.ini, row.help, "linelist")
        elif row.ini:
            parser.addini(row.ini, row.help, scalar, default="")


class _OwnModules:
    """This finder loads the package's modules as Python would, ahead of pytest's own finder.

    pytest compiles each module of a plugin afresh, to rewrite its assertions. That takes over half
    a second wherever no result is cached, as in every CI job, and these modules gain nothing by it.
    """

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_ours = name.startswith("pytest_cassette_llm.")
        return PathFinder.find_spec(name, path, target) if is_ours else None


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    finder = _OwnModules()
    sys.meta_path.insert(0, finder)
    early_config.add_cleanup(lambda: _remove_finder(finder))
    # A pytest run that a test has started keeps its own cassettes, and leaves that test's alone.
    joining = sys.modules.get("pytest_cassette_llm.intercept.remote.joining")
    if joining:
        joining.leave()
    # This comes before any conftest, so that a project's own `vcr` fixture wins.
    if not any(map(early_config.pluginmanager.hasplugin, _PLUGINS_WITH_A_VCR_FIXTURE)):
        early_config.pluginmanager.register(_VcrFixture(), "llm-cassette-vcr-fixture")
    if early_config.getini("llm_placeholder_keys"):
        from pytest_cassette_llm.runner.opening import hold_session_placeholders

        hold_session_placeholders(early_config)


def pytest_configure(config: pytest.Config) -> None:
    """Register the markers, and check any settings now, so that a bad one stops the run early."""
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", name + text)
    config.stash[_CASSETTE_MARKERS] = set(MARKERS)

    flags = [value for name, value in vars(config.option).items() if name.startswith("llm_")]
    has_flag = any(value not in (None, False) for value in flags)
    if has_flag or any(config.getini(key) not in ("", []) for key in _INI_KEYS):
        from pytest_cassette_llm.runner.settings import settings_of

        for name, threshold in settings_of(config).drift_markers:
            config.addinivalue_line("markers", f"{name}: token drift threshold of {threshold}")
            config.stash[_CASSETTE_MARKERS].add(name)

    # Whether any test has a cassette is known only after collecting, which must be watched.
    collection_of(config)
    # An xdist controller collects nothing, so it can't tell whether results will come.
    if has_flag or config.getoption("dist", "no") != "no":
        from pytest_cassette_llm.runner.results import results_of

        results_of(config)


def pytest_warning_recorded(warning_message: WarningMessage) -> None:
    """Stop the run if one of our ini keys or markers is misspelled.

    pytest only warns of an unknown name, which would leave a gate off or a test live.
    """
    text = str(warning_message.message)
    key = re.match(_UNKNOWN_KEY, text)
    if key:
        _refuse_if_misspelled(key[1], _INI_KEYS, f"setting {key[1]}")
    marker = re.match(_UNKNOWN_MARKER, text)
    if marker:
        place = f"{warning_message.filename}:{warning_message.lineno}"
        _refuse_if_misspelled(marker[1], MARKERS, f"marker {marker[1]} at {place}")


def pytest_collection_finish(session: pytest.Session) -> None:
    """Start the runner if any test or fixture of this run may use a cassette."""
    users = [item for item in session.items if _uses_a_cassette(item)]
    if users or _has_fixture_cassettes(session):
        _runner(session.config).expect(users)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _uses_a_cassette(item):
        _runner(item.config).start(item)


@pytest.fixture
def llm_cassette(request: pytest.FixtureRequest) -> LiveCassette:
    """Replay this test's LLM calls, or record them under --llm-record. Has their tokens too."""
    return _runner(request.config).cassette(request.node)


class _VcrFixture:
    """This lets a suite that reads `vcr` go on after pytest-recording has been uninstalled."""

    @pytest.fixture
    def vcr(self) -> None:
        """A read-only view of the test's cassette, with vcrpy's names. None if it has none."""
        # The runner puts the view in place of this value, as it does for pytest-recording's.


@pytest.fixture(scope="session")
def llm_server(request: pytest.FixtureRequest) -> Iterator[Server]:
    """Serve the running test's cassette on loopback, for programs that aren't Python."""
    from pytest_cassette_llm.intercept.remote.server import serving
    from pytest_cassette_llm.runner.settings import settings_of

    settings = settings_of(request.config)
    hide_keys = not settings.mode.sends and bool(settings.placeholder_keys)
    with serving(hide_keys=hide_keys) as server:
        yield server


def _remove_finder(finder: _OwnModules) -> None:
    if finder in sys.meta_path:  # A test may have put back an earlier list.
        sys.meta_path.remove(finder)


def _uses_a_cassette(item: pytest.Item) -> bool:
    """Return whether a test asks for a cassette, with a fixture or with a marker."""
    markers = {marker.name for marker in item.iter_markers()}
    fixtures = getattr(item, "fixturenames", ())
    if "llm_cassette" in fixtures or "llm_server" in fixtures:
        return True
    if "vcr" in markers and item.config.getini("llm_observe_vcr"):
        from pytest_cassette_llm.runner.settings import settings_of

        if settings_of(item.config).observe_vcr:
            return True
    return not markers.isdisjoint(item.config.stash[_CASSETTE_MARKERS])


def _has_fixture_cassettes(session: pytest.Session) -> bool:
    """Return whether a fixture's cassette is stored where the collected tests could use it.

    A recorded fixture replays for any test, marked or not, so that no selection of tests makes it
    go live. Every run with no marked test asks this, so it only looks at the names of files.
    """
    config = session.config
    if config.getini("llm_cassette_dir"):
        from pytest_cassette_llm.runner.settings import settings_of

        folders = {settings_of(config).cassette_dir}
    else:
        modules = {item.path for item in session.items}
        parents = {parent for module in modules for parent in module.parents}
        folders = {each / "cassettes" for each in parents if each.is_relative_to(config.rootpath)}
    return any(folder and any(folder.rglob("*fixture.*.llm.json")) for folder in folders)


def _refuse_if_misspelled(name: str, known: Iterable[str], description: str) -> None:
    """Raise a usage error if the name is very like a known one. Any other may be a plugin's."""
    import difflib

    matches = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85)
    if matches:
        raise pytest.UsageError(
            f"There is no {description}. If you meant {matches[0]}, write that."
        )


def _runner(config: pytest.Config) -> Runner:
    from pytest_cassette_llm.runner.hooks import runner_of

    return runner_of(config)
