"""Cut a stream into frames that keep their bytes.

A frame is a server-sent event, a line of JSON, an AWS message or one step over a WebSocket.
"""

import base64
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Literal

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.wire import eventstream, socket_frames
from pytest_cassette_llm.wire.json_values import at, encode, parse

Framing = Literal["sse", "lines", "aws", "socket"]

_FRAMINGS: dict[str, Framing] = {
    "text/event-stream": "sse",
    "application/x-ndjson": "lines",
    "application/stream+json": "lines",
    "application/vnd.amazon.eventstream": "aws",
}
_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
# Nearly every server ends its lines so, and plain text is found ten times as quickly.
_TWO_LINE_FEEDS = re.compile(rb"\n\n")
# Nearly every event is so, and needs no reading line by line.
_USUAL_EVENT = re.compile(r"(?:event: (.+)\n)?data: (.*)\n\n")


@dataclass(frozen=True, slots=True)
class Frame:
    """One piece of a stream. `data` is `None` for a comment or a frame that was cut short."""

    raw: bytes
    data: str | None = None
    event: str | None = None
    id: str | None = None


def media_type(content_type: str) -> str:
    """Return a content type without its parameters, in lower case."""
    return content_type.partition(";")[0].strip().lower()


@functools.lru_cache(maxsize=64)
def framing_of(content_type: str) -> Framing | None:
    """Return how a body of this content type is cut into frames, or `None` if it is no stream."""
    return _FRAMINGS.get(media_type(content_type))


def check_frames(frames: Iterable[Sized]) -> None:
    """Raise `CassetteError` if any frame is larger than the limit."""
    if max(map(len, frames)) > _limits.FRAME_BYTES:
        limit = _limits.FRAME_BYTES // _limits.MB
        raise CassetteError(f"a frame is larger than the limit of {limit} MB")


class Splitter:
    """Takes the bytes of a body in any chunks, and gives the bytes of each frame.

    A body with no framing is kept whole, and `rest` returns it.
    """

    def __init__(self, framing: Framing | None) -> None:
        self._framing = framing
        self._buffer = bytearray()
        self._searched = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next chunk, and return the frames that it completes."""
        self._buffer += chunk
        if self._framing is None:
            return []
        frames, start = [], 0
        with memoryview(self._buffer) as view:
            for end in self._ends():
                frames.append(bytes(view[start:end]))
                start = end
        del self._buffer[:start]
        # A blank line is at most four bytes, so only the last three can begin an unfinished one.
        self._searched = max(len(self._buffer) - 3, 0)
        check_frames([self._buffer, *frames])
        return frames

    def rest(self) -> list[bytes]:
        """Return what has come since the last whole frame, as a list of at most one item."""
        return [bytes(self._buffer)] if self._buffer else []

    def _ends(self) -> Iterator[int]:
        """Yield the offset of the end of each whole frame in the buffer."""
        buffer = self._buffer
        if self._framing == "aws":
            end = 0
            while True:
                size = int.from_bytes(buffer[end : end + 4])
                end += size
                if size < eventstream.SMALLEST or end > len(buffer):
                    return
                yield end
        elif self._framing == "lines":
            newline = buffer.find(b"\n", self._searched)
            while newline != -1:
                yield newline + 1
                newline = buffer.find(b"\n", newline + 1)
        else:
            has_returns = buffer.find(b"\r", self._searched) != -1
            blank_line = _BLANK_LINE if has_returns else _TWO_LINE_FEEDS
            for found in blank_line.finditer(buffer, self._searched):
                # A last CR may be half of a CRLF, which the next byte will show.
                if found.end() < len(buffer) or buffer[-1] != ord("\r"):
                    yield found.end()


def split(framing: Framing | None, content: bytes) -> list[bytes]:
    """Return the bytes of each frame of a whole body."""
    splitter = Splitter(framing)
    return splitter.feed(content) + splitter.rest()


def parse_frames(framing: Framing, raws: Iterable[bytes]) -> Iterator[Frame]:
    """Yield the parsed frame for the bytes of each frame."""
    if framing == "sse":
        return _server_sent(raws)
    if framing == "aws":
        return map(_aws, raws)
    if framing == "socket":
        return map(_socket, raws)
    return (Frame(raw, raw.decode(errors="replace").strip() or None) for raw in raws)


def _server_sent(raws: Iterable[bytes]) -> Iterator[Frame]:
    """Yield frames by the WHATWG rules for interpreting an event stream."""
    # Only the first frame may begin with a byte order mark.
    last_id, encoding = None, "utf-8-sig"
    for raw in raws:
        text, encoding = raw.decode(encoding, "replace"), "utf-8"
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if usual := _USUAL_EVENT.fullmatch(text):
            yield Frame(raw, usual[2], usual[1], last_id)
            continue
        data, event = [], None
        for line in filter(None, text.split("\n")[:-1]):
            name, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if name == "data":
                data.append(value)
            elif name == "event":
                event = value or None
            elif name == "id" and "\0" not in value:
                last_id = value
        # An event that no blank line ends was cut short, and a client never sees its data.
        dispatched = data and text.endswith("\n\n")
        yield Frame(raw, "\n".join(data) if dispatched else None, event, last_id)


def _socket(raw: bytes) -> Frame:
    word, payload = socket_frames.split(raw)
    if word in socket_frames.RECEIVED:
        with contextlib.suppress(UnicodeError):
            return Frame(raw, payload.decode(), word)
    return Frame(raw, None, word)


def _aws(raw: bytes) -> Frame:
    message = eventstream.decode(raw)
    if message is None:
        return Frame(raw)
    headers, payload = message
    event = headers.get(":event-type") or headers.get(":exception-type")
    if headers.get(":message-type") == "error":  # it has its words in a header, and no payload
        return Frame(raw, headers.get(":error-message") or headers.get(":error-code"), "error")
    if event == "chunk":  # InvokeModel wraps the model's own event in base64
        with contextlib.suppress(TypeError, ValueError):
            payload = base64.b64decode(at(parse(payload), "bytes"))
    return Frame(raw, payload.decode(errors="replace"), event)


def with_data(framing: Framing, frame: Frame, data: str) -> bytes:
    """Return the bytes of `frame` with other data, which must be one line."""
    if framing == "lines":
        return data.encode() + b"\n"
    if framing == "aws":
        headers, _ = eventstream.decode(frame.raw) or ({}, b"")
        wrapped = frame.event == "chunk"
        return eventstream.encode(
            headers, encode({"bytes": data.encode()}) if wrapped else data.encode()
        )
    lines = frame.raw.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    kept = b"".join(line for line in lines[:-1] if not line.startswith(b"data"))
    line_end = lines[-1]  # the blank line shows which line end this server uses
    return kept + b"data: " + data.encode() + line_end + line_end
