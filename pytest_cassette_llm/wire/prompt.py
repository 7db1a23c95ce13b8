"""What a request asks of the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import Object, at, objects, string


class Parts(NamedTuple):
    """Where a protocol keeps its prompt. Messages and tools are in the protocol's own shape."""

    system: str | None
    messages: list[Object]
    tools: list[Object]


@dataclass(frozen=True)
class Prompt:
    body: Object
    model: str | None
    protocol: str
    system: str | None
    """The system prompt, where the protocol keeps it apart from the messages."""
    messages: list[Object]
    tools: list[Object]


def system_text(value: Any) -> str | None:
    """A system prompt that may be a string or a list of text blocks."""
    if isinstance(value, str):
        return value or None
    return "\n".join(filter(None, (string(at(part, "text")) for part in objects(value)))) or None


def as_messages(value: Any) -> list[Object]:
    """Input that may be one text, several texts, or messages already."""
    items = value if isinstance(value, list) else [value]
    return [
        item if isinstance(item, dict) else {"role": "user", "content": item}
        for item in items
        if isinstance(item, dict | str)
    ]
