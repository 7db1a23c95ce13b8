"""This adapter covers urllib3 2, and with it requests and boto3.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and
before vcrpy 10 it lifts every patch, in all threads, while one request is sent.
"""

import builtins
import functools
import http.client
import io
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any

import urllib3

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import decoded, rebuild, relay
from pytest_cassette_llm.recorder.answers import Capture, Playback
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Headers, header

_OLDEST = "2.2"
_PATCHED = ("HTTPConnectionPool._make_request", "HTTPSConnectionPool._prepare_proxy")
_CALLED = ("HTTPResponse.read1", "HTTPConnectionPool._put_conn", "util.request.body_to_chunks")
_TUNNEL = "_llm_cassette_tunnel"
_BLOCK = 65_536
# botocore sets a body's timeout by reaching down to the socket of http.client's response.
_NO_SOCKET = SimpleNamespace(raw=SimpleNamespace(_sock=SimpleNamespace(settimeout=lambda _: None)))


def install(module: Any, patches: Patches) -> None:
    """Patch the sending of one request, below urllib3's retries and redirects."""
    if module.__version__.startswith("1."):
        return  # It is built quite differently, and is left to the safety net.
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.HTTPConnectionPool, "_make_request", _make_request)
    patches.wrap(module.HTTPSConnectionPool, "_prepare_proxy", _put_off_tunnel)


def _put_off_tunnel(prepare: Callable[..., None], pool: Any, conn: Any) -> None:
    """Don't connect to a proxy before we know that the request is to be sent."""
    if active.current():
        setattr(conn, _TUNNEL, lambda: prepare(pool, conn))
    else:
        prepare(pool, conn)


def _make_request(
    send: Callable[..., Any], pool: Any, conn: Any, method: str, url: str, **options: Any
) -> Any:
    return run_sync(relay(_Request(send, pool, conn, method, url, options)))


class _Request:
    """A urllib3 request as an `Outgoing`."""

    sync = True

    def __init__(
        self,
        send: Callable[..., Any],
        pool: Any,
        conn: Any,
        method: str,
        target: str,
        options: dict[str, Any],
    ) -> None:
        self._send = functools.partial(send, pool, conn, method, target)
        self._pool = pool
        self._conn = conn
        self._options = options
        self._open_tunnel = vars(conn).pop(_TUNNEL, None)
        self.method = method
        # A request to a proxy has the whole URL as its target.
        self.url = _origin(pool, conn) + target if target.startswith("/") else target
        headers = options.get("headers") or {}
        self.headers = [(_text(name), _text(value)) for name, value in headers.items()]

    async def content(self) -> bytes:
        body = self._options.get("body")
        if body is None:
            return b""
        chunks: Any = urllib3.util.request.body_to_chunks(body, self.method, _BLOCK).chunks
        content = b"".join(each.encode() if isinstance(each, str) else each for each in chunks)
        self._options["body"] = content
        return content

    def drop_header(self, name: str) -> None:
        headers = self._options["headers"].copy()  # The app may use its own again.
        for each in [each for each in headers if _text(each) == name]:
            del headers[each]
        self._options["headers"] = headers

    async def send(self, *, captured: bool) -> Any:
        # This is checked only here and for a replay, so that an old release still serves what
        # passes through.
        if captured:
            require(urllib3, _CALLED, _OLDEST)
        if self._open_tunnel:
            self._open_tunnel()
        if captured:
            return self._send(**{**self._options, "preload_content": False})
        return self._send(**self._options)

    async def discard(self, response: Any) -> None:
        response.close()
        response.release_conn()

    def record(self, response: Any, capture: Capture) -> None:
        decodes = self._decodes(response)

        async def pull() -> bytes:
            return response.read1(_BLOCK, decode_content=decodes) or b""

        capture.start(response.status, self._headers_of(response), pull)

    def recorded(self, response: Any, capture: Capture) -> Any:
        body = _Body(capture, lambda: run_sync(self.discard(response)))
        reader = _Reader(body, getattr(response._fp, "fp", None) or _NO_SOCKET)
        ours = self._response(reader, self._headers_of(response), response.status, response.reason)
        ours._original_response = response._original_response
        return ours

    def replayed(self, playback: Playback) -> Any:
        require(urllib3, _CALLED, _OLDEST)
        conn = self._options.get("response_conn")
        status, headers = playback.response.status or 0, playback.headers
        reader = _Reader(_Body(playback, lambda: None), _NO_SOCKET)
        response = self._response(reader, headers, status, http.client.responses.get(status, ""))
        response._original_response = _cookie_source(headers)
        if conn:
            self._pool._put_conn(conn)
        return response

    def error(self, failure: Failure) -> Exception:
        message, errors = failure.message, urllib3.exceptions
        signatures = (message,), (self._conn, message), (self._pool, self.url, message)
        return rebuild(failure, (errors, http.client, builtins), signatures, errors.ProtocolError)

    def _decodes(self, response: Any) -> bool:
        """Return whether the body is stored decompressed.

        It isn't if the client neither asked for its encoding nor undoes it. The encoding then
        belongs to the content, as with a gzipped object in S3.
        """
        encoding = response.headers.get("content-encoding", "").lower()
        asked_for = encoding in header(self.headers, "accept-encoding").lower()
        return asked_for or self._options.get("decode_content", True)

    def _headers_of(self, response: Any) -> Headers:
        headers = list(response.headers.items())
        return decoded(headers) if self._decodes(response) else headers

    def _response(self, reader: "_Reader", headers: Headers, status: int, reason: str) -> Any:
        return _Response(
            reader,
            headers=urllib3.HTTPHeaderDict(headers),
            status=status,
            version=11,
            reason=reason,
            preload_content=self._options.get("preload_content", True),
            decode_content=self._options.get("decode_content", True),
            retries=self._options.get("retries"),
            request_method=self.method,
            request_url=self.url,
        )


