"""A prompt: what one request asks of a model, in the same terms for every protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import Object, objects, string
from pytest_cassette_llm.wire.known_fields import (
    unknown_fields,
    unknown_in_messages,
    unknown_in_tools,
)
from pytest_cassette_llm.wire.messages import Message, Tool
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt_options import PromptOptions, read_options


class Sections(NamedTuple):
    """The sections of a prompt, as a protocol finds them in a request's body."""

    history_field: str
    """The name of the field that holds the messages."""
    history: tuple[Message, ...]
    system: str | None = None
    definitions: tuple[Tool, ...] = ()


@dataclass(frozen=True, eq=False)
class Prompt:
    """The typed form of a request to a model.

    `body`, `messages` and `tools` give the provider's own shape. They are shared with the
    request, so they must not be changed, and users must be given copies.
    """

    model: str | None
    protocol: str
    system: str | None
    """The system prompt, where the protocol keeps it apart from the messages."""
    history: tuple[Message, ...]
    definitions: tuple[Tool, ...] = ()
    history_field: str = "messages"
    parts: Body = field(default=Body({}), repr=False)
    """The whole request. It is empty for a history that came with no request."""
    host: str = ""
    """The name of the host that it was sent to, if that is known."""
    streamed_by_url: bool = False
    """The URL asks for the reply as a stream, which is how Gemini's protocol asks for one."""
    path: str = ""
    """The path of the URL that it was sent to, if that is known."""

    @cached_property
    def options(self) -> PromptOptions:
        """Return what the request's settings add to the prompt."""
        return read_options(self.parts, self.model)

    @cached_property
    def unknown_fields(self) -> tuple[str, ...]:
        """The paths of the request's fields whose cost in input tokens is not known."""
        if not self.parts.fields:
            return ()  # An app may keep fields of its own in a history, and never send them.
        inner = [f"{self.history_field}[].{name}" for name in unknown_in_messages(self.history)]
        inner += [f"tools[].{name}" for name in unknown_in_tools(self.definitions)]
        return (*unknown_fields(self.parts), *sorted(inner))

    @property
    def body(self) -> Object:
        """Return the request's JSON body."""
        body: Object = self.parts.value
        return body

    @cached_property
    def messages(self) -> list[Any]:
        """Return the messages in the provider's own shape."""
        return [message.source for message in self.history]

    @cached_property
    def tools(self) -> list[Any]:
        """Return the tool definitions in the provider's own shape."""
        return [tool.source for tool in self.definitions]


def system_length(history: Sequence[Message]) -> int:
    """Return how many messages at the start of `history` are the system prompt."""
    for index, message in enumerate(history):
        if not message.is_system:
            return index
    return len(history)


def system_text(value: Any) -> str | None:
    """Return the text of a system prompt that is a string or a list of text blocks."""
    if isinstance(value, str):
        return value or None
    texts = [string(block.get("text")) for block in objects(value)]
    return "\n".join(filter(None, texts)) or None
