"""This module passes a live answer on to the app, and keeps a copy of it for the cassette.

A stream is passed on a frame at a time, as a replay gives it, so the app can't tell the two apart.
"""

import datetime
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, timestamp
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.recorder.outgoing import Headers, header
from pytest_cassette_llm.recorder.timing.delivery import Delivery
from pytest_cassette_llm.recorder.timing.waiting import run_sync
from pytest_cassette_llm.wire.frames import Splitter, framing_of
from pytest_cassette_llm.wire.protocols import find_protocol
from pytest_cassette_llm.wire.reply_reader import is_last_frame

Pull = Callable[[], Awaitable[bytes]]
"""An adapter's way to get the next bytes of a live body. It gives no bytes at the end."""


class Capture:
    """One live call. An adapter sends the request, and then reads the answer through this."""

    def __init__(
        self,
        request: Request,
        delivery: Delivery,
        on_headers: Callable[[Headers], None],
        refuse: Callable[[str], CassetteMiss],
    ) -> None:
        self._request = request
        self._delivery = delivery
        self._on_headers = on_headers
        self._refuse = refuse
        self._sent_at = timestamp(datetime.datetime.now(datetime.UTC))
        self._lock = threading.RLock()
        self._pull: Pull | None = None
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._splitter = Splitter(None)
        self._frames: list[bytes] = []
        self._size = 0
        self._unsplit = 0
        self._pieces: deque[tuple[bytes, bool]] = deque()
        """These have come and are not yet passed on. The flag says that one ends a frame."""
        self._reading = True
        self._done = False
        self._ended = False
        self._too_large = False
        self._failure: Failure | None = None
        self._snapshot: Exchange | None = None
        self._as_abandoned: Exchange | None = None

    @property
    def done(self) -> bool:
        """This is true once the call has ended, has failed, or has been closed."""
        return self._done

    def start(self, status: int, headers: Headers, pull: Pull) -> None:
        """Take the head as the app will see it, and the means to read the body."""
        self._on_headers(headers)
        with self._lock:
            self._status, self._headers, self._pull = status, kept_headers(headers), pull
            self._splitter = Splitter(framing_of(header(headers, "content-type")))

    async def give_head(self) -> None:
        """Return when the app may be given the head."""
        await self._delivery.step()
        self._delivery.was_the_head()
        self._reading = False

    async def fail_before_the_head(self, error: BaseException) -> None:
        """Note that the call broke or was cancelled. If the head had come, the app never saw it."""
        self._status = None
        if isinstance(error, Exception):
            await self._fail(error)
        else:
            self.close()

    async def read(self) -> bytes:
        """Return the next piece of the body, or no bytes at its end."""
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

    def __iter__(self) -> Iterator[bytes]:
        """Yield what `read` returns, for a sync caller."""
        return iter(lambda: run_sync(self.read()), b"")

    def close(self) -> None:
        """Note that the app wants no more of the answer."""
        with self._lock:
            if self._done:
                return
            self._done, self._snapshot = True, None
            if self._reading or is_being_cancelled():
                self._delivery.give_up()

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
        assert self._pull
        self._delivery.pause()
        chunk = await self._pull()
        with self._lock:
            if self._done:
                return
            self._size += len(chunk)
            try:
                check_size(self._size, "the body")
                frames = self._splitter.feed(chunk)
            except CassetteError as error:
                self._too_large = self._done = True
                problem = f"The answer to {self._request.url} can't be recorded: {error}."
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
    def request(self) -> Request:
        """Return the request that is sent."""
        return self._request

    @property
    def exchange(self) -> Exchange | None:
        """This is the call so far. It is `None` while the app still waits for the head."""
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
        return Exchange(self._request, response, self._sent_at, timing=timing)

    def _is_whole(self, chunks: tuple[bytes, ...]) -> bool:
        """Return whether all of the body has come. SDKs stop reading at a stream's last frame."""
        if self._status is None:
            return False
        if self._ended or self._request.method == "HEAD":
            return True
        if self._headers.get("content-length") == str(self._size):
            return True
        protocol = find_protocol(self._request.method, self._request.url)
        return any(is_last_frame(chunk, protocol) for chunk in chunks[-2:])


def is_being_cancelled() -> bool:
    """Return whether the running code is unwinding from a cancellation or from Ctrl-C."""
    error = sys.exception()
    return error is not None and not isinstance(error, Exception | GeneratorExit)
