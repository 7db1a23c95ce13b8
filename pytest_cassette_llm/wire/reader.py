"""Read a response body with its protocol."""

import re
from collections.abc import Iterator, Sequence

from pytest_cassette_llm.wire.builder import ReplyBuilder
from pytest_cassette_llm.wire.events import Reply, Usage
from pytest_cassette_llm.wire.frames import Framing, parse_frames, split
from pytest_cassette_llm.wire.protocols import Protocol
from pytest_cassette_llm.wire.values import Object, one_or_many, parse

_MAY_HOLD_USAGE = re.compile(rb'sage\w*"\s*:\s*\{')
_JSON_START = re.compile(rb"\s*[{\[]")
_LAST_FRAME = re.compile(
    rb"data: ?\[DONE\]\s*\Z"
    rb'|"type": ?"(?:message_stop|message-end|response\.(?:completed|incomplete|failed))"'
    rb'|"done": ?true'
)


def read_reply(
    protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes], failure: str | None = None
) -> Reply:
    """`failure` is what went wrong around the body: an HTTP status, a broken connection."""
    reply, readable = ReplyBuilder(), False
    for document in _documents(framing, chunks):
        readable = True
        reply.fail(document.get("error"))
        protocol.read(document, reply)
    reply.fail(failure or (None if readable else "the response is not JSON"))
    return reply.build()


def read_usage(
    protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes]
) -> Usage | None:
    """The usage of `read_reply`, without decoding the many frames that can't hold any."""
    if framing == "sse":
        chunks = list(filter(_MAY_HOLD_USAGE.search, chunks))
    return read_reply(protocol, framing, chunks).usage


def is_last_frame(raw: bytes) -> bool:
    """Whether a provider sends nothing after this frame, so that SDKs stop reading at it."""
    return bool(_LAST_FRAME.search(raw)) and raw.endswith((b"\n", b"\r"))


def _documents(framing: Framing | None, chunks: Sequence[bytes]) -> Iterator[Object]:
    """Gateways mislabel both ways, so the first byte tells JSON from server-sent events."""
    if framing in (None, "sse") and chunks and _JSON_START.match(chunks[0]):
        yield from one_or_many(parse(b"".join(chunks)))
        return
    if framing is None:
        framing, chunks = "sse", split("sse", b"".join(chunks))
    for frame in parse_frames(framing, chunks):
        value = frame.data and parse(frame.data)
        if not isinstance(value, dict):
            continue
        if framing == "aws" and frame.event != "chunk":
            name = frame.event or ""
            value = {"error" if name.endswith("Exception") else name: value}
        yield value
