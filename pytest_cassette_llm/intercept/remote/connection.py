"""HTTP/1.1 with one client. h11 does all the parsing and framing, and no cassette is known.

One task serves a connection's requests in turn. It is cancelled if the client hangs up before its
answer has ended, which is how a cassette learns that a program has given a call up.
"""

import asyncio
import contextlib
import http.client
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

import h11

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.intercept.remote.streams import Stream, Tcp
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.wire.json_values import encode

_LINGER = 2.0  # Seconds for a refused client to read why. Closing on unread data would reset it.
_WITHOUT_A_BODY = (204, 304)
_HEAD_TOO_LARGE = f"the request's head is larger than the limit of {_limits.HEAD_BYTES} bytes"


class Refusal(Exception):
    """A request gets an error of the server's own, after which its connection is closed."""

    def __init__(self, status: int, message: str, headers: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = list(headers)


class Connection:
    """The requests on a stream, which is `tcp` itself or a tunnel through it."""

    def __init__(self, tcp: Tcp, stream: Stream | None = None) -> None:
        self.tcp = tcp
        self.stream = stream or tcp
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_limits.HEAD_BYTES)
        self._wants_no_body = False

    async def serve(self, answer: Callable[["Connection", RequestHead], Awaitable[None]]) -> None:
        """Call `answer` with each request's head, whose `url` is the target as it was sent."""
        with contextlib.suppress(ConnectionError):
            try:
                while True:
                    await answer(self, await self._read_head())
                    if not self._http.our_state == self._http.their_state == h11.DONE:
                        break
                    self._http.start_next_cycle()
            except Refusal as refusal:
                if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                    await self._refuse(refusal)
                return
            if self._http.our_state is h11.MUST_CLOSE:
                self.stream.write_eof()

    async def iter_body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def read_body(self, head: RequestHead) -> bytes:
        """Return the whole body. One that is past the limit is refused before its end."""
        _check_body_size(int(header(head.headers, "content-length") or 0))
        body = bytearray()
        async for piece in self.iter_body():
            body += piece
            _check_body_size(len(body))
        return bytes(body)

    def send_head(self, status: int, headers: Headers) -> None:
        """Begin the answer. Unless the headers give a length, its body is sent in chunks."""
        encoded = [(name.encode(), value.strip().encode()) for name, value in headers]
        reason = http.client.responses.get(status, "")
        kind = h11.InformationalResponse if status < 200 else h11.Response
        self._send(kind(status_code=status, headers=encoded, reason=reason))
        if status in _WITHOUT_A_BODY:
            self._wants_no_body = True

    def send_pieces(self, pieces: Iterable[bytes]) -> None:
        """Send more of the answer's body. No piece may be empty."""
        framed = [self._http.send(h11.Data(piece)) for piece in pieces if not self._wants_no_body]
        self.stream.write(b"".join(framed))

    def send_end(self) -> None:
        """End the answer. If this isn't called, the client sees its connection break."""
        self._send(h11.EndOfMessage())

    def hand_over(self) -> Stream:
        """Stop speaking HTTP, after a request for a tunnel or an upgrade, and return the stream."""
        self.tcp.cancel_on_hang_up(False)
        self.stream.unread(self._http.trailing_data[0])
        return self.stream

    async def _read_head(self) -> RequestHead:
        self.tcp.cancel_on_hang_up(False)
        self._wants_no_body = False
        request = await self._next_event()
        if not isinstance(request, h11.Request):
            raise ConnectionResetError
        self._wants_no_body = request.method == b"HEAD"
        headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
        # h11 limits only a head that is still incomplete.
        size = len(request.target) + sum(len(name) + len(value) for name, value in headers)
        if size > _limits.HEAD_BYTES:
            raise Refusal(431, f"The server can't read this request: {_HEAD_TOO_LARGE}.")
        return RequestHead(request.method.decode(), request.target.decode(), headers)

    async def _next_event(self) -> h11.Event:
        while True:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError as error:
                if self._http.trailing_data[1]:  # The client hung up half-way.
                    raise ConnectionResetError from None
                status = error.error_status_hint
                # h11's own words may quote a header, and with it a key.
                problem = _HEAD_TOO_LARGE if status == 431 else "it is not valid HTTP/1.1"
                raise Refusal(status, f"The server can't read this request: {problem}.") from None
            if isinstance(event, h11.Event):
                return event
            self._http.receive_data(await self.stream.receive())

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
        self.send_head(refusal.status, headers + refusal.headers)
        self.send_pieces([body])
        self.stream.write_eof()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER):
                while await self.tcp.receive():
                    pass

    def _send(self, event: h11.Event) -> None:
        self.stream.write(self._http.send(event) or b"")


def _check_body_size(size: int) -> None:
    try:
        check_size(size, "its body")
    except CassetteError as error:
        raise Refusal(413, f"The server can't read this request: {error}.") from None
