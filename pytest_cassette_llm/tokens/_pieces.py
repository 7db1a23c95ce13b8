"""A prompt as sized pieces, so that a turn pays only for what it adds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._request import tally_settings, tally_system, tally_tool
from pytest_cassette_llm.tokens._tally import Tally
from pytest_cassette_llm.tokens._turns import system_length, turn_start
from pytest_cassette_llm.wire.prompt import Prompt

Sizer = Callable[[Tally, bool], float]
"""The size of a piece, given whether it is from before the current turn."""


@dataclass(eq=False, slots=True)
class Piece:
    """A message, a tool, a system prompt or a request's settings. Equal pieces are one object."""

    tally: Tally
    tokens: float
    old_tokens: float


@dataclass(slots=True)
class Outline:
    settings: Piece
    system: tuple[Piece, ...]
    tools: tuple[Piece, ...]
    messages: tuple[Piece, ...]
    """Those after the system prompt, and from the latest summary that a server made."""
    old: int
    """How many of them are from before the current turn."""

    @property
    def fixed(self) -> tuple[Piece, ...]:
        return (self.settings, *self.system, *self.tools)

    def fixed_sizes(self) -> dict[str, float]:
        system, tools = size_of(self.system), size_of(self.tools)
        return {"system": system, "tools": tools, "framing": self.settings.tokens}

    def size(self) -> float:
        return size_of(self.fixed) + self.messages_size()

    def messages_size(self, start: int = 0, end: int | None = None) -> float:
        old = max(self.old - start, 0)
        messages = self.messages[start:end]
        return sum([piece.old_tokens for piece in messages[:old]]) + size_of(messages[old:])

    def aged(self) -> Iterator[tuple[Piece, bool]]:
        """Each piece, and whether it is sized as old."""
        yield from ((piece, False) for piece in self.fixed)
        for index, piece in enumerate(self.messages):
            yield piece, index < self.old and piece.tally.ages

    def hidden(self) -> set[str]:
        return hidden_in(self.fixed + self.messages)


def size_of(pieces: Sequence[Piece]) -> float:
    return sum([piece.tokens for piece in pieces])


def hidden_in(pieces: Sequence[Piece]) -> set[str]:
    return {reason for piece in pieces if (reason := piece.tally.hidden)}


class Outliner:
    def __init__(self, size: Sizer) -> None:
        self._size = size
        self._by_key: dict[tuple[object, ...], Piece] = {}
        self._by_id: dict[int, Piece] = {}
        self._held: list[Any] = []  # or a new object could take over an id
        self._systems: dict[str, Piece] = {}
        self._last: tuple[Prompt, Outline] | None = None

    def __call__(self, prompt: Prompt) -> Outline:
        if self._last is None or self._last[0] is not prompt:
            self._last = prompt, self._outline(prompt)
        return self._last[1]

    def _outline(self, prompt: Prompt) -> Outline:
        messages = self._each(prompt.messages, tally_message)
        opening = system_length(prompt.messages)
        system = messages[:opening]
        if prompt.system:
            if prompt.system not in self._systems:
                self._systems[prompt.system] = self._piece(tally_system(prompt.system))
            system = (self._systems[prompt.system], *system)
        loaded = {name for piece in messages for name in piece.tally.loads}
        shown = [
            tool
            for tool in prompt.tools
            if not tool.get("defer_loading") or str(tool.get("name")) in loaded
        ]
        tools = self._each(shown, tally_tool)
        settings = self._piece(tally_settings(prompt.body, bool(tools), bool(system)))
        start = max([opening, *(i for i, piece in enumerate(messages) if piece.tally.restarts)])
        old = max(turn_start(prompt.messages) - start, 0)
        return Outline(settings, system, tools, messages[start:], old)

    def _each(self, values: Sequence[Any], tally: Callable[[Any], Tally]) -> tuple[Piece, ...]:
        known = self._by_id.get
        return tuple([known(id(value)) or self._new(value, tally) for value in values])

    def _new(self, value: Any, tally: Callable[[Any], Tally]) -> Piece:
        self._held.append(value)
        piece = self._by_id[id(value)] = self._piece(tally(value))
        return piece

    def _piece(self, tally: Tally) -> Piece:
        key = tally.key()
        if (piece := self._by_key.get(key)) is None:
            tokens = self._size(tally, False)
            old_tokens = self._size(tally, True) if tally.ages else tokens
            piece = self._by_key[key] = Piece(tally, tokens, old_tokens)
        return piece
