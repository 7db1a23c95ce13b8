"""Read what an app passes to the token API: dicts, SDK objects and LangChain messages.

Something that can't be read raises `TypeError`, since counting it as nothing would let a history
overflow unnoticed. No SDK is imported: an object is read through pydantic's `model_dump`.

Rewrite the `model_dump()` of a LangChain message as the OpenAI chat message that it stands for.

LangChain is never imported: its messages are known by their `type`.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.message_reader import read_unshared_message
from pytest_cassette_llm.wire.messages import Block, Message, Other, ToolResult, read_tool
from pytest_cassette_llm.wire.prompt import Prompt


class PydanticModel(Protocol):
    """A message, block or tool from a provider's SDK or from LangChain."""

    def model_dump(self, *, exclude_none: bool = ...) -> Any: ...


AppMessage = Mapping[str, Any] | PydanticModel
Tools = Iterable[Mapping[str, Any] | PydanticModel] | None
System = str | Sequence[Any] | AppMessage | None

_JSON_TYPES = (dict, list, str, int, float, type(None))
_SEQUENCES = (list, tuple)
_MESSAGE_FIELDS = ("role", "type", "content", "parts")
_SHORTEST_PROSE = 25
"""Text of this length with a space in it is something that was said, and not an id or a label."""

_WHAT_TO_PASS = (
    "Pass messages as they are sent to OpenAI, Anthropic, Gemini or Bedrock, as dicts or as those "
    "SDKs' objects, or pass LangChain messages."
)


def read_prompt_of_app(
    history: Sequence[AppMessage], model: str | None, tools: Tools, system: System
) -> Prompt:
    """Return the prompt that a request with these arguments would carry."""
    messages = read_history(history)
    definitions = plain_tools(tools)
    # Only OpenAI's two protocols have different rates for one model, so only they are told apart.
    has_flat_tools = any(tool.get("type") == "function" and "name" in tool for tool in definitions)
    has_items = any("type" in message.source for message in messages)
    protocol = "openai-responses" if has_flat_tools or has_items else "openai-chat"
    text = "\n".join(filter(None, _system_texts(plain_data(system))))
    return Prompt(model, protocol, text or None, messages, tuple(map(read_tool, definitions)))


def read_history(history: Sequence[AppMessage]) -> tuple[Message, ...]:
    """Return the typed form of each message."""
    return tuple(read_app_message(each, f"history[{index}]") for index, each in enumerate(history))


def read_app_message(given: AppMessage, where: str) -> Message:
    """Return the typed form of one message. An error calls the message `where`."""
    data = plain_data(given)
    name = type(given).__name__
    if not isinstance(data, dict):
        raise TypeError(f"{where} is a {name}, not a dict. {_WHAT_TO_PASS}")
    if is_langchain_wrapper(data):
        raise TypeError(
            f"{where} is a RemoveMessage or a stored form of a LangChain message. "
            "Pass the messages that are sent, or their model_dump()."
        )
    if is_langchain(data):
        data = as_chat_message(data)
    elif data.keys().isdisjoint(_MESSAGE_FIELDS) and not isinstance(given, Mapping):
        raise TypeError(f"{where} is a {name}, which is not a message. {_WHAT_TO_PASS}")

    message = read_unshared_message(data)
    for unread in _unread_values(message):
        if not isinstance(unread, _JSON_TYPES):
            raise TypeError(
                f"{where} holds a {type(unread).__name__}, which can't be read. {_WHAT_TO_PASS}"
            )
        if _holds_prose(unread):
            raise TypeError(
                f"{where} holds text in a shape that can't be read: {unread!r:.80}. {_WHAT_TO_PASS}"
            )
    return message


def plain_tools(tools: Tools) -> list[Object]:
    """Return the tool definitions as dicts."""
    definitions = []
    for index, tool in enumerate(tools or ()):
        # A LangChain tool is a pydantic model too, but its fields are not what is sent.
        data = None if hasattr(tool, "args_schema") else plain_data(tool)
        if not isinstance(data, dict):
            raise TypeError(
                f"tools[{index}] is a {type(tool).__name__}, not a tool's definition. Pass the "
                "dict that is sent. For a LangChain tool, that is convert_to_openai_tool(tool)."
            )
        definitions.append(data)
    return definitions


def plain_data(value: Any, in_model: bool = False) -> Any:
    """Return a copy in which every mapping and pydantic model is a dict, and every tuple a list."""
    if isinstance(value, str):
        return value
    # Nearly every value is a dict or a text, so those are told by the quickest tests.
    if type(value) is dict or isinstance(value, Mapping):
        return {
            name: item if type(item) is str else plain_data(item, in_model)
            for name, item in value.items()
        }
    if isinstance(value, _SEQUENCES):
        return [plain_data(item, in_model) for item in value]
    if is_model(value):
        return plain_data(value.model_dump(exclude_none=True), in_model=True)
    if in_model and isinstance(value, bytes):
        # Gemini's SDK holds signatures and media as bytes, and sends them as base64.
        return base64.urlsafe_b64encode(value).decode()
    return value


