"""The adapter for the session of the official MCP client, above every transport.

Each request becomes an ordinary exchange, such as `MCP mcp://weather/tools/call`, whose host is the
name that the server gave itself and whose body is the request's parameters. A result is stored with
the status 200, and an MCP error with 400. The header `mcp-server` says how the server is reached
(`for_mcp_transports.py`), so that no call gets the answer of another server.

A handshake is replayed like any request, so the real server may not have heard it when a later
request is to be recorded. The connection keeps what it has held back, and sends that first.
"""

import builtins
import functools
import re
from collections.abc import Awaitable, Callable
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import anyio

from pytest_cassette_llm.cassette.model import MCP_METHOD, MCP_SERVER, Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.adapters.for_mcp_transports import OLDEST, addresses
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import rebuild, relay
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.handler import Answer, Outgoing, RequestHead
from pytest_cassette_llm.wire.json_values import Object, at, decode, encode, string

if TYPE_CHECKING:
    from pydantic import BaseModel

Send = Callable[[], Awaitable[object]]
"""Send one message to the real server, and return the result as plain data."""

_NAMES_IN_1 = ("ClientSession.send_request", "ClientSession.send_notification")
_NAMES_IN_2 = (
    "ClientSession._run_middleware",
    "ClientSession._notify_raw",
    "Client._build_session",
)
_HANDSHAKES = ("initialize", "server/discover")
# The client fills these in itself, with its version or with the ids of a trace.
_CLIENTS_OWN_META = re.compile(
    r"io\.modelcontextprotocol/.*|progressToken|traceparent|tracestate|baggage"
)
_AS_PLAIN_DATA = SimpleNamespace(model_validate=lambda result: result)
_JSON = [("content-type", "application/json")]


def install(mcp: ModuleType, patches: Patches) -> None:
    """Patch the sending of requests and notifications, if a session records MCP calls."""
    if not active.any_records_mcp():
        return
    if hasattr(mcp, "McpError"):  # Release 2 spells it otherwise.
        require(mcp, _NAMES_IN_1, OLDEST)
        patches.wrap(mcp.ClientSession, "send_request", _request_in_1, mcp)
        patches.wrap(mcp.ClientSession, "send_notification", _notify)
    else:
        require(mcp, _NAMES_IN_2, OLDEST)
        patches.wrap(mcp.ClientSession, "_run_middleware", _request_in_2, mcp)
        patches.wrap(mcp.ClientSession, "_notify_raw", _notify)
        patches.wrap(mcp.Client, "_build_session", _build_session)


async def _request_in_1(
    mcp: ModuleType,
    send: Callable[..., Awaitable[object]],
    client: object,
    request: "BaseModel",
    result_type: "type[BaseModel]",
    *args: object,
    **kwargs: object,
) -> object:
    message = request.model_dump(by_alias=True, mode="json", exclude_none=True)
    live = functools.partial(send, client, request, _AS_PLAIN_DATA, *args, **kwargs)
    result = await _connection(client).ask(mcp, message["method"], message.get("params"), live)
    return result_type.model_validate(result)


async def _request_in_2(
    mcp: ModuleType,
    run: Callable[..., Awaitable[object]],
    client: object,
    method: str,
    params: Object | None,
    options: object,
    write: Callable[..., Awaitable[object]],
) -> object:
    """Stand below the app's own middleware, which then runs in a replay too."""

    async def ours(method: str, params: Object | None, options: object) -> object:
        live = functools.partial(write, method, params, options)
        return await _connection(client).ask(mcp, method, params, live)

    return await run(client, method, params, options, ours)


async def _notify(
    send: Callable[..., Awaitable[object]], client: object, *args: object, **kwargs: object
) -> None:
    await _connection(client).tell(functools.partial(send, client, *args, **kwargs))


async def _build_session(
    build: Callable[..., Awaitable[object]], client: Any, *args: object, **kwargs: object
) -> object:
    """Name a server in this process, which has no transport, by the name that it was made with."""
    session = await build(client, *args, **kwargs)
    if isinstance(name := getattr(client.server, "name", None), str):
        _connection(session).address = f"{name} (in this process)"
    return session


def _connection(client: object) -> "_Connection":
    """Return what is known of a client's connection, which may outlive a cassette."""
    state: dict[str, _Connection] = vars(client)
    if "_llm_cassette" not in state:
        writer = getattr(client, "_dispatcher", client)  # Release 1 has no dispatcher.
        address = addresses.get(id(getattr(writer, "_write_stream", None)))
        state["_llm_cassette"] = _Connection(address)
    return state["_llm_cassette"]


