"""Finding the earlier calls that a prompt continues."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from pytest_cassette_llm.tokens._pieces import Piece

T = TypeVar("T")


class Prefixes(Generic[T]):
    """A tree of sequences of pieces, each with the latest value stored for it."""

    __slots__ = ("_next", "_value")

    def __init__(self) -> None:
        self._next: dict[Piece, Prefixes[T]] = {}
        self._value: T | None = None

    def store(self, pieces: Iterable[Piece], value: T) -> None:
        node = self
        for piece in pieces:
            node = node._next.get(piece) or node._next.setdefault(piece, Prefixes())
        node._value = value

    def find(self, pieces: Iterable[Piece]) -> list[T]:
        """The values of the prefixes of `pieces`, shortest first."""
        node, found = self, []
        for piece in pieces:
            if (following := node._next.get(piece)) is None:
                break
            node = following
            if node._value is not None:
                found.append(node._value)
        return found
