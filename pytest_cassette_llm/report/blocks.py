"""Prompts and answers of any protocol, as blocks of text for a person to read."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_cassette_llm.cassette.media import describe
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.wire.json_values import Object, at, objects, parse, string

_BESIDE = ("thought", "thoughtSignature", "thought_signature", "cache_control")
_ROLES = {"model": "assistant", "function": "tool"}


class Said(NamedTuple):
    role: str
    kind: str
    text: str
    name: str = ""


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def of_tool(tool: Object) -> Iterator[Said]:
    declared = objects(tool.get("functionDeclarations") or tool.get("function_declarations"))
    for each in declared or [tool]:
        inner = next(iter(objects([each.get("function"), each.get("toolSpec")])), each)
        name = string(inner.get("name")) or string(inner.get("type")) or next(iter(inner), "")
        rest = {key: value for key, value in inner.items() if key not in ("name", *_BESIDE)}
        yield Said("tools", "definition", spelled(rest), name)


def of_message(message: Object) -> Iterator[Said]:
    role = string(message.get("role")) or ("user" if "type" not in message else "assistant")
    role = _ROLES.get(role, role)
    if message.get("type") not in (None, "message"):
        yield from _block(role, message)
        return
    for field in "reasoning_content", "reasoning", "thinking", "tool_plan":
        if thought := string(message.get(field)):
            yield Said(role, "thinking", thought)
    content = message.get("content") or message.get("parts") or message.get("refusal")
    if role == "tool" and "parts" not in message:
        yield _result(content, message.get("name"))
    else:
        yield from _content(role, content)
    for call in objects(message.get("tool_calls")) + objects([message.get("function_call")]):
        yield _call(call.get("function") or call.get("custom") or call)
    if media := message.get("images") or message.get("audio"):
        yield Said(role, "data", spelled(media), "media")


def of_answer(exchange: Exchange) -> Iterator[Said]:
    reply, response = exchange.reply, exchange.response
    if reply.reasoning:
        yield Said("assistant", "thinking", reply.reasoning)
    if reply.text:
        yield Said("assistant", "text", reply.text)
    for call in reply.tool_calls:
        yield _call({"name": call.name, "arguments": call.arguments})
    if exchange.protocol is None and response.content:
        yield Said("response", "data", _body(exchange))
    if response.cut:
        yield Said("response", "error", "The client stopped reading here.")
    elif error := reply.error or response.problem:
        yield Said(
            "response", "error", ": ".join(dict.fromkeys([response.problem or error, error]))
        )


def _body(exchange: Exchange) -> str:
    response = exchange.response
    if (value := parse(response.content)) is not None:
        return spelled(value)
    try:
        return response.content.decode()
    except UnicodeError:
        return describe(response.content, response.headers.get("content-type", ""))


def _content(role: str, content: Any) -> Iterator[Said]:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            yield from _block(role, block)
        elif block not in (None, ""):
            yield Said(role, "text", spelled(block))


def _block(role: str, block: Object) -> Iterator[Said]:
    """A block's kind is its `type`, or for Gemini and Bedrock the field that holds it."""
    fields = {key: v for key, v in block.items() if v is not None and key not in _BESIDE}
    kind = string(block.get("type")) or next(iter(fields), "text")
    inner = next(iter(objects([block.get(kind)])), block)
    match kind:
        case "text" | "input_text" | "output_text":
            if text := block.get("text"):
                yield Said(role, "thinking" if block.get("thought") else "text", spelled(text))
        case "thinking" | "reasoning" | "reasoningContent" | "redacted_thinking":
            parts = [at(inner, "reasoningText"), *objects(block.get("summary"))]
            parts += objects(block.get("content")) + objects(block.get("thinking"))
            texts = map(string, [block.get("thinking"), *(at(part, "text") for part in parts)])
            if text := "".join(filter(None, texts)):
                yield Said(role, "thinking", text)
        case "tool_use" | "function_call" | "functionCall" | "toolUse" | "custom_tool_call":
            yield _call(inner)
        case "tool_result" | "toolResult":
            yield _result(inner.get("content"), None)
        case "function_call_output" | "custom_tool_call_output":
            yield _result(block.get("output"), None)
        case "functionResponse" | "function_response":
            yield _result(spelled(inner.get("response")), inner.get("name"))
        case "cachePoint":
            pass
        case _:
            fields.pop("type", None)
            yield Said(
                role, "data", spelled(fields[kind] if set(fields) == {kind} else fields), kind
            )


def _call(call: Any) -> Said:
    arguments = at(call, "arguments") or at(call, "input") or at(call, "args") or {}
    if isinstance(arguments, str) and (parsed := parse(arguments)) is not None:
        arguments = parsed
    return Said("assistant", "tool call", spelled(arguments), string(at(call, "name")) or "")


def _result(content: Any, name: Any) -> Said:
    text = "\n".join(said.text for said in _content("tool", content))
    return Said("tool", "tool result", text, string(name) or "")
