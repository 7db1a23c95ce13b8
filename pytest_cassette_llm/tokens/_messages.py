"""What a message holds, in any protocol's shape."""

import re
from typing import Any

from pytest_cassette_llm.tokens._media import identify
from pytest_cassette_llm.tokens._schemas import add_tool, spell
from pytest_cassette_llm.tokens._tally import MEDIA, SEALED, SERVER_TOOLS, STORED_STATE, Tally
from pytest_cassette_llm.tokens._turns import Message, is_system
from pytest_cassette_llm.wire.json_values import Object, at, objects, parse, string

# A block's kind is its `type`, or for Gemini and Bedrock the field that holds it.
_MEDIA = r"(?i)image|audio|video|document|file|inline_?data|upload|screenshot"
_SERVER = r"(?i)server_tool|mcp_|_tool_result|_call$|^tool_?(call|response)$|code"
_PLAIN_FIELDS = {"role", "content", "parts", "type"}
_BESIDE = ("thought", "thoughtSignature", "thought_signature", "videoMetadata", "video_metadata")


def tally_message(message: Message) -> Tally:
    tally = Tally()
    role = string(message.get("role")) or "user"
    tally.marks.append(role)
    if message.get("type") not in (None, "message"):
        _block(dict(message), tally)
        return tally
    content = message.get("content") or message.get("parts")
    if role in ("tool", "function") and "parts" not in message:
        tally.add("tool result")
    else:
        tally.add("system message" if is_system(message) else "message")
        if name := string(message.get("name")):
            tally.add("speaker name", name)
    _content(content, tally)
    if role == "assistant":
        _tagged_thinking(tally)
    if message.keys() - _PLAIN_FIELDS:
        _other_fields(message, tally)
    if (calls := tally.things.get("tool call", 0)) > 1:
        tally.add("parallel calls")
        tally.count("parallel call", calls)
    return tally


def _other_fields(message: Message, tally: Tally) -> None:
    tally.say(message.get("refusal"), message.get("tool_plan"))
    thinking = message.get("reasoning_content") or message.get("reasoning")
    tally.say(thinking or message.get("thinking"), kind="thinking text")
    for call in objects(message.get("tool_calls")):
        _call(call.get("function") or call.get("custom"), tally)
    if message.get("function_call"):
        _call(message["function_call"], tally)
    if media := message.get("images") or message.get("audio"):
        tally.hide(MEDIA, identify(media))


def _tagged_thinking(tally: Tally) -> None:
    """Open models think between tags in their reply, and their templates may cut that out."""
    if tally.texts and tally.texts[0].startswith("<think>"):
        thinking, tag, tally.texts[0] = tally.texts[0].rpartition("</think>")
        tally.say(thinking + tag, kind="tagged thinking text")


def _content(content: Any, tally: Tally) -> None:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            _block(block, tally)
        elif hasattr(block, "model_dump"):  # apps put an SDK's reply blocks straight into a history
            _block(block.model_dump(exclude_none=True), tally)
        else:
            tally.say(block)


def _block(block: Object, tally: Tally) -> None:
    fields = (name for name, value in block.items() if value is not None and name not in _BESIDE)
    kind = string(block.get("type")) or next(fields, "text")
    inner = block.get(kind)
    if signature := string(block.get("thoughtSignature") or block.get("thought_signature")):
        _signature(signature, kind, tally)
    match kind:
        case "text" | "input_text" | "output_text":
            tally.say(block.get("text"), kind="thinking text" if block.get("thought") else None)
        case "thinking" | "reasoning" | "reasoningContent" | "redacted_thinking":
            _thinking(block, tally)
        case "tool_use" | "function_call" | "functionCall" | "toolUse" | "custom_tool_call":
            _call(inner or block, tally)
        case "tool_result" | "toolResult":
            tally.add("tool result")
            _content(at(inner or block, "content"), tally)
        case "function_call_output" | "custom_tool_call_output":
            tally.add("tool result")
            _content(block.get("output"), tally)
        case "functionResponse" | "function_response":
            tally.add("tool result", at(inner, "name"))
            _arguments(at(inner, "response"), tally)
            _content(at(inner, "parts"), tally)
        case "tool_search_call" if block.get("execution") == "client":
            _call(block, tally)
        case "additional_tools" | "tool_search_output":
            tally.add("added tools")
            for tool in objects(block.get("tools")):
                add_tool(tool, tally)
        case "tool_reference" | "tool_addition":
            tally.add("loaded tool")
            tally.loads += (str(block.get("tool_name") or at(block, "tool", "name")),)
        case "document" | "search_result" if at(block, "citations", "enabled"):
            # The provider cuts it into passages, and adds instructions on citing them.
            tally.hide(SERVER_TOOLS, identify(block))
        case "document" if at(block, "source", "type") == "text":
            tally.add("document", spell(at(block, "source", "data"), tally), block.get("title"))
        case "guardContent":
            tally.say(at(inner, "text", "text"))
        case "json":
            tally.say(spell(inner, tally))
        case "cachePoint":
            pass
        case "item_reference" | "compaction":
            tally.hide(STORED_STATE, block.get("id"))
            tally.restarts = kind == "compaction"
        case _ if re.search(_SERVER, kind):
            tally.hide(SERVER_TOOLS, kind)
        case _ if re.search(_MEDIA, kind):
            tally.hide(MEDIA, identify(block))
        case _:
            tally.say(block.get("text"), block.get("refusal"))
            _content(block.get("content") or block.get("output"), tally)


def _call(call: Any, tally: Tally) -> None:
    tally.add("tool call")
    tally.say(at(call, "name"), kind="call name text")
    arguments = at(call, "arguments") or at(call, "input") or at(call, "args")
    _arguments(parse(arguments) or arguments if string(arguments) else arguments, tally)


def _arguments(arguments: Any, tally: Tally) -> None:
    if not isinstance(arguments, dict):
        tally.say(None if arguments == "{}" else string(arguments))
        return
    for name, value in arguments.items():
        tally.add("argument", name, spell(value, tally))


def _thinking(block: Object, tally: Tally) -> None:
    parts = [*objects(block.get("thinking")), *objects(block.get("content"))]
    parts += objects([at(block, "reasoningContent", "reasoningText")])
    tally.say(block.get("thinking"), *(part.get("text") for part in parts), kind="thinking text")
    sealed = block.get("encrypted_content") or block.get("data")
    sealed = sealed or at(block, "reasoningContent", "redactedContent")
    _sealed(sealed, 800, tally)
    if block.get("type") == "reasoning" and not sealed and not parts:
        tally.hide(STORED_STATE, block.get("id"))


def _signature(signature: str, kind: str, tally: Tally) -> None:
    """Gemini's come in two formats. The one that starts with `E` is billed as its thinking."""
    if not signature.startswith("E"):
        tally.add("unbilled signature")
    elif kind != "text":
        _sealed(signature, 100, tally)


def _sealed(sealed: Any, envelope: int, tally: Tally) -> None:
    """Encrypted thinking is billed by what is inside. Counts hundreds of characters."""
    if isinstance(sealed, str | bytes):
        tally.count(SEALED, max(len(sealed) - envelope, 0) / 100)
