"""The table of protocols. A protocol is found from the path, so any host or gateway works.

To add one, write a module that defines a `Protocol`, and give it a row in `PROTOCOLS`.
"""

import functools
import re
from typing import Any

from pytest_cassette_llm.wire.json_values import string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.protocols import (
    anthropic,
    bedrock,
    cohere,
    gemini,
    llama_cpp,
    ollama,
    openai_chat,
    openai_completions,
    openai_embeddings,
    openai_responses,
)
from pytest_cassette_llm.wire.protocols.protocol import Protocol, path_ends_in, path_of

__all__ = [
    "PROTOCOLS",
    "Protocol",
    "find_protocol",
    "is_unmistakable",
    "read_prompt",
    "requested_model",
]

# The first row that fits a path wins, so `/chat/completions` must come before `/completions`.
PROTOCOLS = (
    openai_chat.PROTOCOL,
    openai_responses.PROTOCOL,
    anthropic.PROTOCOL,
    gemini.PROTOCOL,
    bedrock.PROTOCOL,
    cohere.PROTOCOL,
    ollama.PROTOCOL,
    openai_embeddings.PROTOCOL,
    openai_completions.PROTOCOL,
    llama_cpp.PROTOCOL,
)


@functools.lru_cache(maxsize=256)
def find_protocol(method: str, url: str) -> Protocol | None:
    """Return the protocol that a request speaks, or `None` if it speaks none that we read."""
    if method != "POST":
        return None
    for protocol in PROTOCOLS:
        if path_ends_in(protocol.path, url):
            return protocol
    return None


def is_unmistakable(url: str) -> bool:
    """Return whether the path of `url` alone proves that it is one of these model APIs."""
    patterns = [protocol.unmistakable_path for protocol in PROTOCOLS]
    return re.search(_any_of(patterns), path_of(url)) is not None


def requested_model(url: str, body: Any) -> str | None:
    """Return the model that a request names. `body` is a `Body` or plain data."""
    return string(Body.of(body).get("model")) or _model_in_path(url)


@functools.lru_cache(maxsize=256)
def _model_in_path(url: str) -> str | None:
    # Every protocol's rule is tried, since a host serves other protocols under its own kind of
    # path, as Vertex does for Claude.
    found = re.search(_any_of([protocol.model_in_path for protocol in PROTOCOLS]), path_of(url))
    if found is None:
        return None
    return next(filter(None, found.groups()))


def _any_of(patterns: list[str | None]) -> str:
    return "|".join(filter(None, patterns))


def read_prompt(protocol: Protocol, url: str, body: Any) -> Prompt | None:
    """Return the prompt in `body`, a `Body` or plain data, or `None` if it is no JSON object."""
    parts = Body.of(body)
    if parts.whole is not None:
        return None
    field, history, system, tools = protocol.sections(parts)
    return Prompt(requested_model(url, parts), protocol.name, system, history, tools, field, parts)
