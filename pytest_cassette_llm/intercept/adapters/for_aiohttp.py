"""This adapter covers aiohttp, as the innermost middleware, which sees each hop of a redirect.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and has
no way to replay a connection that broke.
"""

import asyncio
import builtins
import functools
import http.client
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import decoded, rebuild, relay
from pytest_cassette_llm.recorder.answers import Capture, Playback

_OLDEST = "3.12.1"
_PATCHED = ("ClientSession._request",)
_CALLED = ("Payload.as_bytes", "StreamReader._wait")


def install(module: Any, patches: Patches) -> None:
    """Add our middleware to every request."""
    if not hasattr(module, "ClientMiddlewareType"):
        return  # A release with no middleware is left to the safety net.
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.ClientSession, "_request", _request)


def _request(send: Callable[..., Any], session: Any, *args: Any, **options: Any) -> Any:
    def setting(name: str) -> Any:
        given = options.get(name)
        return getattr(session, f"_{name}") if given is None else given

    async def ours(request: Any, handler: Any) -> Any:
        outgoing = _Request(request, handler, setting("auto_decompress"), setting("read_bufsize"))
        return await relay(outgoing)

    middlewares = (*(setting("middlewares") or ()), ours)
    return send(session, *args, **{**options, "middlewares": middlewares})


class _Request:
    """An aiohttp request as an `Outgoing`."""

    sync = False

    def __init__(self, request: Any, send: Callable[..., Any], decodes: bool, limit: int) -> None:
        self._request = request
        self._send = send
        self._decodes = decodes
        self._limit = limit
        self.method: str = request.method
        self.url = str(request.url)
        self.headers = [(str(name), value) for name, value in request.headers.items()]

    async def content(self) -> bytes:
        # This is checked only here, so that an old release still serves what passes through.
        require(aiohttp, _CALLED, _OLDEST)
        body = self._request.body
        return bytes(body if isinstance(body, bytes) else await body.as_bytes())

    def drop_header(self, name: str) -> None:
        self._request.headers.popall(name, None)

    async def send(self, *, captured: bool) -> Any:
        if captured and not self._decodes:  # Bodies are stored decoded.
            self._request.headers["Accept-Encoding"] = "identity"
        return await self._send(self._request)

    async def discard(self, response: Any) -> None:
        response.close()

    def record(self, response: Any, capture: Capture) -> None:
        headers = list(response.headers.items())
        if self._decodes:
            headers = decoded(headers)
            response._headers = CIMultiDictProxy(CIMultiDict(headers))
            response._cache.pop("headers", None)
        capture.start(response.status, headers, response.content.readany)

    def recorded(self, response: Any, capture: Capture) -> Any:
        response.content = _Reader(capture, self._limit)
        return response

    def replayed(self, playback: Playback) -> Any:
        request, headers = self._request, playback.headers
        known = {
            "request_info": request.request_info,
            "traces": [],
            "loop": asyncio.get_running_loop(),
            "session": request.session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        arguments = {name: known.get(name) for name in _response_keywords()}
        response = request.response_class(request.method, request.original_url, **arguments)
        response.version, response.status = aiohttp.HttpVersion11, playback.response.status
        response.reason = http.client.responses.get(response.status, "")
        response._headers = CIMultiDictProxy(CIMultiDict(headers))
        response._raw_headers = tuple((name.encode(), value.encode()) for name, value in headers)
        response._closed = False
        cookies = tuple(response.headers.getall("set-cookie", ()))
        response._raw_cookie_headers = cookies or None
        for cookie in cookies:
            response.cookies.load(cookie)
        response.content = _Reader(playback, self._limit)
        return response

    def error(self, failure: Failure) -> Exception:
        signatures = (failure.message,), (self._request.connection_key, OSError(failure.message))
        return rebuild(failure, (aiohttp, builtins), signatures, aiohttp.ClientConnectionError)


@functools.cache
def _response_keywords() -> list[str]:
    """Return the keywords that a response is built with, which differ between releases."""
    parameters = inspect.signature(aiohttp.ClientResponse.__init__).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


class _Reader(aiohttp.StreamReader):
    """The body of a response, live or replayed. It fetches a piece only when the app asks."""

    def __init__(self, body: Capture | Playback, limit: int) -> None:
        no_flow_control: Any = SimpleNamespace(
            pause_reading=lambda: None, resume_reading=lambda **_: None, _reading_paused=False
        )
        super().__init__(no_flow_control, limit, loop=asyncio.get_running_loop())
        self._body = body

    async def _wait(self, func_name: str) -> None:
        chunk = await self._body.read()
        closed_meanwhile = self.exception()
        if closed_meanwhile:
            raise closed_meanwhile
        if chunk:
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def set_exception(self, exc: Any, *cause: Any) -> None:
        """Close the body. A response calls this when it is closed or released."""
        self._body.close()
        super().set_exception(exc, *cause)
