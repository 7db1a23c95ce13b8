"""The adapter for aiohttp: the innermost middleware, which sees each hop of a redirect.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and has
no way to replay a connection that broke.
"""

from __future__ import annotations

import asyncio
import builtins
import functools
import http.client
import inspect
from collections.abc import Awaitable, Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import ClientRequest, ClientResponse, ClientSession
from multidict import CIMultiDict, CIMultiDictProxy

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept.patches import Patches, require, unfaked
from pytest_cassette_llm.intercept.relay import decoded, for_body, rebuild, relay, upgrade_refusal
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Answer, Outgoing, RequestHead

_Send = Callable[[ClientRequest], Awaitable[ClientResponse]]

_OLDEST = "3.12.1"
_PATCHED = ("ClientSession._request",)
_CALLED = ("Payload.as_bytes", "StreamReader._wait")


def install(module: ModuleType, patches: Patches) -> None:
    """Add our middleware to every request."""
    if not hasattr(module, "ClientMiddlewareType"):
        return  # A release with no middleware is left to the safety net.
    module = unfaked(module)
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.ClientSession, "_request", _request)


def _request(
    send: Callable[..., object], session: ClientSession, *args: object, **options: object
) -> object:
    def setting(name: str) -> Any:
        given = options.get(name)
        return getattr(session, f"_{name}") if given is None else given

    async def ours(request: ClientRequest, handler: _Send) -> ClientResponse:
        decodes, limit = setting("auto_decompress"), setting("read_bufsize")
        return await relay(_Adapter(request, handler, decodes, limit))

    middlewares = (*(setting("middlewares") or ()), ours)
    return send(session, *args, **{**options, "middlewares": middlewares})


class _Adapter:
    def __init__(self, original: ClientRequest, send: _Send, decodes: bool, limit: int) -> None:
        self._original = original
        self._send = send
        self._decodes = decodes
        self._limit = limit
        self._live: ClientResponse | None = None
        self._content: bytes | None = None
        headers = [(str(name), value) for name, value in original.headers.items()]
        local_connectors = aiohttp.UnixConnector, aiohttp.NamedPipeConnector
        self.request = Outgoing(
            RequestHead(original.method, str(original.url), headers),
            self._read,
            self._error,
            sync=False,
            in_memory=_is_in_memory(original.body),
            unix_socket=isinstance(original.session.connector, local_connectors),
            unrecordable=upgrade_refusal(headers, "aiohttp"),
        )

    async def send(self, body: bytes | None) -> Answer:
        request = self._original
        if not self._decodes:  # Bodies are stored decoded.
            request.headers["Accept-Encoding"] = "identity"
        if body is not None:
            request.headers = CIMultiDict(for_body(list(request.headers.items()), body))
            request.chunked = request.compress = None
            await request.update_body(body)
        elif self._content is not None and not self.request.in_memory:
            await request.update_body(self._content)  # Reading may have used the stream up.
        self._live = response = await self._send(request)

        async def close() -> None:
            if self._live is response:  # Once the app has the response, the app closes it.
                self._live = None
                response.close()

        headers = list(response.headers.items())
        headers = decoded(headers) if self._decodes else headers
        return LiveAnswer(response.status, headers, response.content.readany, close)

    def respond(self, answer: Answer) -> ClientResponse:
        # A live response is kept, since the request's timeout and traces hang on it.
        response, self._live = self._live or self._new_response(answer), None
        response.status = answer.status
        response._headers = CIMultiDictProxy(CIMultiDict(answer.headers))
        response._cache.pop("headers", None)
        response.content = _Reader(answer, self._limit)
        return response

    async def forward(self, drop_headers: list[str]) -> ClientResponse:
        for name in drop_headers:
            self._original.headers.popall(name, None)
        return await self._send(self._original)

    def _new_response(self, answer: Answer) -> ClientResponse:
        request, headers = self._original, answer.headers
        known = {
            "request_info": request.request_info,
            "traces": [],
            "loop": asyncio.get_running_loop(),
            "session": request.session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        arguments: dict[str, Any] = {name: known.get(name) for name in _response_keywords()}
        response = request.response_class(request.method, request.original_url, **arguments)
        response.version = aiohttp.HttpVersion11
        response.reason = http.client.responses.get(answer.status, "")
        response._raw_headers = tuple((name.encode(), value.encode()) for name, value in headers)
        response._closed = False
        cookies = tuple(value for name, value in headers if name.lower() == "set-cookie")
        response._raw_cookie_headers = cookies or None
        for cookie in cookies:
            response.cookies.load(cookie)
        return response

    async def _read(self) -> bytes:
        require(aiohttp, _CALLED, _OLDEST)
        body = self._original.body
        if self._content is None:
            self._content = bytes(body if isinstance(body, bytes) else await body.as_bytes())
        return self._content

    def _error(self, failure: Failure) -> Exception:
        signatures = (failure.message,), (self._original.connection_key, OSError(failure.message))
        return rebuild(failure, (aiohttp, builtins), signatures, aiohttp.ClientConnectionError)


def _is_in_memory(body: object) -> bool:
    # With a release that can't read a body, what passes through must still be served.
    is_readable = hasattr(aiohttp.Payload, "as_bytes")
    return is_readable and isinstance(body, bytes | aiohttp.BytesPayload | aiohttp.BytesIOPayload)


@functools.cache
def _response_keywords() -> list[str]:
    """Return the keywords that a response is built with, which differ between releases."""
    parameters = inspect.signature(ClientResponse.__init__).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


class _Reader(aiohttp.StreamReader):
    """The body of a response, live or replayed. It fetches a piece only when the app asks."""

    def __init__(self, answer: Answer, limit: int) -> None:
        no_flow_control: Any = SimpleNamespace(
            pause_reading=lambda: None, resume_reading=lambda **_: None, _reading_paused=False
        )
        super().__init__(no_flow_control, limit, loop=asyncio.get_running_loop())
        self._answer = answer

    async def _wait(self, func_name: str) -> None:
        chunk = await self._answer.read()
        closed_meanwhile = self.exception()
        if closed_meanwhile:
            raise closed_meanwhile
        if chunk:
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        """Close the body. A response calls this when it is closed or released."""
        run_sync(self._answer.close())
        super().set_exception(exc, *cause)
