"""What happens to a request while no cassette is on.

| When | Refused |
|---|---|
| conftest files and test modules are imported, under `llm_all_tests` | All that a cassette holds |
| No test is running, in a replay or under `llm_all_tests` | Model calls |
| Any other time, once a cassette has been used | Model calls from a finished test's threads |

Other plugins upload their results between tests, which is why only model calls are refused then.
A test with no cassette runs with nothing patched, unless such a thread is alive.
"""

import argparse
import contextlib
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import as_the_fallback, for_leftover_threads
from pytest_cassette_llm.intercept.patches import UnsupportedLibrary
from pytest_cassette_llm.recorder.barrier import Barrier, refusals
from pytest_cassette_llm.recorder.placeholders import placeholder_keys, real_keys
from pytest_cassette_llm.runner import plugin_of
from pytest_cassette_llm.runner.notices import warn_in_summary
from pytest_cassette_llm.runner.settings import read_settings
from pytest_cassette_llm.settings import Mode, Settings

_NAME = "llm-cassette-barriers"
_AT_IMPORT = (
    "llm_all_tests is set, and this came before any test, so no cassette can hold it.\n"
    "Move the call into a test or a fixture, or list its host in llm_ignore_hosts."
)
_ADVICE = "Have the test wait for the work that it starts, or stop that work before the test ends."
_BETWEEN_TESTS = f"no test was running.\n{_ADVICE}"
_LEFT_OVER = f"its thread was started by a test that has ended.\n{_ADVICE}"

_until_exit: list[contextlib.ExitStack] = []  # Collecting a stack would lower its barrier.


def barriers_of(config: pytest.Config, flags: argparse.Namespace) -> "Barriers":
    return plugin_of(config, _NAME, lambda _: Barriers(config, read_settings(config, flags)))


class Barriers:
    """The pytest plugin that raises and lowers the barriers, and warns of what they refused."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._guards_the_run = settings.all_tests and settings.mode is not Mode.LIVE
        self._left_over = Barrier(settings, _LEFT_OVER, model_calls_only=True)
        self._between_tests = self._left_over
        if self._guards_the_run or not settings.mode.sends:
            self._between_tests = Barrier(settings, _BETWEEN_TESTS, model_calls_only=True)
        self._is_in_use = self._guards_the_run
        self._expected: set[pytest.Item] = set()
        self._barrier: Barrier | None = None
        self._raised = contextlib.ExitStack()
        self._keys = contextlib.ExitStack()
        refusals.clear()
        config.add_cleanup(self._clean_up)
        # A client that is built at import needs its key before any test.
        when = settings.placeholder_keys
        if when and (when == "session" or settings.all_tests) and not settings.mode.sends:
            self._keys.enter_context(placeholder_keys())
        if self._guards_the_run:
            self._raise(Barrier(settings, _AT_IMPORT))

    def expect(self, item: pytest.Item) -> None:
        """Note that a collected test will switch a cassette on."""
        self._expected.add(item)

    def guard(self) -> None:
        """Raise the barrier behind a cassette that has been switched on."""
        self._is_in_use = True
        self._raise(self._between_tests)

    def _raise(self, barrier: Barrier | None) -> None:
        """Put `barrier` in place of the one that is up, with no gap between the two."""
        if barrier is self._barrier:
            return
        previous, self._raised, self._barrier = self._raised, contextlib.ExitStack(), barrier
        with previous, contextlib.suppress(UnsupportedLibrary):  # A test reports that.
            if barrier:
                put_up = for_leftover_threads if barrier is self._left_over else as_the_fallback
                self._raised.enter_context(put_up(barrier))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Let each worker guard itself. It would take inherited placeholders for real keys."""
        self._raise(None)
        self._keys.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        if self._guards_the_run:
            self._raise(self._between_tests)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if item in self._expected:
            return (yield)
        self._raise(self._left_over if active.left_running() else None)
        try:
            with real_keys() if item.get_closest_marker("llm_live") else contextlib.nullcontext():
                return (yield)
        finally:
            if self._guards_the_run:
                self._raise(self._between_tests)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._is_in_use:  # Threads and exit handlers may be left.
            self._raise(self._between_tests)
        if refusals:
            text = f"Requests refused outside any test's cassette: {len(refusals)}. {refusals[0]}"
            refusals.clear()
            warn_in_summary(self._config, text)

    def _clean_up(self) -> None:
        self._keys.close()
        if _ends_the_process(self._config):
            _until_exit.append(self._raised)
        else:
            self._raise(None)


def _ends_the_process(config: pytest.Config) -> bool:
    """Return whether pytest is the program. One that calls `pytest.main` goes on afterwards."""
    if hasattr(config, "workerinput"):
        return True
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.name
    is_pytest = name.removesuffix(".exe") in ("pytest", "py.test")
    return is_pytest and list(config.invocation_params.args) == sys.argv[1:]
