"""This module plays a recorded conversation to an app, which may send and receive side by side.

A received message is held back until the app has sent all that it had sent before it. A send waits
only for a listener that is busy reading, so the two can't wait for each other.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.conversations import stored_form
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.misses import SocketMisses
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.sockets.recorded_conversation import RecordedConversation
from pytest_cassette_llm.recorder.timing.clock import real_seconds
from pytest_cassette_llm.recorder.timing.delivery import Delivery
from pytest_cassette_llm.recorder.timing.waiting import Waiter, new_waiter
from pytest_cassette_llm.wire import socket_frames
from pytest_cassette_llm.wire.socket_frames import Close, Message

_GRACE = 3.0
"""An app has this many seconds more for its next move than it took while it was recorded."""
_CATCHING_UP = 0.1
"""A sender waits this many seconds for a listener that has stopped taking messages."""
_GOING_AWAY = Close(1001, "the test has ended")


class Closed(Exception):
    """The connection is closed. An adapter raises its library's own error in place of this."""


class SocketPlayback:
    """One replayed connection. Any thread may call its methods."""

    def __init__(
        self,
        conversation: RecordedConversation,
        delivery: Delivery,
        options: Options,
        misses: SocketMisses,
    ) -> None:
        self.response = conversation.recording.response
        self.closing: Close | None = None
        """This says how the connection was closed, once it has been."""
        self.closed_by_app = False
        self._recorded = conversation
        self._timing = conversation.recording.timing
        self._delivery = delivery
        self._options = options
        self._misses = misses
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
        """This is the conversation as far as it has been played."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = self._recorded.played()
            return self._snapshot

    async def send(self, message: Message) -> None:
        """Match a message from the app. Raise a miss if it is not the recorded one."""
        # Nothing waits after the match, since the code after a send runs before its answer comes.
        if self._listeners:
            await self._let_the_listener_catch_up()
        with self._lock:
            self._raise_if_over()
            try:
                stored = stored_form(message)
            except CassetteError as error:
                raise self._fail(self._misses.unreadable(error)) from None
            word = self._recorded.match(stored)
            if word is None:
                raise self._fail(self._misses.unexpected(self._recorded, stored))
            self._moved_on()
            if word == "unsent":
                self.closing = self._recorded.server_close or Close(socket_frames.LOST)
                raise Closed

    async def receive(self, timeout: float | None = None) -> Message:
        """Return the next message once it is due. Raise `TimeoutError` after `timeout` seconds."""
        await self._until(self._seconds_until_due, timeout, is_listening=True)
        with self._lock:
            if self._miss or not self._recorded.has_a_frame_due:
                self._raise_if_over()
                raise RuntimeError("two threads or tasks received from one WebSocket at once")
            frame = self._recorded.take_frame()
            self._moved_on()
            if socket_frames.split(frame)[0] == socket_frames.CLOSE:
                self._end(socket_frames.read_close(frame))
                raise Closed
            return socket_frames.read_message(frame)

    async def wait_closed(self) -> None:
        """Return once the app has closed the connection, or the server's close is due."""

        def seconds_left() -> float | None:
            if self._recorded.is_all_sent and self._recorded.server_close:
                self._end(self._recorded.server_close)
            return 0 if self.closing else None

        await self._until(seconds_left, None, is_listening=False)

    def close(self, close: Close) -> None:
        """Note that the app has closed the connection."""
        with self._lock:
            self.closed_by_app = self.closed_by_app or self.closing is None
            self._end(close)

    def abandon(self) -> None:
        """Close a connection that is still open when the session is over."""
        self.close(_GOING_AWAY)

    def _seconds_until_due(self) -> float | None:
        """Return how soon `receive` can go on, or `None` if that depends on the app."""
        if self.closing:
            return 0
        if not self._recorded.has_a_frame_due:
            return None
        due = self._opened + self._options.pace * self._time_of(self._recorded.place) / 1000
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
            raise self._fail(self._misses.stalled(self._recorded))
        return seconds

    async def _let_the_listener_catch_up(self) -> None:
        """Wait while another thread or task takes the messages that it got before this send."""
        with self._waiting(is_listening=False) as waiter:
            while not (self.closing or self._miss):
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
        if self.closing is None:
            self.closing = close
            self._note_step(self._timing.ended if self._timing else 0)
            self._wake_all()

    def _note_step(self, recorded_time: int | None) -> None:
        # A run that records may store this conversation again, which must keep its speed.
        keeps_time = self._options.mode == "record"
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
        if self.closing:
            raise Closed

    def _wake_all(self) -> None:
        for waiter in self._waiters:
            waiter.wake()
