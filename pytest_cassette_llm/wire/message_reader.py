"""Read a message from any provider's shape, and empty its tool results in that same shape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pytest_cassette_llm.wire.block_reader import read_block, read_content, read_tool_use
from pytest_cassette_llm.wire.json_values import Object, objects, string
from pytest_cassette_llm.wire.messages import Block, Media, Message, Text, Thinking, ToolResult
from pytest_cassette_llm.wire.parts import Part, Readings

_NO_PART = Part.of(None)
_USUAL_FIELDS = frozenset(("role", "content", "parts", "type"))
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
# Gemini and Bedrock wrap a result in a field. Each wrapper is given with the field for its content.
_WRAPPED_RESULTS = {
    "functionResponse": "response",
    "function_response": "response",
    "toolResult": "content",
}


def read_message(source: Mapping[str, Any]) -> Message:
    """Return the typed form of a message in any protocol's shape.

    Equal messages of plain JSON data give the same object. A message may also hold bytes or an
    SDK's blocks, and then it gives a new object each time.
    """
    return _messages.of_mapping(source)


def read_unshared_message(source: Mapping[str, Any]) -> Message:
    """Return the typed form of a message that is only sized, and that nothing will change.

    This is quicker than `read_message`, but gives a new object each time, and a meaningless digest.
    """
    return _read(source, _NO_PART)


def read_messages(parts: Iterable[Part]) -> tuple[Message, ...]:
    """Return the messages among the parts of a request."""
    return _messages.of_parts(parts)


def read_inputs(parts: Iterable[Part]) -> tuple[Message, ...]:
    """Return the messages of an input in which a bare text stands for a message from the user."""
    spelled_out = []
    for part in parts:
        if isinstance(part.value, str):
            spelled_out.append(Part.adopt({"role": "user", "content": part.value}))
        else:
            spelled_out.append(part)
    return read_messages(spelled_out)


def _read(source: Mapping[str, Any], part: Part) -> Message:
    form: Literal["message", "result", "item"] = "message"
    speaker = None
    extras: tuple[Block, ...] = ()
    if source.get("type") not in (None, "message"):
        form = "item"
        content = read_block(dict(source))
    else:
        content = read_content(source.get("content") or source.get("parts") or None)
        name = string(source.get("name"))
        if _is_tool_message(source):
            form = "result"
            content = (ToolResult("tool", source, content, name or ""),)
        else:
            speaker = name
        if not _USUAL_FIELDS.issuperset(source):
            extras = tuple(_extras(source))

    role = string(source.get("role"))
    holds_results = form == "result" or without_results(source) is not None
    # Gemini takes a message with no role as the user's.
    from_user = role == "user" or ("role" not in source and "parts" in source)
    opens_turn = from_user and (isinstance(source.get("content"), str) or not holds_results)
    sealed = _sealed_details(source["reasoning_details"]) if "reasoning_details" in source else ""
    return Message(
        source, part, role, form, speaker, content, extras, holds_results, opens_turn, sealed
    )


def _sealed_details(details: Any) -> str:
    return "".join(string(detail.get("data")) or "" for detail in objects(details))


def _is_tool_message(source: Mapping[str, Any]) -> bool:
    """Return whether the whole message is one result. Gemini has the role too, but with parts."""
    return source.get("role") in ("tool", "function") and "parts" not in source


def _extras(source: Mapping[str, Any]) -> Iterator[Block]:
    for field in _THINKING_FIELDS:
        thought = source.get(field)
        if thought and isinstance(thought, str):
            yield Thinking(field, thought, (thought,))
    refusal = string(source.get("refusal"))
    if refusal:
        yield Text("refusal", refusal, refusal)
    for call in objects(source.get("tool_calls")):
        yield read_tool_use("tool_calls", call, call.get("function") or call.get("custom") or call)
    legacy_call = source.get("function_call")
    if legacy_call:
        yield read_tool_use("function_call", legacy_call, legacy_call)
    if source.get("images"):
        yield Media("images", source["images"])
    elif source.get("audio"):
        yield Media("audio", source["audio"])


def without_results(source: Mapping[str, Any]) -> Object | None:
    """Return a copy of a message with its tool results emptied, or `None` if it holds none.

    The ids stay, since a provider refuses a tool call that has no result.
    """
    if _is_tool_message(source):
        return _emptied(source, "content", "")
    item_type = str(source.get("type"))
    if item_type.endswith("_output"):
        if "computer" in item_type:  # its output must be a screenshot
            return dict(source)
        return _emptied(source, "output", "")
    field = "parts" if "parts" in source else "content"
    blocks = source.get(field)
    if not isinstance(blocks, list):
        return None
    emptied = [_emptied_block(block) for block in blocks]
    if not any(emptied):
        return None
    return {**source, field: [new or old for new, old in zip(emptied, blocks, strict=True)]}


def _emptied_block(block: Any) -> Object | None:
    if not isinstance(block, dict):
        return None
    if block.get("type") == "tool_result":
        return _emptied(block, "content", "")
    for wrapper, field in _WRAPPED_RESULTS.items():
        result = block.get(wrapper)
        if isinstance(result, dict):
            without_attachments = _emptied(result, "parts", [])
            empty: Any = {} if field == "response" else []
            return {**block, wrapper: _emptied(without_attachments, field, empty)}
    return None


def _emptied(holder: Mapping[str, Any], field: str, empty: Any) -> Object:
    if holder.get(field):
        return {**holder, field: empty}
    return dict(holder)


_messages = Readings(_read)
