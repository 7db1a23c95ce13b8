"""The adapter for a request that reached the server, and the client that sends it on.

httpx is imported for the first request that is sent, so a replay doesn't pay for it.
"""

from typing import TYPE_CHECKING

from pytest_cassette_llm.intercept.adapters.for_httpx import async_answer
from pytest_cassette_llm.intercept.relay import for_body
from pytest_cassette_llm.intercept.remote.addresses import Destination
from pytest_cassette_llm.recorder.handler import Answer, Headers, Outgoing, RequestHead, without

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


class Upstream:
    """The server's connections to providers."""

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None

    async def send(self, head: RequestHead, content: bytes) -> Answer:
        """Send a request, and return when the head of its answer has come."""
        import httpx

        if self._client is None:
            # The program that calls us has its own time limits and its own limit on connections.
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
            self._client = httpx.AsyncClient(timeout=None, limits=limits)
        # The body is stored decoded, so only an encoding that httpx always undoes is asked for.
        headers = [*without(head.headers, "accept-encoding"), ("accept-encoding", "gzip")]
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        # Building the request apart from the client keeps the client's cookies out of it.
        request = httpx.Request(head.method, head.url, headers=encoded, content=content)
        return async_answer(await self._client.send(request, stream=True))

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
    """The adapter for a request that reached the server, under the URL that it stands for."""

    def __init__(
        self, head: RequestHead, content: bytes, destination: Destination, upstream: Upstream
    ) -> None:
        headers = end_to_end(head.headers)
        if not destination.gets_credentials:
            headers = without(headers, *_CREDENTIALS)
        self.request = Outgoing.of(
            RequestHead(head.method, destination.url, headers),
            content,
            lambda failure: Broken(failure.message),
            sync=False,
        )
        self._content = content
        self._upstream = upstream

    async def send(self, body: bytes | None) -> Answer:
        if body is None:
            return await self.forward([])
        head = self.request.head
        return await self._upstream.send(head._replace(headers=for_body(head.headers, body)), body)

    def respond(self, answer: Answer) -> Answer:
        return answer

    async def forward(self, drop_headers: list[str]) -> Answer:
        head = self.request.head
        headers = without(head.headers, *map(str.lower, drop_headers))
        return await self._upstream.send(head._replace(headers=headers), self._content)


def end_to_end(headers: Headers) -> Headers:
    """Return the headers that are passed from one connection to the next."""
    return without(headers, *_OF_ONE_HOP)
