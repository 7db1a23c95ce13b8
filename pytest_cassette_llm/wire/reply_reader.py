"""Read a response body with its protocol, whether it is one JSON value or a stream of frames."""

import codecs
import functools
import re
from collections.abc import Iterator, Sequence

from pytest_cassette_llm.wire.bill import Bill
from pytest_cassette_llm.wire.frames import Frame, Framing, parse_frames, split
from pytest_cassette_llm.wire.json_values import Object, objects, one_or_many, parse
from pytest_cassette_llm.wire.protocols import PROTOCOLS, Protocol
from pytest_cassette_llm.wire.reply_builder import Reply, ReplyBuilder

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
_DATA_LINE = re.compile(rb"^data:(.*)", re.MULTILINE)
# An error in mid-stream may be no event: Gemini sends bare JSON, and llama.cpp a line `error:`.
_BARE_ERROR = re.compile(rb'\s*(?:error:(.*)|(\{\s*"error".*))', re.DOTALL)
# OpenAI began this mark, and gateways end a stream of any protocol with it.
_DONE = rb"data: ?\[DONE\]\s*\Z"


def read_reply(
    protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes], failure: str | None = None
) -> Reply:
    """Return what a response body means.

    `failure` is what went wrong around the body, such as an HTTP status or a broken connection.
    An error in the body itself is preferred to it, since that says more.
    """
    reply = ReplyBuilder()
    readable = False
    for document in _documents(framing, chunks):
        readable = True
        reply.fail(document.get("error"))
        protocol.read(document, reply)
    reply.fail(failure)
    if not readable and protocol.replies_in_json:
        reply.fail("the response is not JSON")
    protocol.end(reply)
    return reply.build()


def read_bill(protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes]) -> Bill | None:
    """Return the tokens that `read_reply` finds, without decoding frames that can't hold any.

    Other units may show anywhere in the answer, as searches do, so a price needs the whole reply.
    """
    if framing is None or _is_json(framing, chunks):
        return _bill(protocol, framing, chunks)
    pattern = protocol.usage_frame
    if framing == "aws" and protocol.usage_frame_in_aws:
        pattern = protocol.usage_frame_in_aws
    may_hold_usage = re.compile(pattern).search
    if protocol.usage_in_parts:
        return _bill(protocol, framing, list(filter(may_hold_usage, chunks)))
    for raw in filter(may_hold_usage, reversed(chunks)):
        bill = _bill(protocol, framing, [raw])
        if bill is not None:
            return bill
    # A host that has its own name for usage gives it in the last frame before `[DONE]`.
    return _bill(protocol, framing, chunks[-2:])


def _bill(protocol: Protocol, framing: Framing | None, chunks: Sequence[bytes]) -> Bill | None:
    reply = ReplyBuilder(tokens_only=True)
    for document in _documents(framing, chunks):
        protocol.read(document, reply)
    return reply.bill()


def is_last_frame(raw: bytes, protocol: Protocol | None = None) -> bool:
    """Return whether a provider sends nothing after this frame, so that SDKs stop reading at it.

    If the protocol is not known, the last frame of any protocol counts.
    """
    is_whole = raw.endswith((b"\n", b"\r"))
    return is_whole and _last_frame_pattern(protocol).search(raw) is not None


@functools.cache
def _last_frame_pattern(protocol: Protocol | None) -> re.Pattern[bytes]:
    protocols = PROTOCOLS if protocol is None else (protocol,)
    patterns = [known.last_frame for known in protocols if known.last_frame]
    return re.compile(b"|".join([_DONE, *patterns]))


def _is_json(framing: Framing | None, chunks: Sequence[bytes]) -> bool:
    """Return whether the body is plain JSON, and not server-sent events.

    Gateways label each as the other, so the first byte decides and the content type does not.
    """
    return framing in (None, "sse") and bool(chunks and _JSON_START.match(chunks[0]))


def _documents(framing: Framing | None, chunks: Sequence[bytes]) -> Iterator[Object]:
    """Yield each JSON object of a body, in the form that a protocol's `read` takes."""
    if _is_json(framing, chunks):
        content = b"".join(chunks).removeprefix(codecs.BOM_UTF8)
        whole = parse(content)
        if whole is not None:
            yield from one_or_many(whole)
        else:  # these may be JSON lines under another content type
            yield from objects([parse(line) for line in content.splitlines()])
        return
    if framing is None:
        framing, chunks = "sse", split("sse", b"".join(chunks))
    for frame in parse_frames(framing, chunks):
        value = frame.data and parse(frame.data)
        if not isinstance(value, dict):
            yield from _irregular(frame)
        elif frame.event == "error" and "error" not in value:
            yield {"error": value}
        elif framing == "aws" and frame.event != "chunk":
            # An AWS message has its event's name in a header, where `read` could not see it.
            name = frame.event or ""
            yield {"error" if name.endswith("Exception") else name: value}
        else:
            yield value


def _irregular(frame: Frame) -> list[Object]:
    """Return what a frame holds whose data is not one JSON object."""
    if frame.event == "error":
        return [{"error": frame.data or "the stream reported an error"}]
    error = _BARE_ERROR.match(frame.raw)
    if error is None:
        # An editor or a server may drop the blank lines, and SDKs that go by line read on.
        return objects([parse(line) for line in _DATA_LINE.findall(frame.raw)])
    if error[1] is None:
        return one_or_many(parse(error[2]))
    return [{"error": parse(error[1]) or error[1].decode(errors="replace").strip()}]
