"""This module keeps a copy of a live conversation, in the order in which the app saw it."""

import datetime
import threading
from collections.abc import Callable
from typing import Any

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.conversations import stored_form, with_messages
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, timestamp
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.recorder.outgoing import Headers
from pytest_cassette_llm.recorder.timing.delivery import Delivery
from pytest_cassette_llm.wire import socket_frames
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.protocols import find_socket_protocol
from pytest_cassette_llm.wire.socket_frames import SWITCHED, Close, Message

# These belong to one handshake, and would differ in every recording.
_NEGOTIATED = ("sec-websocket-accept", "sec-websocket-extensions")


class SocketCapture:
    """One live connection. Any thread may call its methods."""

    def __init__(
        self,
        handshake: Request,
        delivery: Delivery,
        refuse: Callable[[str], CassetteMiss],
        may_send: Callable[["SocketCapture"], str | None],
    ) -> None:
        self.request = handshake
        self.done = False
        """This is true once the app has seen the connection end, or has closed it."""
        self._delivery = delivery
        self._refuse = refuse
        self._may_send = may_send
        self._has_asked = False
        self._opened_at = timestamp(datetime.datetime.now(datetime.UTC))
        self._lock = threading.RLock()
        self._head: Response | None = None
        self._sent: list[Any] = []
        self._frames: list[bytes] = []
        self._size = 0
        self._server_close: Close | None = None
        self._snapshot: Exchange | None = None

    def start(self, status: int, headers: Headers, body: bytes = b"") -> None:
        """Take the answer to the handshake. Only one that refuses it has a body."""
        headers = [(name, value) for name, value in headers if name.lower() not in _NEGOTIATED]
        self._delivery.note_step()
        self._delivery.was_the_head()
        self._head = Response(status, kept_headers(headers), (body,) if body else ())
        self.done = status != SWITCHED

    def fail(self, error: BaseException) -> None:
        """Note that the handshake got no answer. One that the app cancelled is not stored."""
        self._delivery.note_step()
        if isinstance(error, Exception):
            self._head = Response(None, failure=Failure(type(error).__name__, str(error)))
        self.done = True

    def sending(self, message: Message, sender: str) -> Callable[[], None]:
        """Note a message before it goes out, since its answer may come before `send` returns.

        The function that is returned must be called if the connection turns out to be closed.
        """
        if self.done:
            return lambda: None
        try:
            stored = stored_form(message)
        except CassetteError as error:
            raise self._too_large(error) from None
        self._check_the_limits(stored)
        with self._lock:
            self._sent.append(stored)
            index = len(self._frames)
            self._add(socket_frames.sent_frame(sender))

        def it_failed() -> None:
            with self._lock:
                self._frames[index] = socket_frames.sent_frame(sender, went_out=False)
                self._snapshot = None

        return it_failed

    def received(self, message: Message) -> None:
        """Note a message that the app is about to get."""
        frame = socket_frames.received_frame(message)
        with self._lock:
            self._size += len(frame)
            try:
                check_frames([frame])
                check_size(self._size, "what was received")
            except CassetteError as error:
                raise self._too_large(error) from None
            self._add(frame)

    def closed_by_server(self, close: Close, *, all_read: bool) -> None:
        """Note the server's close. If a send found it, the app may still read what came before."""
        with self._lock:
            if not self.done:
                self._server_close, self._snapshot = close, None
                if all_read:
                    self.close()

    def close(self) -> None:
        """Note that the connection is over for the app."""
        with self._lock:
            if self.done:
                return
            self._delivery.note_step()
            if self._server_close:
                self._delivery.was_a_frame()
            self.done, self._snapshot = True, None

    abandon = close

    @property
    def exchange(self) -> Exchange | None:
        """This is the conversation so far. It is `None` while the handshake has no outcome."""
        with self._lock:
            if self._snapshot is None and self._head:
                self._snapshot = self._as_exchange(self._head)
            return self._snapshot

    def _check_the_limits(self, message: Any) -> None:
        """Refuse a message that asks for a response past the run's limit on calls or on cost."""
        protocol = find_socket_protocol(self.request.url)
        if not (protocol and isinstance(message, dict) and protocol.asks(message)):
            return
        # The first response was counted with the handshake.
        reason = self._may_send(self) if self._has_asked else None
        self._has_asked = True
        if reason:
            raise self._refuse(f"A message to {self.request.url} was not sent: {reason}")

    def _as_exchange(self, head: Response) -> Exchange:
        request, response = self.request, head
        if head.status == SWITCHED:
            frames = list(self._frames)
            if self._server_close:
                frames.append(socket_frames.close_frame(self._server_close))
            request = with_messages(request, self._sent)
            response = Response(SWITCHED, head.headers, tuple(frames))
        timing = self._delivery.timing(len(response.chunks))
        return Exchange(request, response, self._opened_at, timing=timing)

    def _add(self, frame: bytes) -> None:
        self._delivery.note_step()
        self._delivery.was_a_frame()
        self._frames.append(frame)
        self._snapshot = None

    def _too_large(self, error: CassetteError) -> CassetteMiss:
        problem = f"The conversation with {self.request.url} can't be recorded: {error}."
        return self._refuse(f"{problem} List its host in llm_ignore_hosts.")
