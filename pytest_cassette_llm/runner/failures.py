"""How our errors appear in pytest: the message is the headline, with no traceback of ours."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

import pytest

from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm.recorder.session import Session

_SWALLOWED = (
    "The code under test caught this, but a miss always fails the test. "
    "If it is meant to happen, use `with llm_cassette.expect_miss():`."
)


class Miss(CassetteMiss, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """pytest's fixtures and plugins are ready for its own outcomes, and for no other non-error."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.pytrace = False


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(printable(message), pytrace=False) from None


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except CassetteError as error:
        fail(str(error))


def describe_misses(sessions: list[Session], *, swallowed: bool) -> str | None:
    messages = [str(miss) for session in sessions for miss in session.misses]
    if not messages:
        return None
    others = len(set(messages)) - 1
    more = [f"{others} other request{'s' * (others > 1)} missed too."] if others else []
    return "\n".join([messages[0], *more, *[_SWALLOWED] * swallowed])


def headline(report: pytest.TestReport, item: pytest.Item, message: str) -> None:
    """Put `message` in place of whatever the app made of the error."""
    try:
        fail(message)
    except pytest.fail.Exception:
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())
    report.outcome = "failed"
