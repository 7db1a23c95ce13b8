"""This adapter covers httpx and httpx2. They have one interface, so the module is an argument."""

import builtins
import contextlib
import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from types import SimpleNamespace
from typing import Any

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import decoded, rebuild, relay
from pytest_cassette_llm.recorder.answers import Capture, Playback
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Headers

_NAMES = (
    "HTTPTransport.handle_request",
    "AsyncHTTPTransport.handle_async_request",
    "Client._transport_for_url",
    "AsyncClient._transport_for_url",
)
_SYNC, _ASYNC = "handle_request", "handle_async_request"
_DEEPEST_NESTING = 8


def install(httpx: Any, patches: Patches) -> None:
    """Patch the stock transports, and have each client wrap any other transport that it uses.

    Patching the stock ones themselves lets us see each attempt of a transport that retries.
    """
    require(httpx, _NAMES, oldest="0.27")
    patches.wrap(httpx.HTTPTransport, _SYNC, _method, httpx, _SYNC)
    patches.wrap(httpx.AsyncHTTPTransport, _ASYNC, _method, httpx, _ASYNC)
    for client in httpx.Client, httpx.AsyncClient:
        patches.wrap(client, "_transport_for_url", _choose_transport, httpx, patches)


def _method(httpx: Any, name: str, send: Callable[..., Any], transport: Any, request: Any) -> Any:
    return _bound_method(httpx, name, functools.partial(send, transport), request)


def _bound_method(httpx: Any, name: str, send: Callable[[Any], Any], request: Any) -> Any:
    handling = _handle(_Request(httpx, request, send, sync=name == _SYNC))
    return run_sync(handling) if name == _SYNC else handling


async def _handle(request: "_Request") -> Any:
    if "respx" in sys.modules and active.current():
        from pytest_cassette_llm.intercept.adapters import for_respx

        mocked = await for_respx.offer(request.httpx, request.request, request.content)
        if mocked is not None:
            return mocked
    return await relay(request)


def _choose_transport(
    httpx: Any, patches: Patches, choose: Callable[..., Any], client: Any, url: Any
) -> Any:
    transport = choose(client, url)
    if not active.current():
        return transport
    name = _SYNC if isinstance(client, httpx.Client) else _ASYNC
    if not _needs_no_wrapper(httpx, transport):
        send = getattr(transport, name)
        return SimpleNamespace(**{name: functools.partial(_bound_method, httpx, name, send)})
    is_stock = isinstance(transport, httpx.HTTPTransport | httpx.AsyncHTTPTransport)
    if is_stock and name in vars(transport):
        # A tracing tool has wrapped this one transport's method, from before we patched it.
        patches.wrap(transport, name, _bound_method, httpx, name)
    return transport


def _needs_no_wrapper(httpx: Any, transport: Any, depth: int = 0) -> bool:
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
    return all(_needs_no_wrapper(httpx, each, depth + 1) for each in inner)


class _Request:
    """An httpx request as an `Outgoing`."""

    def __init__(self, httpx: Any, request: Any, send: Callable[[Any], Any], *, sync: bool) -> None:
        self.httpx = httpx
        self.request = request
        self.method: str = request.method
        self.url = str(request.url)
        self.headers: Headers = request.headers.multi_items()
        self.sync = sync
        self._send = send
        self._live_chunks: Any = None

    async def content(self) -> bytes:
        content: bytes = self.request.read() if self.sync else await self.request.aread()
        return content

    def drop_header(self, name: str) -> None:
        self.request.headers.pop(name, None)

    async def send(self, *, captured: bool) -> Any:
        return self._send(self.request) if self.sync else await self._send(self.request)

    async def discard(self, response: Any) -> None:
        if self.sync:
            response.close()
            return
        await response.aclose()
        if self._live_chunks:
            with contextlib.suppress(RuntimeError):  # Another task is still reading it.
                await self._live_chunks.aclose()

    def record(self, response: Any, capture: Capture) -> None:
        self._live_chunks = chunks = response.iter_bytes() if self.sync else response.aiter_bytes()

        async def pull() -> bytes:
            return next(chunks, b"") if self.sync else await anext(chunks, b"")

        capture.start(response.status_code, decoded(response.headers.multi_items()), pull)

    def recorded(self, response: Any, capture: Capture) -> Any:
        encoding, headers = response.headers.encoding, decoded(response.headers.multi_items())
        return self.httpx.Response(
            response.status_code,
            headers=[(name.encode(), value.encode(encoding)) for name, value in headers],
            stream=_stream_type(self.httpx)(capture, lambda: self.discard(response)),
            extensions=response.extensions,
        )

    def replayed(self, playback: Playback) -> Any:
        headers = [(name.encode(), value.encode()) for name, value in playback.headers]
        stream = _stream_type(self.httpx)(playback, None)
        return self.httpx.Response(playback.response.status, headers=headers, stream=stream)

    def error(self, failure: Failure) -> Exception:
        homes = self.httpx, builtins
        return rebuild(failure, homes, [(failure.message,)], self.httpx.TransportError)


@functools.cache
def _stream_type(httpx: Any) -> Any:
    """Return `_Stream` as a class of this library, since a client takes only its own streams."""
    return type("Stream", (_Stream, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Stream:
    """The body of a response, live or replayed.

    A second iteration goes on from the first, as when an SDK drains a stream after `[DONE]`. It is
    no async generator, since one of those would need closing when the app stops reading.
    """

    def __init__(self, body: Capture | Playback, close_live: Callable[[], Any] | None) -> None:
        self._body = body
        self._close_live = close_live

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = await self._body.read()
        if not chunk:
            raise StopAsyncIteration
        return chunk

    def close(self) -> None:
        run_sync(self.aclose())

    async def aclose(self) -> None:
        self._body.close()
        if self._close_live:
            await self._close_live()
