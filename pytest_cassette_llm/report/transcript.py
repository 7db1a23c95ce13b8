"""Lay out a cassette's calls as a conversation, in which each call shows only what it adds.

The result is plain data for the report, and holds no secret.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.report.blocks import Said, of_answer, of_message, of_tool, spelled
from pytest_cassette_llm.report.schema import ShownBlock, Transcript
from pytest_cassette_llm.wire.messages import Message, Tool

# These fields of a request are shown in other ways, so they are not listed among its settings.
_NOT_SETTINGS = {
    *("model", "messages", "contents", "input", "prompt", "tools", "functions"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
}


class _Shown:
    """A node in the tree of the runs of blocks shown so far. The root is the empty run."""

    def __init__(self) -> None:
        self.next: dict[Said, _Shown] = {}
        self.latest_call: int | None = None
        self.answers: dict[Said, int] = {}
        """These blocks were shown as answers to the run that ends here, each by this call."""

    def add(self, blocks: Iterable[Said], call: int) -> "_Shown":
        """Note that `call` showed `blocks` after this node, and return the node at their end."""
        node = self
        for block in blocks:
            if block not in node.next:
                node.next[block] = _Shown()
            node = node.next[block]
            node.latest_call = call
        return node

    def find(self, blocks: Sequence[Said]) -> tuple[int | None, int]:
        """Return the latest call that showed the longest start of `blocks`, and that length."""
        node, length = self, 0
        answers: dict[Said, int] = {}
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

    def clean(blocks: Iterable[Said]) -> list[Said]:
        # Decoding and joining can put together a secret that no one scrubbed value held.
        return [said._replace(text=scrubber.secrets.text(said.text)) for said in blocks]

    @functools.cache
    def blocks_of(item: Message | Tool) -> list[Said]:
        return clean(of_tool(item) if isinstance(item, Tool) else of_message(item))

    shown = _Shown()
    tool_names: dict[str, str] = {}
    for number, exchange in enumerate(scrubber.exchanges(exchanges), 1):
        sent = _with_results_named(_sent(exchange, blocks_of), tool_names)
        answer = _with_results_named(clean(of_answer(exchange)), tool_names)
        call, repeated = shown.find(sent)
        shown.add(sent, number).answers.update(dict.fromkeys(answer, number))
        yield {
            "request": f"{exchange.request.method} {exchange.request.url}",
            "settings": _settings(exchange),
            "repeats_call": call,
            "repeated_blocks": repeated,
            "sent": list(map(_as_data, sent[repeated:])),
            "answer": list(map(_as_data, answer)),
            "finish_reason": exchange.reply.finish_reason,
        }


def _with_results_named(blocks: list[Said], tool_names: dict[str, str]) -> list[Said]:
    """Return the blocks with each result named after its call, and note the calls among them.

    The ids are then dropped, since an app may send a call back under another.
    """
    named = []
    for said in blocks:
        if said.call_id is None:
            named.append(said)
            continue
        if said.kind == "tool call":
            tool_names[said.call_id] = said.name
        named.append(said._replace(name=tool_names.get(said.call_id, said.name), call_id=None))
    return named


def _sent(exchange: Exchange, blocks_of: Callable[[Message | Tool], list[Said]]) -> list[Said]:
    prompt = exchange.prompt
    if prompt is None:
        body = exchange.request.parts.value
        return [] if body is None else [Said("request", "data", spelled(body))]
    sent: list[Said] = []
    for tool in prompt.definitions:
        sent += blocks_of(tool)
    if prompt.system:
        sent.append(Said("system", "text", prompt.system))
    for message in prompt.history:
        sent += blocks_of(message)
    return sent


def _settings(exchange: Exchange) -> str:
    if exchange.prompt is None:
        return ""
    body = exchange.prompt.parts
    settings = []
    for name in sorted(body.fields.keys() - _NOT_SETTINGS):
        value = body.get(name)
        if name == "toolConfig" and isinstance(value, dict):  # Bedrock keeps its tools in here
            value = {key: item for key, item in value.items() if key != "tools"}
        settings.append(f"{name}={spelled(value)}")
    return ", ".join(settings)


def _as_data(said: Said) -> ShownBlock:
    return {"role": said.role, "kind": said.kind, "name": said.name, "text": said.text}
