"""Read and edit what an app passes to the token API: dicts, and the objects of SDKs and frameworks.

A framework's message is read as the provider's message that it stands for, and is edited in its own
form. Something that can't be read raises `TypeError`, since counting it as nothing would let a
history overflow unnoticed. No SDK is imported to find out what an object is.
"""

import base64
import dataclasses
import importlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.message_reader import read_unshared_message, without_results
from pytest_cassette_llm.wire.messages import Block, Message, Other, ToolResult, read_tool
from pytest_cassette_llm.wire.prompt import Prompt


class PydanticModel(Protocol):
    """A message, block or tool from a provider's SDK or from LangChain."""

    def model_dump(self, *, exclude_none: bool = ...) -> Any: ...


class Dataclass(Protocol):
    """A message or a tool's definition from pydantic-ai."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


AppMessage = Mapping[str, Any] | PydanticModel | Dataclass
Tools = Iterable[Mapping[str, Any] | PydanticModel | Dataclass] | None
System = str | Sequence[Any] | AppMessage | None

_JSON_TYPES = (dict, list, str, int, float, type(None))
_SEQUENCES = (list, tuple)
_MESSAGE_FIELDS = ("role", "type", "content", "parts")
_SHORTEST_PROSE = 25
"""Text of this length with a space in it is something that was said, and not an id or a label."""

_WHAT_TO_PASS = (
    "Pass messages as they are sent to OpenAI, Anthropic, Gemini or Bedrock, as dicts or as those "
    "SDKs' objects, or pass LangChain's or pydantic-ai's messages."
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
    texts = [*_system_texts(plain_data(system)), *_system_of_pydantic_ai(history, system)]
    text = "\n".join(filter(None, texts))
    return Prompt(model, protocol, text or None, messages, tuple(map(read_tool, definitions)))


def read_history(history: Sequence[AppMessage]) -> tuple[Message, ...]:
    return tuple(
        read_app_message(message, f"history[{index}]", is_first=index == 0)
        for index, message in enumerate(history)
    )


def read_app_message(given: AppMessage, where: str, is_first: bool = False) -> Message:
    """Return the typed form of one message. An error calls the message `where`."""
    data = plain_data(given)
    name = type(given).__name__
    if not isinstance(data, dict):
        raise TypeError(f"{where} is a {name}, not a dict. {_WHAT_TO_PASS}")
    if _is_langchain_wrapper(data):
        raise TypeError(
            f"{where} is a RemoveMessage or a stored form of a LangChain message. "
            "Pass the messages that are sent, or their model_dump()."
        )
    if _is_langchain(data):
        data = _from_langchain(data)
    elif _is_pydantic_ai(data):
        data = _from_pydantic_ai(data, is_first)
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
        if dataclasses.is_dataclass(tool) and hasattr(tool, "parameters_json_schema"):
            data = {name: getattr(tool, name, None) for name in _PYDANTIC_AI_TOOL_FIELDS}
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
    if _is_model(value):
        return plain_data(value.model_dump(exclude_none=True), in_model=True)
    if dataclasses.is_dataclass(value) and _is_pydantic_ai(value):
        return _dump_pydantic_ai(value)
    if in_model and isinstance(value, bytes):
        # Gemini's SDK holds signatures and media as bytes, and sends them as base64.
        return base64.urlsafe_b64encode(value).decode()
    return value


def _is_model(value: Any) -> bool:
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


def emptied(message: Message) -> Object | None:
    """Return the message's source with its tool results emptied, or `None` if that is no change."""
    # LangChain sends a message with this status as an error, which Claude wants to have content.
    if not message.holds_results or message.source.get("status") == "error":
        return None
    after = without_results(message.source)
    return None if after == message.source else after


def with_results_emptied(given: AppMessage, message: Message) -> Any:
    """Return a copy of `given`, which was read as `message`, with its tool results emptied."""
    after = emptied(message)
    if after is None:
        return given
    if _is_pydantic_ai(given):
        return _replaced(given, parts=[_emptied_part(part) for part in _field(given, "parts")])
    before = plain_data(given)
    if _is_langchain(before):
        # It was read in another shape, which has only its content in common with this one.
        after = {**before, "content": after["content"]}
    return _with_changes(given, before, after)


