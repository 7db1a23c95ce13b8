"""This module collects the answer to a live call while the app reads it."""

import contextlib
import datetime
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, timestamp
from pytest_cassette_llm.cassette.redaction.response_headers import kept_headers
from pytest_cassette_llm.recorder.outgoing import Headers
from pytest_cassette_llm.wire.frames import Splitter, framing_of
from pytest_cassette_llm.wire.protocols import find_protocol
from pytest_cassette_llm.wire.reply_reader import is_last_frame


class Capture:
    """An adapter tells a capture each part of a live answer as that part arrives."""

    def __init__(
        self,
        request: Request,
        on_headers: Callable[[Headers], None],
        refuse: Callable[[str], CassetteMiss],
    ) -> None:
        self.done = False
        self._request = request
        self._on_headers = on_headers
        self._refuse = refuse
        self._sent_at = timestamp(datetime.datetime.now(datetime.UTC))
        self._lock = threading.RLock()
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._splitter = Splitter(None)
        self._frames: list[bytes] = []
        self._size = 0
        self._length: str | None = None
        self._ended = False
        self._failure: Failure | None = None
        self._snapshot: Exchange | None = None

    def start(self, status: int, headers: Headers) -> None:
        self._on_headers(headers)
        with self._lock:
            self._status, self._headers = status, kept_headers(headers)
            self._headers.pop("content-encoding", None)
            self._splitter = Splitter(framing_of(self._headers.get("content-type", "")))
            named = {name.lower(): value for name, value in headers}
            self._length = None if "content-encoding" in named else named.get("content-length")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """An error in the block is the end of the call."""
        try:
            yield
        except BaseException as error:
            self.finish(error=error)
            raise

    def tee(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass on the decompressed body of a sync call."""
        with self.reading():
            yield from map(self._feed, chunks)
        self.finish(ended=True)

    async def pull(self, chunk: Awaitable[bytes]) -> bytes:
        """Pass on the next decompressed piece of an async call. An empty one is the end."""
        try:
            piece = await chunk
        except Exception as error:  # after a cancelled wait the app may read on
            self.finish(error=error)
            raise
        if not piece:
            self.finish(ended=True)
        return self._feed(piece)

    def _feed(self, chunk: bytes) -> bytes:
        with self._lock:
            self._size += len(chunk)
            self._snapshot = None
            try:
                check_size(self._size, "the body")
                self._frames += self._splitter.feed(chunk)
            except CassetteError as error:
                self._status, self.done = None, True
                problem = f"The answer to {self._request.url} can't be recorded: {error}."
                raise self._refuse(f"{problem} List its host in llm_ignore_hosts.") from None
        return chunk

    def finish(self, *, ended: bool = False, error: BaseException | None = None) -> None:
        """The body `ended`, or broke with `error`, or else the client stopped reading."""
        with self._lock:
            if not self.done:
                self.done, self._ended, self._snapshot = True, ended, None
                if isinstance(error, Exception):  # a cancelled task is the client's own doing
                    self._failure = Failure(type(error).__name__, str(error))

    @property
    def exchange(self) -> Exchange | None:
        """The call so far; `None` while there is neither an answer nor an error."""
        with self._lock:
            if self._snapshot is None and (self._status or self._failure):
                chunks = (*self._frames, *self._splitter.rest())
                whole = self._ended or self._length == str(self._size)
                protocol = find_protocol(self._request.method, self._request.url)
                whole = whole or any(is_last_frame(raw, protocol) for raw in chunks[-2:])
                failure = None if whole else self._failure
                cut = not (whole or failure)
                response = Response(self._status, self._headers, chunks, cut, failure)
                self._snapshot = Exchange(self._request, response, self._sent_at)
            return self._snapshot
