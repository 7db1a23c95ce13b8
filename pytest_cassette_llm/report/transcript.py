"""A cassette's calls as a conversation, in which each call shows only what it adds."""

from collections.abc import Iterable, Iterator, Sequence

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.pieces import PieceMap
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.report.blocks import Said, of_answer, of_message, of_tool, spelled
from pytest_cassette_llm.report.model import Block, Transcript

_SHOWN_AS_BLOCKS = {
    *("model", "messages", "contents", "input", "prompt", "tools", "functions"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
}


class _Shown:
    """A tree of the runs of blocks so far, each with the latest call that had it."""

    def __init__(self) -> None:
        self.next: dict[Said, _Shown] = {}
        self.call: int | None = None

    def add(self, blocks: Iterable[Said], call: int) -> "_Shown":
        node = self
        for block in blocks:
            node = node.next.get(block) or node.next.setdefault(block, _Shown())
            node.call = call
        return node

    def find(self, blocks: Sequence[Said]) -> tuple[int | None, int]:
        node, length = self, 0
        while length < len(blocks) and blocks[length] in node.next:
            node, length = node.next[blocks[length]], length + 1
        return node.call, length


def transcripts(exchanges: Sequence[Exchange], scrubber: Scrubber) -> Iterator[Transcript]:
    def clean(blocks: Iterable[Said]) -> list[Said]:
        """Decoding and joining can put together a secret that no one value held."""
        return [said._replace(text=scrubber.secrets.text(said.text)) for said in blocks]

    read = PieceMap(lambda name, piece: clean((of_tool if name == "tools" else of_message)(piece)))
    shown = _Shown()
    for number, exchange in enumerate(scrubber.exchanges(exchanges), 1):
        sent, answer = _sent(exchange, read), clean(of_answer(exchange))
        call, repeated = shown.find(sent)
        end = shown.add(sent, number)
        # The next turn sends the answer back, with or without its thinking.
        end.add(answer, number)
        end.add((said for said in answer if said.kind != "thinking"), number)
        yield {
            "request": f"{exchange.request.method} {exchange.request.url}",
            "settings": _settings(exchange),
            "repeats_call": call,
            "repeated_blocks": repeated,
            "sent": list(map(_as_data, sent[repeated:])),
            "answer": list(map(_as_data, answer)),
            "finish_reason": exchange.reply.finish_reason,
        }


def _sent(exchange: Exchange, read: PieceMap) -> list[Said]:
    prompt, body = exchange.prompt, exchange.request.body
    if prompt is None:
        return [] if body is None else [Said("request", "data", spelled(body))]
    parts = read({"tools": prompt.tools, "messages": prompt.messages})
    system = [[Said("system", "text", prompt.system)]] if prompt.system else []
    return [said for blocks in (*parts["tools"], *system, *parts["messages"]) for said in blocks]


def _settings(exchange: Exchange) -> str:
    body = dict(exchange.prompt.body) if exchange.prompt else {}
    if isinstance(config := body.get("toolConfig"), dict):
        body["toolConfig"] = {key: value for key, value in config.items() if key != "tools"}
    names = sorted(body.keys() - _SHOWN_AS_BLOCKS)
    return ", ".join(f"{name}={spelled(body[name])}" for name in names)


def _as_data(said: Said) -> Block:
    return {"role": said.role, "kind": said.kind, "name": said.name, "text": said.text}
