"""In a replay, this module stops the model calls that are made while no test is running.

The barrier goes up with a test that has a cassette, and stays up until a test without one begins.
It goes up again at the end of the run, for the threads and exit handlers that are left.
"""

import contextlib
import sys
import warnings
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_cassette_llm.intercept.activation import as_the_fallback
from pytest_cassette_llm.intercept.patches import UnsupportedLibrary
from pytest_cassette_llm.recorder.barrier import Barrier, refusals
from pytest_cassette_llm.settings import Settings

_REASON = (
    "this is a replay, and no test was running.\n"
    "Have the test wait for the work that it starts, or stop that work before the test ends."
)
_until_exit: list[contextlib.ExitStack | None] = []
"""This keeps the barrier from being collected, which would lower it."""


class BetweenTests:
    """The pytest plugin that raises and lowers the barrier, and warns of what came too late."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._expected: set[pytest.Item] = set()
        self._barrier: Barrier | None = None
        self._raised: contextlib.ExitStack | None = None
        refusals.clear()

    def expect(self, item: pytest.Item) -> None:
        """Note that a collected test will switch a cassette on."""
        self._expected.add(item)

    def guard(self, settings: Settings) -> None:
        """Raise the barrier behind a test whose cassette has been switched on with `settings`."""
        if not settings.mode.sends and self._barrier is None:
            self._barrier = Barrier(settings, _REASON, model_calls_only=True)
        self._raise()

    def _raise(self) -> None:
        if self._barrier and self._raised is None:
            self._raised = contextlib.ExitStack()
            with contextlib.suppress(UnsupportedLibrary):  # A test has reported that.
                self._raised.enter_context(as_the_fallback(self._barrier))

    def _lower(self) -> None:
        raised, self._raised = self._raised, None
        if raised:
            raised.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if item not in self._expected:
            self._lower()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._raise()
        if not refusals:
            return
        text = f"Requests refused after their test had ended: {len(refusals)}. {refusals[0]}"
        refusals.clear()
        # This goes straight to the summary, since a filter that made it an error would have no
        # test to fail.
        message = warnings.WarningMessage(UserWarning(text), UserWarning, "llm-cassette", 0)
        self._config.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": message, "when": "runtest", "nodeid": "", "location": None}
        )

    def pytest_unconfigure(self) -> None:
        if _ends_the_process(self._config):
            _until_exit.append(self._raised)
        else:
            self._lower()


def _ends_the_process(config: pytest.Config) -> bool:
    """Return whether pytest is the program. One that calls `pytest.main` goes on afterwards."""
    if hasattr(config, "workerinput"):
        return True
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.name
    is_pytest = name.removesuffix(".exe") in ("pytest", "py.test")
    return is_pytest and list(config.invocation_params.args) == sys.argv[1:]
