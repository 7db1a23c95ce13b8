"""The table of protocols. A protocol is found from the path, so any host or gateway works.

To add one, write a module that defines a `Protocol`, and give it a row in `PROTOCOLS`.
"""

import functools
import re
from collections.abc import Container
from typing import Any
from urllib.parse import urlsplit

from pytest_cassette_llm.wire.json_values import string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.protocols import (
    anthropic,
    batches,
    bedrock,
    cohere,
    gemini,
    local_servers,
    mistral,
    openai_chat,
    openai_media,
    openai_responses,
    openai_sockets,
)
from pytest_cassette_llm.wire.protocols.protocol import (
    SOCKET_METHOD,
    Protocol,
    SocketProtocol,
    path_ends_in,
    path_of,
)
from pytest_cassette_llm.wire.socket_frames import is_socket_url

__all__ = [
    "PROTOCOLS",
    "Protocol",
    "asks_for_an_answer",
    "find_poll",
    "find_protocol",
    "find_socket_protocol",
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
    local_servers.OLLAMA,
    openai_media.EMBEDDINGS,
    openai_chat.COMPLETIONS,
    local_servers.LLAMA_CPP,
    bedrock.INVOKE,
    gemini.INTERACTIONS,
    gemini.EMBEDDINGS,
    openai_media.IMAGES,
    openai_media.AUDIO,
    cohere.UNITS,
    mistral.CONVERSATIONS,
    mistral.OCR,
    batches.PROTOCOL,
)

_SOCKET_PROTOCOLS = (openai_sockets.REALTIME, openai_sockets.RESPONSES, gemini.LIVE)

# These are billed as model calls are, but ask for something other than a model's answer.
_OTHER_PROTOCOLS = ("batch", "mistral-ocr", "openai-audio", "openai-images")
_OTHER_PATH = r"/(rerank|classify|responses/compact)|/model/.*(embed|rerank).*/invoke"


def find_protocol(method: str, url: str, fields: Container[str] = ()) -> Protocol | None:
    """Return the protocol that a request speaks, or `None` if it speaks none that we read.

    `fields` are those of its body. Without them, only a protocol that its path proves is found.
    """
    if method == SOCKET_METHOD:
        return find_socket_protocol(url)
    protocol = _by_path(url) if method == "POST" else None
    if protocol is None or not protocol.required_fields:
        return protocol
    return protocol if any(name in fields for name in protocol.required_fields) else None


@functools.lru_cache(maxsize=256)
def find_socket_protocol(url: str) -> SocketProtocol | None:
    """Return the protocol that is spoken over a WebSocket to `url`, if it is one that we read."""
    if is_socket_url(url):
        for protocol in _SOCKET_PROTOCOLS:
            if path_ends_in(protocol.path, url):
                return protocol
    return None


@functools.lru_cache(maxsize=256)
def _by_path(url: str) -> Protocol | None:
    # Vertex serves Claude's token counter under the path of a model.
    if "/models/count-tokens:" in path_of(url):
        return None
    for protocol in PROTOCOLS:
        if path_ends_in(protocol.path, url):
            return protocol
    return None


@functools.lru_cache(maxsize=256)
def find_poll(method: str, url: str) -> tuple[Protocol, str] | None:
    """Return the protocol and the id of the work that a request asks after, if it does."""
    path = path_of(url).rstrip("/")
    if method != "GET" and not (method == "POST" and path.endswith("cancel")):
        return None
    for protocol in PROTOCOLS:
        found = re.search(f"(?:{protocol.poll_path})$", path) if protocol.poll_path else None
        if found:
            return protocol, next(filter(None, found.groups()))
    return None


@functools.lru_cache(maxsize=256)
def is_unmistakable(url: str) -> bool:
    """Return whether the path of `url` alone proves that it is one of these model APIs."""
    patterns = [protocol.unmistakable_path for protocol in PROTOCOLS]
    return re.search(_any_of(patterns), path_of(url)) is not None


def asks_for_an_answer(protocol: Protocol, url: str) -> bool:
    """Return whether a request asks a model for text or tool calls, with or without a writer."""
    if protocol.name in _OTHER_PROTOCOLS or protocol.is_embedding(url):
        return False
    return not path_ends_in(_OTHER_PATH, url)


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
    """Return the prompt in `body`, a `Body` or plain data, or `None` if there is none."""
    parts = Body.of(body)
    if parts.whole is not None or protocol.sections is None:
        return None
    field, history, system, tools = protocol.sections(parts)
    model = requested_model(url, parts)
    host, streamed = _host_of(url), protocol.is_streamed_by_url(url)
    return Prompt(
        model, protocol.name, system, history, tools, field, parts, host, streamed, path_of(url)
    )


@functools.lru_cache(maxsize=256)
def _host_of(url: str) -> str:
    return urlsplit(url).hostname or ""
