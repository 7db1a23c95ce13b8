"""Read a message and its blocks from any provider's shape.

Gateways send one protocol's blocks through another's endpoint. So a block is read by its own kind,
and never by the protocol of the request. No shape is trusted: a value of the wrong type is passed
over, and a block of an unknown kind becomes `Other`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from pytest_cassette_llm.wire import messages
from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.messages import (
    Block,
    Media,
    Message,
    Text,
    Thinking,
    ToolResult,
    read_tool,
)
from pytest_cassette_llm.wire.parts import Part, Readings

_MARKS = (
    "thought",
    "thoughtSignature",
    "thought_signature",
    "cache_control",
    "prompt_cache_breakpoint",
)
# These fields stand beside the one that holds a block, so they never name its kind.
_ANNOTATIONS = (*_MARKS, "videoMetadata", "video_metadata")
# Providers add kinds of these two sorts all the time, so they are known by their names.
_SERVER_KINDS = re.compile(r"(?i)server_tool|mcp_|_tool_result|_call$|^tool_?(call|response)$|code")
_MEDIA_KINDS = re.compile(r"(?i)image|audio|video|document|file|inline_?data|upload|screenshot")


def read_content(content: Any) -> tuple[Block, ...]:
    """Return the blocks of content that is a text, one block, or a list of either."""
    items = content if isinstance(content, list) else [content]
    blocks: list[Block] = []
    for item in items:
        if isinstance(item, str):
            blocks.append(messages.Text("text", item, item))
        elif isinstance(item, dict):
            blocks += read_block(item)
        elif hasattr(item, "model_dump"):
            # Apps put the blocks of an SDK's reply straight into a history.
            blocks += read_block(item.model_dump(exclude_none=True))
        elif item is not None:
            blocks.append(messages.Other("text", item))
    return tuple(blocks)


def read_block(source: Object) -> tuple[Block, ...]:
    """Return the block that `source` spells, after its `Signature` if it has one."""
    kind = _kind_of(source)
    block = _READERS.get(kind, _unlisted)(kind, source)
    signature = string(source.get("thoughtSignature") or source.get("thought_signature"))
    if signature:
        return messages.Signature(kind, source, signature), block
    return (block,)


def read_tool_use(kind: str, source: Any, call: Any) -> messages.ToolUse:
    """Return a tool call. `call` is the object in `source` that has its name and arguments."""
    arguments = at(call, "arguments") or at(call, "input") or at(call, "args") or None
    return messages.ToolUse(kind, source, string(at(call, "name")) or "", arguments)


def payload_of(block: Block) -> Any:
    """Return the provider's own fields of a block that is an object, without its kind and marks."""
    fields = {}
    for name, value in block.source.items():
        if value is not None and name != "type" and name not in _MARKS:
            fields[name] = value
    if fields.keys() == {block.kind}:
        return fields[block.kind]
    return fields


def _kind_of(source: Object) -> str:
    """Return the block's `type`. Gemini and Bedrock have none, and name a field after the kind."""
    kind = string(source.get("type"))
    if kind:
        return kind
    for name, value in source.items():
        if value is not None and name not in _ANNOTATIONS:
            return name
    return "text"


def _unwrapped(kind: str, source: Object) -> Object:
    """Return the object that has the block's fields, which Gemini and Bedrock nest one level."""
    inner = source.get(kind)
    if inner and isinstance(inner, dict):
        return inner
    return source


def _texts(*values: Any) -> tuple[str, ...]:
    return tuple([value for value in values if value and isinstance(value, str)])


def _text(kind: str, source: Object) -> Block:
    text = source.get("text") or ""
    if not isinstance(text, str):
        return messages.Other(kind, source)
    if source.get("thought"):
        return messages.Thinking(kind, source, _texts(text))
    return messages.Text(kind, source, text)


def _guarded_text(kind: str, source: Object) -> Block:
    return messages.Text(kind, source, string(at(source, kind, "text", "text")) or "")


def _thinking(kind: str, source: Object) -> Block:
    bedrock_text = at(source, "reasoningContent", "reasoningText")
    passages = objects([bedrock_text])
    passages += objects(source.get("content")) + objects(source.get("thinking"))
    sealed = (
        source.get("encrypted_content")
        or source.get("data")
        or at(source, "reasoningContent", "redactedContent")
    )
    return messages.Thinking(
        kind,
        source,
        texts=_texts(source.get("thinking"), *[passage.get("text") for passage in passages]),
        summary=_texts(*[passage.get("text") for passage in objects(source.get("summary"))]),
        sealed=sealed if isinstance(sealed, str | bytes) else None,
        stored=source.get("type") == "reasoning" and not sealed and not passages,
        id=string(source.get("id")),
        signature=string(source.get("signature") or at(bedrock_text, "signature")),
    )