def _with_changes(given: Any, before: Any, after: Any) -> Any:
    """Return a copy of `given`, whose plain data is `before`, changed so that it is `after`."""
    if before == after:
        return given
    if isinstance(after, list) and len(after) == len(before):
        return list(map(_with_changes, given, before, after))
    are_dicts = isinstance(before, dict) and isinstance(after, dict)
    if not (are_dicts and after.keys() == before.keys()):
        # This is the content that was emptied.
        return after
    fields = dict(given)
    changes = {
        name: _with_changes(fields[name], before[name], after[name])
        for name in after
        if before[name] != after[name]
    }
    if _is_model(given):
        return given.model_copy(update=changes)
    return fields | changes


def in_form_of(other: AppMessage, message: AppMessage) -> AppMessage:
    """Return a role and a text in the form of `other`, if that has no place for a bare text."""
    if not (isinstance(message, Mapping) and isinstance(message.get("content"), str)):
        return message
    text, is_answer = message["content"], message.get("role") == "assistant"
    if _is_pydantic_ai(other):
        kind, part_kind = ("response", "text") if is_answer else ("request", "user-prompt")
        dumped = {"kind": kind, "parts": [{"part_kind": part_kind, "content": text}]}
        return dumped if isinstance(other, Mapping) else _adapter().validate_python([dumped])[0]
    if _field(other, "parts"):
        return {"role": "model" if is_answer else "user", "parts": [{"text": text}]}
    return {**message, "content": [{"text": text}]} if is_bedrock_message(other) else message


def is_bedrock_message(message: object) -> bool:
    """Return whether its content is a list of blocks with no `type`, as only Bedrock's is."""
    content = message.get("content") if isinstance(message, Mapping) else None
    if not content or not isinstance(content, list):
        return False
    return all(isinstance(block, Mapping) and "type" not in block for block in content)


# LangChain's messages are known by their `type`, and are read as OpenAI's chat messages.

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
# The `additional_kwargs` that go back to the provider.
_SENT_KWARGS = ("audio", "function_call", "reasoning_content", "refusal", "tool_calls")


def _langchain_role(kind: Any) -> str | None:
    """Return the role of a LangChain message with this `type`, or `None` for any other type."""
    if not isinstance(kind, str):
        return None
    # The type of a streamed message is its class's name, such as `AIMessageChunk`.
    return _ROLES.get(kind.removesuffix("MessageChunk").lower())


def _is_langchain(message: Object) -> bool:
    """Return whether this is the `model_dump()` of a LangChain message."""
    return "content" in message and _langchain_role(message.get("type")) is not None


def _is_langchain_wrapper(message: Object) -> bool:
    """Return whether this is LangChain's, but is no message: a stored form or a `RemoveMessage`."""
    stored = "lc" in message or at(message, "data", "additional_kwargs") is not None
    return stored or message.get("type") == "remove"


