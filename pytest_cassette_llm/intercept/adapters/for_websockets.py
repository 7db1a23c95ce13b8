"""This adapter covers the asyncio and the sync client of websockets, which the SDKs use.

It decides whether a connection is replayed, recorded or left alone, and handles the handshake.
`websockets_connections.py` handles the messages. The logic is written once, as coroutines, which
the sync client runs with `run_sync`.

These classes give the app a connection of websockets whose messages are recorded or replayed.

A live connection is the library's own, with its methods for sending and receiving replaced on the
instance. A replayed one is of the library's class too, but has no socket.
"""

import asyncio
import builtins
import http.client
import socket
import ssl
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from pytest_cassette_llm.cassette.model import Failure, Response
from pytest_cassette_llm.cassette.redaction.response_headers import as_pairs
from pytest_cassette_llm.cassette.urls import is_on_loopback
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import rebuild
from pytest_cassette_llm.recorder.answers import Playback
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Headers, RequestHead
from pytest_cassette_llm.recorder.websocket import Closed, SocketCapture, SocketPlayback
from pytest_cassette_llm.wire.socket_frames import LOST, Close, Message

_OLDEST = "13.1"
_ARGUMENTS = "_llm_cassette_arguments"


def install(module: Any, patches: Patches) -> None:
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


def _keep_arguments(init: Callable[..., None], connector: Any, uri: str, **options: Any) -> None:
    """Keep a connector's arguments, which each release stores in another way."""
    init(connector, uri, **options)
    setattr(connector, _ARGUMENTS, (uri, options))


def _arguments_of(connector: Any) -> tuple[str, Mapping[str, Any]]:
    # One that was made before the cassette was on has only its own attributes.
    own = vars(connector)
    arguments: tuple[str, Mapping[str, Any]] = own.get(_ARGUMENTS) or (own.get("uri", ""), own)
    return arguments


def _await_connector(start: Callable[..., Any], connector: Any) -> Generator[Any, None, Any]:
    class Connecting:
        def __await__(self) -> Any:
            return start(connector)

    async def connect() -> Any:
        connection = await _connect(*_arguments_of(connector), Connecting, sync=False)
        if hasattr(connector, "__await_impl__"):  # Older releases close what that method has kept.
            connector.connection = connection
        return connection

    return connect().__await__()


def _run_connector(start: Callable[..., Any], connector: Any) -> Any:
    async def open_live() -> Any:
        return start(connector)

    return run_sync(_connect(*_arguments_of(connector), open_live, sync=True))


def _call_connect(connect: Callable[..., Any], uri: str, **options: Any) -> Any:
    async def open_live() -> Any:
        return connect(uri, **options)

    return run_sync(_connect(uri, options, open_live, sync=True))


async def _connect(
    uri: str, options: Mapping[str, Any], open_live: Callable[[], Awaitable[Any]], *, sync: bool
) -> Any:
    """Return a connection to `uri`: replayed, recorded or left alone."""
    session = active.current()
    if session is None or not uri or options.get("unix"):
        return await open_live()
    head = RequestHead("GET", uri, _request_headers(options))
    answer = session.open_socket(head, caller_tracking.current(), sync=sync)
    if isinstance(answer, Playback):
        raise _handshake_error(answer.response)
    if isinstance(answer, SocketPlayback):
        return ReplayedConnection(answer, head, sync=sync).connection
    remote = not is_on_loopback(uri)
    with active.sending(captured=answer is not None, leaves_the_machine=remote):
        if answer is None:
            return await open_live()
        try:
            connection = await open_live()
        except library("exceptions").InvalidStatus as error:
            refusal = error.response
            headers = list(refusal.headers.raw_items())
            answer.start(refusal.status_code, headers, bytes(refusal.body or b""))
            raise
        except BaseException as error:
            answer.fail(error)
            raise
    answer.start(connection.response.status_code, list(connection.response.headers.raw_items()))
    return RecordedConnection(answer, connection, sync=sync).connection


def _request_headers(options: Mapping[str, Any]) -> Headers:
    given = library("datastructures").Headers(options.get("additional_headers") or ())
    headers: Headers = list(given.raw_items())
    if options.get("user_agent_header"):
        headers.append(("User-Agent", options["user_agent_header"]))
    return headers


def _handshake_error(response: Response) -> Exception:
    exceptions = library("exceptions")
    if response.status is None:
        failure = response.failure or Failure("ConnectionError")
        homes = exceptions, builtins, socket, ssl
        return rebuild(failure, homes, [(failure.message,)], ConnectionError)
    refusal = handshake_response(response)
    refusal.body = response.content
    error: Exception = exceptions.InvalidStatus(refusal)
    return error


ASYNC_CLIENT, SYNC_CLIENT = "websockets.asyncio.client", "websockets.sync.client"


def library(name: str) -> ModuleType:
    """Return a module of websockets. Either client has imported all that are asked for here."""
    return sys.modules[f"websockets.{name}"]


def handshake_response(response: Response) -> Any:
    headers = library("datastructures").Headers(as_pairs(response.headers))
    reason = http.client.responses.get(response.status or 0, "")
    return library("http11").Response(response.status, reason, headers)


