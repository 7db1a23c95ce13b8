"""The interface between the adapters, which know a library, and whatever takes their requests.

An adapter describes a request as an `Outgoing`, and gives it to a `Handler` with a way to send it:

    answer = await handler.handle(request, send)
    if answer is not None:
        await answer.start()
        while piece := await answer.read():
            ...

Whether the answer is recorded, scripted or live makes no difference to the adapter.

Everything here is a coroutine, so that sync and async clients share one implementation. For a sync
client nothing ever suspends, and `run_sync` runs the coroutine without an event loop.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, counted_headers
from pytest_cassette_llm.cassette.model import Failure, Request
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.wire.socket_frames import Close, SocketMessage

Headers = list[tuple[str, str]]

_LARGEST_SIGN_IN = 16_000  # Bytes. Uploads are not parsed for credentials.


class RequestHead(NamedTuple):
    """A request without its body."""

    method: str
    url: str
    headers: Headers


@dataclass(slots=True)
class Outgoing:
    """A request as the app gave it, secrets included. A WebSocket's handshake is one too."""

    head: RequestHead
    read: Callable[[], Awaitable[bytes]]
    """Return the body. A stream is used up by that, so only a request that is taken may be read."""
    error: Callable[[Failure], Exception]
    """Return the library's own exception for a recorded failure."""
    sync: bool  # The caller is a thread that may be blocked, and not a task.
    in_memory: bool = True  # Reading the body has no effect on the app.
    unix_socket: bool = False  # The URL's host is only a label.
    unrecordable: str | None = None  # Why no cassette can hold it, to follow "was refused: ".
    caller: Caller | None = None

    @classmethod
    def of(
        cls,
        head: RequestHead,
        content: bytes = b"",
        error: Callable[[Failure], Exception] = lambda failure: ConnectionError(failure.message),
        *,
        sync: bool = True,
    ) -> "Outgoing":
        """Describe a request whose body is at hand."""

        async def read() -> bytes:
            return content

        return cls(head, read, error, sync)


class SocketClosed(Exception):
    """A WebSocket is closed. If it was live, the library's own error is the `__cause__`."""

    def __init__(self, close: Close, *, by_app: bool = False) -> None:
        self.close = close
        self.by_app = by_app


class Socket(Protocol):
    """An open WebSocket, live or replayed. Sending and receiving raise `SocketClosed`."""

    async def send(self, message: SocketMessage, sender: Caller | None) -> None: ...

    async def receive(self, timeout: float | None) -> SocketMessage:
        """Return the next message, or raise `TimeoutError` after `timeout` seconds."""

    async def wait_closed(self, timeout: float | None) -> SocketClosed | None:
        """Return how the connection ended, or `None` if it is still open after `timeout`."""

    async def disconnect(self, close: Close) -> None: ...


class Answer(ABC):
    """A response that reaches the app step by step: first the head, and then each piece.

    The attributes are set once `start` has returned.
    """

    status: int
    headers: Headers
    socket: Socket | None = None  # Set if a WebSocket's handshake succeeded.

    async def start(self) -> None:  # noqa: B027
        """Wait for the head. A call that never got one raises the library's error here."""

    @abstractmethod
    async def read(self) -> bytes:
        """Return the next piece of the body, or no bytes at its end."""

    @abstractmethod
    async def close(self) -> None:
        """Give up the rest. Another thread may call this to end a `start` or a `read`."""

    def abandon(self) -> None:  # noqa: B027
        """Settle a call that is still under way when its session ends."""

    def due(self) -> Iterator[bytes]:
        """Yield the pieces that need no waiting, more quickly than `read`, which gives the rest."""
        return iter(())

    def __iter__(self) -> Iterator[bytes]:
        yield from self.due()
        yield from iter(lambda: run_sync(self.read()), b"")

    async def read_all(self) -> bytes:
        """Return the rest of the body."""
        pieces = []
        while piece := await self.read():
            pieces.append(piece)
        return b"".join(pieces)


Send = Callable[[bytes | None], Awaitable[Answer]]
"""Send a request to the real server, and return the answer when its head has come.

Given bytes, it sends them, uncompressed, in place of the app's body.
"""


class Handler(Protocol):
    """Whatever takes requests: a `Session`, a `Barrier`, or in a child process its parent."""

    async def handle(self, request: Outgoing, send: Send) -> Answer | None:
        """Return the answer, not yet started, or raise a miss.

        `None` says that the request is none of ours. Its body has not been used up, and the
        adapter leaves it to its library.
        """

    # The rest is for traffic that no adapter can describe as a request, such as a bare connection.

    @property
    def is_offline(self) -> bool:
        """Whether nothing may be sent."""

    @property
    def records_mcp(self) -> bool:
        """Whether what an MCP client asks of its servers belongs in the cassette."""

    def ignores(self, host: str, port: int | None) -> bool:
        """Return whether traffic to this host is left alone."""

    def miss(self, message: str) -> CassetteMiss:
        """Note a refusal, and return the exception to raise."""


def header(headers: Headers, wanted: str) -> str:
    """Return the value of the header with this lower-case name, or "" if there is none."""
    return ", ".join([value for name, value in headers if name.lower() == wanted])


def read_request(head: RequestHead, content: bytes, matcher: Matcher) -> Request:
    """Return the request with its body decoded, and let the scrubber learn its credentials.

    A body that is past a limit raises `CassetteError`.
    """
    secrets = matcher.scrubber.secrets
    secrets.learn_sent(head.url, head.headers)
    content = decompress(content, header(head.headers, "content-encoding"))
    kind, body = read_body(content, header(head.headers, "content-type"))
    headers = counted_headers(head.headers, matcher.rules.match_headers)
    return Request(head.method, secrets.url(head.url), kind, body, headers)


async def learn_credentials(request: Outgoing, secrets: Secrets) -> None:
    """Learn the credentials in a request that is not stored, such as the form of a sign-in."""
    _, url, headers = request.head
    secrets.learn_sent(url, headers)
    content_type = header(headers, "content-type")
    if request.in_memory and ("json" in content_type or "urlencoded" in content_type):
        content = await request.read()
        if len(content) <= _LARGEST_SIGN_IN:
            with contextlib.suppress(CassetteError):
                _, body = read_body(content, content_type)
                secrets.learn_fields(body.value)


def without(headers: Headers, *names: str) -> Headers:
    """Return the headers but for those with these lower-case names."""
    return [(name, value) for name, value in headers if name.lower() not in names]
