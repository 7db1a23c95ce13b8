"""This adapter covers the asyncio and the sync client of websockets, which the SDKs use.

It decides whether a connection is replayed, recorded or left alone, and handles the handshake.
`websockets_connections.py` handles the messages. The logic is written once, as coroutines, which
the sync client runs with `run_sync`.
"""

import builtins
import socket
import ssl
from collections.abc import Awaitable, Callable, Generator, Mapping
from typing import Any

from pytest_cassette_llm.cassette.model import Failure, Response
from pytest_cassette_llm.cassette.urls import is_on_loopback
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.intercept.adapters.websockets_connections import (
    ASYNC_CLIENT,
    SYNC_CLIENT,
    RecordedConnection,
    ReplayedConnection,
    handshake_response,
    library,
)
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.relay import rebuild
from pytest_cassette_llm.intercept.support import require
from pytest_cassette_llm.recorder.outgoing import Headers, RequestHead
from pytest_cassette_llm.recorder.playback import Playback
from pytest_cassette_llm.recorder.sockets.socket_playback import SocketPlayback
from pytest_cassette_llm.recorder.timing.waiting import run_sync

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
