"""This module reads OpenAI's chat completions, which most gateways and local servers speak too."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_cassette_llm.wire.events import Usage, usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder
from pytest_cassette_llm.wire.tool_reader import read_tools


def chat_request(
    model: str,
    messages: Iterable[Mapping[str, Any]],
    *,
    system: str | None = None,
    tools: Iterable[Mapping[str, Any]] = (),
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Return a streamed OpenAI chat body that asks for usage, as the SDK would send it."""
    opening = [{"role": "system", "content": system}] if system else []
    body: Object = {
        "model": model,
        "messages": [*opening, *map(dict, messages)],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    definitions = [dict(tool) for tool in tools]
    if definitions:
        body["tools"] = definitions
    if max_tokens is not None:
        body["max_tokens"] = max_tokens
    return body


def sections(body: Body) -> Sections:
    """Return the sections of the prompt in a request's body."""
    tools = read_tools(body.items("tools") or body.items("functions"))
    return Sections("messages", read_messages(body.items("messages")), None, tools)


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    for choice in first_choice(document, reply):
        streamed = "message" not in choice
        message = choice.get("delta" if streamed else "message")
        if not isinstance(message, dict):
            continue
        reply.reasoning(message.get("reasoning_content") or message.get("reasoning"))
        reply.text(message.get("content"))
        for part in objects(message.get("content")):  # Mistral's reasoning models
            reply.text(part.get("text"))
            for thought in objects(part.get("thinking")):
                reply.reasoning(thought.get("text"))
        for call in objects(message.get("tool_calls")):
            tool = call.get("function") or call.get("custom")
            arguments = at(tool, "arguments") or at(tool, "input")
            key = _stream_key(call, reply) if streamed else None
            reply.tool_call(key, call.get("id"), at(tool, "name"), arguments)
        function = message.get("function_call")
        if function:
            reply.tool_call("function", None, at(function, "name"), at(function, "arguments"))


def _stream_key(call: Object, reply: ReplyBuilder) -> str:
    """Return a key for the tool call that a streamed piece belongs to.

    Some servers give every call index 0, or none, so a new id and name begin a new call.
    """
    index = str(call.get("index"))
    if call.get("id") and at(call, "function", "name"):
        reply.notes[index] = call["id"]
    return f"{index} {reply.notes.setdefault(index, None)}"


def first_choice(document: Object, reply: ReplyBuilder) -> list[Object]:
    """Read what chat and legacy completions share, and return the choice of index 0, if any."""
    reply.start(document.get("id"), document.get("model"))
    reply.report(read_usage(document.get("usage") or at(document, "x_groq", "usage")))
    choices = [choice for choice in objects(document.get("choices")) if not choice.get("index")]
    for choice in choices[:1]:
        reply.finish(choice.get("finish_reason"))
    return choices[:1]


def read_usage(fields: Any) -> Usage | None:
    """Return the counts in a `usage` object, under OpenAI's names or another provider's."""
    if not isinstance(fields, dict):
        return None
    usage = usage_from(
        [fields.get("prompt_tokens")],
        [fields.get("completion_tokens")],
        cache_read=at(fields, "prompt_tokens_details", "cached_tokens")
        or fields.get("prompt_cache_hit_tokens")  # DeepSeek
        or fields.get("num_cached_tokens")  # Mistral
        or fields.get("cached_tokens"),  # Moonshot
        cache_write=at(fields, "prompt_tokens_details", "cache_write_tokens"),
        reasoning=at(fields, "completion_tokens_details", "reasoning_tokens"),
    )
    if usage and usage.reasoning_tokens:
        # xAI leaves reasoning out of `completion_tokens`, which its total gives away.
        output = usage.output_tokens + usage.reasoning_tokens
        if count(fields.get("total_tokens")) == usage.input_tokens + output:
            return dataclasses.replace(usage, output_tokens=output)
    return usage


def usage_advice(body: Body) -> str | None:
    """Return what a streamed request must add to get usage, or `None` if it has asked for it."""
    if at(body.get("stream_options"), "include_usage"):
        return None
    return 'send stream_options={"include_usage": true}'


PROTOCOL = Protocol(
    name="openai-chat",
    path=r"/chat/completions",
    unmistakable_path=r"/chat/completions/?$",
    model_in_path=r"/deployments/([^/:]+)",  # Azure
    sections=sections,
    read=read,
    usage_advice=usage_advice,
)
