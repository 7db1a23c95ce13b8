"""Take a request from an adapter to the handler that is on, in one way for every library."""

import contextlib
import itertools
from collections.abc import Iterable
from types import ModuleType
from typing import Protocol, TypeVar

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.recorder import script as scripted
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Handler,
    Headers,
    Outgoing,
    header,
    without,
)
from pytest_cassette_llm.recorder.placeholders import headers_with_the_placeholder
from pytest_cassette_llm.recorder.routing import leaves_the_machine

R_co = TypeVar("R_co", covariant=True)

# What httpx, urllib3 and aiohttp call each failure of a script.
_SCRIPTED_ERRORS = {
    scripted.TIMEOUT.type: ("ReadTimeout", "ReadTimeoutError", "SocketTimeoutError"),
    scripted.DISCONNECT.type: ("RemoteProtocolError", "ProtocolError", "ServerDisconnectedError"),
    scripted.BREAK.type: ("RemoteProtocolError", "ProtocolError", "ClientPayloadError"),
}


class Adapter(Protocol[R_co]):
    """One request in the terms of its library, whose type of response is the type argument."""

    request: Outgoing

    async def send(self, body: bytes | None) -> Answer:
        """Send the request for the cassette. See `Send`."""

    def respond(self, answer: Answer) -> R_co:
        """Return the library's own response for an answer that has started."""

    async def forward(self, drop_headers: list[str]) -> R_co:
        """Leave the request to the library, but for these headers."""


async def relay(adapter: Adapter[R_co]) -> R_co:
    """Return the response to a request that the running thread or task is making."""
    handler = active.current()
    if handler is None:
        return await _pass_through(adapter, [])
    adapter.request.caller = caller_tracking.current()
    return await relay_to(handler, adapter)


async def relay_to(handler: Handler, adapter: Adapter[R_co]) -> R_co:
    """Return the response to a request whose handler and caller are known."""
    request = adapter.request

    async def send(body: bytes | None) -> Answer:
        with active.sending(captured=True, leaves_the_machine=leaves_the_machine(request)):
            return await adapter.send(body)

    answer = await handler.handle(request, send)
    if answer is None:
        with active.sending(captured=False, leaves_the_machine=leaves_the_machine(request)):
            # A real server sees what it would if no placeholder stood for the missing key.
            return await _pass_through(adapter, headers_with_the_placeholder(request.head.headers))
    await answer.start()
    return adapter.respond(answer)


async def _pass_through(adapter: Adapter[R_co], drop_headers: list[str]) -> R_co:
    try:
        return await adapter.forward(drop_headers)
    finally:
        # It may refer back to the adapter. That cycle would keep the app's upload and response,
        # and so its connection, until the garbage collector came.
        del adapter.request


def upgrade_of(headers: Headers) -> str:
    """Return the protocol that a request must switch to, or "" if it can stay with HTTP/1.1."""
    protocol = header(headers, "upgrade")
    return "" if protocol == "h2c" else protocol  # A server may ignore an offer of HTTP/2.


def upgrade_refusal(headers: Headers, library: str) -> str | None:
    """Return why a request can't be recorded, if it asks for another protocol than HTTP."""
    protocol = upgrade_of(headers)
    if not protocol:
        return None
    return (
        f"an upgrade to {protocol} can't be recorded through {library}.\n"
        "WebSockets are recorded if they are opened with the websockets library."
    )


def decoded(headers: Headers) -> Headers:
    """Return the headers for a body that is passed on decompressed."""
    if not header(headers, "content-encoding"):
        return headers
    return without(headers, "content-encoding", "content-length")


def for_body(headers: Headers, body: bytes) -> Headers:
    """Return a request's headers for sending `body` in place of its own."""
    kept = without(headers, "content-encoding", "content-length", "transfer-encoding")
    return [*kept, ("content-length", str(len(body)))]


def rebuild(
    failure: Failure,
    homes: Iterable[ModuleType],
    signatures: Iterable[tuple[object, ...]],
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
