"""OpenAI's chat completions, which most gateways and local servers speak too.

Legacy text completions and Mistral's fill-in-the-middle have the same envelope.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_cassette_llm.wire.bill import (
    Charge,
    beyond,
    paths,
    stated_cost,
    terms_of,
    units_of,
    with_hidden_thinking,
    with_unread,
)
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, count, objects, string
from pytest_cassette_llm.wire.message_reader import read_inputs, read_messages
from pytest_cassette_llm.wire.messages import read_tools
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_INPUT_DETAILS = (
    "cached_tokens cache_write_tokens text_tokens audio_tokens image_tokens video_tokens "
    "cache_write_tokens_details.ttl_30m_tokens cache_creation_tokens "
    "cache_creation_token_details.ephemeral_5m_input_tokens "
    "cache_creation_token_details.ephemeral_1h_input_tokens"
)
_OUTPUT_DETAILS = (
    "reasoning_tokens text_tokens audio_tokens image_tokens "
    "accepted_prediction_tokens rejected_prediction_tokens"
)
_KNOWN = paths(
    "prompt_tokens input_tokens completion_tokens output_tokens total_tokens reasoning_tokens",
    "prompt_cache_hit_tokens prompt_cache_miss_tokens num_cached_tokens cached_tokens",
    "cache_read_input_tokens cache_creation_input_tokens image_tokens context_details",
    "prompt_audio_seconds connector_tokens connectors num_search_queries",
    prompt_tokens_details=_INPUT_DETAILS,
    input_tokens_details=_INPUT_DETAILS,
    completion_tokens_details=_OUTPUT_DETAILS,
    output_tokens_details=_OUTPUT_DETAILS,
    server_tool_use_details="web_search_requests tool_calls_requested tool_calls_executed",
    web_search_usage="tool_usage page_usage",
)


def chat_request(
    model: str,
    messages: Iterable[Mapping[str, Any]],
    *,
    system: str | None = None,
    tools: Iterable[Mapping[str, Any]] = (),
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Return a streamed OpenAI chat body that asks for usage, as the SDK would send it.

    Use it to look a call up without an SDK::

        request = chat_request("gpt-4o-mini", [{"role": "user", "content": "Hi"}])
        usage = Cassette.load(path).reported_usage(request)
    """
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
    tools = read_tools(body.items("tools") or body.items("functions"))
    return Sections("messages", read_messages(body.items("messages")), None, tools)


def read(document: Object, reply: ReplyBuilder) -> None:
    for choice in first_choice(document, reply):
        streamed = "message" not in choice
        message = choice.get("delta" if streamed else "message")
        if not isinstance(message, dict):
            continue
        if len(message) == 1 and isinstance(message.get("content"), str):  # as most frames are
            reply.text(message["content"])
            continue
        reply.reasoning(message.get("reasoning_content") or message.get("reasoning"))
        for executed in objects(message.get("executed_tools")):
            _executed_tool(executed, reply)
        reply.text(message.get("content"))
        reply.text(message.get("refusal"))
        reply.text(at(message, "audio", "transcript"))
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
        # Some hosts send the field with empty values in every answer.
        if at(function, "name") or at(function, "arguments"):
            reply.tool_call("function", None, at(function, "name"), at(function, "arguments"))


def _executed_tool(tool: Object, reply: ReplyBuilder) -> None:
    """Add a tool that Groq ran. A stream sends it twice, the second time with its output."""
    name = tool.get("name") or tool.get("type")
    block = {**tool, "type": "executed_tool_call", "name": name}
    reply.provider_block(f"executed {tool.get('index')}", block)
    reply.extra_units["tool_runs"] = 1


def _stream_key(call: Object, reply: ReplyBuilder) -> str:
    """Return a key for the tool call that a streamed piece belongs to.

    Some servers give every call index 0, or none, so a new id and name begin a new call.
    """
    index = str(call.get("index"))
    if call.get("id") and at(call, "function", "name"):
        reply.notes[index] = call["id"]
    return f"{index} {reply.notes.setdefault(index, None)}"


def first_choice(document: Object, reply: ReplyBuilder) -> list[Object]:
    """Read what chat and legacy completions share, and return the choice that is left to read."""
    reply.start(document.get("id"), document.get("model"))
    if document.get("object") == "error":  # vLLM
        reply.fail(document)
    choices = [choice for choice in objects(document.get("choices")) if not choice.get("index")]
    for choice in choices[:1]:
        reply.finish(choice.get("finish_reason"))
        reply.fail(choice.get("error"))
        if "usage" in choice:  # Moonshot
            _usage(choice, reply)
    if "x_groq" in document and isinstance(document["x_groq"], dict):
        reply.fail(document["x_groq"].get("error"))
        _usage({**document, **document["x_groq"]}, reply)
    if document.get("usage"):
        _usage(document, reply)
    # Earlier frames have running timings, which would understate a stream that was closed early.
    is_last = not choices or choices[0].get("finish_reason")
    if is_last and "timings" in document and not reply.charges:
        _timings(document["timings"], reply)
    return [] if reply.tokens_only else choices[:1]


