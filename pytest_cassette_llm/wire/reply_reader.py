"""Read a response body with its protocol."""

import codecs
import re
from collections.abc import Iterator, Sequence

from pytest_cassette_llm.wire.events import Reply, Usage
from pytest_cassette_llm.wire.frames import Framing, parse_frames, split
from pytest_cassette_llm.wire.json_values import Object, objects, one_or_many, parse
from pytest_cassette_llm.wire.protocols import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_MAY_HOLD_USAGE = {
    "sse": re.compile(rb'usage\w*+"(?!\s*:\s*null)'),
    "lines": re.compile(rb"usage|eval_count"),
    # The last three are `usage` in base64, in which Bedrock wraps a model's own events.
    "aws": re.compile(rb"usage|dXNhZ2|VzYWdl|1c2FnZ"),
}
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
_DATA_LINE = re.compile(rb"^data:(.*)", re.MULTILINE)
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
    if framing is None or _is_json(framing, chunks):
        return _usage(protocol, framing, chunks)
    may_hold = _MAY_HOLD_USAGE[framing].search
    if protocol.usage_in_parts:
        return _usage(protocol, framing, list(filter(may_hold, chunks)))
    candidates = filter(may_hold, reversed(chunks))
    return next(filter(None, (_usage(protocol, framing, [raw]) for raw in candidates)), None)


def _usage(protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes]) -> Usage | None:
    reply = ReplyBuilder()
    for document in _documents(framing, chunks):
        protocol.read(document, reply)
    return reply.usage


def is_last_frame(raw: bytes) -> bool:
    """Whether a provider sends nothing after this frame, so that SDKs stop reading at it."""
    return bool(_LAST_FRAME.search(raw)) and raw.endswith((b"\n", b"\r"))


def _is_json(framing: Framing | None, chunks: Sequence[bytes]) -> bool:
    """Gateways mislabel both ways, so the first byte tells JSON from server-sent events."""
    return framing in (None, "sse") and bool(chunks and _JSON_START.match(chunks[0]))


def _documents(framing: Framing | None, chunks: Sequence[bytes]) -> Iterator[Object]:
    if _is_json(framing, chunks):
        content = b"".join(chunks).removeprefix(codecs.BOM_UTF8)
        if (whole := parse(content)) is not None:
            yield from one_or_many(whole)
        else:  # JSON lines under another label
            yield from objects(list(map(parse, content.splitlines())))
        return
    if framing is None:
        framing, chunks = "sse", split("sse", b"".join(chunks))
    for frame in parse_frames(framing, chunks):
        value = frame.data and parse(frame.data)
        if not isinstance(value, dict):
            # An editor or a server may drop the blank lines, and SDKs that go by line read on.
            yield from objects([parse(line) for line in _DATA_LINE.findall(frame.raw)])
        elif framing == "aws" and frame.event != "chunk":
            name = frame.event or ""
            yield {"error" if name.endswith("Exception") else name: value}
        else:
            yield value
