"""A prompt as sized pieces, so that a turn pays only for what it adds."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from pytest_cassette_llm.tokens._messages import tally_message
from pytest_cassette_llm.tokens._request import tally_settings, tally_system, tally_tool
from pytest_cassette_llm.tokens._tally import Tally
from pytest_cassette_llm.tokens._turns import opens_turn, system_length
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.prompt import Prompt

Sizer = Callable[[Tally, bool], float]
"""The size of a piece, given whether it is from before the current turn."""


class Piece:
    """A message, a tool, a system prompt or a request's settings. Equal pieces are one object."""

    __slots__ = ("old_size", "size", "tally")

    def __init__(self, tally: Tally, sizer: Sizer) -> None:
        self.tally = tally
        self.size = sizer(tally, False)
        self.old_size = sizer(tally, True) if tally.ages else self.size


Pieces = tuple[Piece, ...]


class Fixed:
    """What a request costs before its first message. Equal ones are one object."""

    __slots__ = ("hidden", "parts", "pieces", "size")

    def __init__(self, system: Pieces, tools: Pieces, settings: Piece) -> None:
        self.pieces = (*system, *tools, settings)
        self.parts = {
            "system": sum([piece.size for piece in system]),
            "tools": sum([piece.size for piece in tools]),
            "framing": settings.size,
        }
        self.size = sum(self.parts.values())
        self.hidden = tuple([reason for piece in self.pieces if (reason := piece.tally.hidden)])


class Prefix:
    """The first messages of a history, with running totals. Equal ones are one object."""

    before: "Prefix | None" = None
    last: Piece
    length = turns = 0
    size = 0.0
    old_size = 0.0
    """What `size` becomes once the user speaks again."""
    hidden: frozenset[str] = frozenset()
    hiding = 0
    """How many of the messages hide something."""
    loads: frozenset[str] = frozenset()

    def __init__(self) -> None:
        self.longer: dict[Piece | int, Prefix] = {}
        """By the next message: its piece, and as a shortcut its `id`."""

    def plus(self, piece: Piece, new_turn: bool) -> "Prefix":
        tally, made = piece.tally, Prefix()
        base = Prefix() if tally.restarts else self
        made.before, made.last, made.length = base, piece, base.length + 1
        made.turns = base.turns + new_turn
        made.size = (base.old_size if new_turn else base.size) + piece.size
        made.old_size = base.old_size + piece.old_size
        made.hidden = base.hidden | {tally.hidden} if tally.hidden else base.hidden
        made.hiding = base.hiding + bool(tally.hidden)
        made.loads = self.loads.union(tally.loads) if tally.loads else self.loads
        return made

    def shrinking(self) -> Iterator["Prefix"]:
        """This one, and each shorter one down to its first message."""
        prefix = self
        while prefix.before is not None:
            yield prefix
            prefix = prefix.before

    def aged(self) -> list[tuple[Piece, bool]]:
        """Each message, and whether it is sized as old."""
        return [
            (each.last, each.turns < self.turns and each.last.tally.ages)
            for each in self.shrinking()
        ][::-1]


class Outline(msgspec.Struct, frozen=True):
    fixed: Fixed
    messages: Prefix
    """Those after the system prompt, and from the latest summary that a server made."""

    @property
    def size(self) -> float:
        return self.fixed.size + self.messages.size

    @property
    def hidden(self) -> frozenset[str]:
        return self.messages.hidden.union(self.fixed.hidden)


class Outliner:
    def __init__(self, sizer: Sizer) -> None:
        self._sizer = sizer
        self._empty = Prefix()
        self._by_key: dict[tuple[object, ...], Piece] = {}
        self._by_id: dict[int, Piece] = {}
        self._held: list[Any] = []  # or a new object could take over an id
        self._systems: dict[str, Piece] = {}
        self._fixed: dict[tuple[Pieces, Pieces, Piece], Fixed] = {}
        self._last: tuple[Prompt, Outline] | None = None

    def __call__(self, prompt: Prompt) -> Outline:
        if self._last is None or self._last[0] is not prompt:
            opening = system_length(prompt.messages)
            prefix = self._empty
            for message in prompt.messages[opening:]:
                prefix = prefix.longer.get(id(message)) or self._extend(prefix, message)
            self._last = prompt, Outline(self._fixed_of(prompt, opening, prefix.loads), prefix)
        return self._last[1]

    def _extend(self, prefix: Prefix, message: Object) -> Prefix:
        piece = self._of(message, tally_message)
        longer = prefix.longer.get(piece) or prefix.plus(piece, opens_turn(message))
        prefix.longer[piece] = prefix.longer[id(message)] = longer
        return longer

    def _fixed_of(self, prompt: Prompt, opening: int, loads: frozenset[str]) -> Fixed:
        system = [self._of(message, tally_message) for message in prompt.messages[:opening]]
        if text := prompt.system:
            if text not in self._systems:
                self._systems[text] = self._piece(tally_system(text))
            system.append(self._systems[text])
        tools = [
            self._of(tool, tally_tool)
            for tool in prompt.tools
            if not tool.get("defer_loading") or str(tool.get("name")) in loads
        ]
        settings = self._piece(tally_settings(prompt, bool(tools), bool(system)))
        key = tuple(system), tuple(tools), settings
        return self._fixed.get(key) or self._fixed.setdefault(key, Fixed(*key))

    def _of(self, value: Object, tally: Callable[[Object], Tally]) -> Piece:
        if (piece := self._by_id.get(id(value))) is None:
            self._held.append(value)
            piece = self._by_id[id(value)] = self._piece(tally(value))
        return piece

    def _piece(self, tally: Tally) -> Piece:
        key = tally.key()
        return self._by_key.get(key) or self._by_key.setdefault(key, Piece(tally, self._sizer))
