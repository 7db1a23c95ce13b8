"""Read a reply by its own shape, where the path names no protocol.

That is so for the results of a batch, and for an endpoint that is newer than this package.
"""

from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.protocols import (
    anthropic,
    bedrock,
    gemini,
    openai_chat,
    openai_responses,
)
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

TOKEN_COUNT = rb'"(?:(?:prompt|input)_tokens|promptTokenCount|inputTokens)"\s*:\s*[1-9]'
"""A count of input tokens, in any of the shapes that are read here."""


def read(document: Object, reply: ReplyBuilder) -> None:
    kind, usage = string(document.get("type")) or "", document.get("usage")
    # Only Anthropic has these fields beside `input_tokens`, which leaves their tokens out.
    has_cache = at(usage, "cache_read_input_tokens") or at(usage, "cache_creation_input_tokens")
    if "usageMetadata" in document:
        gemini.read(document, reply)
    elif kind.startswith("message") or (has_cache and at(usage, "prompt_tokens") is None):
        anthropic.read(document, reply)
    elif kind.startswith("response.") or document.get("object") == "response":
        openai_responses.read(document, reply)
    elif at(usage, "inputTokens"):
        bedrock.read(document, reply)
    else:
        openai_chat.read(document, reply)


PROTOCOL = Protocol(name="other", path="", read=read, usage_in_parts=True)
