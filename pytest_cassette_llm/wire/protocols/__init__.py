"""The table of protocols. A protocol is found from the path, so any host or gateway works.

To add one, write a module with `sections` and `read`, and give it a row.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from pytest_cassette_llm.wire.json_values import Object, string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt, Sections
from pytest_cassette_llm.wire.protocols import (
    anthropic,
    bedrock,
    cohere,
    gemini,
    ollama,
    openai_chat,
    openai_completions,
    openai_embeddings,
    openai_responses,
)
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder


@dataclass(frozen=True)
class Protocol:
    name: str
    path: str
    """A pattern for the end of the path."""
    sections: Callable[[Body], Sections]
    read: Callable[[Object, ReplyBuilder], None]
    """Called with the whole JSON body, or with the JSON of each frame in turn."""
    usage_in_parts: bool
    """A stream spreads its usage over frames. Otherwise the last frame with any has it all."""


_CLAUDE = (
    r"/(v\d\w*|anthropic)/messages"
    r"|/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)"
    r"|/model/.*anthropic\.[^/]+/invoke(-with-response-stream)?"
)
_ROWS = (
    ("openai-chat", r"/chat/completions", openai_chat),
    ("openai-responses", r"/responses(/compact)?", openai_responses),
    ("anthropic", _CLAUDE, anthropic),
    ("gemini", r":(generateContent|streamGenerateContent)", gemini),
    ("bedrock-converse", r"/model/.+/converse(-stream)?", bedrock),
    ("cohere", r"/v2/chat", cohere),
    ("ollama", r"/api/(chat|generate|embed|embeddings)", ollama),
    ("openai-embeddings", r"/embeddings", openai_embeddings),
    ("openai-completions", r"/completions", openai_completions),
)
PROTOCOLS = tuple(
    Protocol(name, path, module.sections, module.read, getattr(module, "USAGE_IN_PARTS", False))
    for name, path, module in _ROWS
)

_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)|/model/(.+)/[\w-]+$")


@functools.lru_cache(maxsize=256)
def find_protocol(method: str, url: str) -> Protocol | None:
    if method != "POST":
        return None
    path = unquote(urlsplit(url).path).rstrip("/")
    return next((p for p in PROTOCOLS if re.search(f"(?:{p.path})$", path)), None)


def requested_model(url: str, body: Any) -> str | None:
    if isinstance(body, dict) and (model := string(body.get("model"))):
        return model
    found = _MODEL_IN_PATH.search(unquote(urlsplit(url).path))
    return found and (found[1] or found[2])


def read_prompt(protocol: Protocol, url: str, body: Any) -> Prompt | None:
    if not isinstance(body, dict):
        return None
    parts = Body.of(body)
    field, history, system, tools = protocol.sections(parts)
    return Prompt(requested_model(url, body), protocol.name, system, history, tools, field, parts)
