"""This module describes a request that reached the server as an `Outgoing`, and sends it on.

httpx is imported for the first request that is sent, so a replay doesn't pay for it.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept.relay import decoded
from pytest_cassette_llm.intercept.remote.addresses import Destination
from pytest_cassette_llm.recorder.answers import Capture, Playback
from pytest_cassette_llm.recorder.handler import Headers, RequestHead

if TYPE_CHECKING:
    import httpx

# These describe one connection, or the body as it was framed on that connection.
_OF_ONE_HOP = (
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
_CREDENTIALS = ("authorization", "cookie")


class Broken(Exception):
    """A call ended in a failure of the connection, live or as it was recorded."""


@dataclass
class ClientReply:
    """An answer for the client, live or replayed."""

    status: int
    headers: Headers
    read: Callable[[], Awaitable[bytes]]
    """This returns the next piece of the body, or no bytes at its end."""
    body: Capture | Playback | None = None
    """This is `None` for a request that passes through unrecorded."""
    close_live: Callable[[], Awaitable[None]] | None = None

    async def close(self) -> None:
        """Tell the cassette and the provider that no more of the answer is wanted."""
        if self.body:
            self.body.close()
        if self.close_live:
            await self.close_live()


class Upstream:
    """The server's connections to providers."""

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None

    async def send(self, head: RequestHead, content: bytes) -> ClientReply:
        """Send a request, and return when the head of its answer has come."""
        import httpx

        if self._client is None:
            # The program that calls us has its own time limits and its own limit on connections.
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
            self._client = httpx.AsyncClient(timeout=None, limits=limits)
        # The body is stored decoded, so only an encoding that httpx always undoes is asked for.
        headers = [*_without(head.headers, ("accept-encoding",)), ("accept-encoding", "gzip")]
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        # Building the request apart from the client keeps the client's cookies out of it.
        request = httpx.Request(head.method, head.url, headers=encoded, content=content)
        response = await self._client.send(request, stream=True)
        chunks = cast(AsyncGenerator[bytes, None], response.aiter_bytes())

        async def read() -> bytes:
            return await anext(chunks, b"")

        async def close() -> None:
            await response.aclose()
            await chunks.aclose()

        received = decoded(response.headers.multi_items())
        return ClientReply(response.status_code, received, read, close_live=close)

    def is_a_failure(self, error: Exception) -> bool:
        """Return whether an error is a failure of the network, and no fault of the server's."""
        if isinstance(error, Broken):
            return True
        import httpx

        return isinstance(error, httpx.RequestError)

    async def close(self) -> None:
        """Close the connections that are kept for later requests."""
        if self._client:
            await self._client.aclose()


class ServedRequest:
    """A request that reached the server, as an `Outgoing` to the URL that it stands for."""

    sync = False

    def __init__(
        self, head: RequestHead, content: bytes, destination: Destination, upstream: Upstream
    ) -> None:
        self.method = head.method
        self.url = destination.url
        self.headers = end_to_end(head.headers)
        if not destination.gets_credentials:
            self.headers = _without(self.headers, _CREDENTIALS)
        self._content = content
        self._upstream = upstream

    async def content(self) -> bytes:
        return self._content

    def drop_header(self, name: str) -> None:
        self.headers = _without(self.headers, (name.lower(),))

    async def send(self, *, captured: bool) -> ClientReply:
        head = RequestHead(self.method, self.url, self.headers)
        return await self._upstream.send(head, self._content)

    async def discard(self, response: ClientReply) -> None:
        await response.close()

    def record(self, response: ClientReply, capture: Capture) -> None:
        capture.start(response.status, response.headers, response.read)

    def recorded(self, response: ClientReply, capture: Capture) -> ClientReply:
        return ClientReply(
            response.status, response.headers, capture.read, capture, response.close_live
        )

    def replayed(self, playback: Playback) -> ClientReply:
        return ClientReply(playback.response.status or 0, playback.headers, playback.read, playback)

    def error(self, failure: Failure) -> Exception:
        return Broken(failure.message)


def end_to_end(headers: Headers) -> Headers:
    """Return the headers that are passed from one connection to the next."""
    return _without(headers, _OF_ONE_HOP)


def _without(headers: Headers, names: tuple[str, ...]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]
