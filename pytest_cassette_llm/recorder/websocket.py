"""Record and replay WebSocket conversations, whatever the library.

A handshake is a request with no body, and finds its recording as any request does. The whole
connection is then one exchange, so it is scrubbed, saved and dropped like any other.

In a replay, each message that the app sends is matched as a request's body is. A thread or task
must send its messages in their recorded order, but how those of two are interleaved is chance, and
may differ. A received message is held back until the app has sent all that it had sent before it.
A send waits only for a listener that is busy reading, so the two can't wait for each other.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm._real import real_now, real_seconds
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.conversations import (
    sent_messages,
    stored_form,
    with_messages,
)
from pytest_cassette_llm.cassette.matching.difference import Difference, distance, first_differences
from pytest_cassette_llm.cassette.matching.fingerprint import (
    differ_only_in_secrets,
)
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, timestamp
from pytest_cassette_llm.cassette.redaction.response_headers import as_pairs, kept_headers
from pytest_cassette_llm.recorder.clock import Waiter, new_waiter
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Send,
    Socket,
    SocketClosed,
    without,
)
from pytest_cassette_llm.recorder.ordering import Caller, Delivery
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire import socket_frames
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import Object, string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.protocols import find_socket_protocol
from pytest_cassette_llm.wire.socket_frames import SWITCHED, Close, SocketMessage

StoredMessage = Object | str

_GRACE = 3.0  # An app has this many seconds more for its next move than it took when recorded.
_CATCHING_UP = 0.1  # A sender waits this long for a listener that has stopped taking messages.
_GOING_AWAY = Close(1001, "the test has ended")
# These belong to one handshake, and would differ in every recording.
_NEGOTIATED = ("sec-websocket-accept", "sec-websocket-extensions")


class RecordedConversation:
    """A recorded conversation, and how far it has been played. A place is an index of a frame."""

    def __init__(self, recording: Exchange, handshake: Request, recordings: Recordings) -> None:
        """Raise `CassetteError` if an edit has damaged the recording."""
        self.recording = recording
        self.place = 0  # Every frame before this one has been played.
        self._handshake = handshake
        self._recordings = recordings
        self._frames = recording.response.chunks
        self._words = [socket_frames.split(frame)[0] for frame in self._frames]
        places = [place for place, word in enumerate(self._words) if word in socket_frames.SENT]
        messages = sent_messages(recording.request)
        self._check(len(places), len(messages))
        self._expected = dict(zip(places, messages, strict=True))  # Not sent yet.
        self._by_sender: dict[bytes, deque[int]] = {}
        for place in places:
            sender = socket_frames.split(self._frames[place])[1]
            self._by_sender.setdefault(sender, deque()).append(place)
        self._sent: dict[int, StoredMessage] = {}
        self._given: dict[int, bytes] = {}
        # The URL may hold variables. The frames are filled in one by one, as their values come.
        no_frames = replace(recording.response, chunks=())
        recordings.bindings.play(replace(recording, response=no_frames), handshake)

    def _check(self, marks: int, messages: int) -> None:
        if marks != messages:
            raise CassetteError(f"it lists {messages} sent message(s), but its frames mark {marks}")
        for number, word in enumerate(self._words, 1):
            if word == socket_frames.CLOSE:
                try:
                    socket_frames.read_close(self._frames[number - 1])
                except ValueError:
                    raise CassetteError(f"its frame {number} has no close code") from None
            elif word not in (*socket_frames.SENT, *socket_frames.RECEIVED):
                raise CassetteError(f"its frame {number} begins with no word that frames have")

    @property
    def sent_count(self) -> int:
        """How many messages have been matched."""
        return len(self._sent)

    @property
    def awaited(self) -> StoredMessage | None:
        """The message that holds up the next frame, or `None` if none does."""
        return self._expected.get(self.place)

    @property
    def has_a_frame_due(self) -> bool:
        """Whether the app may be given the frame at `place`."""
        return self.place < len(self._frames) and self.place not in self._expected

    @property
    def server_close(self) -> socket_frames.Close | None:
        """How the server closed the connection, if it did."""
        if socket_frames.CLOSE not in self._words[-1:]:
            return None
        return socket_frames.read_close(self._frames[-1])

    @property
    def is_all_sent(self) -> bool:
        """Whether the app has sent every recorded message."""
        return not self._expected

    def match(self, message: StoredMessage) -> str | None:
        """Play a message, and return the word of its frame, or `None` if it is not expected."""
        sent = self._as_request(message)
        for sender, places in self._senders():
            recorded = self._part(self._as_request(self._expected[places[0]]))
            if self._is_equal(recorded.request, sent) and self._bind(recorded, sent):
                place = places.popleft()
                if not places:
                    del self._by_sender[sender]
                del self._expected[place]
                self._sent[place], self._given[place] = message, self._frames[place]
                self._pass_sent_frames()
                return self._words[place]
        return None

    def take_frame(self) -> bytes:
        """Play the frame that is due, and return it with this run's values of variables."""
        recorded = self._part(self._handshake, self._frames[self.place])
        [frame] = self._recordings.bindings.play(recorded, self._handshake).response.chunks
        self._given[self.place] = frame
        self.place += 1
        self._pass_sent_frames()
        return frame

    def why_stalled(self) -> str:
        """Return why the app waits for a message that will never be due."""
        if self.awaited is None:
            return "the app waits for more from a WebSocket than was recorded"
        return (
            f"the app waits on a WebSocket, but has not sent message {self.sent_count + 1} "
            f"({_kind_of(self.awaited)}), which came first while it was recorded"
        )

    def why_unexpected(self, message: StoredMessage) -> tuple[str, list[Difference] | None]:
        """Return why a message doesn't match, and how it differs from the likeliest one."""
        which = f"WebSocket message {self.sent_count + 1} ({_kind_of(message)})"
        view = self._view(self._as_request(message))
        candidates = []
        for _, places in self._senders():
            recorded = self._view(self._as_request(self._expected[places[0]]))
            candidates.append(first_differences(recorded, view))
        if not candidates:
            return f"{which} comes after the last one that was recorded", None
        if found := min(candidates, key=distance):
            return f"{which} changed at {found[0].name}", found
        return f"the values of variables in {which} repeat in another way", None

    def played(self) -> Exchange:
        """Return the conversation as far as it has been played, with the messages as sent now."""
        messages = [self._sent[place] for place in sorted(self._sent)]
        frames = tuple(self._given[place] for place in sorted(self._given))
        response = replace(self.recording.response, chunks=frames)
        request = with_messages(self._handshake, messages)
        return replace(self.recording, request=request, response=response)

    def _senders(self) -> list[tuple[bytes, deque[int]]]:
        """Return each sender with the places of its unsent messages, the one that is due first."""
        return sorted(self._by_sender.items(), key=lambda entry: entry[1][0])

    def _pass_sent_frames(self) -> None:
        while self.place in self._sent:
            self.place += 1

    def _as_request(self, message: StoredMessage) -> Request:
        return replace(self._handshake, kind="json", parts=Body.of(message))

    def _part(self, request: Request, *frames: bytes) -> Exchange:
        """Return a part of the recording as an exchange, which is what variables are bound in."""
        response = Response(socket_frames.SWITCHED, chunks=frames)
        return Exchange(request, response, test=self.recording.test)

    def _view(self, request: Request) -> Object:
        return self._recordings.matcher.view(request)

    def _is_equal(self, recorded: Request, sent: Request) -> bool:
        matcher = self._recordings.matcher
        if recorded.parts.same_as(sent.parts) or matcher.key(recorded) == matcher.key(sent):
            return True
        return differ_only_in_secrets(self._view(recorded), self._view(sent), any_word=False)

    def _bind(self, recorded: Exchange, sent: Request) -> bool:
        """Bind the variables of a message, unless they repeat in another way than was recorded."""
        bindings = self._recordings.bindings
        if not bindings.fits(recorded, sent):
            return False
        bindings.play(recorded, sent)
        return True


