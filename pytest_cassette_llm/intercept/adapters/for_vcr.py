"""Reading along while vcrpy replays or records. None of our other patches is on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vcr.cassette import Cassette
from vcr.stubs import VCRConnection

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats.other_recorders import InteractionReader
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.side_traffic import is_side_traffic
from pytest_cassette_llm.recorder.turns import Turn
from pytest_cassette_llm.wire.json_values import Object, encode

# What we can't read is vcrpy's business still, so it is left out and fails nothing.
_UNREADABLE = (CassetteError, ValueError, TypeError)


@contextlib.contextmanager
def observing(session: Session) -> Iterator[None]:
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
    def __init__(self, session: Session) -> None:
        self._session = session
        self._reader = InteractionReader()
        self._recordings: dict[int, tuple[Any, Exchange | None]] = {}
        """By the id of vcrpy's response, which is held so that no other gets that id."""
        self._loading = False
        self._named = False

    def load(self, load: Callable[..., None], cassette: Any) -> None:
        self._loading = True  # vcrpy loads by appending
        try:
            load(cassette)
        finally:
            self._loading = False
        if not self._named:
            self._session.path, self._named = Path(cassette._path), True
        self._read(cassette)

    def play(self, play: Callable[..., Any], cassette: Any, request: Any) -> Any:
        response = play(cassette, request)
        session, key = self._session, self._session.recordings.matcher.key
        with session.lock, contextlib.suppress(*_UNREADABLE):
            if id(response) not in self._recordings:  # loaded before the test, or recorded in it
                self._read(cassette)
            _, recording = self._recordings.get(id(response), (None, None))
            if recording and (sent := self._call(request)):
                # The recording went through the user's filters, so the comparison does too.
                filtered = self._request(_plain(cassette.filter_request(request)))
                stale = key(filtered) != key(recording.request)
                session.turns.append(Turn(replace(recording, request=sent), recording, stale=stale))
        return response

    def append(self, append: Callable[..., None], cassette: Any, request: Any, answer: Any) -> None:
        """A call was paid for even if the user's filters keep it out of vcrpy's cassette."""
        append(cassette, request, answer)
        if not self._loading:
            self._went_live(request, answer)

    def respond(self, respond: Callable[..., Any], connection: Any, *args: Any, **more: Any) -> Any:
        """From vcrpy 10, a connection of urllib3 or http.client records without `append`."""
        response = respond(connection, *args, **more)
        answer = getattr(response, "recorded_response", None)
        if answer and id(answer) not in self._recordings:
            self._went_live(connection._vcr_request, answer)
        return response

    def _went_live(self, request: Any, answer: Any) -> None:
        with self._session.lock, contextlib.suppress(*_UNREADABLE):
            self._recordings[id(answer)] = answer, None
            if sent := self._call(request):
                exchange = replace(self._exchange(request, answer), request=sent)
                self._session.turns.append(Turn(exchange))

    def _read(self, cassette: Any) -> None:
        for request, response in cassette.data:
            if id(response) not in self._recordings:
                recording = None
                with contextlib.suppress(*_UNREADABLE):
                    recording = self._exchange(request, response)
                    self._session.contents.exchanges.append(recording)
                self._recordings[id(response)] = response, recording

    def _exchange(self, request: Any, response: Any) -> Exchange:
        exchange = self._reader.exchange({"request": _plain(request), "response": response})
        self._learn_secrets()
        return exchange

    def _call(self, request: Any) -> Request | None:
        """The request, if a cassette of ours would count it as a call."""
        plain, router = _plain(request), self._session.router
        sent = self._request(plain)
        head = sent.method, request.uri, [(k, str(v)) for k, v in plain["headers"].items()]
        wanted = router.may_want(*head) and router.wants(*head, encode(sent.body))
        return sent if wanted and not is_side_traffic(sent) else None

    def _request(self, plain: Object) -> Request:
        sent = self._reader.request(plain)
        self._learn_secrets()
        return replace(sent, url=self._session.secrets.url(sent.url))

    def _learn_secrets(self) -> None:
        while self._reader.headers:
            self._session.secrets.learn_sent(*self._reader.headers.pop())


def _plain(request: Any) -> Object:
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
    elif isinstance(body, Iterator):
        body = b"".join(piece.encode() if isinstance(piece, str) else piece for piece in body)
    return {
        "method": request.method,
        "uri": request.uri,
        "body": bytes(body) if isinstance(body, bytearray) else body,
        "headers": {**request.headers},
    }
