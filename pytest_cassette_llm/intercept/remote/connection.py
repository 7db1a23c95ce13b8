"""This module speaks HTTP/1.1 with one client. h11 does all the parsing, and no cassette is known.

One task serves a connection's requests in turn. It is cancelled when the client hangs up, which is
how a cassette learns that a program has given a call up.
"""

import asyncio
import http.client
import socket
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, cast

import h11

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.wire.json_values import encode

_LINGER = 2.0
"""A refused client has this many seconds to read why. Closing on unread data would reset it."""
_WITHOUT_A_BODY = (204, 304)
_HEAD_TOO_LARGE = f"the request's head is larger than the limit of {_limits.HEAD_BYTES} bytes"


class Refusal(Exception):
    """A request gets an error of the server's own, after which its connection is closed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Connection(asyncio.Protocol):
    """One client's connection. `answer` is called with each request's head."""

    def __init__(self, answer: Callable[["Connection", RequestHead], Awaitable[None]]) -> None:
        self._answer = answer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_limits.HEAD_BYTES)
        self._has_data = asyncio.Event()
        self._is_refused = False
        self._wants_no_body = False
        self._is_chunked = False
        self._unsent: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # A stream is many small writes, and none of them may wait for the one before it.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._task = asyncio.create_task(self._serve())
        self._task.add_done_callback(lambda _: transport.close())

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self._has_data.is_set():  # The client is ahead of us, and must not fill our memory.
            self._transport.pause_reading()
        self._http.receive_data(data)
        self._has_data.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._task.cancel()

    async def read_body(self, head: RequestHead) -> bytes:
        """Return the body of the request. One that is past the limit is refused."""
        _check_body_size(int(header(head.headers, "content-length") or 0))
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while True:
            event = await self._next_event()
            if isinstance(event, h11.EndOfMessage):
                return bytes(body)
            body += event.data
            _check_body_size(len(body))

    def send_head(self, status: int, headers: Headers) -> None:
        """Begin the answer. Unless the headers give a length, its body is sent in chunks."""
        encoded = [(name.encode(), value.strip().encode()) for name, value in headers]
        reason = http.client.responses.get(status, "")
        self._send(h11.Response(status_code=status, headers=encoded, reason=reason))
        has_a_length = bool(header(headers, "content-length"))
        self._is_chunked = self._http.their_http_version == b"1.1" and not has_a_length
        if status in _WITHOUT_A_BODY:
            self._wants_no_body = True

    def send_pieces(self, pieces: Iterable[bytes]) -> None:
        """Send more of the answer's body. No piece may be empty."""
        if self._wants_no_body:
            return
        if self._is_chunked:
            # h11 keeps no count of chunks, and a call to it for each would double a stream's time.
            self._write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces))
        else:
            self._send(h11.Data(b"".join(pieces)))

    def send_end(self) -> None:
        """End the answer. If this isn't called, the client sees its connection break."""
        self._send(h11.EndOfMessage())

    async def _serve(self) -> None:
        try:
            while True:
                await self._answer(self, await self._read_head())
                if not self._http.our_state == self._http.their_state == h11.DONE:
                    return
                self._http.start_next_cycle()
        except Refusal as refusal:
            if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                await self._refuse(refusal)

    async def _read_head(self) -> RequestHead:
        self._wants_no_body = False
        request = await self._next_event()
        self._wants_no_body = request.method == b"HEAD"
        headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
        # h11 limits only a head that is still incomplete.
        size = len(request.target) + sum(len(name) + len(value) for name, value in headers)
        if size > _limits.HEAD_BYTES:
            raise Refusal(431, f"The server can't read this request: {_HEAD_TOO_LARGE}.")
        return RequestHead(request.method.decode(), request.target.decode(), headers)

    async def _next_event(self) -> Any:
        while True:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError as error:
                status = error.error_status_hint
                # h11's own words may quote a header, and with it a key.
                problem = _HEAD_TOO_LARGE if status == 431 else "it is not valid HTTP/1.1"
                raise Refusal(status, f"The server can't read this request: {problem}.") from None
            if event is not h11.NEED_DATA:
                return event
            self._has_data.clear()
            self._transport.resume_reading()
            await self._has_data.wait()

    async def _refuse(self, refusal: Refusal) -> None:
        """Send an error in which each provider's SDK finds the message, and that none retries."""
        message = str(refusal)
        error = {"type": "invalid_request_error", "code": "llm_cassette", "message": message}
        body = encode({"type": "error", "error": error, "message": message})
        headers = [
            ("content-type", "application/json"),
            ("content-length", str(len(body))),
            ("x-should-retry", "false"),
            ("connection", "close"),
        ]
        self.send_head(refusal.status, headers)
        self.send_pieces([body])
        self._is_refused = True
        self._transport.resume_reading()
        self._flush()
        self._transport.write_eof()
        await asyncio.sleep(_LINGER)

    def _send(self, event: h11.Event) -> None:
        self._write(self._http.send(event) or b"")

    def _write(self, data: bytes) -> None:
        """Send the data when the task next waits, so that a ready answer is one write."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(data)

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if data and not self._transport.is_closing():
            self._transport.write(data)


def _check_body_size(size: int) -> None:
    try:
        check_size(size, "its body")
    except CassetteError as error:
        raise Refusal(413, f"The server can't read this request: {error}.") from None
