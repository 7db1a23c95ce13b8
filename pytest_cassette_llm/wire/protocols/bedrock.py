"""This module reads Bedrock's Converse. A stream's events come to it as `{name: payload}`."""

from typing import Any

from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tool


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    history = read_messages(body.items("messages"))
    tools = tuple(map(read_tool, objects(at(body.get("toolConfig"), "tools"))))
    return Sections("messages", history, system_text(body.get("system")), tools)


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    for block in objects(at(document, "output", "message", "content")):
        reply.text(block.get("text"))
        reply.reasoning(at(block, "reasoningContent", "reasoningText", "text"))
        _tool_use(None, block.get("toolUse"), reply)
    start = document.get("contentBlockStart")
    if start:
        _tool_use(at(start, "contentBlockIndex"), at(start, "start", "toolUse"), reply)
    event = document.get("contentBlockDelta")
    if event:
        reply.text(at(event, "delta", "text"))
        reply.reasoning(at(event, "delta", "reasoningContent", "text"))
        reply.tool_arguments(at(event, "contentBlockIndex"), at(event, "delta", "toolUse", "input"))
    reply.finish(at(document.get("messageStop", document), "stopReason"))
    usage = at(document.get("metadata", document), "usage")
    read, written = at(usage, "cacheReadInputTokens"), at(usage, "cacheWriteInputTokens")
    inputs = [at(usage, "inputTokens"), read, written]
    reply.report(usage_from(inputs, [at(usage, "outputTokens")], read, written))


def _tool_use(key: Any, use: Any, reply: ReplyBuilder) -> None:
    if isinstance(use, dict) and use.get("type") != "server_tool_use":
        reply.tool_call(key, use.get("toolUseId"), use.get("name"), use.get("input"))


PROTOCOL = Protocol(
    name="bedrock-converse",
    path=r"/model/.+/converse(-stream)?",
    unmistakable_path=r"/model/.+/converse[\w-]*$|^/model/.+/invoke[\w-]*$",
    model_in_path=r"/model/(.+)/[\w-]+$",  # the model may be an ARN, which has slashes
    sections=sections,
    read=read,
)