def _tool_use(kind: str, source: Object) -> Block:
    return read_tool_use(kind, source, _unwrapped(kind, source))


def _tool_search(kind: str, source: Object) -> Block:
    if source.get("execution") == "client":
        return read_tool_use(kind, source, source)
    return messages.ServerTool(kind, source)


def _tool_result(kind: str, source: Object) -> Block:
    return messages.ToolResult(kind, source, read_content(_unwrapped(kind, source).get("content")))


def _tool_output(kind: str, source: Object) -> Block:
    return messages.ToolResult(kind, source, read_content(source.get("output")))


def _function_response(kind: str, source: Object) -> Block:
    result = _unwrapped(kind, source)
    return messages.ToolResult(
        kind,
        source,
        content=read_content(result.get("parts")),
        name=string(result.get("name")) or "",
        structured=True,
        value=result.get("response"),
    )


def _added_tools(kind: str, source: Object) -> Block:
    return messages.AddedTools(kind, source, tuple(map(read_tool, objects(source.get("tools")))))


def _loaded_tool(kind: str, source: Object) -> Block:
    name = source.get("tool_name") or at(source, "tool", "name")
    return messages.LoadedTool(kind, source, string(name) or "")


def _document(kind: str, source: Object) -> Block:
    cited = bool(at(source, "citations", "enabled"))
    if at(source, "document", "data"):  # Cohere's, in a tool's result
        return messages.Json(kind, source, at(source, "document", "data"))
    is_text = kind == "document" and at(source, "source", "type") == "text"
    if not (cited or is_text):
        return _unlisted(kind, source)
    text = at(source, "source", "data")
    title, context = string(source.get("title")), string(source.get("context"))
    return messages.Document(kind, source, text, title, cited, context)


def _json(kind: str, source: Object) -> Block:
    return messages.Json(kind, source, source.get(kind))


def _stored_state(kind: str, source: Object) -> Block:
    return messages.StoredState(kind, source, string(source.get("id")), kind == "compaction")


def _unlisted(kind: str, source: Object) -> Block:
    if _SERVER_KINDS.search(kind):
        return messages.ServerTool(kind, source)
    if _MEDIA_KINDS.search(kind):
        return messages.Media(kind, source)
    texts = _texts(*map(source.get, ("text", "refusal", "stdout", "stderr")))
    content = read_content(source.get("content") or source.get("output"))
    return messages.Other(kind, source, texts, content)


_READERS: Mapping[str, Callable[[str, Object], Block]] = {
    "text": _text,
    "input_text": _text,
    "output_text": _text,
    "guardContent": _guarded_text,
    "thinking": _thinking,
    "redacted_thinking": _thinking,
    "reasoning": _thinking,
    "reasoningContent": _thinking,
    "tool_use": _tool_use,
    "toolUse": _tool_use,
    "function_call": _tool_use,
    "functionCall": _tool_use,
    "custom_tool_call": _tool_use,
    "tool_search_call": _tool_search,
    "tool_result": _tool_result,
    "toolResult": _tool_result,
    "function_call_output": _tool_output,
    "custom_tool_call_output": _tool_output,
    "function_response": _function_response,
    "functionResponse": _function_response,
    "additional_tools": _added_tools,
    "tool_search_output": _added_tools,
    "tool_reference": _loaded_tool,
    "tool_addition": _loaded_tool,
    "document": _document,
    "search_result": _document,
    "json": _json,
    "cachePoint": messages.CachePoint,
    "item_reference": _stored_state,
    "compaction": _stored_state,
}


_NO_PART = Part.of(None)
_USUAL_FIELDS = frozenset(("role", "content", "parts", "type"))
_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking", "tool_plan")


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
        return _emptied(source, "output", [] if item_type == "shell_call_output" else "")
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
        # Claude refuses an error with no content, and later calls need the tools that were loaded.
        kinds = [inner.get("type") for inner in objects(block.get("content"))]
        stays = block.get("is_error") or "tool_reference" in kinds
        return block if stays else _emptied(block, "content", "")
    result = block.get("toolResult")
    if isinstance(result, dict):
        # Bedrock refuses an empty error too, and some of its models an empty list.
        if result.get("status") == "error":
            return block
        return {**block, "toolResult": _emptied(result, "content", [{"text": ""}])}
    for wrapper in ("functionResponse", "function_response"):
        result = block.get(wrapper)
        if isinstance(result, dict):
            return {**block, wrapper: _emptied(_emptied(result, "parts", []), "response", {})}
    return None


def _emptied(holder: Mapping[str, Any], field: str, empty: Any) -> Object:
    if holder.get(field):
        return {**holder, field: empty}
    return dict(holder)


_messages = Readings(_read)
