"""This module takes a request to its session, in one way for every library, sync and async.

An adapter describes its request as an `Outgoing`. A sync one never really waits in its `async`
methods, so `run_sync` can run `relay` to its end with no event loop.
"""

import contextlib
from collections.abc import Coroutine, Iterable
from types import ModuleType
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.outgoing import Headers, RequestHead
from pytest_cassette_llm.recorder.playback import Playback

R = TypeVar("R")
_UNDONE_BY_DECODING = ("content-encoding", "content-length")


class Outgoing(Protocol[R]):
    method: str
    url: str
    headers: Headers

    async def content(self) -> bytes:
        """Read the body, and leave it there to be sent."""

    async def send(self, *, captured: bool) -> R: ...

    def replayed(self, playback: Playback) -> R: ...

    def recorded(self, response: R, capture: Capture) -> R:
        """The live response, changed to tell `capture` what the app reads."""

    def error(self, failure: Failure) -> Exception: ...


async def relay(request: Outgoing[R]) -> R:
    session = active.current()
    # A WebSocket is no exchange. In a replay it runs into the safety net.
    if session is None or any(name.lower() == "upgrade" for name, _ in request.headers):
        return await request.send(captured=False)
    head = RequestHead(request.method, request.url, request.headers)
    answer = None
    if session.may_answer(head):
        answer = session.answer(head, await request.content())
    if isinstance(answer, Playback):
        if answer.response.status is None and answer.response.failure:
            raise request.error(answer.response.failure)
        return request.replayed(answer)
    remote = not is_loopback(urlsplit(request.url).hostname or "")
    with active.sending(captured=bool(answer), leaves_the_machine=remote):
        if answer is None:
            return await request.send(captured=False)
        with answer.reading():
            return request.recorded(await request.send(captured=True), answer)


def run_sync(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: R = done.value
        return result
    raise RuntimeError("a sync request waited on an event loop")


def decoded(headers: Headers) -> Headers:
    """The headers for a body that the app gets decompressed."""
    if not any(name.lower() == "content-encoding" for name, _ in headers):
        return headers
    return [(name, value) for name, value in headers if name.lower() not in _UNDONE_BY_DECODING]


def rebuild(
    failure: Failure,
    homes: Iterable[ModuleType],
    signatures: Iterable[tuple[Any, ...]],
    fallback: type[Exception],
) -> Exception:
    """The recorded exception, made with the first of `signatures` that its class takes."""
    for home in homes:
        kind = vars(home).get(failure.type)
        if isinstance(kind, type) and issubclass(kind, Exception):
            for arguments in signatures:
                with contextlib.suppress(TypeError, AttributeError):
                    return kind(*arguments)
    return fallback(failure.message)
