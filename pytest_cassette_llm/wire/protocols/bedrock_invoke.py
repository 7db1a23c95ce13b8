"""This module reads Bedrock's InvokeModel, whose body is in the model's own format.

An ARN does not say which model it stands for, so the format is known from the reply. Whatever that
is, Bedrock adds the counts: in headers, or in the last frame of a stream.
"""

from collections.abc import Mapping

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.events import usage_from
from pytest_cassette_llm.wire.json_values import Object, at, objects, parse
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.protocols import anthropic, bedrock, openai_chat
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a whole response, or one frame of a stream, holds."""
    if "choices" in document:
        openai_chat.read(document, reply)
    elif "type" in document:
        anthropic.read(document, reply)
    else:
        bedrock.read(document, reply)  # Nova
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
    sent, read, written, generated = (
        parse(headers.get(f"x-amzn-bedrock-{name}-token-count", ""))
        for name in ("input", "cache-read-input", "cache-write-input", "output")
    )
    return Charge(usage_from([sent, read, written], [generated], read, written))


PROTOCOL = Protocol(
    name="bedrock-invoke",
    path=r"/model/.+/invoke(-with-response-stream)?",
    read=read,
    replies_in_json=False,
    charge_outside_reply=charge_in_headers,
    # Each model has its own names for its counts, so any frame may hold them.
    usage_frame=rb"",
    usage_in_parts=True,
)
