"""This module reads Bedrock's Converse. A stream's events come to it as `{name: payload}`."""

from typing import Any

from pytest_cassette_llm.wire.bill import Charge, terms_of, units_of
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects, string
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
        _cited_text(block.get("citationsContent"), reply)
        _tool(None, block, reply)
    start = document.get("contentBlockStart")
    if start:
        _tool(at(start, "contentBlockIndex"), at(start, "start"), reply)
    event = document.get("contentBlockDelta")
    if event:
        reply.text(at(event, "delta", "text"))
        reply.reasoning(at(event, "delta", "reasoningContent", "text"))
        reply.tool_arguments(at(event, "contentBlockIndex"), at(event, "delta", "toolUse", "input"))
        result = reply.notes.get("result")
        if result is not None:
            result["content"] += objects(at(event, "delta", "toolResult"))
    reply.finish(at(document.get("messageStop", document), "stopReason"))
    _usage(document.get("metadata", document), reply)


def _cited_text(cited: Any, reply: ReplyBuilder) -> None:
    for part in objects(at(cited, "content")):
        reply.text(part.get("text"))


def _tool(key: Any, block: Any, reply: ReplyBuilder) -> None:
    """Add the call or the result that a block holds. A result is of a tool that Bedrock ran."""
    use, result = at(block, "toolUse"), at(block, "toolResult")
    if at(use, "type") == "server_tool_use":
        reply.provider_block(key, block, use)
    elif isinstance(use, dict):
        reply.tool_call(key, use.get("toolUseId"), use.get("name"), use.get("input"))
    elif isinstance(result, dict):
        result["content"] = objects(result.get("content"))
        reply.notes["result"] = result
        reply.provider_block(key, block)


def _usage(holder: Any, reply: ReplyBuilder) -> None:
    fields = at(holder, "usage")
    if not isinstance(fields, dict):
        return
    # Nova has the second name of each pair when it is called through InvokeModel.
    read = fields.get("cacheReadInputTokens") or fields.get("cacheReadInputTokenCount")
    written = fields.get("cacheWriteInputTokens") or fields.get("cacheWriteInputTokenCount")
    inputs = [fields.get("inputTokens"), read, written]
    usage = usage_from(inputs, [fields.get("outputTokens")], read, written)
    for detail in objects(fields.get("cacheDetails")):
        if detail.get("ttl") == "1h":
            reply.extra_units |= units_of(cache_write_1h_tokens=detail.get("inputTokens"))
    if at(holder, "trace", "guardrail"):
        reply.extra_units["guardrail_checks"] = 1
    terms = terms_of(
        service_tier=at(holder, "serviceTier", "type"),
        latency=at(holder, "performanceConfig", "latency"),
    )
    routed_to = string(at(holder, "trace", "promptRouter", "invokedModelId"))
    reply.report(Charge(usage, {}, terms, routed_to))


PROTOCOL = Protocol(
    name="bedrock-converse",
    path=r"/model/.+/converse(-stream)?",
    unmistakable_path=r"/model/.+/converse[\w-]*$|^/model/.+/invoke[\w-]*$",
    model_in_path=r"/model/(.+)/[\w-]+$",  # the model may be an ARN, which has slashes
    sections=sections,
    read=read,
)
