"""Keep the calls of a test that another recorder replays or records."""

from dataclasses import replace
from pathlib import Path

from pytest_cassette_llm.cassette.matching.staleness import Essentials
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings


def observed_session(path: Path, settings: Settings) -> Session:
    """Return a session for a test of another recorder, which `stored.foreign` tells from others.

    The other recorder's flags decide what is sent, so this one is in `live` mode, which never
    writes a file.
    """
    live = replace(settings, mode=Mode.LIVE)
    return Session(path, live, Contents([], foreign=True))


class Observer:
    """Tells a session of calls after the other recorder has answered them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.matcher = session.matcher
        self._has_a_file = False
        self._essentials = Essentials(session.matcher)

    def note_file(self, path: Path) -> None:
        """Take the first file that the other recorder opens as this session's path."""
        if not self._has_a_file:
            self._session.path, self._has_a_file = path, True

    def note_recording(self, recording: Exchange) -> None:
        """Add a call that the other recorder's file holds, whether or not it will be played."""
        self._session.stored.exchanges.append(recording)

    def counts(self, head: RequestHead, content: bytes) -> bool:
        """Return whether a cassette of ours would hold this request."""
        return run_sync(self._session.router.classify(Outgoing.of(head, content))).is_stored

    def note_replayed(self, sent: Request, recording: Exchange, *, filtered: Request) -> None:
        """Log a call that `recording` answered.

        `filtered` is the request after the user's filters. The recording went through those too,
        so that is the form in which the two are compared.
        """
        call = replace(recording, request=sent)
        if self.matcher.key(filtered) != self.matcher.key(recording.request):
            call = replace(call, accepted=self._essentials.changes(recording, filtered))
        self._session.log(LoggedCall(call, recording))

    def note_live(self, exchange: Exchange) -> None:
        """Log a call that the other recorder sent."""
        self._session.log(LoggedCall(exchange))