def _origin(pool: Any, conn: Any) -> str:
    is_bare_ipv6 = ":" in pool.host and not pool.host.startswith("[")
    host = f"[{pool.host}]" if is_bare_ipv6 else pool.host
    port = "" if pool.port in (None, conn.default_port) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}"


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _cookie_source(headers: Headers) -> Any:
    """Return as much of http.client's response as requests needs to fill its cookie jar."""
    message = http.client.HTTPMessage()
    for name, value in headers:
        message[name] = value
    return SimpleNamespace(msg=message, isclosed=lambda: False, close=lambda: None)


class _Response(urllib3.HTTPResponse):
    def stream(
        self, amt: int | None = _BLOCK, decode_content: bool | None = None
    ) -> Generator[bytes, None, None]:
        """Yield each piece as it comes, as from a chunked body, and not when `amt` bytes have."""
        if decode_content is None:
            decode_content = self.decode_content
        yield from iter(lambda: self.read1(amt or _BLOCK, decode_content) or b"", b"")


class _Body(io.RawIOBase):
    """The body of a response as a file, live or replayed."""

    def __init__(self, body: Capture | Playback, close_live: Callable[[], None]) -> None:
        self._body = body
        self._chunks = iter(body)
        self._close_live = close_live
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    def interrupt(self) -> None:
        """Tell the session that the app is closing the body, and end a read that is stalled."""
        self._body.close()

    def close(self) -> None:
        super().close()
        self._body.close()
        self._close_live()


class _Reader(io.BufferedReader):
    """This stands where urllib3 keeps http.client's response, whose socket file is `fp`."""

    def __init__(self, body: _Body, socket_file: Any) -> None:
        super().__init__(body)
        self._body = body
        self.fp = socket_file

    def close(self) -> None:
        # Closing a buffer waits for a read on another thread, so that read is ended first.
        self._body.interrupt()
        super().close()
