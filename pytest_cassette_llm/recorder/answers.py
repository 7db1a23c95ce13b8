"""The answers to HTTP requests: live, captured on their way to the app, or played back.

A capture passes a stream on a frame at a time, as a playback does, so the app can't tell the two
apart. Each takes its steps through a `Delivery`, which keeps concurrent calls in order.

A playback shortens the pause that a server asked for only if the recording shows that the client
sat it out and came back. A client that is told to wait an hour gives up, and would not if it were
told a millisecond.
"""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping

import msgspec

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm._real import real_now
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, timestamp
from pytest_cassette_llm.cassette.redaction.response_headers import as_pairs, kept_headers
from pytest_cassette_llm.recorder.handler import Answer, Headers, Outgoing, Send, header
from pytest_cassette_llm.recorder.ordering import Delivery, Schedule
from pytest_cassette_llm.wire.frames import Splitter, framing_of
from pytest_cassette_llm.wire.protocols import find_protocol
from pytest_cassette_llm.wire.reply_reader import is_last_frame

_RETRIED_STATUSES = (408, 409, 429)
_POLL_HEADER = "openai-poll-after-ms"
_SECONDS_PER_UNIT = {"retry-after-ms": 0.001, _POLL_HEADER: 0.001, "retry-after": 1.0}
_USUAL_BACKOFF = 0.25  # The SDKs wait a little longer than this if the server names no delay.

LONGEST_OBEYED = 120.0  # The SDKs don't retry if they are asked to wait for more seconds.
_GRACE = 1.0  # An app has this many seconds more to cancel a call than it took when recorded.


def asked_delay(response: Response) -> float | None:
    """Return the seconds that a client waits before it asks again, or `None` if it has no cause."""
    for name, unit in _SECONDS_PER_UNIT.items():
        with contextlib.suppress(KeyError, ValueError):
            return float(response.headers[name]) * unit
    status = response.status or 0
    if status in _RETRIED_STATUSES or status >= 500:
        return _USUAL_BACKOFF
    return None


