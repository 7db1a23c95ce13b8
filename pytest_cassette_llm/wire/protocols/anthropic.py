"""Anthropic's messages, whether Anthropic, Vertex or Bedrock serves them."""

from typing import Any

from pytest_cassette_llm.wire.bill import (
    Charge,
    paths,
    stated_cost,
    terms_of,
    units_of,
    with_unread,
)
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects, string
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols.protocol import USAGE_FIELD, Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_KNOWN = paths(
    "input_tokens output_tokens total_tokens cache_read_input_tokens cache_creation_input_tokens",
    "iterations",
    cache_creation="ephemeral_5m_input_tokens ephemeral_1h_input_tokens",
    output_tokens_details="thinking_tokens",
    server_tool_use="web_search_requests web_fetch_requests",
)


def sections(body: Body) -> Sections:
    history = read_messages(body.items("messages"))
    system = system_text(body.get("system"))
    return Sections("messages", history, system, read_tools(body.items("tools")))


def read(document: Object, reply: ReplyBuilder) -> None:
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
            if at(delta, "stop_reason"):
                # The output count with which a stream starts is not that of its answer.
                reply.notes.pop("output_tokens", None)
            _usage(document.get("usage") or {}, reply)
        case kind:
            message = document.get("message") if kind == "message_start" else document
            reply.start(at(message, "id"), at(message, "model"))
            reply.finish(at(message, "stop_reason"))
            _usage(at(message, "usage"), reply)
            if reply.tokens_only:
                return
            for block in objects(at(message, "content")):
                _block(None, block, reply)


def _block(key: Any, block: Any, reply: ReplyBuilder) -> None:
    reply.text(at(block, "text"))
    reply.reasoning(at(block, "thinking"))
    kind = string(at(block, "type"))
    if kind == "tool_use":
        reply.tool_call(key, block.get("id"), block.get("name"), block.get("input") or None)
    elif kind and kind.endswith(("_tool_use", "_tool_result")):
        reply.provider_block(key, block)
        if kind.endswith("code_execution_tool_result"):
            reply.extra_units["code_executions"] = 1


def _usage(fields: Any, reply: ReplyBuilder) -> None:
    """Add an event's counts to `reply`.

    They are running totals that may leave fields out, so the last value of each field counts.
    """
    if not isinstance(fields, dict):
        return
    latest = reply.notes
    latest.update((name, value) for name, value in fields.items() if value is not None)
    terms = terms_of(
        service_tier=latest.get("service_tier"),
        speed=latest.get("speed"),
        inference_geo=latest.get("inference_geo"),
    )
    # The top-level counts leave out the passes of a compaction and of an advisor. An advisor is
    # given a prompt of Anthropic's making, so its pass is never the one that saw the request.
    passes = objects(latest.get("iterations")) or [latest]
    passes.sort(key=lambda step: step.get("type") == "advisor_message")
    thinking = count(at(latest, "output_tokens_details", "thinking_tokens"))
    charges = [_charge(passes[0], terms, thinking)]
    charges += [_charge(step, terms, None) for step in passes[1:]]
    reply.report(with_unread(charges[0], latest, _KNOWN), *charges[1:])
    reply.extra_units |= units_of(web_searches=at(latest, "server_tool_use", "web_search_requests"))
    reply.stated_cost = stated_cost(latest)


def _charge(fields: Object, terms: dict[str, str], thinking: int | None) -> Charge:
    read, written = fields.get("cache_read_input_tokens"), fields.get("cache_creation_input_tokens")
    # Anthropic leaves the cached tokens out of `input_tokens`.
    inputs = [fields.get("input_tokens"), read, written]
    usage = usage_from(inputs, [fields.get("output_tokens")], read, written, thinking)
    for_an_hour = at(fields, "cache_creation", "ephemeral_1h_input_tokens")
    units = units_of(cache_write_1h_tokens=for_an_hour)
    return with_unread(Charge(usage, units, terms, string(fields.get("model"))), fields, _KNOWN)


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
    usage_frame=USAGE_FIELD + rb'|"message_delta"',
    # The last three are `usage` in base64, at each of its three offsets.
    usage_frame_in_aws=rb"usage|dXNhZ2|VzYWdl|1c2FnZ",
    usage_in_parts=True,
)
