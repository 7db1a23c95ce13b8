"""Work on a request body piece by piece, so that a turn pays only for what it adds.

A piece is a top-level field, or one item of it when it is a list: a message, a tool. Equal pieces
of a cassette's requests are one object, so what was worked out for one is found again by identity.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from pytest_cassette_llm.wire.values import decode_checked

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_HASHED_FROM = 65_536


class PieceDecoder:
    """Decodes JSON bodies, giving the same object for a piece that it has seen."""

    def __init__(self) -> None:
        self._seen: dict[bytes | str, Any] = {}

    def decode(self, content: bytes) -> Any:
        try:
            fields = _fields(content)
        except msgspec.ValidationError:
            return decode_checked(content)
        return {
            name: list(map(self._piece, _items(raw)))
            if memoryview(raw)[0] == ord("[")
            else self._piece(raw)
            for name, raw in fields.items()
        }

    def _piece(self, raw: msgspec.Raw) -> Any:
        key = bytes(raw) if len(raw) < _HASHED_FROM else hashlib.sha256(raw).hexdigest()
        if key not in self._seen:
            self._seen[key] = decode_checked(raw)
        return self._seen[key]


class PieceMap:
    """Applies `work(field name, piece)` to each piece of a body, once per piece."""

    def __init__(self, work: Callable[[str, Any], Any]) -> None:
        self._work = work
        # The piece is held beside its result, or a new object could take over its id.
        self._done: dict[str, dict[int, tuple[Any, Any]]] = {}

    def __call__(self, body: Any) -> Any:
        if not isinstance(body, dict):
            return self._work("", body)
        return {
            name: self._each(name, value) if type(value) is list else self._each(name, [value])[0]
            for name, value in body.items()
        }

    def _each(self, name: str, pieces: list[Any]) -> list[Any]:
        done = self._done.setdefault(name, {})
        for piece in pieces:
            if id(piece) not in done:
                done[id(piece)] = self._work(name, piece), piece
        return [done[id(piece)][0] for piece in pieces]
