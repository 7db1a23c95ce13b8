"""This module reads OpenAI's embeddings."""

from pytest_cassette_llm.wire.bill import Charge, stated_cost
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object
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
    fields = document.get("usage")
    if isinstance(fields, dict):
        tokens = fields.get("prompt_tokens") or fields.get("total_tokens")  # Voyage has the latter
        reply.report(Charge(usage_from([tokens], [])))
        reply.stated_cost = stated_cost(fields)


PROTOCOL = Protocol(
    name="openai-embeddings",
    path=r"/embeddings",
    unmistakable_path=r"^(/openai)?/v1/embeddings(/|$)|/deployments/[^/]+/embeddings$",
    embedding_path=r"/embeddings",
    sections=sections,
    read=read,
)