def is_model(value: Any) -> bool:
    """Return whether `value` is an instance of a pydantic model."""
    return hasattr(value, "model_dump") and not isinstance(value, type)


def _system_texts(system: Any) -> Iterator[str]:
    """Yield the texts of a system prompt that is text, blocks or a message."""
    if isinstance(system, str):
        yield system
    elif isinstance(system, list):
        for block in system:
            yield from _system_texts(block)
    elif isinstance(system, dict):
        yield from _system_texts(system.get("text") or system.get("content") or system.get("parts"))
    elif system is not None:
        raise TypeError(f"system holds a {type(system).__name__}. Pass text, blocks or a message.")


def _unread_values(message: Message) -> list[Any]:
    """Return the parts of a message in which the reader found nothing that it knows."""
    calls = message.source.get("tool_calls")
    unread = []
    if isinstance(calls, list):
        unread = [call for call in calls if not isinstance(call, dict)]
    blocks = message.blocks
    return unread + (_unread_blocks(blocks) if blocks else [message.source])


def _unread_blocks(blocks: Iterable[Block]) -> list[Any]:
    unread = []
    for block in blocks:
        if isinstance(block, Other) and not block.texts and not block.content:
            unread.append(block.source)
        elif isinstance(block, (Other, ToolResult)):
            unread += _unread_blocks(block.content)
    return unread


def _holds_prose(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_prose, value.values()))
    if isinstance(value, list):
        return any(map(_holds_prose, value))
    if isinstance(value, str):
        # Chinese and Japanese have no spaces, and no id is written in them.
        return len(value) >= _SHORTEST_PROSE and (" " in value or not value.isascii())
    return False


_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "function",
    # A `ChatMessage` names its own role, and this is only the default.
    "chat": "user",
}
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")
_SENT_KWARGS = ("audio", "function_call", "reasoning_content", "refusal", "tool_calls")
"""These are the `additional_kwargs` that go back to the provider."""


def langchain_role(kind: Any) -> str | None:
    """Return the role of a LangChain message with this `type`, or `None` for any other type."""
    if not isinstance(kind, str):
        return None
    # The type of a streamed message is its class's name, such as `AIMessageChunk`.
    return _ROLES.get(kind.removesuffix("MessageChunk").lower())


def is_langchain(message: Object) -> bool:
    """Return whether this is the `model_dump()` of a LangChain message."""
    return "content" in message and langchain_role(message.get("type")) is not None


def is_langchain_wrapper(message: Object) -> bool:
    """Return whether this is LangChain's, but is no message: a stored form or a `RemoveMessage`."""
    stored = "lc" in message or at(message, "data", "additional_kwargs") is not None
    return stored or message.get("type") == "remove"


def as_chat_message(message: Object) -> Object:
    """Return a LangChain message in the shape of OpenAI's chat protocol."""
    chat = {
        "role": string(message.get("role")) or langchain_role(message["type"]),
        "name": message.get("name"),
        "content": message["content"],
    }
    for name in _SENT_KWARGS:
        chat[name] = at(message, "additional_kwargs", name)

    calls = objects(message.get("tool_calls")) + objects(message.get("invalid_tool_calls"))
    if calls:
        # LangChain repeats a parsed call in the provider's own form, but sends it once.
        chat["function_call"] = None
        chat["tool_calls"] = [
            {"function": {"name": call.get("name"), "arguments": call.get("args")}}
            for call in calls
        ]
    if isinstance(message["content"], list):
        blocks = message["content"]
        if calls:
            blocks = [block for block in blocks if at(block, "type") not in _CALL_BLOCKS]
        chat["content"] = [_as_provider_block(block) for block in blocks]
    return chat


def _as_provider_block(block: Any) -> Any:
    """Rewrite the blocks that only LangChain has. The others are a provider's own."""
    match at(block, "type"):
        case "tool_call":
            return {"type": "tool_use", "name": block.get("name"), "input": block.get("args")}
        case "reasoning" if at(block, "extras", "encrypted_content"):
            return {"type": "reasoning", "encrypted_content": block["extras"]["encrypted_content"]}
        case "reasoning" if block.get("reasoning"):
            return {"type": "thinking", "thinking": block["reasoning"]}
        case "reasoning_content":
            return {"type": "thinking", "thinking": at(block, "reasoning_content", "text")}
        case "non_standard":
            return block.get("value")
    return block
