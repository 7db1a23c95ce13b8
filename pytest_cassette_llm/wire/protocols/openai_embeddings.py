"""This module reads OpenAI's embeddings."""

from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    return Sections("input", read_inputs(body.one_or_many("input")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(document.get("id"), document.get("model"))
    tokens = at(document, "usage", "prompt_tokens") or at(document, "usage", "total_tokens")
    reply.report(usage_from([tokens], []))  # Voyage gives only the total


PROTOCOL = Protocol(
    name="openai-embeddings",
    path=r"/embeddings",
    unmistakable_path=r"^(/openai)?/v1/embeddings(/|$)|/deployments/[^/]+/embeddings$",
    embedding_path=r"/embeddings",
    sections=sections,
    read=read,
)
