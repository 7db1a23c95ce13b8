"""httpx and httpx2, which have one interface, so the module is an argument throughout."""

import builtins
import contextlib
import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from types import SimpleNamespace
from typing import Any

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.relay import decoded, rebuild, relay, run_sync
from pytest_cassette_llm.intercept.support import require
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.outgoing import Headers
from pytest_cassette_llm.recorder.playback import Playback

_NAMES = (
    "HTTPTransport.handle_request",
    "AsyncHTTPTransport.handle_async_request",
    "Client._transport_for_url",
    "AsyncClient._transport_for_url",
)
_DEEPEST_NESTING = 8


def install(httpx: Any, patches: Patches) -> None:
    """Stock transports are patched themselves, so each attempt of a retrying wrapper is seen."""
    require(httpx, _NAMES, oldest="0.27")
    patches.wrap(httpx.HTTPTransport, "handle_request", _sync, httpx)
    patches.wrap(httpx.AsyncHTTPTransport, "handle_async_request", _async, httpx)
    for client in httpx.Client, httpx.AsyncClient:
        patches.wrap(client, "_transport_for_url", _transport, httpx)


def _sync(httpx: Any, send: Callable[..., Any], transport: Any, request: Any) -> Any:
    return run_sync(_handle(_Request(httpx, request, lambda: send(transport, request), sync=True)))


def _async(httpx: Any, send: Callable[..., Any], transport: Any, request: Any) -> Any:
    return _handle(_Request(httpx, request, lambda: send(transport, request), sync=False))


async def _handle(request: "_Request") -> Any:
    if "respx" in sys.modules and active.current():
        from pytest_cassette_llm.intercept.adapters import for_respx

        mocked = await for_respx.offer(request.httpx, request.request, request.content)
        if mocked is not None:
            return mocked
    return await relay(request)


def _transport(httpx: Any, choose: Callable[..., Any], client: Any, url: Any) -> Any:
    transport = choose(client, url)
    if not active.current() or _needs_no_wrapper(httpx, transport):
        return transport
    return SimpleNamespace(
        handle_request=functools.partial(_sync, httpx, lambda t, r: t.handle_request(r), transport),
        handle_async_request=functools.partial(
            _async, httpx, lambda t, r: t.handle_async_request(r), transport
        ),
    )


def _needs_no_wrapper(httpx: Any, transport: Any, depth: int = 0) -> bool:
    """A stock transport, one that stays in the process, or a wrapper around only such."""
    known = httpx.HTTPTransport, httpx.AsyncHTTPTransport, httpx.MockTransport
    attributes = getattr(transport, "__dict__", {})
    if isinstance(transport, known) or callable(attributes.get("app")):
        return True
    inner = [
        value
        for held in attributes.values()
        for value in (held if isinstance(held, list | tuple) else [held])
        if hasattr(type(value), "handle_request") or hasattr(type(value), "handle_async_request")
    ]
    nested = inner and depth < _DEEPEST_NESTING
    return bool(nested) and all(_needs_no_wrapper(httpx, each, depth + 1) for each in inner)


class _Request:
    def __init__(self, httpx: Any, request: Any, send: Callable[[], Any], *, sync: bool) -> None:
        self.httpx, self.request, self.sync, self._send = httpx, request, sync, send
        self.method: str = request.method
        self.url = str(request.url)
        self.headers: Headers = request.headers.multi_items()

    async def content(self) -> bytes:
        content: bytes = self.request.read() if self.sync else await self.request.aread()
        return content

    async def send(self, *, captured: bool) -> Any:
        return self._send() if self.sync else await self._send()

    def replayed(self, playback: Playback) -> Any:
        stream = _as_stream(self.httpx, _Replayed)(playback.chunks(self.error))
        headers = [(name.encode(), value.encode()) for name, value in playback.headers]
        return self.httpx.Response(playback.response.status, headers=headers, stream=stream)

    def recorded(self, response: Any, capture: Capture) -> Any:
        headers = response.headers.multi_items()
        capture.start(response.status_code, headers)
        encoding = response.headers.encoding
        return self.httpx.Response(
            response.status_code,
            headers=[(name.encode(), value.encode(encoding)) for name, value in decoded(headers)],
            stream=_as_stream(self.httpx, _Recorded)(response, capture),
            extensions=response.extensions,
        )

    def error(self, failure: Failure) -> Exception:
        homes = self.httpx, builtins
        return rebuild(failure, homes, [(failure.message,)], self.httpx.TransportError)


@functools.cache
def _as_stream(httpx: Any, kind: type) -> Any:
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Replayed:
    """No async generator, which would need closing when the app stops reading."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        for chunk in self._chunks:
            return chunk
        raise StopAsyncIteration


class _Recorded:
    """A second iteration goes on from the first, as when an SDK drains it after `[DONE]`."""

    def __init__(self, response: Any, capture: Capture) -> None:
        self._response, self._capture = response, capture
        self._chunks: Any = None

    def __iter__(self) -> Iterator[bytes]:
        chunks: Iterator[bytes] = self._chunks or self._capture.tee(self._response.iter_bytes())
        self._chunks = chunks
        return chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = self._chunks or self._response.aiter_bytes()
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._capture.pull(anext(self._chunks, b"")):
            return chunk
        raise StopAsyncIteration

    def close(self) -> None:
        self._capture.finish()
        self._response.close()

    async def aclose(self) -> None:
        self._capture.finish()
        await self._response.aclose()
        if self._chunks:
            with contextlib.suppress(RuntimeError):  # another task is still reading it
                await self._chunks.aclose()
