"""This module reads Anthropic's messages, whether Anthropic, Vertex or Bedrock serves them."""

from dataclasses import replace
from typing import Any

from pytest_cassette_llm.wire.bill import Bill
from pytest_cassette_llm.wire.events import Usage, total, usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    history = read_messages(body.items("messages"))
    system = system_text(body.get("system"))
    return Sections("messages", history, system, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    index, delta = document.get("index"), document.get("delta")
    match document.get("type"):
        case "content_block_start":
            _block(index, document.get("content_block"), reply)
        case "content_block_delta":
            reply.text(at(delta, "text"))
            reply.reasoning(at(delta, "thinking"))
            reply.tool_arguments(index, at(delta, "partial_json"))
        case "message_delta":
            reply.finish(at(delta, "stop_reason"))
            _usage(document.get("usage"), reply)
        case kind:
            message = document.get("message") if kind == "message_start" else document
            reply.start(at(message, "id"), at(message, "model"))
            reply.finish(at(message, "stop_reason"))
            _usage(at(message, "usage"), reply)
            for block in objects(at(message, "content")):
                _block(None, block, reply)


def _block(key: Any, block: Any, reply: ReplyBuilder) -> None:
    reply.text(at(block, "text"))
    reply.reasoning(at(block, "thinking"))
    if at(block, "type") == "tool_use":
        reply.tool_call(key, block.get("id"), block.get("name"), block.get("input") or None)


def _usage(fields: Any, reply: ReplyBuilder) -> None:
    """Add an event's counts to `reply`.

    They are running totals that may leave fields out, so the last value of each field counts.
    """
    if not isinstance(fields, dict):
        return
    latest = reply.notes
    latest.update((name, value) for name, value in fields.items() if value is not None)
    passes = objects(latest.get("iterations")) or [latest]
    usage = total(map(_counts, passes))
    # An advisor is given a prompt of Anthropic's making, and not the request.
    first = next((_counts(each) for each in passes if each.get("type") != "advisor_message"), None)
    if usage:
        thinking = count(at(latest, "output_tokens_details", "thinking_tokens")) or 0
        reply.bill = Bill(replace(usage, reasoning_tokens=thinking), (first or usage).input_tokens)


def _counts(fields: Object) -> Usage | None:
    read, written = fields.get("cache_read_input_tokens"), fields.get("cache_creation_input_tokens")
    # Anthropic leaves the cached tokens out of `input_tokens`.
    inputs = [fields.get("input_tokens"), read, written]
    return usage_from(inputs, [fields.get("output_tokens")], read, written)


PROTOCOL = Protocol(
    name="anthropic",
    # A bare `/messages` is not enough, since OpenAI's threads and many chat apps have that path.
    path=(
        r"/(v\d\w*|anthropic)/messages"
        r"|/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)"
        r"|/model/.*anthropic\.[^/]+/invoke(-with-response-stream)?"
    ),
    unmistakable_path=(
        r"^(/openai)?/v1/messages(/|$)"
        r"|:(rawPredict|streamRawPredict)$"
        r"|/model/.*anthropic\..+/invoke[\w-]*$"
    ),
    sections=sections,
    read=read,
    last_frame=rb'"type": ?"message_stop"',
    # The last three are `usage` in base64, at each of its three offsets.
    usage_frame_in_aws=rb"usage|dXNhZ2|VzYWdl|1c2FnZ",
    usage_in_parts=True,
)
