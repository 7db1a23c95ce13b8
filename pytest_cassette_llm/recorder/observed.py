"""This module keeps the calls of a test that another recorder replays or records."""

from dataclasses import replace
from pathlib import Path

from pytest_cassette_llm.cassette.matching.staleness import PromptFields
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings


class ObservedSession(Session):
    """A session that is told of calls after the other recorder has answered them.

    The other recorder's flags decide what is sent, so this one is in `live` mode, which never
    writes a file.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        empty = Contents([], foreign=True)
        live = replace(settings, mode=Mode.LIVE)
        super().__init__(path, live, empty)
        self._has_a_file = False
        self._prompts = PromptFields(self._matcher)

    def note_file(self, path: Path) -> None:
        """Take the first file that the other recorder opens as this session's path."""
        if not self._has_a_file:
            self._path, self._has_a_file = path, True

    def note_recording(self, recording: Exchange) -> None:
        """Add a call that the other recorder's file holds, whether or not it will be played."""
        self._stored.exchanges.append(recording)

    def counts(self, head: RequestHead, content: bytes) -> bool:
        """Return whether a cassette of ours would hold this request."""
        return self._router.may_want(*head) and self._router.wants(*head, content)

    def note_replayed(self, sent: Request, recording: Exchange, *, filtered: Request) -> None:
        """Log a call that `recording` answered.

        `filtered` is the request after the user's filters. The recording went through those too,
        so that is the form in which the two are compared.
        """
        with self._lock:
            call = replace(recording, request=sent)
            if self._matcher.key(filtered) != self._matcher.key(recording.request):
                call = replace(call, accepted=self._prompts.changes(recording, filtered))
            self._calls.add(LoggedCall(call, recording))

    def note_live(self, exchange: Exchange) -> None:
        """Log a call that the other recorder sent."""
        with self._lock:
            self._calls.add(LoggedCall(exchange))
