"""The adapter for the asyncio and the sync client of websockets, which the SDKs use.

The app gets a connection of the library's own class, with the methods for sending and receiving
replaced on the instance. A live one is the library's real object. A replayed one has no socket.
"""

from __future__ import annotations

import asyncio
import builtins
import http.client
import socket
import ssl
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Mapping
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import rebuild, relay
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Headers,
    Outgoing,
    RequestHead,
    Socket,
    SocketClosed,
    header,
)
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.wire.socket_frames import LOST, Close, SocketMessage

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection as AsyncConnection
    from websockets.http11 import Response as Handshake
    from websockets.sync.client import ClientConnection as SyncConnection

    Connection = AsyncConnection | SyncConnection

ASYNC_CLIENT, SYNC_CLIENT = "websockets.asyncio.client", "websockets.sync.client"
_OLDEST = "13.1"
_ARGUMENTS = "_llm_cassette_arguments"


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the place where one of the two clients connects."""
    if module.__name__ == ASYNC_CLIENT:
        require(module, ("connect.__await__", "ClientConnection.recv"), _OLDEST)
        patches.wrap(module.connect, "__init__", _keep_arguments)
        patches.wrap(module.connect, "__await__", _await_connector)
    elif module.__name__ != SYNC_CLIENT:
        # Before websockets 17.1, OpenAI's SDK keeps a reference of its own to the sync function.
        if getattr(getattr(module, "_open_sync", None), "__module__", None) == SYNC_CLIENT:
            patches.wrap(module, "_open_sync", _call_connect)
    elif hasattr(module, "reconnect"):
        require(module, ("reconnect.connect", "ClientConnection.recv"), _OLDEST)
        patches.wrap(module.reconnect, "__init__", _keep_arguments)
        patches.wrap(module.reconnect, "connect", _run_connector)
    else:
        require(module, ("connect", "ClientConnection.recv"), _OLDEST)
        patches.wrap(module, "connect", _call_connect)


def _keep_arguments(
    init: Callable[..., None], connector: object, uri: str, **options: object
) -> None:
    """Keep a connector's arguments, which each release stores in another way."""
    init(connector, uri, **options)
    setattr(connector, _ARGUMENTS, (uri, options))


def _arguments_of(connector: object) -> tuple[str, Mapping[str, Any]]:
    # One that was made before the cassette was on has only its own attributes.
    own = vars(connector)
    arguments: tuple[str, Mapping[str, Any]] = own.get(_ARGUMENTS) or (own.get("uri", ""), own)
    return arguments


def _await_connector(start: Callable[..., Any], connector: Any) -> Generator[Any, None, Connection]:
    class Connecting:
        def __await__(self) -> Any:
            return start(connector)

    async def connect() -> Connection:
        connection = await _connect(*_arguments_of(connector), Connecting, sync=False)
        if hasattr(connector, "__await_impl__"):  # Older releases close what that method has kept.
            connector.connection = connection
        return connection

    return connect().__await__()


def _run_connector(start: Callable[..., Connection], connector: object) -> Connection:
    async def open_live() -> Connection:
        return start(connector)

    return run_sync(_connect(*_arguments_of(connector), open_live, sync=True))


def _call_connect(connect: Callable[..., Connection], uri: str, **options: object) -> Connection:
    async def open_live() -> Connection:
        return connect(uri, **options)

    return run_sync(_connect(uri, options, open_live, sync=True))


async def _connect(
    uri: str,
    options: Mapping[str, Any],
    open_live: Callable[[], Awaitable[Connection]],
    *,
    sync: bool,
) -> Connection:
    if not uri or active.current() is None:
        return await open_live()
    given = _library("datastructures").Headers(options.get("additional_headers") or ())
    headers: Headers = list(given.raw_items())
    if options.get("user_agent_header"):
        headers.append(("User-Agent", options["user_agent_header"]))
    request = Outgoing.of(RequestHead("GET", uri, headers), error=_connection_error, sync=sync)
    request.unix_socket = bool(options.get("unix"))
    connection = await relay(_Adapter(request, open_live))
    if isinstance(connection, Answer):
        raise await _refusal(connection)
    return connection


def _connection_error(failure: Failure) -> Exception:
    homes = _library("exceptions"), builtins, socket, ssl
    return rebuild(failure, homes, [(failure.message,)], ConnectionError)