def _kind_of(message: object) -> str:
    """Return what kind of message this is: OpenAI's have a type, and Gemini's a single field."""
    if not isinstance(message, dict):
        return "not a JSON object"
    return (string(message.get("type")) or ", ".join(message))[:60]


class SocketPlayback(Answer):
    """One replayed connection. Any thread may call its methods."""

    def __init__(
        self,
        conversation: RecordedConversation,
        delivery: Delivery,
        settings: Settings,
        new_miss: Callable[[str, list[Difference] | None], CassetteMiss],
    ) -> None:
        self.status = SWITCHED
        self.headers = as_pairs(conversation.recording.response.headers)
        self.socket = self
        self._closing: Close | None = None
        self._closed_by_app = False
        self._recorded = conversation
        self._timing = conversation.recording.timing
        self._delivery = delivery
        self._settings = settings
        self._new_miss = new_miss
        self._lock = threading.RLock()
        self._waiters: list[Waiter] = []
        self._listeners = 0
        self._miss: CassetteMiss | None = None
        self._opened = real_seconds()
        self._stalled_at: float | None = None
        self._timed = 0
        self._snapshot: Exchange | None = None
        self._note_step(self._timing.head if self._timing else 0)
        delivery.was_the_head()

    @property
    def exchange(self) -> Exchange:
        """The conversation as far as it has been played."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = self._recorded.played()
            return self._snapshot

    async def read(self) -> bytes:
        return b""

    async def close(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        self._close_from_the_app(_GOING_AWAY)

    async def disconnect(self, close: Close) -> None:
        self._close_from_the_app(close)

    async def send(self, message: SocketMessage, sender: Caller | None) -> None:
        """Match a message from the app. Raise a miss if it is not the recorded one."""
        # Nothing waits after the match, since the code after a send runs before its answer comes.
        if self._listeners:
            await self._let_the_listener_catch_up()
        with self._lock:
            self._raise_if_over()
            try:
                stored = stored_form(message)
            except CassetteError as error:
                reason = f"a WebSocket message can't be matched: {error}"
                raise self._fail(self._new_miss(reason, None)) from None
            word = self._recorded.match(stored)
            if word is None:
                raise self._fail(self._new_miss(*self._recorded.why_unexpected(stored)))
            self._moved_on()
            if word == "unsent":
                self._closing = self._recorded.server_close or Close(socket_frames.LOST)
                raise self._closed()

    async def receive(self, timeout: float | None) -> SocketMessage:
        await self._until(self._seconds_until_due, timeout, is_listening=True)
        with self._lock:
            if self._miss or not self._recorded.has_a_frame_due:
                self._raise_if_over()
                raise RuntimeError("two threads or tasks received from one WebSocket at once")
            frame = self._recorded.take_frame()
            self._moved_on()
            if socket_frames.split(frame)[0] == socket_frames.CLOSE:
                self._end(socket_frames.read_close(frame))
                raise self._closed()
            return socket_frames.read_message(frame)

    async def wait_closed(self, timeout: float | None) -> SocketClosed | None:
        """Return once the app has closed the connection, or the server's close is due."""

        def seconds_left() -> float | None:
            if self._recorded.is_all_sent and self._recorded.server_close:
                self._end(self._recorded.server_close)
            return 0 if self._closing else None

        try:
            await self._until(seconds_left, timeout, is_listening=False)
        except TimeoutError:
            return None
        return self._closed()

    def _close_from_the_app(self, close: Close) -> None:
        with self._lock:
            self._closed_by_app = self._closed_by_app or self._closing is None
            self._end(close)

    def _closed(self) -> SocketClosed:
        assert self._closing
        return SocketClosed(self._closing, by_app=self._closed_by_app)

    def _seconds_until_due(self) -> float | None:
        """Return how soon `receive` can go on, or `None` if that depends on the app."""
        if self._closing:
            return 0
        if not self._recorded.has_a_frame_due:
            return None
        due = self._opened + self._settings.pace * self._time_of(self._recorded.place) / 1000
        return max(due - real_seconds(), 0)

    async def _until(
        self, seconds_left: Callable[[], float | None], timeout: float | None, *, is_listening: bool
    ) -> None:
        """Return when `seconds_left` gives zero. It is a miss if the app leaves it at `None`."""
        began = real_seconds()
        with self._waiting(is_listening=is_listening) as waiter:
            while True:
                with self._lock:
                    if self._miss:
                        raise self._miss
                    seconds = seconds_left()
                    if seconds == 0:
                        return
                    if seconds is None:
                        seconds = self._patience_left()
                if timeout is not None:
                    remaining = began + timeout - real_seconds()
                    if remaining <= 0:
                        raise TimeoutError(f"timed out in {timeout:.1f}s")
                    seconds = min(seconds, remaining)
                await waiter.wait(seconds)

    def _patience_left(self) -> float:
        """Return how much longer the app may take over its next move, or raise a miss.

        The time runs on over several waits, since an app may poll with a short timeout.
        """
        now = real_seconds()
        if self._stalled_at is None:
            self._stalled_at = now
        # Whatever the app is waiting for may have been timed from the opening of the connection.
        seconds = self._stalled_at + self._time_of(self._recorded.place) / 1000 + _GRACE - now
        if seconds <= 0:
            raise self._fail(self._new_miss(self._recorded.why_stalled(), None))
        return seconds

    async def _let_the_listener_catch_up(self) -> None:
        """Wait while another thread or task takes the messages that it got before this send."""
        with self._waiting(is_listening=False) as waiter:
            while not (self._closing or self._miss):
                with self._lock:
                    if self._seconds_until_due() != 0:
                        return
                if not await waiter.wait(_CATCHING_UP):
                    return

    @contextlib.contextmanager
    def _waiting(self, *, is_listening: bool) -> Iterator[Waiter]:
        """Give a waiter that is woken by every change during the block."""
        # A listener must run before its sender's next turn, since it may tell that one to stop.
        waiter = new_waiter(sync=self._delivery.sync, eager=True)
        listeners = 1 if is_listening else 0
        with self._lock:
            self._listeners += listeners
            self._waiters.append(waiter)
        try:
            yield waiter
        finally:
            with self._lock:
                self._listeners -= listeners
                self._waiters.remove(waiter)

    def _moved_on(self) -> None:
        while self._timed < self._recorded.place:
            self._note_step(self._time_of(self._timed))
            self._delivery.was_a_frame()
            self._timed += 1
        self._stalled_at = self._snapshot = None
        self._wake_all()

    def _end(self, close: Close) -> None:
        if self._closing is None:
            self._closing = close
            self._note_step(self._timing.ended if self._timing else 0)
            self._wake_all()

    def _note_step(self, recorded_time: int | None) -> None:
        # A run that records may store this conversation again, which must keep its speed.
        keeps_time = self._settings.mode is Mode.RECORD
        self._delivery.note_step((recorded_time or 0) if keeps_time else 0)

    def _time_of(self, place: int) -> int:
        return self._timing.of_frame(place) if self._timing else 0

    def _fail(self, miss: CassetteMiss) -> CassetteMiss:
        """Return `miss`, and have it raised in whatever else uses this connection."""
        self._miss = miss
        self._wake_all()
        return miss

    def _raise_if_over(self) -> None:
        if self._miss:
            raise self._miss
        if self._closing:
            raise self._closed()

    def _wake_all(self) -> None:
        for waiter in self._waiters:
            waiter.wake()


