"""Lay out a cassette's calls as a conversation, in which each call shows only what it adds.

Prompts and answers first become passages of text. They are read from the typed messages of `wire`,
so every protocol reads alike. A passage may hold a secret, and a finished transcript holds none.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pytest_cassette_llm.cassette.bodies import describe
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.report.schema import ShownBlock, Transcript
from pytest_cassette_llm.wire import events, messages
from pytest_cassette_llm.wire.json_values import at, parse, string
from pytest_cassette_llm.wire.message_reader import payload_of, read_block, read_tool_use
from pytest_cassette_llm.wire.messages import named_definitions
from pytest_cassette_llm.wire.provider_tools import ToolStep, tool_steps

_ROLES = {"model": "assistant", "function": "tool"}
# A call and its result share an id, which is in the first of these fields that a block has.
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId", "id")


class Passage(NamedTuple):
    """One block of a transcript: who said it, what sort of thing it is, and its text."""

    role: str
    kind: str
    text: str
    name: str = ""
    call_id: str | None = None  # ties a tool's result to its call


def spelled(value: Any, *, sort_keys: bool = False) -> str:
    """Return text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str, sort_keys=sort_keys)


def of_tool(tool: messages.Tool) -> Iterator[Passage]:
    """Yield a block for each thing that a tool definition declares."""
    for name, fields in named_definitions(tool):
        rest = {key: value for key, value in fields.items() if key not in ("name", "cache_control")}
        yield Passage("tools", "definition", spelled(rest), name)


def of_message(message: messages.Message) -> Iterator[Passage]:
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
            yield Passage(role, "data", spelled(block.source), "media")


def of_answer(exchange: Exchange) -> Iterator[Passage]:
    """Yield the blocks of what came back, and then what went wrong, if anything did."""
    reply, response = exchange.reply, exchange.response
    for part in reply.parts:
        if isinstance(part, events.ReasoningDelta):
            yield Passage("assistant", "thinking", part.text)
        elif isinstance(part, events.TextDelta):
            yield Passage("assistant", "text", part.text)
        elif isinstance(part, events.ToolCall):
            # The next turn sends this back, and is known as a repeat only if it reads the same.
            fields = {"id": part.id, "name": part.name, "arguments": part.arguments}
            yield _of_tool_use(read_tool_use("tool_calls", fields, fields))
        else:
            yield from _of_blocks("assistant", read_block(part))
    has_prompt = exchange.protocol is not None and exchange.protocol.sections is not None
    if not (has_prompt or reply.parts) and response.content:
        yield Passage("response", "data", _body(exchange))

    if response.cut:
        yield Passage("response", "error", "The client stopped reading here.")
    elif response.problem and reply.error and reply.error != response.problem:
        yield Passage("response", "error", f"{response.problem}: {reply.error}")
    elif response.problem or reply.error:
        yield Passage("response", "error", response.problem or reply.error or "")


def _body(exchange: Exchange) -> str:
    response = exchange.response
    value = parse(response.content)
    if value is not None:
        return spelled(value)
    try:
        return response.content.decode()
    except UnicodeError:
        return describe(response.content, response.headers.get("content-type", ""))


def _of_blocks(role: str, blocks: Iterable[messages.Block]) -> Iterator[Passage]:
    for block in blocks:
        steps = _steps_of(block)
        for step in steps:
            yield _of_step(step, _call_id(block))
        passage = None if steps else _of_block(role, block)
        if passage is not None:
            yield passage


def _with_text_joined(blocks: Iterable[Passage]) -> Iterator[Passage]:
    for kind, group in groupby(blocks, lambda passage: passage.kind):
        run = list(group)
        if kind == "text":
            yield run[0]._replace(text="".join(passage.text for passage in run))
        else:
            yield from run


def _steps_of(block: messages.Block) -> list[ToolStep]:
    """Return the call and the result that a block holds, if its tool is one of a provider's."""
    is_the_apps = isinstance(block, messages.ToolUse | messages.ToolResult)
    is_content = isinstance(block, messages.Signature | messages.Document)
    if (is_the_apps and block.kind != "tool_search_call") or is_content:
        return []
    return tool_steps(block.kind, block.source) if isinstance(block.source, dict) else []


def _of_step(step: ToolStep, call_id: str | None) -> Passage:
    if step.is_result:
        text = "" if step.value is None else spelled(_readable(step.value))
        return Passage("tool", "tool result", text, step.name, call_id)
    return Passage(
        "assistant", "tool call", spelled(step.value, sort_keys=True), step.name, call_id
    )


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


def _of_block(role: str, block: messages.Block) -> Passage | None:
    """Return the block as text, or `None` if it holds nothing that a person can read."""
    if isinstance(block, messages.Signature | messages.CachePoint):
        return None
    if block.kind == "guardContent":  # it has settings beside its text, which a reader should see
        return _of_data(role, block)
    if isinstance(block, messages.Text):
        return Passage(role, "text", block.text) if block.text else None
    if isinstance(block, messages.Thinking):
        thought = "".join(block.summary + block.texts)
        return Passage(role, "thinking", thought) if thought else None
    if isinstance(block, messages.ToolUse):
        return _of_tool_use(block)
    if isinstance(block, messages.ToolResult):
        return _of_tool_result(block)
    return _of_data(role, block)


def _of_data(role: str, block: messages.Block) -> Passage:
    if not isinstance(block.source, dict):  # a bare value, such as a number, in a list of blocks
        return Passage(role, "text", spelled(block.source))
    return Passage(role, "data", spelled(payload_of(block)), block.kind)