def _library(name: str) -> ModuleType:
    """Return a module of websockets. Either client has imported all that are asked for here."""
    return sys.modules[f"websockets.{name}"]


class _Adapter:
    def __init__(self, request: Outgoing, open_live: Callable[[], Awaitable[Connection]]) -> None:
        self.request = request
        self._open_live = open_live
        self._live: Connection | None = None

    async def send(self, body: bytes | None) -> Answer:
        try:
            self._live = await self._open_live()
        except _library("exceptions").InvalidStatus as error:
            return _as_answer(error.response)
        assert self._live.response
        answer = _as_answer(self._live.response)
        answer.socket = _LiveSocket(self._live, sync=self.request.sync)
        return answer

    def respond(self, answer: Answer) -> Connection | Answer:
        """Return the connection, or the answer itself if it is a refusal."""
        if answer.socket is None:
            return answer
        sync = self.request.sync
        connection = self._live or _unconnected(self.request.head, answer, sync=sync)
        _Methods(connection, answer.socket, sync=sync, is_live=self._live is not None).install()
        return connection

    async def forward(self, drop_headers: list[str]) -> Connection:
        return await self._open_live()


async def _refusal(answer: Answer) -> Exception:
    """Return the error for an answer to a handshake that opens no connection."""
    response = _as_handshake(answer)
    response.body = await answer.read_all()
    error: Exception = _library("exceptions").InvalidStatus(response)
    return error


def _as_answer(response: Handshake) -> Answer:
    headers = list(response.headers.raw_items())
    return LiveAnswer.whole(response.status_code, headers, bytes(response.body or b""))


def _as_handshake(answer: Answer) -> Handshake:
    headers = _library("datastructures").Headers(answer.headers)
    reason = http.client.responses.get(answer.status, "")
    response: Handshake = _library("http11").Response(answer.status, reason, headers)
    return response


def _unconnected(head: RequestHead, answer: Answer, *, sync: bool) -> Connection:
    """Return a connection that looks open, and has no socket."""
    client = sys.modules[SYNC_CLIENT if sync else ASYNC_CLIENT]
    # Its `__init__` is left out, since the sync one starts a thread that reads a socket.
    connection: Connection = object.__new__(client.ClientConnection)
    uri = _library("uri").parse_uri(head.url)
    protocol = _library("client").ClientProtocol(uri, state=_library("protocol").State.OPEN)
    protocol.subprotocol = header(answer.headers, "sec-websocket-protocol") or None
    headers = _library("datastructures").Headers(head.headers)
    address = uri.host, uri.port
    vars(connection).update(
        protocol=protocol,
        id=protocol.id,
        logger=protocol.logger,
        debug=False,
        latency=0.0,
        request=_library("http11").Request(uri.resource_name, headers),
        response=_as_handshake(answer),
        transport=SimpleNamespace(get_extra_info=lambda name, default=None: address),
        socket=SimpleNamespace(getsockname=lambda: address, getpeername=lambda: address),
    )
    return connection


class _LiveSocket:
    """A real connection as a `Socket`."""

    def __init__(self, connection: Connection, *, sync: bool) -> None:
        self._connection = connection
        self._sync = sync

    async def send(self, message: SocketMessage, sender: Caller | None) -> None:
        await self._call("send", message)

    async def receive(self, timeout: float | None) -> SocketMessage:
        return cast(SocketMessage, await self._call("recv", *self._limit(timeout)))

    async def wait_closed(self, timeout: float | None) -> SocketClosed | None:
        has_timed_out = await self._call("wait_closed", *self._limit(timeout)) is False
        return None if has_timed_out else self._closed()

    async def disconnect(self, close: Close) -> None:
        await self._call("close", *close)

    def _limit(self, timeout: float | None) -> list[float | None]:
        return [timeout] if self._sync else []  # Only the sync client takes one.

    async def _call(self, name: str, *arguments: object) -> object:
        """Call the method of the connection's class, which the instance's own one hides."""
        try:
            result = getattr(type(self._connection), name)(self._connection, *arguments)
            return result if self._sync else await result
        except _library("exceptions").ConnectionClosed as error:
            raise self._closed() from error

    def _closed(self) -> SocketClosed:
        frame = self._connection.protocol.close_rcvd
        return SocketClosed(Close(int(frame.code), frame.reason) if frame else Close(LOST))


