"""Turn prompts and answers into blocks of text for a person to read.

This module takes the typed messages of `wire`, so it is the same for every protocol. It does not
remove secrets: its callers do.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pytest_cassette_llm.cassette.media import describe
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.wire import messages
from pytest_cassette_llm.wire.block_reader import payload_of, read_tool_use
from pytest_cassette_llm.wire.json_values import parse
from pytest_cassette_llm.wire.tool_reader import named_definitions

_ROLES = {"model": "assistant", "function": "tool"}
# These kinds have settings beside their text or arguments, which a reader should see too.
_SHOWN_AS_DATA = ("guardContent", "tool_search_call")


class Said(NamedTuple):
    """One block of a transcript: who said it, what sort of thing it is, and its text."""

    role: str
    kind: str
    text: str
    name: str = ""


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
    yield from _of_blocks(role, message.content or refusals)
    for block in message.extras:
        if isinstance(block, messages.ToolUse):
            yield _of_tool_use(block)
        elif isinstance(block, messages.Media):
            yield Said(role, "data", spelled(block.source), "media")


def of_answer(exchange: Exchange) -> Iterator[Said]:
    """Yield the blocks of what came back, and then what went wrong, if anything did."""
    reply, response = exchange.reply, exchange.response
    if reply.reasoning:
        yield Said("assistant", "thinking", reply.reasoning)
    if reply.text:
        yield Said("assistant", "text", reply.text)
    for call in reply.tool_calls:
        # The next turn sends this call back, and is known as a repeat only if it reads the same.
        fields = {"name": call.name, "arguments": call.arguments}
        yield _of_tool_use(read_tool_use("tool_calls", fields, fields))
    if exchange.protocol is None and response.content:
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
        said = _of_block(role, block)
        if said is not None:
            yield said


def _of_block(role: str, block: messages.Block) -> Said | None:
    """Return the block as text, or `None` if it holds nothing that a person can read."""
    if isinstance(block, messages.Signature | messages.CachePoint):
        return None
    if block.kind in _SHOWN_AS_DATA:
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
    return Said("assistant", "tool call", spelled(arguments), call.name)


def _of_tool_result(result: messages.ToolResult) -> Said:
    if result.structured:
        text = spelled(result.value)
    else:
        text = "\n".join(said.text for said in _of_blocks("tool", result.content))
    return Said("tool", "tool result", text, result.name)