def without_delay(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with a delay of one millisecond."""
    if _POLL_HEADER in headers:
        return {**headers, _POLL_HEADER: "1"}
    # SDKs prefer this header to Retry-After, which stays for the app to see.
    return {**headers, "retry-after-ms": "1"}


class LiveAnswer(Answer):
    """A real server's answer, as an adapter's `send` gives it."""

    def __init__(
        self,
        status: int,
        headers: Headers,
        read: Callable[[], Awaitable[bytes]],
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.status = status
        self.headers = headers
        self._read = read
        self._close = close

    @classmethod
    def whole(cls, status: int, headers: Headers, content: bytes) -> "LiveAnswer":
        """Return an answer whose body has come already."""
        pieces = iter([content])

        async def read() -> bytes:
            return next(pieces, b"")

        return cls(status, headers, read)

    async def read(self) -> bytes:
        return await self._read()

    async def close(self) -> None:
        if self._close:
            await self._close()


class Replay(msgspec.Struct, frozen=True):
    """What a playback needs to know of the session that replays a stored call."""

    recording: Exchange
    schedule: Schedule
    pace: float
    keeps_time: bool  # The call may be stored again, so the time of each step is wanted.
    retried: bool  # The client waited as this answer asked, and came back.
    past_the_end: Callable[[], CassetteMiss]  # Notes that the app wants more than was recorded.


class Playback(Answer):
    """An answer that is at hand: recorded, scripted, or canned for side traffic."""

    def __init__(
        self,
        response: Response,
        request: Outgoing,
        delivery: Delivery,
        replay: Replay | None = None,
    ) -> None:
        """Only a recorded answer has a `replay`. Any other is given at once."""
        self.response = response
        self._error = request.error
        self._delivery = delivery
        self._replay = replay
        self._timing = replay.recording.timing if replay else None
        self._next_chunk = 0
        self._closed = False
        self._abandoned = False
        self._has_stalled = False
        self._in_step = replay is not None and (
            replay.keeps_time
            or replay.pace > 0
            or replay.schedule.holds(replay.recording)
            or bool(self._timing and (self._timing.gave_up or self._timing.paced))
        )

    def _headers_for_the_app(self) -> Headers:
        response, replay = self.response, self._replay
        headers = dict(response.headers)
        if replay and replay.retried:
            headers = without_delay(headers)
        request = replay.recording.request if replay else None
        kept_its_length = replay is not None and replay.recording.has_exact_length
        has_a_length = "content-length" in headers or not (kept_its_length or response.framing)
        is_whole = not (response.cut or response.failure or (request and request.method == "HEAD"))
        if has_a_length and is_whole:  # Redaction or an edit may have changed the body.
            headers["content-length"] = str(sum(map(len, response.chunks)))
        return as_pairs(headers)

    async def start(self) -> None:
        if self.response.status is None:
            await self._end()
            raise self._error(Failure("ConnectionError", "the call was closed"))
        self.status, self.headers = self.response.status, self._headers_for_the_app()
        await self._step(self._timing.head if self._timing else None, frames_given=0)
        self._delivery.was_the_head()

    async def read(self) -> bytes:
        chunks, timing = self.response.chunks, self._timing
        while self._next_chunk < len(chunks) and not self._closed:
            number = self._next_chunk
            if number:
                await self._delivery.waiter.let_others_run()
            if timing and timing.gave_up and timing.of_frame(number) > timing.ended:
                await self._stall()  # This frame had come, but the app gave up before it read it.
                if self._closed:
                    break
            await self._step(timing.of_frame(number) if timing else None, number + 1)
            self._delivery.was_a_frame()
            self._next_chunk += 1
            if chunks[number]:
                return chunks[number]
        await self._end()
        return b""

    def due(self) -> Iterator[bytes]:
        chunks = self.response.chunks
        while self._next_chunk < len(chunks) and not (self._in_step or self._closed):
            self._next_chunk += 1
            if chunk := chunks[self._next_chunk - 1]:
                yield chunk

    async def close(self) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._replay and self._in_step:
            if self._timing and self._timing.gave_up:
                self._delivery.give_up(self._timing.ended)
            self._replay.schedule.finish(self._replay.recording)
        if self._has_stalled:
            self._delivery.waiter.wake()

    def abandon(self) -> None:
        """End a stall that is still going on when the session is over."""
        self._abandoned = self._has_stalled
        if self._has_stalled:
            self._stop()

    async def _step(self, offset: int | None, frames_given: int) -> None:
        """Wait until the step that was recorded this long after the sending may be given."""
        replay, timing, delivery = self._replay, self._timing, self._delivery
        if replay is None or not self._in_step:
            return
        if timing is None or offset is None:
            await delivery.step()
            return
        schedule, recording, moment = replay.schedule, replay.recording, timing.sent + offset
        with self._closing_on_error():
            due = offset * replay.pace
            if timing.paced:  # The app's deadline may have begun with the test.
                due = max(due, offset, moment - delivery.sent)
            await self._wait_on_a_timer((due - delivery.elapsed()) / 1000)
            if not schedule.is_due(recording, moment):
                delivery.pause()
                await schedule.until_due(recording, moment, delivery.waiter)
            await delivery.step(offset if replay.keeps_time else 0)
        # Frames that came in the same millisecond are one step of the schedule.
        if frames_given == len(self.response.chunks) or timing.of_frame(frames_given) != offset:
            schedule.give(recording, moment)

    async def _end(self) -> None:
        """Return at the end of a whole body, or raise the error that the call ended in."""
        response, timing = self.response, self._timing
        # A task may have been cancelled between two frames, which looks like a plain close.
        if timing and (timing.gave_up or (response.cut and not self._delivery.sync)):
            await self._stall()
        if not self._closed:
            if self._replay and response.cut:
                self._stop()
                raise self._replay.past_the_end()
            await self._step(timing.ended if timing else None, len(response.chunks))
            self._stop()
        if self._abandoned:
            raise CassetteMiss("This call was still waiting for its answer when the test ended.")
        if response.failure:
            raise self._error(response.failure)

    async def _stall(self) -> None:
        """Wait for the app to give up again, but only once, and not for ever."""
        assert self._timing
        if self._has_stalled:
            return
        self._has_stalled = True
        # The app's deadline may have begun with the test, and the calls before this were quick.
        with self._closing_on_error():
            await self._wait_on_a_timer((self._timing.sent + self._timing.ended) / 1000 + _GRACE)

    async def _wait_on_a_timer(self, seconds: float) -> None:
        assert self._replay
        if seconds <= 0:
            return
        schedule, recording = self._replay.schedule, self._replay.recording
        self._delivery.pause()
        schedule.set_on_a_timer(recording, True)
        try:
            while not self._closed and await self._delivery.waiter.wait(seconds):
                pass
        finally:
            schedule.set_on_a_timer(recording, False)

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """If the block is cancelled, let the calls that wait for this one go ahead."""
        assert self._replay
        try:
            yield
        except BaseException:
            self._delivery.give_up(self._timing.ended if self._timing else 0)
            self._replay.schedule.finish(self._replay.recording)
            raise


class Capture(Answer):
    """A live call, of which a copy is kept for the cassette. `start` sends the request."""

    def __init__(
        self,
        request: Request,
        send: Send,
        delivery: Delivery,
        on_headers: Callable[[Headers], None],
        refuse: Callable[[str], CassetteMiss],
    ) -> None:
        self.request = request
        self._send = send
        self._delivery = delivery
        self._on_headers = on_headers
        self._refuse = refuse
        self._sent_at = timestamp(real_now())
        self._lock = threading.RLock()
        self._live: Answer | None = None
        self._head_given = False
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._splitter = Splitter(None)
        self._frames: list[bytes] = []
        self._size = 0
        self._unsplit = 0
        # What has come and is not yet passed on. The flag says that a piece ends a frame.
        self._pieces: deque[tuple[bytes, bool]] = deque()
        self._reading = True
        self._done = False
        self._ended = False
        self._too_large = False
        self._failure: Failure | None = None
        self._snapshot: Exchange | None = None
        self._as_abandoned: Exchange | None = None

    @property
    def done(self) -> bool:
        """Whether the call has ended, has failed, or has been closed."""
        return self._done

    async def start(self) -> None:
        try:
            self._live = await self._send(None)
            self._note_head(self._live)
            await self._delivery.step()
        except BaseException as error:
            self._status = None  # If the head had come, the app never saw it.
            if isinstance(error, Exception):
                await self._fail(error)
            await self.close()
            raise
        self._delivery.was_the_head()
        self._head_given, self._reading = True, False

    def _note_head(self, live: Answer) -> None:
        self.status, self.headers = live.status, live.headers
        self._on_headers(live.headers)
        with self._lock:
            if not self._done:
                self._status, self._headers = live.status, kept_headers(live.headers)
            self._splitter = Splitter(framing_of(header(live.headers, "content-type")))

    async def read(self) -> bytes:
        if self._done:
            return b""
        self._reading = True
        self._delivery.resume()
        try:
            if self._pieces:
                await self._delivery.waiter.let_others_run()
            else:
                await self._receive()
            if not self._done:
                await self._delivery.step()
        except Exception as error:
            await self._fail(error)
            raise
        except BaseException:
            # The call isn't over, since an app may read on after a wait that it cancelled.
            self._delivery.give_up()
            raise
        finally:
            self._reading, self._snapshot = False, None
        if not self._pieces:
            self._ended, self._done = not self._done, True
            return b""
        piece, ends_a_frame = self._pieces.popleft()
        if ends_a_frame:
            self._delivery.was_a_frame()
        else:
            self._delivery.was_part_of_a_frame()
        return piece

    async def close(self) -> None:
        with self._lock:
            if not self._done:
                self._done, self._snapshot = True, None
                if not self._head_given:
                    self._status = None
                if self._reading or is_being_cancelled():
                    self._delivery.give_up()
        if self._live:
            await self._live.close()

    def abandon(self) -> None:
        """Keep the call as it is now, since its session is over. The app may still read on."""
        with self._lock:
            if self._done:
                return
            if self._reading:
                self._delivery.give_up()
            self._as_abandoned = self._as_exchange()

    async def _receive(self) -> None:
        """Wait for the next bytes from the server, and cut them at the ends of frames."""
        assert self._live
        self._delivery.pause()
        chunk = await self._live.read()
        with self._lock:
            if self._done:
                return
            self._size += len(chunk)
            try:
                check_size(self._size, "the body")
                frames = self._splitter.feed(chunk)
            except CassetteError as error:
                self._too_large = self._done = True
                problem = f"The answer to {self.request.url} can't be recorded: {error}."
                raise self._refuse(f"{problem} List its host in llm_ignore_hosts.") from None
            self._frames += frames
            # The start of the first frame may have been passed on with earlier bytes.
            start, end = 0, -self._unsplit
            for frame in frames:
                end += len(frame)
                if end > start:
                    self._pieces.append((chunk[start:end], True))
                    start = end
            self._unsplit = len(chunk) - end
            if start < len(chunk):
                self._pieces.append((chunk[start:], False))

    async def _fail(self, error: Exception) -> None:
        """Note an error of the HTTP library, which is a step like any other."""
        if not self._done:
            await self._delivery.step()
        with self._lock:
            self._failure = Failure(type(error).__name__, str(error))
            self._done, self._snapshot = True, None

    @property
    def exchange(self) -> Exchange | None:
        """The call so far, or `None` while the app still waits for the head."""
        with self._lock:
            if self._as_abandoned:
                return self._as_abandoned
            if self._too_large or (self._status is None and not self._done):
                return None
            if self._snapshot is None:
                self._snapshot = self._as_exchange()
            return self._snapshot

    def _as_exchange(self) -> Exchange:
        chunks = (*self._frames, *self._splitter.rest())
        timing = self._delivery.timing(len(chunks))
        whole = self._is_whole(chunks)
        failure = None if whole else self._failure
        # A read that fails because the app closed the answer is the app's own doing.
        cut = not whole and (failure is None or timing.gave_up)
        response = Response(self._status, self._headers, chunks, cut, failure)
        return Exchange(self.request, response, self._sent_at, timing=timing)

    def _is_whole(self, chunks: tuple[bytes, ...]) -> bool:
        """Return whether all of the body has come. SDKs stop reading at a stream's last frame."""
        if self._status is None:
            return False
        if self._ended or self.request.method == "HEAD":
            return True
        if self._headers.get("content-length") == str(self._size):
            return True
        protocol = find_protocol(self.request.method, self.request.url)
        return any(is_last_frame(chunk, protocol) for chunk in chunks[-2:])


def is_being_cancelled() -> bool:
    """Return whether the running code is unwinding from a cancellation or from Ctrl-C."""
    error = sys.exception()
    return error is not None and not isinstance(error, Exception | GeneratorExit)
