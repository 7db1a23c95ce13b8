"""Amazon Bedrock: Converse and InvokeModel.

A stream's events reach a reader as `{name: payload}`.

InvokeModel's body is in the model's own format. An ARN does not say which model it stands for, so
the format is known from the reply. Whatever that is, Bedrock adds the counts: in headers, or in
the last frame of a stream.
"""

from collections.abc import Mapping
from typing import Any

from pytest_cassette_llm.wire.bill import Charge, paths, terms_of, units_of, with_unread
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects, parse, string
from pytest_cassette_llm.wire.message_reader import read_messages
from pytest_cassette_llm.wire.messages import read_tool
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections, system_text
from pytest_cassette_llm.wire.protocols import anthropic, openai_chat
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_KNOWN = paths(
    "inputTokens outputTokens totalTokens cacheDetails.inputTokens",
    "cacheReadInputTokens cacheReadInputTokenCount cacheWriteInputTokens cacheWriteInputTokenCount",
)


def sections(body: Body) -> Sections:
    history = read_messages(body.items("messages"))
    tools = tuple(map(read_tool, objects(at(body.get("toolConfig"), "tools"))))
    return Sections("messages", history, system_text(body.get("system")), tools)


def read(document: Object, reply: ReplyBuilder) -> None:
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
        lifetime = string(detail.get("ttl"))
        if lifetime and lifetime != "5m":
            unit = f"cache_write_{lifetime}_tokens"
            reply.extra_units |= units_of(**{unit: detail.get("inputTokens")})
    if at(holder, "trace", "guardrail"):
        reply.extra_units["guardrail_checks"] = 1
    terms = terms_of(
        service_tier=at(holder, "serviceTier", "type"),
        latency=at(holder, "performanceConfig", "latency"),
    )
    routed_to = string(at(holder, "trace", "promptRouter", "invokedModelId"))
    reply.report(with_unread(Charge(usage, {}, terms, routed_to), fields, _KNOWN))


PROTOCOL = Protocol(
    name="bedrock-converse",
    path=r"/model/.+/converse(-stream)?",
    unmistakable_path=r"/model/.+/converse[\w-]*$|^/model/.+/invoke[\w-]*$",
    model_in_path=r"/model/(.+)/[\w-]+$",  # the model may be an ARN, which has slashes
    sections=sections,
    read=read,
)


def _read_invocation(document: Object, reply: ReplyBuilder) -> None:
    if "choices" in document:
        openai_chat.read(document, reply)
    elif "type" in document:
        anthropic.read(document, reply)
    else:
        read(document, reply)  # Nova
        _plain_completion(document, reply)
    metrics = document.get("amazon-bedrock-invocationMetrics")
    if isinstance(metrics, dict) and not reply.charges:
        cache = metrics.get("cacheReadInputTokenCount"), metrics.get("cacheWriteInputTokenCount")
        inputs = [metrics.get("inputTokenCount"), *cache]
        reply.report(Charge(usage_from(inputs, [metrics.get("outputTokenCount")], *cache)))


def _plain_completion(document: Object, reply: ReplyBuilder) -> None:
    """Add what Llama, Titan, Mistral, Cohere or AI21 gave for a prompt that is one text."""
    results = objects(
        document.get("results")
        or document.get("outputs")
        or document.get("generations")
        or document.get("completions")
    )
    first = results[0] if results else document
    reply.text(first.get("generation") or first.get("outputText") or first.get("text"))
    reply.text(first.get("completion") or at(first, "data", "text"))
    for name in ("stop_reason", "completionReason", "finish_reason"):
        reply.finish(first.get(name))
    # The frames of a stream have running counts, and the metrics at its end have the final ones.
    if "amazon-bedrock-invocationMetrics" in document:
        return
    if document.get("stop_reason"):
        counts = [document.get("prompt_token_count")], [document.get("generation_token_count")]
        reply.report(Charge(usage_from(*counts)))
    if "outputText" not in document:
        outputs = [result.get("tokenCount") for result in results]
        reply.report(Charge(usage_from([document.get("inputTextTokenCount")], outputs)))


def charge_in_headers(request: Body, headers: Mapping[str, str]) -> Charge:
    """Return the counts that Bedrock gives in the headers of a plain reply."""
    sent, cached, written, generated = (
        parse(headers.get(f"x-amzn-bedrock-{name}-token-count", ""))
        for name in ("input", "cache-read-input", "cache-write-input", "output")
    )
    return Charge(usage_from([sent, cached, written], [generated], cached, written))


INVOKE = Protocol(
    name="bedrock-invoke",
    path=r"/model/.+/invoke(-with-response-stream)?",
    embedding_path=r"/model/.*embed.*/invoke",
    read=_read_invocation,
    replies_in_json=False,
    charge_outside_reply=charge_in_headers,
    # Each model has its own names for its counts, so any frame may hold them.
    usage_frame=rb"",
    usage_in_parts=True,
)
