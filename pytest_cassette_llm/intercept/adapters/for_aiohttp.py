"""aiohttp 3.12 and later, as the innermost middleware, which sees each hop of a redirect.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and has
no way to replay a connection that broke.
"""

import asyncio
import builtins
import functools
import http.client
import inspect
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.relay import rebuild, relay
from pytest_cassette_llm.intercept.support import require
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.playback import Playback

_OLDEST = "3.12.1"
_PATCHED = ("ClientSession._request",)
_CALLED = ("Payload.as_bytes", "StreamReader._wait")
_BUFFER = 2**16


def install(module: Any, patches: Patches) -> None:
    """Add our middleware to every request."""
    if not hasattr(module, "ClientMiddlewareType"):
        return  # A release with no middleware is left to the safety net.
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.ClientSession, "_request", _request)


def _request(send: Callable[..., Any], session: Any, *args: Any, **options: Any) -> Any:
    theirs = session._middlewares if options.get("middlewares") is None else options["middlewares"]
    decodes = options.get("auto_decompress")
    decodes = session.auto_decompress if decodes is None else decodes

    async def ours(request: Any, handler: Any) -> Any:
        return await relay(_Request(request, handler, decodes))

    return send(session, *args, **options | {"middlewares": (*(theirs or ()), ours)})


class _Request:
    def __init__(self, request: Any, send: Callable[..., Any], decodes: bool) -> None:
        self._request, self._send, self._decodes = request, send, decodes
        self.method: str = request.method
        self.url = str(request.url)
        self.headers = [(str(name), value) for name, value in request.headers.items()]

    async def content(self) -> bytes:
        # This is checked only here, so that an old release still serves what passes through.
        require(aiohttp, _CALLED, _OLDEST)
        body = self._request.body
        return bytes(body if isinstance(body, bytes) else await body.as_bytes())

    async def send(self, *, captured: bool) -> Any:
        if captured and not self._decodes:  # bodies are stored decoded
            self._request.headers["Accept-Encoding"] = "identity"
        return await self._send(self._request)

    def replayed(self, playback: Playback) -> Any:
        request, chunks = self._request, filter(None, playback.chunks(self.error))
        parts = {
            "request_info": request.request_info,
            "traces": [],
            "loop": asyncio.get_running_loop(),
            "session": request.session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        arguments = {name: parts.get(name) for name in _keywords()}
        response = request.response_class(request.method, request.original_url, **arguments)
        response.version, response.status = aiohttp.HttpVersion11, playback.response.status
        response.reason = http.client.responses.get(response.status, "")
        response._headers = CIMultiDictProxy(CIMultiDict(playback.headers))
        response._raw_headers = tuple((k.encode(), v.encode()) for k, v in playback.headers)
        response._closed = False

        async def pull() -> bytes:
            return next(chunks, b"")

        response.content = _Reader(pull, lambda: None)
        return response

    def recorded(self, response: Any, capture: Capture) -> Any:
        capture.start(response.status, list(response.headers.items()))
        live = response.content
        response.content = _Reader(lambda: capture.pull(live.readany()), capture.finish)
        return response

    def error(self, failure: Failure) -> Exception:
        signatures = (failure.message,), (self._request.connection_key, OSError(failure.message))
        return rebuild(failure, (aiohttp, builtins), signatures, aiohttp.ClientConnectionError)


@functools.cache
def _keywords() -> list[str]:
    """They differ between releases."""
    parameters = inspect.signature(aiohttp.ClientResponse.__init__).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


class _Reader(aiohttp.StreamReader):
    """Fetches its next piece only when the app asks for more."""

    def __init__(self, pull: Callable[[], Awaitable[bytes]], on_close: Callable[[], None]) -> None:
        no_flow_control: Any = SimpleNamespace(
            pause_reading=lambda: None, resume_reading=lambda **_: None, _reading_paused=False
        )
        super().__init__(no_flow_control, _BUFFER, loop=asyncio.get_running_loop())
        self._pull, self._on_close = pull, on_close

    async def _wait(self, func_name: str) -> None:
        if chunk := await self._pull():
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def set_exception(self, exc: Any, *cause: Any) -> None:
        """How a response tells its body that it was closed or released."""
        self._on_close()
        super().set_exception(exc, *cause)