def _from_langchain(message: Object) -> Object:
    """Return a LangChain message in the shape of OpenAI's chat protocol."""
    chat = {
        "role": string(message.get("role")) or _langchain_role(message["type"]),
        "name": message.get("name"),
        "content": message["content"],
        "status": message.get("status"),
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
        chat["content"] = [_from_langchain_block(block) for block in blocks]
    return chat


def _from_langchain_block(block: Any) -> Any:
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


# pydantic-ai's messages are known by their `kind` and `parts`, and are read as Anthropic's, since
# those too hold several results in one message. It keeps the system prompt in the first request,
# beside the first question, and repeats the `instructions` on each request but sends the latest.

_PYDANTIC_AI_TOOL_FIELDS = ("name", "description", "parameters_json_schema", "strict")
_SPOKEN_PARTS = ("user-prompt", "speech")


def _field(value: object, name: str) -> Any:
    """Return a field of a dataclass, or of the dict that it was dumped to."""
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _replaced(value: Any, **changes: object) -> Any:
    if isinstance(value, Mapping):
        return {**value, **changes}
    return dataclasses.replace(value, **changes)


def _is_pydantic_ai(message: object) -> bool:
    is_of_its_kinds = _field(message, "kind") in ("request", "response")
    return is_of_its_kinds and isinstance(_field(message, "parts"), _SEQUENCES)


def _adapter() -> Any:
    # The app has imported it already, or it would have no such object.
    return importlib.import_module("pydantic_ai.messages").ModelMessagesTypeAdapter


def _dump_pydantic_ai(message: object) -> Any:
    return _adapter().dump_python([message], mode="json", fallback=str)[0]


def _system_parts(message: object) -> list[Any]:
    parts = _field(message, "parts") if _is_pydantic_ai(message) else []
    return [part for part in parts if _field(part, "part_kind") == "system-prompt"]


def split_off_system_prompt(first: AppMessage) -> tuple[list[Any], AppMessage]:
    """Split a message that holds a system prompt and more. Any other gives `[]` and itself."""
    parts = _system_parts(first)
    others = [part for part in _field(first, "parts") if part not in parts] if parts else []
    if not others:
        return [], first
    return [_replaced(first, parts=parts)], _replaced(first, parts=others)


def _system_of_pydantic_ai(history: Sequence[AppMessage], system: System) -> Iterator[str]:
    for message in split_off_system_prompt(history[0])[0] if history else ():
        yield from (_field(part, "content") for part in _system_parts(message))
    if system is None:
        requests = filter(_is_pydantic_ai, reversed(history))
        instructions = (_field(request, "instructions") for request in requests)
        yield next(filter(None, instructions), "")


def _from_pydantic_ai(message: Object, is_first: bool) -> Object:
    parts, system_parts = message["parts"], _system_parts(message)
    role = "user" if message["kind"] == "request" else "assistant"
    if system_parts and system_parts == parts:
        role = "system"
    elif is_first:
        # They are counted with the system prompt.
        parts = [part for part in parts if part not in system_parts]
    elif role == "user" and not any(at(part, "part_kind") in _SPOKEN_PARTS for part in parts):
        # What the framework says, such as why an answer failed validation, is no new question.
        role = "framework"
    return {"role": role, "content": [block for part in parts for block in _blocks_of_part(part)]}


def _blocks_of_part(part: Any) -> list[Any]:
    content = at(part, "content")
    match at(part, "part_kind"):
        case "tool-call":
            return [{"type": "tool_use", "name": part.get("tool_name"), "input": part.get("args")}]
        case "tool-return" | "retry-prompt" if part.get("tool_name"):
            # An error is never emptied, so whatever must stay whole is read as one.
            blocks = _blocks_of_content(content)
            return [{"type": "tool_result", "content": blocks, "is_error": not _can_empty(part)}]
        case "thinking":
            return [{"type": "thinking", "thinking": content, "signature": part.get("signature")}]
        case "builtin-tool-call":
            return [{"type": "server_tool_use", "id": part.get("tool_call_id")}]
        case "builtin-tool-return":
            return [{"type": "server_tool_result", "tool_use_id": part.get("tool_call_id")}]
        case "speech":
            return _blocks_of_content(part.get("transcript"))
        case None:
            return [part]
    return _blocks_of_content(content)


def _blocks_of_content(content: Any) -> list[Any]:
    """Return the blocks for a text, a file, a list that holds those, or else JSON data."""
    if content is None or content == "":
        return []
    if isinstance(content, list) and any(isinstance(item, str) or _file(item) for item in content):
        return [block for item in content for block in _blocks_of_content(item)]
    if at(content, "kind") == "cache-point":
        return []
    if at(content, "kind") in ("text-content", "structured-content"):
        content = at(content, "content")
    if not isinstance(content, str):
        if file := _file(content):
            return [file]
        content = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=str)
    return [{"type": "text", "text": content}]


def _file(content: Any) -> Object | None:
    kind = at(content, "kind")
    if kind in ("binary", "uploaded-file", "image-url", "audio-url", "video-url", "document-url"):
        fields = {name: content.get(name) for name in ("data", "url", "media_type")}
        return {"type": "image" if kind == "image-url" else "file", **fields}
    return None


def _can_empty(part: object) -> bool:
    # A result with a `tool_kind` is data that pydantic-ai itself reads again.
    is_plain = _field(part, "part_kind") == "tool-return" and not _field(part, "tool_kind")
    return is_plain and _field(part, "outcome") in (None, "success")


def _emptied_part(part: object) -> object:
    return _replaced(part, content="") if _can_empty(part) else part
