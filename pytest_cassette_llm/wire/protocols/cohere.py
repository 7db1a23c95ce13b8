"""This module reads Cohere's v2 chat.

Its usage is the billed units, which leave out Cohere's own template.
"""

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, one_or_many
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    history = read_messages(body.items("messages"))
    return Sections("messages", history, None, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    reply.start(document.get("id"), None)
    whole = document.get("delta", document)
    message = at(whole, "message")
    reply.reasoning(at(message, "tool_plan"))
    for block in one_or_many(at(message, "content")):
        reply.text(block.get("text"))
        reply.reasoning(block.get("thinking"))
    for call in one_or_many(at(message, "tool_calls")):
        name, arguments = at(call, "function", "name"), at(call, "function", "arguments")
        reply.tool_call(document.get("index"), call.get("id"), name, arguments)
    reply.finish(at(whole, "finish_reason"))
    reply.fail(at(whole, "error"))
    billed = at(whole, "usage", "billed_units")
    reply.report(Charge(usage_from([at(billed, "input_tokens")], [at(billed, "output_tokens")])))


PROTOCOL = Protocol(
    name="cohere",
    path=r"/v2/chat",
    sections=sections,
    read=read,
    last_frame=rb'"type": ?"message-end"',
)