class SocketCapture(Answer):
    """A live connection, copied in the order in which the app sees it, from any thread."""

    def __init__(
        self,
        handshake: Request,
        send: Send,
        delivery: Delivery,
        refuse: Callable[[str], CassetteMiss],
        may_send: Callable[["SocketCapture"], str | None],
    ) -> None:
        self.request = handshake
        self.done = False  # The app has seen the connection end, or has closed it.
        self._send = send
        self._live: Socket
        self._delivery = delivery
        self._refuse = refuse
        self._may_send = may_send
        self._unread = b""
        self._has_asked = False
        self._opened_at = timestamp(real_now())
        self._lock = threading.RLock()
        self._head: Response | None = None
        self._sent: list[StoredMessage] = []
        self._frames: list[bytes] = []
        self._size = 0
        self._server_close: Close | None = None
        self._snapshot: Exchange | None = None

    async def start(self) -> None:
        try:
            live = await self._send(None)
            body = await live.read_all()  # Only a refusal has one.
        except BaseException as error:
            self._delivery.note_step()
            if isinstance(error, Exception):  # A handshake that the app cancelled is not stored.
                self._head = Response(None, failure=Failure(type(error).__name__, str(error)))
            self.done = True
            raise
        self._delivery.note_step()
        self._delivery.was_the_head()
        self.status, self.headers = live.status, live.headers
        stored_headers = kept_headers(without(live.headers, *_NEGOTIATED))
        self._head = Response(live.status, stored_headers, (body,) if body else ())
        self._unread = body
        if live.socket:
            self._live, self.socket = live.socket, self
        else:
            self.done = True

    async def read(self) -> bytes:
        body, self._unread = self._unread, b""
        return body

    async def close(self) -> None:
        self.abandon()

    async def send(self, message: SocketMessage, sender: Caller | None) -> None:
        note_failure = self._note_sending(message, sender.name if sender else "main")
        try:
            await self._live.send(message, sender)
        except SocketClosed as closed:
            note_failure()
            self._note_server_close(closed.close, all_read=False)
            raise

    async def receive(self, timeout: float | None) -> SocketMessage:
        try:
            message = await self._live.receive(timeout)
        except SocketClosed as closed:
            self._note_server_close(closed.close, all_read=True)
            raise
        self._note_received(message)
        return message

    async def wait_closed(self, timeout: float | None) -> SocketClosed | None:
        closed = await self._live.wait_closed(timeout)
        if closed:
            self._note_server_close(closed.close, all_read=True)
        return closed

    async def disconnect(self, close: Close) -> None:
        self.abandon()
        await self._live.disconnect(close)

    def _note_sending(self, message: SocketMessage, sender: str) -> Callable[[], None]:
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

        def note_failure() -> None:
            with self._lock:
                self._frames[index] = socket_frames.sent_frame(sender, went_out=False)
                self._snapshot = None

        return note_failure

    def _note_received(self, message: SocketMessage) -> None:
        frame = socket_frames.received_frame(message)
        with self._lock:
            self._size += len(frame)
            try:
                check_frames([frame])
                check_size(self._size, "what was received")
            except CassetteError as error:
                raise self._too_large(error) from None
            self._add(frame)

    def _note_server_close(self, close: Close, *, all_read: bool) -> None:
        """Note the server's close. If a send found it, the app may still read what came before."""
        with self._lock:
            if not self.done:
                self._server_close, self._snapshot = close, None
                if all_read:
                    self.abandon()

    def abandon(self) -> None:
        """Note that the connection is over for the app."""
        with self._lock:
            if self.done:
                return
            self._delivery.note_step()
            if self._server_close:
                self._delivery.was_a_frame()
            self.done, self._snapshot = True, None

    @property
    def exchange(self) -> Exchange | None:
        """The conversation so far, or `None` while the handshake has no outcome."""
        with self._lock:
            if self._snapshot is None and self._head:
                self._snapshot = self._as_exchange(self._head)
            return self._snapshot

    def _check_the_limits(self, message: StoredMessage) -> None:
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
