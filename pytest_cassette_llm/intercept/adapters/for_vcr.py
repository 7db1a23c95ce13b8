"""Read along while vcrpy replays or records. None of our other patches is on then."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import vcr
from vcr.cassette import Cassette
from vcr.request import Request as VcrRequest
from vcr.stubs import VCRConnection, VCRHTTPResponse

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats.other_recorders import InteractionReader
from pytest_cassette_llm.cassette.matching.staleness import Essentials
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.side_traffic import is_side_traffic
from pytest_cassette_llm.wire.json_values import Object, encode

_NAMES = (
    "cassette.Cassette._load",
    "cassette.Cassette.play_response",
    "cassette.Cassette.append",
    "stubs.VCRConnection.getresponse",
)
# What we can't read is still vcrpy's business, so it is left out and fails nothing.
_UNREADABLE = (CassetteError, ValueError, TypeError)


@contextlib.contextmanager
def observing(session: Session) -> Iterator[None]:
    """Tell `session` of the calls that vcrpy answers during the block."""
    require(vcr, _NAMES, oldest="7.0")
    observer, patches = _Observer(session), Patches()
    patches.wrap(Cassette, "_load", observer.load)
    patches.wrap(Cassette, "play_response", observer.play)
    patches.wrap(Cassette, "append", observer.append)
    patches.wrap(VCRConnection, "getresponse", observer.respond)
    try:
        yield
    finally:
        patches.undo()


class _Observer:
    """Each public method wraps one of vcrpy's, which it gets as its first argument."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._has_a_file = False
        self._essentials = Essentials(session.matcher)
        self._secrets = session.matcher.scrubber.secrets
        self._reader = InteractionReader()
        self._lock = threading.RLock()
        self._loading = False
        # vcrpy says which recording it played only by returning that very dict, and two equal
        # answers may belong to different requests. The dict is held so that its id stays its own.
        self._recordings: dict[int, tuple[Object, Exchange | None]] = {}

    def load(self, load: Callable[..., None], cassette: Cassette) -> None:
        self._loading = True  # vcrpy loads by appending, and those are no live calls.
        try:
            load(cassette)
        finally:
            self._loading = False
        if not self._has_a_file:  # The first one that vcrpy opens is the test's.
            self._session.path, self._has_a_file = Path(cassette._path), True
        self._read_recordings(cassette)

    def play(self, play: Callable[..., Object], cassette: Cassette, request: VcrRequest) -> Object:
        response = play(cassette, request)
        with self._lock, contextlib.suppress(*_UNREADABLE):
            if id(response) not in self._recordings:  # It was loaded before the test.
                self._read_recordings(cassette)
            _, recording = self._recordings.get(id(response), (None, None))
            sent = self._counted_request(request)
            if recording and sent:
                filtered = self._request(_as_stored(cassette.filter_request(request)))
                self._log_replayed(sent, recording, filtered=filtered)
        return response

    def append(
        self, append: Callable[..., None], cassette: Cassette, request: VcrRequest, answer: Object
    ) -> None:
        """Count a live call. It was paid for even if the user's filters keep it out of the file."""
        append(cassette, request, answer)
        if not self._loading:
            self._went_live(request, answer)

    def respond(
        self,
        respond: Callable[..., VCRHTTPResponse],
        connection: VCRConnection,
        *args: object,
        **more: object,
    ) -> VCRHTTPResponse:
        """Count a live call of urllib3 or http.client, which vcrpy 10 records without `append`."""
        response = respond(connection, *args, **more)
        answer = getattr(response, "recorded_response", None)
        if answer and id(answer) not in self._recordings:
            self._went_live(connection._vcr_request, answer)
        return response

    def _log_replayed(self, sent: Request, recording: Exchange, *, filtered: Request) -> None:
        """Log a call that `recording` answered.

        `filtered` is the request after the user's filters. The recording went through those too,
        so that is the form in which the two are compared.
        """
        call, key = replace(recording, request=sent), self._session.matcher.key
        if key(filtered) != key(recording.request):
            call = replace(call, accepted=self._essentials.changes(recording, filtered))
        self._session.log(LoggedCall(call, recording))

    def _went_live(self, request: VcrRequest, answer: Object) -> None:
        with self._lock, contextlib.suppress(*_UNREADABLE):
            self._recordings[id(answer)] = answer, None
            sent = self._counted_request(request)
            if sent:
                exchange = replace(self._exchange(request, answer), request=sent)
                self._session.log(LoggedCall(exchange))

    def _read_recordings(self, cassette: Cassette) -> None:
        for request, response in cassette.data:
            if id(response) in self._recordings:
                continue
            recording = None
            with contextlib.suppress(*_UNREADABLE):
                recording = self._exchange(request, response)
                self._session.stored.exchanges.append(recording)
            self._recordings[id(response)] = response, recording

    def _exchange(self, request: VcrRequest, response: Object) -> Exchange:
        exchange = self._reader.exchange({"request": _as_stored(request), "response": response})
        self._learn_secrets()
        return exchange

    def _counted_request(self, request: VcrRequest) -> Request | None:
        """Return the request, if a cassette of ours would count it as a call."""
        stored = _as_stored(request)
        sent = self._request(stored)
        headers = [(name, str(value)) for name, value in stored["headers"].items()]
        head = RequestHead(sent.method, request.uri, headers)
        route = run_sync(self._session.router.classify(Outgoing.of(head, encode(sent.parts.value))))
        return sent if route.is_stored and not is_side_traffic(sent) else None

    def _request(self, stored: Object) -> Request:
        sent = self._reader.request(stored)
        self._learn_secrets()
        return replace(sent, url=self._secrets.url(sent.url))

    def _learn_secrets(self) -> None:
        while self._reader.headers:
            self._secrets.learn_sent(*self._reader.headers.pop())


def _as_stored(request: VcrRequest) -> Object:
    """Return one of vcrpy's requests as it would stand in vcrpy's file."""
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
    elif isinstance(body, Iterator):
        body = b"".join(piece.encode() if isinstance(piece, str) else piece for piece in body)
    elif isinstance(body, bytearray):
        body = bytes(body)
    return {
        "method": request.method,
        "uri": request.uri,
        "body": body,
        "headers": {**request.headers},
    }
