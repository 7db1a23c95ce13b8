"""This module holds the record of one test's or one fixture's use of a cassette."""

import contextlib

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.session import Session


class CassetteUse(msgspec.Struct, eq=False):
    """A session, with the test or fixture that it serves and how that has fared so far."""

    label: str
    """This is a test's node id, or `fixture NAME`."""
    session: Session
    by_vcr: bool = False
    """vcrpy does the replay, and we read along."""
    passed: bool = True
    failure: str | None = None
    """This is our message for a miss or a failed check, which the report shows."""
    _patches: contextlib.ExitStack = msgspec.field(default_factory=contextlib.ExitStack)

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
            with contextlib.suppress(CassetteError):  # It is raised again at the teardown.
                self.session.save_so_far()

    def finish(self) -> None:
        """Switch the session off, and save what it recorded."""
        active.end(self.session)
        self.switch_off()
        self.session.finish(passed=self.passed and not self.session.misses)
