"""The life of a session: it is opened, switched on, switched off and saved.

Tests, wider fixtures, `use_cassette` and `llm-cassette serve` all go through `CassetteUse`.
"""

import contextlib
import os
from pathlib import Path
from typing import Self

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Settings


class CassetteUse:
    """A context manager that has a session on during its block, and saves it at the end.

        with CassetteUse.of_file(path, settings) as use:
            use.passed = run_the_app()

    The session is saved as failed if the block raises, a request missed, or `passed` is cleared.
    pytest's hooks have no block to put a test in, so they call `switch_on` and `close` themselves.
    """

    def __init__(self, label: str, session: Session, *, by_vcr: bool = False) -> None:
        self.label = label  # A test's node id, `fixture NAME`, or a file's name.
        self.session = session
        self.by_vcr = by_vcr  # vcrpy does the replay, and the session reads along.
        self.passed = True
        self.failure: str | None = None  # Our message for a miss or a failed check.
        self._patches = contextlib.ExitStack()
        self._process = os.getpid()

    @classmethod
    def of_file(cls, path: Path, settings: Settings) -> Self:
        """Open a cassette that is named by its path, and not by a test."""
        with real_files():
            path = Path(os.fspath(path))  # pyfakefs has a class of its own for paths.
            note_opened(path)
            return cls(path.name, Session.open(path.absolute(), settings))

    def __enter__(self) -> Self:
        self.switch_on()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self.passed = False
        self.close()

    def switch_on(self) -> None:
        """Give the requests that are made from now on to the session."""
        if self.by_vcr:
            # vcrpy is an extra, and slow to import.
            from pytest_cassette_llm.intercept.adapters.for_vcr import observing

            self._patches.enter_context(observing(self.session))
        else:
            self._patches.enter_context(switched_on(self.session))

    def switch_off(self) -> None:
        self._patches.close()

    def save_so_far(self) -> None:
        """Save a fixture's set-up, so that other workers can replay it and a crash keeps it."""
        if self.passed and not self.session.misses:
            with real_files(), contextlib.suppress(CassetteError):  # The teardown raises it again.
                self.session.save_so_far()

    def stop(self) -> None:
        """Switch the session off for good, and settle the calls that are still under way."""
        active.end(self.session)
        self.switch_off()
        if os.getpid() == self._process:
            self.session.settle()

    def close(self) -> None:
        """Stop the session, and save what it recorded."""
        self.stop()
        if os.getpid() == self._process:  # A forked process may get here too, but owns no file.
            with real_files():
                self.session.finish(passed=self.passed and not self.session.misses)