class _Connection:
    """What a recorded and a replayed connection share: the library's interface to messages."""

    def __init__(self, connection: Any, *, sync: bool) -> None:
        self.connection = connection
        self._sync = sync
        if sync:
            connection.send = _blocking(self.send)
            connection.close = _blocking(self.close)
            connection.recv = _blocking(self.recv_in_time)
            connection.recv_streaming = lambda decode=None: iter([connection.recv(None, decode)])
        else:
            connection.send = self.send
            connection.close = self.close
            connection.recv = self.recv
            connection.recv_streaming = self.recv_streaming
            connection.wait_closed = self.wait_closed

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
            joiner: Any = "" if isinstance(fragments[0], str) else b""
            message = joiner.join(fragments)
        await self._send(_converted(message if isinstance(message, str) else bytes(message), text))

    async def recv(self, decode: bool | None = None) -> Message:
        return await self.recv_in_time(None, decode)

    async def recv_in_time(
        self, timeout: float | None = None, decode: bool | None = None
    ) -> Message:
        return _converted(await self._receive(timeout), decode)

    async def recv_streaming(self, decode: bool | None = None) -> AsyncIterator[Message]:
        yield await self.recv(decode)

    async def close(self, code: int = 1000, reason: str = "") -> None:
        raise NotImplementedError

    async def wait_closed(self) -> None:
        raise NotImplementedError

    async def _send(self, message: Message) -> None:
        raise NotImplementedError

    async def _receive(self, timeout: float | None) -> Message:
        raise NotImplementedError


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: run_sync(method(*args, **kwargs))


def _converted(message: Message, as_text: bool | None) -> Message:
    """Return a message as text, as bytes, or with `None` as it is."""
    if as_text is True and isinstance(message, bytes):
        return message.decode()
    if as_text is False and isinstance(message, str):
        return message.encode()
    return message


class RecordedConnection(_Connection):
    """A live connection, whose messages are copied to a capture."""

    def __init__(self, capture: SocketCapture, connection: Any, *, sync: bool) -> None:
        super().__init__(connection, sync=sync)
        self._capture = capture

    async def close(self, code: int = 1000, reason: str = "") -> None:
        self._capture.close()
        await self._live("close", code, reason)

    async def wait_closed(self) -> None:
        await self._live("wait_closed")
        self._note_close(all_read=True)

    async def _send(self, message: Message) -> None:
        caller = caller_tracking.current()
        it_failed = self._capture.sending(message, caller.name if caller else "main")
        try:
            await self._live("send", message)
        except library("exceptions").ConnectionClosed:
            it_failed()
            self._note_close(all_read=False)
            raise

    async def _receive(self, timeout: float | None) -> Message:
        arguments = [timeout] if self._sync else []
        try:
            message: Message = await self._live("recv", *arguments)
        except library("exceptions").ConnectionClosed:
            self._note_close(all_read=True)
            raise
        self._capture.received(message)
        return message

    async def _live(self, name: str, *arguments: Any) -> Any:
        """Call the method of the connection's class, which the instance's own one hides."""
        result = getattr(type(self.connection), name)(self.connection, *arguments)
        return result if self._sync else await result

    def _note_close(self, *, all_read: bool) -> None:
        frame = self.connection.protocol.close_rcvd
        close = Close(int(frame.code), frame.reason) if frame else Close(LOST)
        self._capture.closed_by_server(close, all_read=all_read)


class ReplayedConnection(_Connection):
    """A connection with no socket, whose messages come from a playback."""

    def __init__(self, playback: SocketPlayback, head: RequestHead, *, sync: bool) -> None:
        client = sys.modules[SYNC_CLIENT if sync else ASYNC_CLIENT]
        # Its `__init__` is left out, since the sync one starts a thread that reads a socket.
        connection = object.__new__(client.ClientConnection)
        super().__init__(connection, sync=sync)
        self._playback = playback
        uri = library("uri").parse_uri(head.url)
        protocol = library("client").ClientProtocol(uri, state=library("protocol").State.OPEN)
        protocol.subprotocol = playback.response.headers.get("sec-websocket-protocol")
        headers = library("datastructures").Headers(head.headers)
        address = uri.host, uri.port
        vars(connection).update(
            protocol=protocol,
            id=protocol.id,
            logger=protocol.logger,
            debug=False,
            latency=0.0,
            request=library("http11").Request(uri.resource_name, headers),
            response=handshake_response(playback.response),
            transport=SimpleNamespace(get_extra_info=lambda name, default=None: address),
            socket=SimpleNamespace(getsockname=lambda: address, getpeername=lambda: address),
            ping=_blocking(self._ping) if sync else self._ping,
            pong=_blocking(self._pong) if sync else self._pong,
        )

    async def close(self, code: int = 1000, reason: str = "") -> None:
        self._playback.close(Close(code, reason))
        self._show_as_closed()

    async def wait_closed(self) -> None:
        await self._playback.wait_closed()
        self._show_as_closed()

    async def _send(self, message: Message) -> None:
        try:
            await self._playback.send(message)
        except Closed:
            raise self._closed_error() from None

    async def _receive(self, timeout: float | None) -> Message:
        try:
            return await self._playback.receive(timeout)
        except Closed:
            raise self._closed_error() from None

    async def _ping(self, *args: Any, **kwargs: Any) -> Any:
        """Return what waits for the pong, which has come at once."""
        if self._playback.closing:
            raise self._closed_error()
        if self._sync:
            event = threading.Event()
            event.set()
            return event
        latency = asyncio.get_running_loop().create_future()
        latency.set_result(0.0)
        return latency

    async def _pong(self, data: Any = b"") -> None:
        """Do nothing, since no server listens."""

    def _show_as_closed(self) -> None:
        """Set what the library reads a connection's state and its close code from."""
        close, protocol = self._playback.closing, self.connection.protocol
        assert close
        protocol.state = library("protocol").State.CLOSED
        if close.code != LOST:
            protocol.close_rcvd = protocol.close_sent = library("frames").Close(*close)
            protocol.close_rcvd_then_sent = not self._playback.closed_by_app

    def _closed_error(self) -> Exception:
        self._show_as_closed()
        error: Exception = self.connection.protocol.close_exc
        return error
