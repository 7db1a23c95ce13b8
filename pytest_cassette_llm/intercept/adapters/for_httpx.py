"""The adapter for httpx and httpx2.

The two have one interface, so the module is an argument here, and httpx's types stand for both.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, cast

from pytest_cassette_llm._real import real_module
from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require, unfaked
from pytest_cassette_llm.intercept.relay import decoded, for_body, rebuild, relay, upgrade_refusal
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Answer, Headers, Outgoing, RequestHead

if TYPE_CHECKING:
    from httpx import URL, AsyncClient, Client, Request, Response

    _Outcome = Response | Awaitable[Response]

_NAMES = (
    "HTTPTransport.handle_request",
    "AsyncHTTPTransport.handle_async_request",
    "Client._transport_for_url",
    "AsyncClient._transport_for_url",
)
_SYNC, _ASYNC = "handle_request", "handle_async_request"
_DEEPEST_NESTING = 8
_NOTHING_LEFT = LiveAnswer.whole(200, [], b"")


def install(httpx: ModuleType, patches: Patches) -> None:
    """Patch the stock transports, and have each client wrap any other transport that it uses.

    Patching the stock ones themselves lets us see each attempt of a transport that retries.
    """
    httpx = unfaked(httpx)
    require(httpx, _NAMES, oldest="0.27")
    patches.wrap(httpx.HTTPTransport, _SYNC, _method, httpx, _SYNC)
    patches.wrap(httpx.AsyncHTTPTransport, _ASYNC, _method, httpx, _ASYNC)
    for client in httpx.Client, httpx.AsyncClient:
        patches.wrap(client, "_transport_for_url", _choose_transport, httpx, patches)


def _method(
    httpx: ModuleType, name: str, send: Callable[..., _Outcome], transport: object, request: Request
) -> _Outcome:
    return _bound_method(httpx, name, transport, functools.partial(send, transport), request)


def _bound_method(
    httpx: ModuleType,
    name: str,
    transport: object,
    send: Callable[[Request], _Outcome],
    request: Request,
) -> _Outcome:
    handling = _handle(_Adapter(httpx, transport, request, send, sync=name == _SYNC))
    return run_sync(handling) if name == _SYNC else handling


async def _handle(adapter: _Adapter) -> Response:
    if real_module("respx") and active.current():
        from pytest_cassette_llm.intercept.adapters import for_respx

        return await for_respx.relay_unless_mocked(adapter.httpx, adapter.original, adapter)
    return await relay(adapter)


def _choose_transport(
    httpx: ModuleType,
    patches: Patches,
    choose: Callable[..., object],
    client: Client | AsyncClient,
    url: URL,
) -> object:
    transport = choose(client, url)
    if not active.current():
        return transport
    name = _SYNC if isinstance(client, httpx.Client) else _ASYNC
    if not _needs_no_wrapper(httpx, transport):
        send = getattr(transport, name)
        handle = functools.partial(_bound_method, httpx, name, transport, send)
        return SimpleNamespace(**{name: handle})
    is_stock = isinstance(transport, httpx.HTTPTransport | httpx.AsyncHTTPTransport)
    if is_stock and name in vars(transport):
        # A tracing tool has wrapped this one transport's method, from before we patched it.
        patches.wrap(transport, name, _bound_method, httpx, name, transport)
    return transport


def _needs_no_wrapper(httpx: ModuleType, transport: object, depth: int = 0) -> bool:
    """Return whether a transport is a stock one, stays in the process, or wraps only such."""
    known = httpx.HTTPTransport, httpx.AsyncHTTPTransport, httpx.MockTransport
    attributes = getattr(transport, "__dict__", {})
    if isinstance(transport, known) or callable(attributes.get("app")):
        return True
    inner = []
    for held in attributes.values():
        for value in held if isinstance(held, list | tuple) else [held]:
            if hasattr(type(value), _SYNC) or hasattr(type(value), _ASYNC):
                inner.append(value)
    if not inner or depth == _DEEPEST_NESTING:
        return False
    return all(_needs_no_wrapper(httpx, wrapped, depth + 1) for wrapped in inner)


class _Adapter:
    def __init__(
        self,
        httpx: ModuleType,
        transport: object,
        original: Request,
        send: Callable[[Request], _Outcome],
        *,
        sync: bool,
    ) -> None:
        self.httpx = httpx
        self.original = original
        self._send = send
        self._sync = sync
        self._live: Response | None = None
        headers = original.headers.multi_items()
        self.request = Outgoing(
            RequestHead(original.method, str(original.url), headers),
            # Methods would make a cycle, which keeps the request's body until it is collected.
            functools.partial(_read, original, sync=sync),
            functools.partial(_error, httpx),
            sync,
            in_memory=isinstance(original.stream, httpx.ByteStream),
            unix_socket=bool(getattr(getattr(transport, "_pool", None), "_uds", None)),
            unrecordable=upgrade_refusal(headers, httpx.__name__),
        )

    async def send(self, body: bytes | None) -> Answer:
        request = self.original
        if body is not None:
            headers = self._encoded(
                for_body(self.request.head.headers, body), request.headers.encoding
            )
            request = self.httpx.Request(
                request.method,
                request.url,
                headers=headers,
                content=body,
                extensions=request.extensions,
            )
        self._live = response = await self._transmit(request)
        return _sync_answer(response) if self._sync else async_answer(response)

    def respond(self, answer: Answer) -> Response:
        live = self._live
        response: Response = self.httpx.Response(
            answer.status,
            headers=self._encoded(answer.headers, live.headers.encoding if live else "utf-8"),
            stream=_stream_type(self.httpx)(answer),
            extensions=live.extensions if live else None,
        )
        return response

    async def forward(self, drop_headers: list[str]) -> Response:
        for name in drop_headers:
            self.original.headers.pop(name, None)
        return await self._transmit(self.original)

    async def _transmit(self, request: Request) -> Response:
        outcome = self._send(request)
        return (
            cast("Response", outcome) if self._sync else await cast("Awaitable[Response]", outcome)
        )

    @staticmethod
    def _encoded(headers: Headers, encoding: str) -> list[tuple[bytes, bytes]]:
        return [(name.encode(), value.encode(encoding)) for name, value in headers]


async def _read(request: Request, *, sync: bool) -> bytes:
    return request.read() if sync else await request.aread()


def _error(httpx: ModuleType, failure: Failure) -> Exception:
    return rebuild(failure, (httpx, builtins), [(failure.message,)], httpx.TransportError)


def _sync_answer(response: Response) -> Answer:
    chunks = response.iter_bytes()

    async def read() -> bytes:
        return next(chunks, b"")

    async def close() -> None:
        response.close()

    return LiveAnswer(response.status_code, decoded(response.headers.multi_items()), read, close)


def async_answer(response: Response) -> Answer:
    """Return an async client's response, whose body is still unread, as an answer."""
    chunks = cast(AsyncGenerator[bytes, None], response.aiter_bytes())

    async def read() -> bytes:
        return await anext(chunks, b"")

    async def close() -> None:
        await response.aclose()
        with contextlib.suppress(RuntimeError):  # Another task is still reading it.
            await chunks.aclose()

    return LiveAnswer(response.status_code, decoded(response.headers.multi_items()), read, close)


@functools.cache
def _stream_type(httpx: ModuleType) -> type[_Stream]:
    """Return `_Stream` as a class of this library, since a client takes only its own streams."""
    return type("Stream", (_Stream, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Stream:
    """The body of a response, live or replayed.

    A second iteration goes on from the first, as when an SDK drains a stream after `[DONE]`. It is
    no async generator, since one of those would need closing when the app stops reading.
    """

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._has_ended = False

    def __iter__(self) -> Iterator[bytes]:
        yield from self._answer
        self._has_ended = True

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = await self._answer.read()
        if not chunk:
            self._has_ended = True
            raise StopAsyncIteration
        return chunk

    def close(self) -> None:
        run_sync(self.aclose())

    async def aclose(self) -> None:
        await self._answer.close()
        # A response of httpx is in a cycle, so it would keep the whole cassette until collected.
        if self._has_ended:
            self._answer = _NOTHING_LEFT
