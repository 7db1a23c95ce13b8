"""Whether each turn starts with the prompt of the turn before, which the provider has cached."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pytest_cassette_llm.cassette.pieces import PieceMap
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.tokens._estimators import EDITION, load_estimator
from pytest_cassette_llm.tokens._turns import system_length
from pytest_cassette_llm.wire.json_values import at, encode_sorted, whole_numbers
from pytest_cassette_llm.wire.prompt import Prompt

_VOLATILE = re.compile(rb"[0-9a-f-]{32,36}|\d+")
_MESSAGE_FIELDS = ("messages", "contents", "input", "prompt")


class Block(NamedTuple):
    path: str
    value: Any
    key: bytes


@dataclass(frozen=True)
class Moved:
    call: Measured
    earlier: Measured
    old: Block
    new: Block
    lost: int
    """About how many of the earlier call's tokens can no longer come from the cache."""
    of: int


class _Turn:
    """A prompt in the order in which providers cache it: tools, system prompt, messages."""

    def __init__(self, call: Measured, prompt: Prompt, plain: PieceMap) -> None:
        self.call, self.prompt = call, prompt
        field = next((name for name in _MESSAGE_FIELDS if name in prompt.body), "messages")
        parts = plain({"tools": prompt.tools, field: prompt.messages})
        tools, messages = (
            [
                Block(f"{name}[{index}]", *pair)
                for index, pair in enumerate(pairs)
                if _is_sent(pair[0])
            ]
            for name, pairs in parts.items()
        )
        system = [Block("system", prompt.system, prompt.system.encode())] if prompt.system else []
        start = system_length([block.value for block in messages])
        self.tools, self.system, self.messages = tools, system + messages[:start], messages[start:]
        self.keys = {block.key for block in self.messages}
        self.role = sorted(_VOLATILE.sub(b"", block.key) for block in tools + self.system)
        """The same for one agent, even if its tools are shuffled or its prompt has the time."""
        self.has_history = any(_is_an_answer(block.value) for block in self.messages)
        self.stored = bool(
            at(prompt.body, "previous_response_id") or at(prompt.body, "conversation")
        )

    def follows(self, earlier: "_Turn") -> bool:
        """Whether this is a later turn of that conversation, and not the start of another."""
        if self.keys.isdisjoint(earlier.keys):
            return self.has_history and self.role == earlier.role
        return self.has_history or len(self.messages) > len(earlier.messages)

    def first_moved(self, earlier: "_Turn") -> tuple[Block, Block] | None:
        moved = _first_unequal(earlier.tools, self.tools) or _first_unequal(
            earlier.system, self.system
        )
        if moved or self.stored or not self.follows(earlier):
            return moved
        old, new = earlier.messages, self.messages[: len(earlier.messages)]
        # Another last message is a branch, as in a few-shot prompt; more blocks in it move nothing.
        if old and len(new) == len(old) and (new == self.messages or _extends(new[-1], old[-1])):
            old, new = old[:-1], new[:-1]
        return _first_unequal(old[: len(new)], new)


def moved_prefixes(calls: Sequence[Measured]) -> Iterator[Moved]:
    plain = PieceMap(lambda _, piece: (value := _plain(piece), encode_sorted(whole_numbers(value))))
    by_model: dict[object, list[_Turn]] = {}
    for call in calls:
        prompt = call.exchange.prompt
        if not prompt or "embed" in call.exchange.request.url or call.exchange.response.problem:
            continue
        turn = _Turn(call, prompt, plain)
        before = by_model.setdefault((prompt.protocol, prompt.model), [])
        found = [(each, turn.first_moved(each)) for each in _closest(turn, before)]
        if found and all(blocks for _, blocks in found):
            earlier, blocks = found[-1]
            assert blocks
            yield Moved(call, earlier.call, *blocks, *_lost(earlier, blocks[0]))
        before.append(turn)


def _closest(turn: _Turn, before: list[_Turn]) -> list[_Turn]:
    """The earlier calls with most messages in common. It is enough to continue one of them."""
    if turn.stored:
        return [each for each in before if each.role == turn.role] or before[-1:]
    related = [each for each in before if turn.role == each.role or turn.follows(each)]
    shared = [len(turn.keys & each.keys) for each in related]
    most = max(shared, default=0)
    return [each for each, count in zip(related, shared, strict=True) if count == most]


def _first_unequal(old: list[Block], new: list[Block]) -> tuple[Block, Block] | None:
    for before, now in zip(old, new, strict=False):
        if before.key != now.key:
            return before, now
    if len(old) > len(new):
        return old[len(new)], Block(old[len(new)].path, None, b"")
    return (Block(new[len(old)].path, None, b""), new[len(old)]) if len(new) > len(old) else None


def _extends(new: Block, old: Block) -> bool:
    for field in "content", "parts":
        blocks, start = _as_blocks(new.value.get(field)), _as_blocks(old.value.get(field))
        if start and {**new.value, field: blocks[: len(start)]} == {**old.value, field: start}:
            return True
    return False


def _as_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []


def _is_sent(piece: dict[str, Any]) -> bool:
    """A deferred tool is kept out of the prefix, and a bare cache point leaves nothing."""
    return bool(piece) and not piece.get("defer_loading")


def _is_an_answer(message: dict[str, Any]) -> bool:
    return message.get("role") in ("assistant", "model") or message.get("type") == "function_call"


def _plain(value: Any) -> Any:
    """Without cache breakpoints, and without the text block that was needed to carry one."""
    if isinstance(value, list):
        return [_plain(item) for item in value if at(item, "cachePoint") is None]
    if not isinstance(value, dict):
        return value
    plain = {k: _plain(v) for k, v in value.items() if k not in ("cache_control", "cachePoint")}
    match plain.get("content"):
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            plain["content"] = text
    return plain


def _lost(earlier: _Turn, first: Block) -> tuple[int, int]:
    """The provider's count, shared out by size between what stays and what comes after it."""
    prompt, estimator = earlier.prompt, load_estimator("usage-history")(EDITION)
    name, _, index = first.path.rstrip("]").partition("[")
    if name == "tools":
        kept = replace(
            prompt, definitions=prompt.definitions[: int(index)], system=None, history=()
        )
    elif name == "system":
        kept = replace(prompt, system=None, history=())
    else:
        kept = replace(prompt, history=prompt.history[: int(index)])
    whole = max(estimator.estimate(prompt).tokens, 1)
    stays = estimator.estimate(kept).tokens if kept.tools or kept.system or kept.messages else 0
    counted = earlier.call.reported or whole
    return round(counted * max(1 - stays / whole, 0)), counted
