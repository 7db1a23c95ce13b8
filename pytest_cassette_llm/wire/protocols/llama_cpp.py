"""This module reads `/completion`, the endpoint that llama.cpp's server has beside OpenAI's."""

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    return Sections("prompt", read_inputs(body.one_or_many("prompt")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    if document.get("index"):  # the answer to a further prompt of the same request
        return
    reply.start(None, document.get("model"))
    reply.text(document.get("content"))
    # Earlier frames have running counts, which would understate a stream that was closed early.
    if document.get("stop") is True:
        reply.finish(document.get("stop_type"))
        usage = usage_from(
            [document.get("tokens_evaluated")],
            [document.get("tokens_predicted")],
            # `tokens_cached` is the size of the cache afterwards, and not what was read from it.
            cache_read=at(document, "timings", "cache_n"),
        )
        reply.report(Charge(usage))


_LAST_FRAME = rb'"stop": ?true'

PROTOCOL = Protocol(
    name="llama-cpp",
    # It must be the whole path, since other providers have unrelated APIs that end in this word.
    path=r"^/completion",
    # The server has one model loaded, so a request seldom has a "model" field to know it by.
    unmistakable_path=r"^/completion/?$",
    sections=sections,
    read=read,
    last_frame=_LAST_FRAME,
    usage_frame=_LAST_FRAME,
)
