"""The adapter for urllib3 2, and with it requests and boto3.

vcrpy's patcher is not used: it reads a response to its end before the app sees any of it, and
before vcrpy 10 it lifts every patch, in all threads, while one request is sent.
"""

from __future__ import annotations

import builtins
import functools
import http.client
import io
from collections.abc import Callable, Generator
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import urllib3

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require, unfaked
from pytest_cassette_llm.intercept.relay import decoded, for_body, rebuild, relay, upgrade_refusal
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Answer, Headers, Outgoing, RequestHead, header

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool, HTTPResponse
    from urllib3.connection import HTTPConnection

_OLDEST = "2.2"
_PATCHED = ("HTTPConnectionPool._make_request", "HTTPSConnectionPool._prepare_proxy")
_CALLED = ("HTTPResponse.read1", "HTTPConnectionPool._put_conn", "util.request.body_to_chunks")
_TUNNEL = "_llm_cassette_tunnel"
_BLOCK = 65_536
# botocore sets a body's timeout by reaching down to the socket of http.client's response.
_NO_SOCKET = SimpleNamespace(raw=SimpleNamespace(_sock=SimpleNamespace(settimeout=lambda _: None)))


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the sending of one request, below urllib3's retries and redirects."""
    if module.__version__.startswith("1."):
        return  # It is built quite differently, and is left to the safety net.
    module = unfaked(module)
    require(module, _PATCHED, _OLDEST)
    patches.wrap(module.HTTPConnectionPool, "_make_request", _make_request)
    patches.wrap(module.HTTPSConnectionPool, "_prepare_proxy", _put_off_tunnel)


def _put_off_tunnel(
    prepare: Callable[..., None], pool: HTTPConnectionPool, conn: HTTPConnection
) -> None:
    """Don't connect to a proxy before we know that the request is to be sent."""
    if active.current():
        setattr(conn, _TUNNEL, lambda: prepare(pool, conn))
    else:
        prepare(pool, conn)


def _make_request(
    send: Callable[..., HTTPResponse],
    pool: HTTPConnectionPool,
    conn: HTTPConnection,
    method: str,
    url: str,
    **options: Any,
) -> HTTPResponse:
    return run_sync(relay(_Adapter(send, pool, conn, method, url, options)))


class _Adapter:
    def __init__(
        self,
        send: Callable[..., HTTPResponse],
        pool: HTTPConnectionPool,
        conn: HTTPConnection,
        method: str,
        target: str,
        options: dict[str, Any],
    ) -> None:
        self._send = functools.partial(send, pool, conn, method, target)
        self._pool = pool
        self._conn = conn
        self._options = options
        self._open_tunnel = vars(conn).pop(_TUNNEL, None)
        self._live: HTTPResponse | None = None
        # A request to a proxy has the whole URL as its target.
        url = _origin(pool, conn) + target if target.startswith("/") else target
        given = options.get("headers") or {}
        headers = [(_text(name), _text(value)) for name, value in given.items()]
        self.request = Outgoing(
            RequestHead(method, url, headers),
            self._read,
            self._error,
            sync=True,
            in_memory=isinstance(options.get("body"), bytes | bytearray | str | None),
            unrecordable=upgrade_refusal(headers, "urllib3"),
        )

    async def send(self, body: bytes | None) -> Answer:
        # Checked only for a request of ours, so that an old release serves what passes through.
        require(urllib3, _CALLED, _OLDEST)
        changes: dict[str, object] = {"preload_content": False}
        if body is not None:
            headers = urllib3.HTTPHeaderDict(for_body(self.request.head.headers, body))
            changes |= {"body": body, "headers": headers, "chunked": False}
        self._live = response = self._transmit(changes)
        decodes = self._decodes(response)

        async def read() -> bytes:
            return response.read1(_BLOCK, decode_content=decodes) or b""

        async def close() -> None:
            response.close()
            response.release_conn()

        received = list(response.headers.items())
        return LiveAnswer(response.status, decoded(received) if decodes else received, read, close)

    def respond(self, answer: Answer) -> HTTPResponse:
        live, options = self._live, self._options
        if live is None:
            require(urllib3, _CALLED, _OLDEST)
            if options.get("response_conn"):
                self._pool._put_conn(options["response_conn"])
        socket_file = getattr(live._fp, "fp", None) if live else None
        response = _Response(
            _Reader(answer, socket_file or _NO_SOCKET),
            headers=urllib3.HTTPHeaderDict(answer.headers),
            status=answer.status,
            version=11,
            reason=live.reason if live else http.client.responses.get(answer.status, ""),
            preload_content=options.get("preload_content", True),
            decode_content=options.get("decode_content", True),
            retries=options.get("retries"),
            request_method=self.request.head.method,
            request_url=self.request.head.url,
        )
        original = live._original_response if live else _cookie_source(answer.headers)
        response._original_response = original
        return response

    async def forward(self, drop_headers: list[str]) -> HTTPResponse:
        if not drop_headers:
            return self._transmit({})
        headers = self._options["headers"].copy()  # The app may use its own again.
        for name in [name for name in headers if _text(name) in drop_headers]:
            del headers[name]
        return self._transmit({"headers": headers})

    def _transmit(self, changes: dict[str, object]) -> HTTPResponse:
        if self._open_tunnel:
            self._open_tunnel()
        return self._send(**self._options | changes)

    async def _read(self) -> bytes:
        body = self._options.get("body")
        if self.request.in_memory:
            return body.encode() if isinstance(body, str) else bytes(body or b"")
        require(urllib3, _CALLED, _OLDEST)
        chunks = urllib3.util.request.body_to_chunks(body, self.request.head.method, _BLOCK).chunks
        content = b"".join(
            chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks or ()
        )
        self._options["body"] = content
        return content

    def _error(self, failure: Failure) -> Exception:
        message, errors, url = failure.message, urllib3.exceptions, self.request.head.url
        signatures = (message,), (self._conn, message), (self._pool, url, message)
        return rebuild(failure, (errors, http.client, builtins), signatures, errors.ProtocolError)

    def _decodes(self, response: HTTPResponse) -> bool:
        """Return whether the body is stored decompressed.

        It isn't if the client neither asked for its encoding nor undoes it. The encoding then
        belongs to the content, as with a gzipped object in S3.
        """
        encoding = response.headers.get("content-encoding", "").lower()
        asked_for = encoding in header(self.request.head.headers, "accept-encoding").lower()
        return asked_for or self._options.get("decode_content", True)


def _origin(pool: HTTPConnectionPool, conn: HTTPConnection) -> str:
    is_bare_ipv6 = ":" in pool.host and not pool.host.startswith("[")
    host = f"[{pool.host}]" if is_bare_ipv6 else pool.host
    port = "" if pool.port in (None, conn.default_port) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}"


def _text(value: object) -> str:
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

    def __init__(self, answer: Answer) -> None:
        self._chunks = iter(answer)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class _Reader(io.BufferedReader):
    """What stands where urllib3 keeps http.client's response, whose socket file is `fp`."""

    def __init__(self, answer: Answer, socket_file: object) -> None:
        super().__init__(_Body(answer))
        self._answer = answer
        self.fp = socket_file

    def close(self) -> None:
        # Closing a buffer waits for a read on another thread, so that read is ended first.
        run_sync(self._answer.close())
        super().close()
