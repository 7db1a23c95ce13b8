"""The pytest entry point, which declares the flags, ini keys, markers and fixtures.

Every pytest run loads it, whether or not a test uses a cassette. So it only finds out whether the
plugin is needed, and imports the rest of the package inside the functions that need it.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any, NoReturn, cast

import pytest

if TYPE_CHECKING:
    from warnings import WarningMessage

    from pytest_cassette_llm.intercept.remote.server import Server
    from pytest_cassette_llm.recorder.live_cassette import LiveCassette
    from pytest_cassette_llm.runner.hooks import Runner
    from pytest_cassette_llm.settings import Settings


class _OwnModules(contextlib.AbstractContextManager[None]):
    """A finder that loads the package's modules as Python would, ahead of pytest's own finder.

    pytest compiles each module of a plugin afresh, to rewrite its assertions. That takes over half
    a second wherever no result is cached, as in every CI job, and these modules gain nothing by it.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        is_ours = name.startswith("pytest_cassette_llm.")
        return PathFinder.find_spec(name, path) if is_ours else None

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        if self in sys.meta_path:  # A test may have put back an earlier list.
            sys.meta_path.remove(self)


with _OwnModules():
    from pytest_cassette_llm._errors import CassetteError, CassetteMiss
    from pytest_cassette_llm.runner import has_a_vcr_plugin
    from pytest_cassette_llm.runner.collection import collection_of
    from pytest_cassette_llm.settings import MARKERS, MODE_FLAGS, TABLE, dest_of

_INI_KEYS = [row.ini for row in TABLE.values() if row.ini]
_FLAGS = [flag for flag, _ in MODE_FLAGS.values()] + [
    row.flag for row in TABLE.values() if row.flag
]

# These match pytest's own warnings.
_UNKNOWN_KEY = r"Unknown config option: (\S+)"
_UNKNOWN_MARKER = r"Unknown pytest\.mark\.(\w+)"

# The markers that decide whether a test has a cassette: ours, and the user's drift markers.
_MARKERS = pytest.StashKey[set[str]]()
# The run's settings, if any is set.
_SETTINGS: pytest.StashKey[Settings] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llm-cassette", "recording and replay of LLM calls")
    for flag, text in MODE_FLAGS.values():
        group.addoption(flag, dest=dest_of(flag), action="store_true", help=text)
    # Native TOML has types, and pytest lets a key have several from 9.2 on.
    scalar: Any = str | bool | int | float if pytest.version_tuple >= (9, 2) else "string"
    for row in TABLE.values():
        if row.flag:
            group.addoption(row.flag, **row.argparse_arguments)
        if row.ini and row.is_list:
            parser.addini(row.ini, row.help, "linelist")
        elif row.ini:
            parser.addini(row.ini, row.help, scalar, default="")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    finder = contextlib.ExitStack()
    finder.enter_context(_OwnModules())
    early_config.add_cleanup(finder.close)
    # A pytest run that a test has started keeps its own cassettes, and leaves that test's alone.
    joining = sys.modules.get("pytest_cassette_llm.intercept.remote.joining")
    if joining:
        joining.leave()
    # This comes before any conftest, so that a project's own `vcr` fixture wins.
    if not has_a_vcr_plugin(early_config):
        early_config.pluginmanager.register(_VcrFixture(), "llm-cassette-vcr-fixture")
    _guard_imports(early_config, early_config.known_args_namespace)
    try:
        return (yield)
    except CassetteMiss as miss:  # It is no `Exception`, so pytest would show a bare traceback.
        raise pytest.UsageError(f"While loading a conftest file: {miss}") from None


def _guard_imports(config: pytest.Config, flags: Any) -> None:
    if config.getini("llm_all_tests") or config.getini("llm_placeholder_keys"):
        from pytest_cassette_llm.runner.barriers import barriers_of

        barriers_of(config, flags)


def pytest_configure(config: pytest.Config) -> None:
    """Register the markers, and check any settings now, so that a bad one stops the run early."""
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", name + text)
    config.stash[_MARKERS] = set(MARKERS)

    has_flag = any(getattr(config.option, dest_of(flag)) not in (None, False) for flag in _FLAGS)
    if has_flag or any(config.getini(key) not in ("", []) for key in _INI_KEYS):
        from pytest_cassette_llm.runner.settings import settings_of

        settings = config.stash[_SETTINGS] = settings_of(config)
        for name, threshold in settings.drift_markers:
            config.addinivalue_line("markers", f"{name}: token drift threshold of {threshold}")
            config.stash[_MARKERS].add(name)
        _guard_imports(config, config.option)  # A conftest may be what loaded this plugin.
        if settings.mode.records:
            from pytest_cassette_llm.runner.renewals import renewals_of

            renewals_of(config)
    # Whether any test has a cassette is known only after collecting, which must be watched.
    collection_of(config)
    if has_flag:
        from pytest_cassette_llm.runner.results import results_of

        results_of(config)
    elif config.getoption("dist", "no") != "no":
        config.pluginmanager.register(_ResultsOnDemand(config))


