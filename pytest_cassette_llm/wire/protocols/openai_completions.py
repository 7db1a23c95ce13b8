"""This module reads OpenAI's legacy text completions, and Mistral's fill-in-the-middle."""

from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.message_reader import read_inputs
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.openai_chat import first_choice, usage_advice
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    return Sections("prompt", read_inputs(body.one_or_many("prompt")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    for choice in first_choice(document, reply):
        reply.text(choice.get("text"))
        # Mistral's fill-in-the-middle takes a prompt, and answers in the form of a chat.
        reply.text(at(choice.get("message") or choice.get("delta"), "content"))


PROTOCOL = Protocol(
    name="openai-completions",
    path=r"/completions",
    unmistakable_path=r"^(/openai)?/v1/completions(/|$)|/deployments/[^/]+/completions$",
    sections=sections,
    read=read,
    usage_advice=usage_advice,
)
