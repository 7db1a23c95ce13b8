"""This module takes a request to its session, in one way for every library, sync and async.

An adapter describes its request as an `Outgoing`. A sync one never suspends in its `async`
methods, so `run_sync` can run `relay` to its end with no event loop.
"""

import contextlib
import itertools
from collections.abc import Iterable
from types import ModuleType
from typing import Any, Protocol, TypeVar

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.cassette.urls import is_on_loopback
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.recorder import script as scripted
from pytest_cassette_llm.recorder.answers import Capture, Playback
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.placeholders import headers_with_the_placeholder
from pytest_cassette_llm.recorder.session import Session

R = TypeVar("R")
_UNDONE_BY_DECODING = ("content-encoding", "content-length")
_SCRIPTED_ERRORS = {
    scripted.TIMEOUT.type: ("ReadTimeout", "ReadTimeoutError", "SocketTimeoutError"),
    scripted.DISCONNECT.type: ("RemoteProtocolError", "ProtocolError", "ServerDisconnectedError"),
    scripted.BREAK.type: ("RemoteProtocolError", "ProtocolError", "ClientPayloadError"),
}
"""These are the names that httpx, urllib3 and aiohttp have for each failure of a script."""


class Outgoing(Protocol[R]):
    """A request that a library is about to send. `R` is that library's type of response."""

    method: str
    url: str
    headers: Headers
    sync: bool

    async def content(self) -> bytes:
        """Read the body, and leave it there to be sent."""

    def drop_header(self, name: str) -> None:
        """Leave a header out of the request that will be sent."""

    async def send(self, *, captured: bool) -> R:
        """Send the request as the library would have, and return when the head has come."""

    async def discard(self, response: R) -> None:
        """Close a response from `send` that the app will never get."""

    def record(self, response: R, capture: Capture) -> None:
        """Start `capture` with the head of a response from `send`, and a way to read its body."""

    def recorded(self, response: R, capture: Capture) -> R:
        """Return `response` as the app gets it, with its body read through `capture`."""

    def replayed(self, playback: Playback) -> R:
        """Return a response whose body is read from `playback`."""

    def error(self, failure: Failure) -> Exception:
        """Return the library's own exception for a recorded failure."""


async def relay(request: Outgoing[R]) -> R:
    """Return the response to `request`, replayed or live."""
    session = active.current()
    # A WebSocket of an HTTP library isn't recorded. In a replay it runs into the safety net.
    if session is None or header(request.headers, "upgrade"):
        return await request.send(captured=False)
    return await relay_to(session, caller_tracking.current(), request)


async def relay_to(session: Session, caller: Caller | None, request: Outgoing[R]) -> R:
    """Return the response to a request whose session and caller are known."""
    head = RequestHead(request.method, request.url, request.headers)
    answer = None
    if session.may_answer(head):
        content = await request.content()
        answer = session.answer(head, content, caller, sync=request.sync)
    if isinstance(answer, Playback):
        await answer.start(request.error)
        return request.replayed(answer)
    remote = not is_on_loopback(request.url)
    with active.sending(captured=answer is not None, leaves_the_machine=remote):
        if answer is None:
            # A real server sees what it would if no placeholder stood for the missing key.
            for name in headers_with_the_placeholder(request.headers):
                request.drop_header(name)
            return await request.send(captured=False)
        return await _capture(request, answer)


async def _capture(request: Outgoing[R], capture: Capture) -> R:
    response = None
    try:
        response = await request.send(captured=True)
        request.record(response, capture)
        await capture.give_head()
    except BaseException as error:
        await capture.fail_before_the_head(error)
        if response is not None:
            await request.discard(response)
        raise
    return request.recorded(response, capture)


def decoded(headers: Headers) -> Headers:
    """Return the headers for a body that the app gets decompressed."""
    if not header(headers, "content-encoding"):
        return headers
    return [(name, value) for name, value in headers if name.lower() not in _UNDONE_BY_DECODING]


def rebuild(
    failure: Failure,
    homes: Iterable[ModuleType],
    signatures: Iterable[tuple[Any, ...]],
    fallback: type[Exception],
) -> Exception:
    """Return the recorded exception, made with the first of `signatures` that its class takes.

    Its class is looked up by name in `homes`. A cassette that another library recorded may name
    one that isn't there, which gives `fallback`.
    """
    names = _SCRIPTED_ERRORS.get(failure.type, (failure.type,))
    for home, name in itertools.product(homes, names):
        kind = vars(home).get(name)
        if isinstance(kind, type) and issubclass(kind, Exception):
            for arguments in signatures:
                with contextlib.suppress(TypeError, AttributeError):
                    return kind(*arguments)
    return fallback(failure.message)