class _ResultsOnDemand:
    """Starts adding up results on an xdist controller when a worker shows that there will be some.

    The controller collects nothing, so it can't tell beforehand.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "llm_cassette_in_use"):
            from pytest_cassette_llm.runner.results import results_of

            manager = self._config.pluginmanager
            manager.unregister(self)
            informed = manager.get_plugins()
            results_of(self._config)
            manager.subset_hook_caller("pytest_runtest_logreport", informed)(report=report)


def pytest_warning_recorded(warning_message: WarningMessage) -> None:
    """Stop the run if one of our ini keys or markers is misspelled.

    pytest only warns of an unknown name, which would leave a gate off or a test live.
    """
    text = str(warning_message.message)
    if key := re.match(_UNKNOWN_KEY, text):
        _refuse_a_near_miss(key[1], _INI_KEYS, f"setting {key[1]}")
    if marker := re.match(_UNKNOWN_MARKER, text):
        place = f"{warning_message.filename}:{warning_message.lineno}"
        # A misspelled llm_live leaves a test offline, and many projects have a marker like it.
        _refuse_a_near_miss(
            marker[1], MARKERS.keys() - {"llm_live"}, f"marker {marker[1]} at {place}"
        )


def _refuse_a_near_miss(name: str, known: Iterable[str], description: str) -> None:
    """Raise a usage error if the name is a slip for a known one. Any other is somebody else's.

    The prefix is no evidence, and in a short word one other letter makes another word: `llm_draft`
    is not a slip for `llm_drift`, as `llm_drfit` and `llm_drif` are.
    """
    found = re.fullmatch(r"[lm]{2,4}[-_]?(.+)", name.lower())
    if found is None:
        return
    import difflib

    word, words = found[1].replace("-", "_"), {ours.removeprefix("llm_") for ours in known}
    matches = difflib.get_close_matches(word, words, n=1, cutoff=0.82)
    matches += [ours for ours in words if sorted(ours) == sorted(word)]
    if matches:
        raise pytest.UsageError(
            f"There is no {description}. If you meant llm_{matches[0]}, write that. "
            "If it is your own, register it with pytest."
        )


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
    """Replay this test's LLM calls, or record them under --llm-record.

    The value tells what the test has sent, and can script the next answer:

        def test_summary(llm_cassette):
            summarise(article)
            assert llm_cassette.usage.output_tokens < 200
    """
    if request.node.get_closest_marker("llm_live") and not _uses_a_cassette(request.node):
        return cast("LiveCassette", _NoCassette())
    return _runner(request.config).cassette(request.node)


class _NoCassette:
    """The value of `llm_cassette` in a live test, for which an autouse fixture may ask."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise CassetteError(
            f"llm_cassette.{name} can't be used in a test that is marked llm_live, which has no "
            "cassette. Take the marker off, and run the test with --llm-live."
        )


class _VcrFixture:
    """Lets a suite that reads `vcr` go on after pytest-recording has been uninstalled."""

    @pytest.fixture
    def vcr(self) -> None:
        """A read-only view of the test's cassette, with vcrpy's names. None if it has none."""
        # The runner puts the view in place of this value, as it does for pytest-recording's.


@pytest.fixture(scope="session")
def llm_server(request: pytest.FixtureRequest) -> Iterator[Server]:
    """Serve the running test's cassette on loopback, for programs that ignore proxies.

    Point the program's base URL at it:

        def test_cli(llm_server):
            subprocess.run(["my-agent", "hello"], env=llm_server.env(), check=True)
    """
    from pytest_cassette_llm.intercept.remote.server import serving
    from pytest_cassette_llm.runner.settings import settings_of

    settings = settings_of(request.config)
    hide_keys = not settings.mode.sends and bool(settings.placeholder_keys)
    with serving(hide_keys=hide_keys) as server:
        yield server


def _uses_a_cassette(item: pytest.Item) -> bool:
    """Return whether a test has a cassette. The marker or argument closest to it decides."""
    deciding = item.config.stash[_MARKERS]
    markers = [
        (node, mark) for node, mark in item.iter_markers_with_node() if mark.name in deciding
    ]
    if markers:
        closest = markers[0][0]
        if all(mark.name != "llm_live" for node, mark in markers if node is closest):
            return True
        function = getattr(item, "function", None)
        arguments = inspect.signature(function).parameters if function else ()
        return closest is not item and _asks_for_a_cassette(arguments)
    if _asks_for_a_cassette(getattr(item, "fixturenames", ())):
        return True
    settings = item.config.stash.get(_SETTINGS, None)
    if settings is None:
        return False
    if item.get_closest_marker("vcr") and has_a_vcr_plugin(item.config):
        return settings.observe_vcr
    return settings.all_tests


def _asks_for_a_cassette(fixtures: Iterable[str]) -> bool:
    return "llm_cassette" in fixtures or "llm_server" in fixtures


def _has_fixture_cassettes(session: pytest.Session) -> bool:
    """Return whether a fixture's cassette is stored where the collected tests could use it.

    A recorded fixture replays for any test, marked or not, so that no selection of tests makes it
    go live. Every run with no marked test asks this, so it only looks at the names of files.
    """
    settings, root = session.config.stash.get(_SETTINGS, None), session.config.rootpath
    if settings and settings.cassette_dir:
        return any(settings.cassette_dir.rglob("*fixture.*.llm.json"))
    folders = {module.parent for module in {item.path for item in session.items}}
    folders |= {parent for folder in folders for parent in folder.parents}
    inside = (folder / "cassettes" for folder in folders if folder.is_relative_to(root))
    return any(any(folder.glob("*/*fixture.*.llm.json")) for folder in inside)


def _runner(config: pytest.Config) -> Runner:
    from pytest_cassette_llm.runner.hooks import runner_of

    return runner_of(config)