class _Connection:
    """One client's connection to one server."""

    def __init__(self, address: str | None) -> None:
        self.address = address
        self._server = "server"
        self._unsent: list[Send] = []  # A replayed handshake, and the notifications after it.
        self._lock = anyio.Lock()

    async def ask(self, mcp: ModuleType, method: str, params: Object | None, send: Send) -> object:
        """Return the result of a request, replayed or live, or raise the server's error."""
        handler, is_a_handshake = active.current(), method in _HANDSHAKES
        live = functools.partial(self._send_in_order, send)
        if handler is None or not handler.records_mcp:
            return await live()
        # A handshake holds only the client's versions, which an upgrade must be free to change.
        body = {} if is_a_handshake else _without_the_clients_meta(params or {})
        headers = [*_JSON, (MCP_SERVER, self.address)] if self.address else _JSON
        head = RequestHead(MCP_METHOD, f"mcp://{self._server}/{method}", headers)
        adapter = _Adapter(mcp, head, body, live)
        answer = await relay(adapter)
        result = adapter.result_or_error(await answer.read_all())
        if is_a_handshake:
            self._server = _name_of_the_server(result) or self._server
            if not adapter.was_sent:
                self._unsent.append(send)
        return result

    async def tell(self, send: Send) -> None:
        """Send a notification, unless the real server has yet to hear of this client."""
        handler = active.current()
        if self._unsent or (handler and handler.records_mcp and handler.is_offline):
            self._unsent.append(send)
        else:
            await send()

    async def _send_in_order(self, send: Send) -> object:
        if self._unsent:
            async with self._lock:
                while self._unsent:
                    await self._unsent[0]()
                    del self._unsent[0]
        return await send()


def _without_the_clients_meta(params: Object) -> Object:
    body = dict(params)
    meta = body.pop("_meta", None) or {}
    kept = {name: value for name, value in meta.items() if not _CLIENTS_OWN_META.fullmatch(name)}
    if kept:
        body["_meta"] = kept
    return body


def _name_of_the_server(handshake: Object) -> str:
    """Return the name that a server gives itself, in a form that can be a URL's host."""
    info = handshake.get("serverInfo") or at(
        handshake, "_meta", "io.modelcontextprotocol/serverInfo"
    )
    name = string(at(info, "name")) or ""
    return "-".join(re.findall("[a-z0-9]+", name.lower()))


class _Adapter:
    def __init__(self, mcp: ModuleType, head: RequestHead, body: Object, send: Send) -> None:
        self.request = Outgoing.of(head, encode(body), self._error, sync=False)
        self.was_sent = False
        self._errors = mcp.shared.exceptions
        self._error_type = getattr(mcp, "McpError", None) or mcp.MCPError
        self._error_data = mcp.ErrorData
        self._send = send
        self._live_error: Exception | None = None

    async def send(self, body: bytes | None) -> Answer:
        self.was_sent = True
        # A server in this process may call a model, and that call must still be counted.
        with active.sending(captured=False, leaves_the_machine=False):
            try:
                status, document = 200, {"result": await self._send()}
            except self._error_type as error:
                self._live_error = error
                fields = error.error.model_dump(by_alias=True, mode="json", exclude_none=True)
                status, document = 400, {"error": fields, "raised": type(error).__name__}
        return LiveAnswer.whole(status, _JSON, encode(document))

    def respond(self, answer: Answer) -> Answer:
        return answer

    async def forward(self, drop_headers: list[str]) -> Answer:
        return await self.send(None)

    def _error(self, failure: Failure) -> Exception:
        homes = self._errors, anyio, builtins
        return rebuild(failure, homes, [(failure.message,)], ConnectionError)

    def result_or_error(self, content: bytes) -> Any:
        """Return the result that a stored answer holds, or raise its error."""
        if self._live_error:
            raise self._live_error
        document = decode(content)
        if "error" not in document:
            return document["result"]
        data = self._error_data.model_validate(document["error"])
        kind: Any = vars(self._errors).get(document.get("raised"))
        if not (isinstance(kind, type) and issubclass(kind, self._error_type)):
            kind = self._error_type
        # Some subclasses are made from other arguments, so only the base's are given.
        error = kind.__new__(kind)
        if self._error_type.__name__ == "McpError":
            self._error_type.__init__(error, data)
        else:
            self._error_type.__init__(error, data.code, data.message, data.data)
        raise error