class _Methods:
    """The methods of a connection, on top of a `Socket`."""

    def __init__(
        self, connection: Connection, socket: Socket, *, sync: bool, is_live: bool
    ) -> None:
        self._connection = connection
        self._socket = socket
        self._sync = sync
        self._is_live = is_live

    def install(self) -> None:
        methods: dict[str, Callable[..., Any]] = {"send": self.send, "close": self.close}
        if not self._is_live:
            methods |= {"ping": self.ping, "pong": self.pong}
        if self._sync:
            methods |= {"recv": self.recv_in_time, "wait_closed": self.wait_closed_in_time}
            methods = {name: _blocking(method) for name, method in methods.items()}
            methods["recv_streaming"] = lambda decode=None: iter([methods["recv"](None, decode)])
        else:
            methods |= {"recv": self.recv, "wait_closed": self.wait_closed}
            methods["recv_streaming"] = self.recv_streaming
        for name, method in methods.items():
            if hasattr(self._connection, name):
                setattr(self._connection, name, method)

    async def send(self, message: Any, text: bool | None = None) -> None:
        """Send a message. One that is given in fragments is joined first."""
        if isinstance(message, Mapping):
            raise TypeError("data is a dict-like object")
        if isinstance(message, AsyncIterable):
            message = [fragment async for fragment in message]
        if not isinstance(message, str | bytes | bytearray | memoryview):
            fragments = list(message)
            if not fragments:
                return
            message = ("" if isinstance(fragments[0], str) else b"").join(fragments)
        whole = _converted(message if isinstance(message, str) else bytes(message), text)
        try:
            await self._socket.send(whole, caller_tracking.current())
        except SocketClosed as closed:
            raise self._closed_error(closed) from None

    async def recv(self, decode: bool | None = None) -> SocketMessage:
        return await self.recv_in_time(None, decode)

    async def recv_in_time(
        self, timeout: float | None = None, decode: bool | None = None
    ) -> SocketMessage:
        try:
            return _converted(await self._socket.receive(timeout), decode)
        except SocketClosed as closed:
            raise self._closed_error(closed) from None

    async def recv_streaming(self, decode: bool | None = None) -> AsyncIterator[SocketMessage]:
        yield await self.recv(decode)

    async def close(self, code: int = 1000, reason: str = "") -> None:
        await self._socket.disconnect(Close(code, reason))
        if not self._is_live:
            await self.wait_closed()

    async def wait_closed(self) -> None:
        await self.wait_closed_in_time()

    async def wait_closed_in_time(self, timeout: float | None = None) -> bool:
        closed = await self._socket.wait_closed(timeout)
        if closed and not self._is_live:
            self._show_as_closed(closed)
        return closed is not None

    async def ping(
        self, *args: object, **kwargs: object
    ) -> threading.Event | asyncio.Future[float]:
        """Return what waits for the pong, which has come at once."""
        if self._connection.protocol.state is _library("protocol").State.CLOSED:
            raise self._connection.protocol.close_exc
        if self._sync:
            event = threading.Event()
            event.set()
            return event
        latency: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        latency.set_result(0.0)
        return latency

    async def pong(self, data: object = b"") -> None:
        """Do nothing, since no server listens."""

    def _closed_error(self, closed: SocketClosed) -> BaseException:
        if closed.__cause__:
            return closed.__cause__
        self._show_as_closed(closed)
        return self._connection.protocol.close_exc

    def _show_as_closed(self, closed: SocketClosed) -> None:
        """Set what the library reads a connection's state and its close code from."""
        protocol = self._connection.protocol
        protocol.state = _library("protocol").State.CLOSED
        if closed.close.code != LOST:
            protocol.close_rcvd = protocol.close_sent = _library("frames").Close(*closed.close)
            protocol.close_rcvd_then_sent = not closed.by_app


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: run_sync(method(*args, **kwargs))


def _converted(message: SocketMessage, as_text: bool | None) -> SocketMessage:
    """Return a message as text, as bytes, or with `None` as it is."""
    if as_text is True and isinstance(message, bytes):
        return message.decode()
    if as_text is False and isinstance(message, str):
        return message.encode()
    return message