def _of_tool_use(call: messages.ToolUse) -> Passage:
    arguments = {} if call.arguments is None else call.parsed_arguments
    # An SDK may send a call back with its keys in another order, and it must still read the same.
    text = spelled(arguments, sort_keys=True)
    return Passage("assistant", "tool call", text, call.name, _call_id(call))


def _of_tool_result(result: messages.ToolResult) -> Passage:
    if result.structured:
        text = spelled(result.value)
    else:
        text = "\n".join(passage.text for passage in _of_blocks("tool", result.content))
    return Passage("tool", "tool result", text, result.name, _call_id(result))


# These fields of a request are shown in other ways, so they are not listed among its settings.
_NOT_SETTINGS = {
    *("model", "messages", "contents", "input", "prompt", "tools", "functions"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
}


class _Shown:
    """A node in the tree of the runs of blocks shown so far. The root is the empty run."""

    def __init__(self) -> None:
        self.next: dict[Passage, _Shown] = {}
        self.latest_call: int | None = None
        # The answers to the run that ends here, each with the call that showed it.
        self.answers: dict[Passage, int] = {}

    def add(self, blocks: Iterable[Passage], call: int) -> "_Shown":
        """Note that `call` showed `blocks` after this node, and return the node at their end."""
        node = self
        for block in blocks:
            if block not in node.next:
                node.next[block] = _Shown()
            node = node.next[block]
            node.latest_call = call
        return node

    def find(self, blocks: Sequence[Passage]) -> tuple[int | None, int]:
        """Return the latest call that showed the longest start of `blocks`, and that length."""
        node, length = self, 0
        answers: dict[Passage, int] = {}
        while length < len(blocks) and blocks[length] in node.next:
            node = node.next[blocks[length]]
            answers = node.answers or answers
            length += 1
        # The next turn sends the answer back, though it may leave out or move some of its blocks.
        call = node.latest_call
        while length < len(blocks) and blocks[length] in answers:
            call = answers[blocks[length]]
            length += 1
        return call, length


def transcripts(exchanges: Sequence[Exchange], scrubber: Scrubber) -> Iterator[Transcript]:
    """Yield the transcript of each exchange, less the blocks that an earlier one has shown."""

    def clean(blocks: Iterable[Passage]) -> list[Passage]:
        # Decoding and joining can put together a secret that no one scrubbed value held.
        return [passage._replace(text=scrubber.secrets.text(passage.text)) for passage in blocks]

    @functools.cache
    def blocks_of(item: messages.Message | messages.Tool) -> list[Passage]:
        return clean(_of_item(item))

    shown = _Shown()
    tool_names: dict[str, str] = {}
    for number, exchange in enumerate(scrubber.exchanges(exchanges), 1):
        sent = with_results_named(of_prompt(exchange, blocks_of), tool_names)
        answer = with_results_named(clean(of_answer(exchange)), tool_names)
        settings = settings_of(exchange).items()
        call, repeated = shown.find(sent)
        shown.add(sent, number).answers.update(dict.fromkeys(answer, number))
        yield {
            "request": f"{exchange.request.method} {exchange.request.url}",
            "settings": ", ".join(f"{name}={spelled(value)}" for name, value in settings),
            "repeats_call": call,
            "repeated_blocks": repeated,
            "sent": list(map(_as_data, sent[repeated:])),
            "answer": list(map(_as_data, answer)),
            "finish_reason": exchange.reply.finish_reason,
        }


def with_results_named(blocks: list[Passage], tool_names: dict[str, str]) -> list[Passage]:
    """Return the blocks with each result named after its call, and note the calls among them.

    The ids are then dropped, since an app may send a call back under another.
    """
    named = []
    for passage in blocks:
        if passage.call_id is None:
            named.append(passage)
            continue
        if passage.kind == "tool call":
            tool_names[passage.call_id] = passage.name
        named.append(
            passage._replace(name=tool_names.get(passage.call_id, passage.name), call_id=None)
        )
    return named


def _of_item(item: messages.Message | messages.Tool) -> Iterator[Passage]:
    return of_tool(item) if isinstance(item, messages.Tool) else of_message(item)


def of_prompt(
    exchange: Exchange,
    blocks_of: Callable[[messages.Message | messages.Tool], Iterable[Passage]] = _of_item,
) -> list[Passage]:
    """Return all that a call sent but its settings, in the order in which a model reads it."""
    prompt = exchange.prompt
    if prompt is None:
        body = exchange.request.parts.value
        return [] if body is None else [Passage("request", "data", spelled(body))]
    sent: list[Passage] = []
    for tool in prompt.definitions:
        sent += blocks_of(tool)
    if prompt.system:
        sent.append(Passage("system", "text", prompt.system))
    for message in prompt.history:
        sent += blocks_of(message)
    return sent


def settings_of(exchange: Exchange) -> dict[str, Any]:
    """Return the fields of a request that are neither its prompt nor its model."""
    if exchange.prompt is None:
        return {}
    body = exchange.prompt.parts
    settings = {name: body.get(name) for name in sorted(body.fields.keys() - _NOT_SETTINGS)}
    config = settings.get("toolConfig")
    if isinstance(config, dict):  # Bedrock keeps its tools in here.
        settings["toolConfig"] = {key: item for key, item in config.items() if key != "tools"}
    return settings


def _as_data(passage: Passage) -> ShownBlock:
    return {"role": passage.role, "kind": passage.kind, "name": passage.name, "text": passage.text}
