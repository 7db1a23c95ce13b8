"""Turn prompts and answers into blocks of text for a person to read.

This module takes the typed messages of `wire`, so it is the same for every protocol. It does not
remove secrets: its callers do.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from pytest_cassette_llm.cassette.media import describe
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.wire import events, messages
from pytest_cassette_llm.wire.block_reader import payload_of, read_block, read_tool_use
from pytest_cassette_llm.wire.json_values import at, parse, string
from pytest_cassette_llm.wire.provider_tools import ToolStep, tool_steps
from pytest_cassette_llm.wire.tool_reader import named_definitions

_ROLES = {"model": "assistant", "function": "tool"}
# A call and its result share an id, which is in the first of these fields that a block has.
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "id")


class Said(NamedTuple):
    """One block of a transcript: who said it, what sort of thing it is, and its text."""

    role: str
    kind: str
    text: str
    name: str = ""
    call_id: str | None = None
    """This ties a tool's result to its call."""


def spelled(value: Any) -> str:
    """Return text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def of_tool(tool: messages.Tool) -> Iterator[Said]:
    """Yield a block for each thing that a tool definition declares."""
    for name, fields in named_definitions(tool):
        rest = {key: value for key, value in fields.items() if key not in ("name", "cache_control")}
        yield Said("tools", "definition", spelled(rest), name)


def of_message(message: messages.Message) -> Iterator[Said]:
    """Yield the blocks of a message, in the order in which a model produces them."""
    role = message.role or ("assistant" if message.form == "item" else "user")
    role = _ROLES.get(role, role)
    thinking = [block for block in message.extras if isinstance(block, messages.Thinking)]
    refusals = [block for block in message.extras if isinstance(block, messages.Text)]
    yield from _of_blocks(role, thinking)
    content = _of_blocks(role, message.content or refusals)
    # An answer's text is split where it cites, and was shown whole under the call that gave it.
    yield from _with_text_joined(content) if role == "assistant" else content
    for block in message.extras:
        if isinstance(block, messages.ToolUse):
            yield _of_tool_use(block)
        elif isinstance(block, messages.Media):
            yield Said(role, "data", spelled(block.source), "media")


def of_answer(exchange: Exchange) -> Iterator[Said]:
    """Yield the blocks of what came back, and then what went wrong, if anything did."""
    reply, response = exchange.reply, exchange.response
    for part in reply.parts:
        if isinstance(part, events.ReasoningDelta):
            yield Said("assistant", "thinking", part.text)
        elif isinstance(part, events.TextDelta):
            yield Said("assistant", "text", part.text)
        elif isinstance(part, events.ToolCall):
            # The next turn sends this back, and is known as a repeat only if it reads the same.
            fields = {"id": part.id, "name": part.name, "arguments": part.arguments}
            yield _of_tool_use(read_tool_use("tool_calls", fields, fields))
        else:
            yield from _of_blocks("assistant", read_block(part))
    has_prompt = exchange.protocol is not None and exchange.protocol.sections is not None
    if not (has_prompt or reply.parts) and response.content:
        yield Said("response", "data", _body(exchange))

    if response.cut:
        yield Said("response", "error", "The client stopped reading here.")
    elif response.problem and reply.error and reply.error != response.problem:
        yield Said("response", "error", f"{response.problem}: {reply.error}")
    elif response.problem or reply.error:
        yield Said("response", "error", response.problem or reply.error or "")


def _body(exchange: Exchange) -> str:
    response = exchange.response
    value = parse(response.content)
    if value is not None:
        return spelled(value)
    try:
        return response.content.decode()
    except UnicodeError:
        return describe(response.content, response.headers.get("content-type", ""))


def _of_blocks(role: str, blocks: Iterable[messages.Block]) -> Iterator[Said]:
    for block in blocks:
        steps = _steps_of(block)
        for step in steps:
            yield _of_step(step, _call_id(block))
        said = None if steps else _of_block(role, block)
        if said is not None:
            yield said


def _with_text_joined(blocks: Iterable[Said]) -> Iterator[Said]:
    for kind, group in groupby(blocks, lambda said: said.kind):
        run = list(group)
        if kind == "text":
            yield run[0]._replace(text="".join(said.text for said in run))
        else:
            yield from run


def _steps_of(block: messages.Block) -> list[ToolStep]:
    """Return the call and the result that a block holds, if its tool is one of a provider's."""
    is_the_apps = isinstance(block, messages.ToolUse | messages.ToolResult)
    is_content = isinstance(block, messages.Signature | messages.Document)
    if (is_the_apps and block.kind != "tool_search_call") or is_content:
        return []
    return tool_steps(block.kind, block.source) if isinstance(block.source, dict) else []


def _of_step(step: ToolStep, call_id: str | None) -> Said:
    if step.is_result:
        text = "" if step.value is None else spelled(_readable(step.value))
        return Said("tool", "tool result", text, step.name, call_id)
    return Said("assistant", "tool call", spelled(step.value), step.name, call_id)


def _readable(value: Any) -> Any:
    """Return a result without its empty and encrypted fields, and with the others in order.

    An SDK adds, drops and moves fields when it sends a result back, which must still read the same.
    """
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = [name for name in sorted(value) if value[name] is not None]
    return {name: _readable(value[name]) for name in kept if not name.startswith("encrypted_")}


def _call_id(block: messages.Block) -> str | None:
    for holder in (block.source, at(block.source, block.kind)):
        for name in _CALL_IDS:
            if string(at(holder, name)):
                return str(holder[name])
    return None


def _of_block(role: str, block: messages.Block) -> Said | None:
    """Return the block as text, or `None` if it holds nothing that a person can read."""
    if isinstance(block, messages.Signature | messages.CachePoint):
        return None
    if block.kind == "guardContent":  # it has settings beside its text, which a reader should see
        return _as_data(role, block)
    if isinstance(block, messages.Text):
        return Said(role, "text", block.text) if block.text else None
    if isinstance(block, messages.Thinking):
        thought = "".join(block.summary + block.texts)
        return Said(role, "thinking", thought) if thought else None
    if isinstance(block, messages.ToolUse):
        return _of_tool_use(block)
    if isinstance(block, messages.ToolResult):
        return _of_tool_result(block)
    return _as_data(role, block)


def _as_data(role: str, block: messages.Block) -> Said:
    if not isinstance(block.source, dict):  # a bare value, such as a number, in a list of blocks
        return Said(role, "text", spelled(block.source))
    return Said(role, "data", spelled(payload_of(block)), block.kind)


def _of_tool_use(call: messages.ToolUse) -> Said:
    arguments = {} if call.arguments is None else call.parsed_arguments
    return Said("assistant", "tool call", spelled(arguments), call.name, _call_id(call))


def _of_tool_result(result: messages.ToolResult) -> Said:
    if result.structured:
        text = spelled(result.value)
    else:
        text = "\n".join(said.text for said in _of_blocks("tool", result.content))
    return Said("tool", "tool result", text, result.name, _call_id(result))
