"""This module shows our errors in pytest, with the message as headline and no traceback."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

import pytest

from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm._wording import plural
from pytest_cassette_llm.intercept.support import UnsupportedLibrary
from pytest_cassette_llm.recorder.session import Session

_SWALLOWED = (
    "The code under test caught this, but a miss always fails the test. "
    "If it is meant to happen, use `with llm_cassette.expect_miss():`."
)


class Miss(CassetteMiss, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """This is the miss that is raised under pytest.

    pytest and its plugins clean up after an `Exception` or one of pytest's own outcomes, and after
    nothing else. A miss is no `Exception`, so it has to be an outcome.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.pytrace = False


def fail(message: str) -> NoReturn:
    """Fail the running test with this message and no traceback."""
    raise pytest.fail.Exception(printable(message), pytrace=False) from None


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Turn a `CassetteError` in the block into a failure with no traceback."""
    try:
        yield
    except UnsupportedLibrary:
        raise  # The runner must see this one, since it ends the run.
    except CassetteError as error:
        fail(str(error))


def describe_misses(sessions: list[Session], *, swallowed: bool) -> str | None:
    """Return the message for a test with a miss in one of `sessions`, or `None` if it had none."""
    messages = [str(miss) for session in sessions for miss in session.misses.errors()]
    if not messages:
        return None
    lines = [messages[0]]
    others = len(set(messages)) - 1
    if others:
        lines.append(f"{others} other {plural('request', others)} missed too.")
    if swallowed and not any(session.misses.were_never_raised for session in sessions):
        lines.append(_SWALLOWED)
    return "\n".join(lines)


def set_headline(report: pytest.TestReport, item: pytest.Item, message: str) -> None:
    """Make the report a failure with `message`, in place of whatever the app made of the error."""
    try:
        fail(message)
    except pytest.fail.Exception:
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())
    report.outcome = "failed"
