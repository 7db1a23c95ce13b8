"""Work on a request body piece by piece, so that a turn pays only for what it adds.

A piece is a top-level field, or one item of it when it is a list: a message, a tool. Equal pieces
of a cassette's requests are one object, so what was worked out for one is found again by identity.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from pytest_cassette_llm.wire.json_values import decode_checked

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

    def share(self, encoded: bytes, piece: Any) -> Any:
        """Take in a piece that was decoded elsewhere. Gives the one object that stands for it."""
        return self._seen.setdefault(_key(encoded), piece)

    def _piece(self, raw: msgspec.Raw) -> Any:
        if (key := _key(raw)) not in self._seen:
            self._seen[key] = decode_checked(raw)
        return self._seen[key]


def _key(raw: bytes | msgspec.Raw) -> bytes | str:
    return bytes(raw) if len(raw) < _HASHED_FROM else hashlib.sha256(raw).hexdigest()


class PieceMap:
    """Applies `work(field name, piece)` to each piece of a body, once per piece."""

    def __init__(self, work: Callable[[str, Any], Any]) -> None:
        self._work = work
        self._done: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self._held: list[Any] = []  # or a new object could take over a piece's id

    def __call__(self, body: Any) -> Any:
        if not isinstance(body, dict):
            return self._work("", body)
        results = {}
        for name, value in body.items():
            done, is_list = self._done[name], type(value) is list
            for piece in value if is_list else (value,):
                if id(piece) not in done:
                    done[id(piece)] = self._work(name, piece)
                    self._held.append(piece)
            results[name] = [done[id(each)] for each in value] if is_list else done[id(value)]
        return results