def _usage(holder: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` the `usage` object that `holder` has."""
    fields = holder.get("usage")
    if not isinstance(fields, dict):
        return
    terms = terms_of(service_tier=holder.get("service_tier") or fields.get("service_tier"))
    charges = [charge_of(fields, terms)]
    # Groq's compound systems call several models, each at its own price. Some streams repeat the
    # items of this list, so it is used only if it adds up.
    passes = [
        charge_of(step["usage"], terms, string(step.get("model")))
        for step in objects(at(holder, "usage_breakdown", "models"))
        if isinstance(step.get("usage"), dict)
    ]
    if passes and _size(passes) == _size(charges):
        charges = passes
    reply.report(*charges, prompt_tokens=count(fields.get("prompt_tokens")))
    reply.stated_cost = stated_cost(fields)
    # OpenAI's search models charge for a search with each call, and do not list it.
    if reply.model and ("search-preview" in reply.model or "search-api" in reply.model):
        reply.extra_units["web_searches"] = 1


def _size(charges: list[Charge]) -> int:
    usages = [charge.usage for charge in charges if charge.usage]
    return sum(usage.input_tokens + usage.output_tokens for usage in usages)


def charge_of(fields: Object, terms: dict[str, str], model: str | None = None) -> Charge:
    """Return the charge in a `usage` object, under the names of chat, Responses or a gateway."""
    inputs = fields.get("prompt_tokens_details") or fields.get("input_tokens_details")
    outputs = fields.get("completion_tokens_details") or fields.get("output_tokens_details")
    usage = usage_from(
        [fields.get("prompt_tokens") or fields.get("input_tokens")],
        [fields.get("completion_tokens") or fields.get("output_tokens")],
        cache_read=at(inputs, "cached_tokens")
        or fields.get("prompt_cache_hit_tokens")  # DeepSeek
        or fields.get("num_cached_tokens")  # Mistral
        or fields.get("cached_tokens")  # Moonshot
        or fields.get("cache_read_input_tokens"),  # gateways to Claude
        cache_write=at(inputs, "cache_write_tokens") or fields.get("cache_creation_input_tokens"),
        reasoning=at(outputs, "reasoning_tokens") or fields.get("reasoning_tokens"),
    )
    if usage is None:
        return Charge(None)
    unlisted = beyond(usage, fields.get("total_tokens"))
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if unlisted:
        # Mistral leaves audio and its tools' results out of `prompt_tokens`, and some gateways
        # leave out the cache. Otherwise what only the total shows is thinking.
        from_mistral = "prompt_audio_seconds" in fields or fields.get("connector_tokens")
        if from_mistral or unlisted == cached or not usage.input_tokens:
            usage = dataclasses.replace(usage, input_tokens=usage.input_tokens + unlisted)
        else:
            usage = with_hidden_thinking(usage, fields["total_tokens"])
    if 0 < usage.input_tokens < max(usage.cache_read_tokens, usage.cache_write_tokens):
        # Grok on Azure has the cached tokens in neither the prompt's count nor the total. Their sum
        # proves nothing, since OpenRouter lists Gemini's as both written and read.
        usage = dataclasses.replace(usage, input_tokens=usage.input_tokens + cached)
    units = units_of(
        input_audio_tokens=at(inputs, "audio_tokens"),
        output_audio_tokens=at(outputs, "audio_tokens"),
        output_image_tokens=at(outputs, "image_tokens"),
        cache_write_1h_tokens=at(
            inputs, "cache_creation_token_details", "ephemeral_1h_input_tokens"
        ),  # LiteLLM
        input_audio_seconds=fields.get("prompt_audio_seconds"),  # Mistral
        web_searches=at(fields, "server_tool_use_details", "web_search_requests")  # OpenRouter
        or at(fields, "web_search_usage", "tool_usage")  # Xiaomi
        or fields.get("num_search_queries"),  # Perplexity
    )
    return with_unread(Charge(usage, units, terms, model), fields, _KNOWN)


def _timings(timings: Any, reply: ReplyBuilder) -> None:
    """Add the counts that llama.cpp gives even to a stream that did not ask for usage."""
    cached = at(timings, "cache_n")
    usage = usage_from([at(timings, "prompt_n"), cached], [at(timings, "predicted_n")], cached)
    reply.report(Charge(usage))


def usage_advice(body: Body) -> str | None:
    """Return what a streamed request must add to get usage, or `None` if it has asked for it."""
    if at(body.get("stream_options"), "include_usage"):
        return None
    return 'send stream_options={"include_usage": true}'


PROTOCOL = Protocol(
    name="openai-chat",
    path=r"/(chat|agents)/completions",  # the latter is Mistral's
    unmistakable_path=r"/chat/completions/?$",
    model_in_path=r"/deployments/([^/:]+)",  # Azure
    sections=sections,
    read=read,
    usage_advice=usage_advice,
)


def _completion_sections(body: Body) -> Sections:
    return Sections("prompt", read_inputs(body.one_or_many("prompt")))


def _read_completion(document: Object, reply: ReplyBuilder) -> None:
    for choice in first_choice(document, reply):
        reply.text(choice.get("text"))
        # Mistral's fill-in-the-middle takes a prompt, and answers in the form of a chat.
        reply.text(at(choice.get("message") or choice.get("delta"), "content"))


COMPLETIONS = Protocol(
    name="openai-completions",
    path=r"/completions",
    unmistakable_path=r"^(/openai)?/v1/completions(/|$)|/deployments/[^/]+/completions$",
    sections=_completion_sections,
    read=_read_completion,
    usage_advice=usage_advice,
)
