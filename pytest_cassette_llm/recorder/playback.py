"""This module gives a recorded answer to the app, step by step, as the live one was given."""

import contextlib
from collections.abc import Callable, Iterator

import msgspec

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Exchange, Failure, Response
from pytest_cassette_llm.cassette.redaction.response_headers import as_pairs
from pytest_cassette_llm.recorder.delays import without_delay
from pytest_cassette_llm.recorder.outgoing import Headers
from pytest_cassette_llm.recorder.timing.delivery import Delivery
from pytest_cassette_llm.recorder.timing.schedule import Schedule
from pytest_cassette_llm.recorder.timing.waiting import run_sync

ErrorMaker = Callable[[Failure], Exception]
"""An adapter's way to turn a recorded failure into an exception of its own library."""

_GRACE = 1.0
"""An app has this many seconds more to cancel a call than it took while it was recorded."""


class Replay(msgspec.Struct, frozen=True):
    """What a playback needs to know of the session that replays a stored call."""

    recording: Exchange
    schedule: Schedule
    pace: float
    keeps_time: bool
    """The call may be stored again beside new ones, so the time of each step is wanted."""
    retried: bool
    """The client waited as this answer asked, and came back."""
    past_the_end: Callable[[], CassetteMiss]
    """This notes the miss of an app that waits for more than was recorded."""


class Playback:
    """An answer that an adapter hands to its library in place of sending the request."""

    def __init__(
        self, response: Response, delivery: Delivery, replay: Replay | None = None
    ) -> None:
        """With no `replay`, the answer is a stand-in that no cassette holds."""
        self.response = response
        self._delivery = delivery
        self._replay = replay
        self._timing = replay.recording.timing if replay else None
        self._as_error: ErrorMaker = lambda failure: ConnectionError(failure.message)
        self._next_chunk = 0
        self._closed = False
        self._abandoned = False
        self._has_stalled = False
        self._in_step = replay is not None and (
            replay.keeps_time
            or replay.pace > 0
            or replay.schedule.holds(replay.recording)
            or bool(self._timing and self._timing.gave_up)
        )

    @property
    def headers(self) -> Headers:
        """These are the headers to give the app."""
        response, replay = self.response, self._replay
        headers = dict(response.headers)
        if replay and replay.retried:
            headers = without_delay(headers)
        request = replay.recording.request if replay else None
        # Format 1 and other recorders kept no length, and theirs are the calls with no headers.
        kept_its_length = request is not None and request.counted_headers is not None
        has_a_length = "content-length" in headers or not (kept_its_length or response.framing)
        is_whole = not (response.cut or response.failure or (request and request.method == "HEAD"))
        if has_a_length and is_whole:  # Redaction or an edit may have changed the body.
            headers["content-length"] = str(sum(map(len, response.chunks)))
        return as_pairs(headers)

    async def start(self, as_error: ErrorMaker) -> None:
        """Return when the head is due. A call that never had one raises or stalls here."""
        self._as_error = as_error
        if self.response.status is None:
            await self._end()
            raise as_error(Failure("ConnectionError", "the call was closed"))
        await self._step(self._timing.head if self._timing else None, frames_given=0)
        self._delivery.was_the_head()

    async def read(self) -> bytes:
        """Return the next frame, or no bytes at the end of the body."""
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

    def __iter__(self) -> Iterator[bytes]:
        """Yield what `read` returns, for a sync caller."""
        yield from self.take_all_if_due()
        yield from iter(lambda: run_sync(self.read()), b"")

    def take_all_if_due(self) -> list[bytes]:
        """Return every frame if nothing can hold one back, or else none. `read` gives the rest."""
        if self._in_step:
            return []
        self._next_chunk = len(self.response.chunks)
        return [chunk for chunk in self.response.chunks if chunk]

    def close(self) -> None:
        """Note that the app wants no more of the answer."""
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
            self.close()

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
            await self._wait_on_a_timer((offset * replay.pace - delivery.elapsed()) / 1000)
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
                self.close()
                raise self._replay.past_the_end()
            await self._step(timing.ended if timing else None, len(response.chunks))
            self.close()
        if self._abandoned:
            raise CassetteMiss("This call was still waiting for its answer when the test ended.")
        if response.failure:
            raise self._as_error(response.failure)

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
