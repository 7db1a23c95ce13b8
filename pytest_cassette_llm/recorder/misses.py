"""This module remembers the requests that were refused, since an app may swallow the error."""

import contextlib
from collections.abc import Callable, Iterator

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.recorder.causes import Finding

_FINISHED = 1
"""Only the first miss of a test is shown, so only that one is worth the reading of files."""


class MissLog:
    """The misses of one session that have not yet failed a test."""

    def __init__(self, new_error: Callable[[str], CassetteMiss], secrets: Secrets) -> None:
        self._new_error = new_error
        self._secrets = secrets
        self._errors: list[CassetteMiss] = []
        self._unfinished: dict[CassetteMiss, Callable[[], str]] = {}
        self._findings: dict[CassetteMiss, Finding] = {}
        self._expecting = False
        self.were_never_raised = False
        """The misses were found when the test was over, so no app can have caught them."""

    def __bool__(self) -> bool:
        return bool(self._errors)

    @property
    def is_expected(self) -> bool:
        """This is true inside `expect_miss()`, where nothing may be sent in any mode."""
        return self._expecting

    def add(self, message: str) -> CassetteMiss:
        """Note a miss, and return the exception that the caller must raise."""
        error = self._new_error(self._secrets.text(message))
        self._errors.append(error)
        return error

    def reword(self, error: CassetteMiss, message: str, later: Callable[[], str]) -> None:
        """Give a miss a fuller message now, and the one from `later` when it is reported."""
        self._set_message(error, message)
        self._unfinished[error] = later

    def set_finding(self, error: CassetteMiss, finding: Finding) -> None:
        """Note why a miss happened, for the summary of the run."""
        self._findings[error] = finding

    def first_finding(self) -> Finding | None:
        """Return why the first miss happened, if that is known."""
        return self._findings.get(self._errors[0]) if self._errors else None

    def errors(self) -> list[CassetteMiss]:
        """Return the misses in the order in which they happened. This may read files."""
        for error in self._errors[:_FINISHED]:
            later = self._unfinished.pop(error, None)
            if later:
                with contextlib.suppress(Exception):  # The message that it has will do.
                    self._set_message(error, later())
        return list(self._errors)

    def clear(self) -> None:
        """Forget the misses, once they have been reported."""
        self._errors.clear()

    @contextlib.contextmanager
    def expected(self) -> Iterator[None]:
        """Require that the block has a miss, and forget the misses that it has."""
        before = len(self._errors)
        self._expecting = True
        try:
            yield
        except (CassetteMiss, Exception, BaseExceptionGroup) as error:
            # An app may wrap the miss in an error of its own, but a failed assertion is the test's.
            if len(self._errors) == before or isinstance(error, AssertionError):
                raise
        else:
            if len(self._errors) == before:
                raise AssertionError("expect_miss(): the block made no unrecorded request")
        finally:
            self._expecting = False
            del self._errors[before:]

    def _set_message(self, error: CassetteMiss, message: str) -> None:
        # pytest's outcomes keep their text in a place of their own, which this fills too.
        type(error).__init__(error, self._secrets.text(message))
