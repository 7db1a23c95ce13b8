"""Reading along while vcrpy replays or records. None of our other patches is on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vcr.cassette import Cassette

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.exchange import Exchange, Request
from pytest_cassette_llm.cassette.foreign import InteractionReader
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.turns import Turn

# What we can't read is vcrpy's business still, so it is left out and fails nothing.
_UNREADABLE = (CassetteError, ValueError, TypeError)


@contextlib.contextmanager
def observing(session: Session) -> Iterator[None]:
    observer, patches = _Observer(session), Patches()
    patches.wrap(Cassette, "_load", observer.load)
    patches.wrap(Cassette, "play_response", observer.play)
    patches.wrap(Cassette, "append", observer.append)
    try:
        yield
    finally:
        patches.undo()


class _Observer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._reader = InteractionReader()
        self._recordings: dict[int, Exchange] = {}
        self._loading = False

    def load(self, load: Callable[..., None], cassette: Any) -> None:
        self._loading = True  # vcrpy loads by appending
        try:
            load(cassette)
        finally:
            self._loading = False
        if not self._recordings:
            self._session.path = Path(cassette._path)
        for request, response in cassette.data:
            with contextlib.suppress(*_UNREADABLE):
                self._recordings[id(response)] = recording = self._exchange(request, response)
                self._session.contents.exchanges.append(recording)

    def play(self, play: Callable[..., Any], cassette: Any, request: Any) -> Any:
        response = play(cassette, request)
        session, key = self._session, self._session.recordings.matcher.key
        if recording := self._recordings.get(id(response)):
            with session.lock, contextlib.suppress(*_UNREADABLE):
                sent = self._sent(request)
                # The recording went through the user's filters, so the comparison does too.
                stale = key(self._sent(cassette.filter_request(request))) != key(recording.request)
                session.turns.append(Turn(replace(recording, request=sent), recording, stale=stale))
        return response

    def append(self, append: Callable[..., None], cassette: Any, request: Any, answer: Any) -> None:
        before = len(cassette.data)
        append(cassette, request, answer)
        if not self._loading and len(cassette.data) > before:
            with self._session.lock, contextlib.suppress(*_UNREADABLE):
                exchange = replace(self._exchange(request, answer), request=self._sent(request))
                self._session.turns.append(Turn(exchange))

    def _exchange(self, request: Any, response: Any) -> Exchange:
        exchange = self._reader.exchange({"request": _plain(request), "response": response})
        self._learn_secrets()
        return exchange

    def _sent(self, request: Any) -> Request:
        sent = self._reader.request(_plain(request))
        self._learn_secrets()
        return replace(sent, url=self._session.secrets.url(sent.url))

    def _learn_secrets(self) -> None:
        while self._reader.headers:
            self._session.secrets.learn_sent(*self._reader.headers.pop())


def _plain(request: Any) -> dict[str, Any]:
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
    elif isinstance(body, Iterator):
        body = b"".join(body)
    return {
        "method": request.method,
        "uri": request.uri,
        "body": body,
        "headers": {**request.headers},
    }
