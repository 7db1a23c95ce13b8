"""urllib3 2, and so requests and boto3.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and
before vcrpy 10 it lifts every patch, in all threads, while one request is sent.
"""

import builtins
import functools
import http.client
import io
from collections.abc import Callable, Generator, Iterator
from typing import Any

import urllib3

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.relay import decoded, rebuild, relay, run_sync
from pytest_cassette_llm.intercept.support import require
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.playback import Playback

_OLDEST = "2.2"
_PATCHED = ("HTTPConnectionPool._make_request", "HTTPSConnectionPool._prepare_proxy")
_CALLED = ("HTTPResponse.read1", "HTTPConnectionPool._put_conn", "util.request.body_to_chunks")
_TUNNEL = "_llm_cassette_tunnel"
_BLOCK = 65_536


def install(module: Any, patches: Patches) -> None:
    """Patch the sending of one request, below urllib3's retries and redirects."""
    if module.__version__.startswith("1."):
        return  # It is built quite differently, and is left to the safety net.
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.HTTPConnectionPool, "_make_request", _make_request)
    patches.wrap(module.HTTPSConnectionPool, "_prepare_proxy", _put_off_tunnel)


def _put_off_tunnel(prepare: Callable[..., None], pool: Any, conn: Any) -> None:
    """It would connect to the proxy before we know whether the request is to be sent."""
    if active.current():
        setattr(conn, _TUNNEL, lambda: prepare(pool, conn))
    else:
        prepare(pool, conn)


def _make_request(
    send: Callable[..., Any], pool: Any, conn: Any, method: str, url: str, **options: Any
) -> Any:
    return run_sync(relay(_Request(send, pool, conn, method, url, options)))


class _Request:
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
        self._pool, self._conn, self._options = pool, conn, options
        self._tunnel = vars(conn).pop(_TUNNEL, None)
        host = f"[{pool.host}]" if ":" in pool.host.removeprefix("[") else pool.host
        port = "" if pool.port in (None, conn.default_port) else f":{pool.port}"
        self.method = method
        self.url = f"{pool.scheme}://{host}{port}{target}" if target.startswith("/") else target
        self.headers = [(_text(k), _text(v)) for k, v in (options.get("headers") or {}).items()]

    async def content(self) -> bytes:
        # This is checked only here, so that an old release still serves what passes through.
        require(urllib3, _CALLED, _OLDEST)
        body = self._options.get("body")
        if body is None:
            return b""
        chunks: Any = urllib3.util.request.body_to_chunks(body, self.method, _BLOCK).chunks
        content = b"".join(each.encode() if isinstance(each, str) else each for each in chunks)
        self._options["body"] = content
        return content

    async def send(self, *, captured: bool) -> Any:
        if self._tunnel:
            self._tunnel()
        return self._send(**self._options | ({"preload_content": False} if captured else {}))

    def replayed(self, playback: Playback) -> Any:
        status = playback.response.status or 0
        reason = http.client.responses.get(status, "")
        response = self._response(
            _Body(playback.chunks(self.error)), playback.headers, status, reason
        )
        if conn := self._options.get("response_conn"):
            self._pool._put_conn(conn)
        return response

    def recorded(self, response: Any, capture: Capture) -> Any:
        def close() -> None:
            capture.finish()
            response.close()
            response.release_conn()

        headers = list(response.headers.items())
        capture.start(response.status, headers)
        chunks = iter(lambda: response.read1(_BLOCK, decode_content=True) or b"", b"")
        body = _Body(capture.tee(chunks), close)
        ours = self._response(body, decoded(headers), response.status, response.reason)
        ours._original_response = response._original_response  # requests takes cookies from it
        return ours

    def error(self, failure: Failure) -> Exception:
        message, errors = failure.message, urllib3.exceptions
        signatures = (message,), (self._conn, message), (self._pool, self.url, message)
        return rebuild(failure, (errors, http.client, builtins), signatures, errors.ProtocolError)

    def _response(self, body: "_Body", headers: Any, status: int, reason: str) -> "_Response":
        return _Response(
            io.BufferedReader(body),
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


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _Response(urllib3.HTTPResponse):
    def stream(
        self, amt: int | None = _BLOCK, decode_content: bool | None = None
    ) -> Generator[bytes, None, None]:
        """Each piece as it comes, as from a chunked body, and not when `amt` bytes have come."""
        while chunk := self.read1(amt or _BLOCK, decode_content):
            yield chunk


class _Body(io.RawIOBase):
    def __init__(
        self, chunks: Iterator[bytes], on_close: Callable[[], None] = lambda: None
    ) -> None:
        self._chunks, self._on_close = filter(None, chunks), on_close
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    def close(self) -> None:
        super().close()
        self._on_close()
