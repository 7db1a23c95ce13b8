"""A prompt as sized pieces, so that a turn pays only for what it adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._request import tally_settings, tally_system, tally_tool
from pytest_cassette_llm.tokens._tally import Tally
from pytest_cassette_llm.tokens._turns import system_length
from pytest_cassette_llm.wire.prompt import Prompt


@dataclass(eq=False, slots=True)
class Piece:
    """A message, a tool, a system prompt or a request's settings. Equal pieces are one object."""

    tally: Tally
    tokens: float
    hidden: str | None


class Outline(NamedTuple):
    settings: Piece
    system: tuple[Piece, ...]
    tools: tuple[Piece, ...]
    messages: tuple[Piece, ...]
    """Those after the system prompt."""

    @property
    def fixed(self) -> tuple[Piece, ...]:
        return (self.settings, *self.system, *self.tools)

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return self.fixed + self.messages

    @property
    def hidden(self) -> str | None:
        return next((piece.hidden for piece in self.pieces if piece.hidden), None)


def size_of(pieces: Sequence[Piece]) -> float:
    return sum([piece.tokens for piece in pieces])


class Outliner:
    def __init__(self, size: Callable[[Tally], float]) -> None:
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
        tools = self._each(prompt.tools, tally_tool)
        settings = self._piece(tally_settings(prompt.body, bool(tools), bool(system)))
        return Outline(settings, system, tools, messages[opening:])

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
            piece = self._by_key[key] = Piece(tally, self._size(tally), tally.hidden)
        return piece
