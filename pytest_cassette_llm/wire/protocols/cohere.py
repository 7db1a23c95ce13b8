"""Cohere: v2 chat, and what is billed for embed, rerank and the v1 endpoints.

Usage is the billed units, which leave out Cohere's own template. Other hosts serve the same
rerank, and bill it in tokens.
"""

from pytest_cassette_llm.wire.bill import Charge, paths, units_of, with_unread
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, one_or_many
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_KNOWN_IN_CHAT = paths("input_tokens output_tokens")
_KNOWN = _KNOWN_IN_CHAT | paths("image_tokens images search_units classifications")


def sections(body: Body) -> Sections:
    history = read_messages(body.items("messages"))
    return Sections("messages", history, None, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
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
    usage = usage_from([at(billed, "input_tokens")], [at(billed, "output_tokens")])
    reply.report(with_unread(Charge(usage), billed, _KNOWN_IN_CHAT))


PROTOCOL = Protocol(
    name="cohere",
    path=r"/v2/chat",
    sections=sections,
    read=read,
    last_frame=rb'"type": ?"message-end"',
)


def _read_units(document: Object, reply: ReplyBuilder) -> None:
    # The last frame of a v1 stream holds the whole response.
    if "event_type" in document and "response" not in document:
        return
    whole = document.get("response", document)
    reply.text(at(whole, "text"))
    reply.finish(at(whole, "finish_reason"))
    billed, fields = at(whole, "meta", "billed_units"), at(whole, "usage")
    tokens = at(billed, "input_tokens") or at(fields, "total_tokens") or at(fields, "prompt_tokens")
    usage = usage_from([tokens, at(billed, "image_tokens")], [at(billed, "output_tokens")])
    units = units_of(
        input_image_tokens=at(billed, "image_tokens"),
        rerank_searches=at(billed, "search_units"),
        classifications=at(billed, "classifications"),
        images=None if at(billed, "image_tokens") else at(billed, "images"),
    )
    reply.report(with_unread(Charge(usage, units), billed, _KNOWN))


UNITS = Protocol(
    name="cohere-units",
    path=r"/v[12]/(embed|rerank)|/v1/(chat|generate|classify|summarize)",
    required_fields=("model", "documents", "texts", "chat_history"),
    embedding_path=r"/embed",
    read=_read_units,
    usage_frame=rb"billed_units",
)
