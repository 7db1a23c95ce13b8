"""A request stores only what it adds: the rest is a reference to an earlier call of the file.

`"<same as call 1>"` stands for a top-level field, and `"<items 1-4 of call 2>"` for a run of items
in a top-level list. Both count from 1. Real text of that form is stored with one more `<`.
"""

import re
from collections.abc import Iterator
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.pieces import PieceDecoder, PieceMap
from pytest_cassette_llm.wire.json_values import Object, encode

_REFERENCE = re.compile(r"(<+)(?:same as|items (\d{1,9})-(\d{1,9}) of) call (\d{1,9})>")
_WORTH_A_REFERENCE = 60


def _reference(value: Any) -> re.Match[str] | None:
    return _REFERENCE.fullmatch(value) if type(value) is str else None


def _escaped(value: Any) -> Any:
    return f"<{value}" if _reference(value) else value


class Shortener:
    """Takes the request bodies of a file in order."""

    def __init__(self) -> None:
        self._encoded = PieceMap(lambda _, piece: encode(piece))
        self._calls = 0
        self._first_with_field: dict[tuple[str, Any], int] = {}
        self._last_with_item: dict[tuple[str, bytes], tuple[int, int, tuple[bytes, ...]]] = {}

    def shorten(self, body: Any) -> Any:
        self._calls += 1
        if not isinstance(body, dict):
            return body
        encoded = self._encoded(body)
        return {name: self._field(name, value, encoded[name]) for name, value in body.items()}

    def _field(self, name: str, value: Any, encoded: Any) -> Any:
        is_list = isinstance(value, list)
        encoded = tuple(encoded) if is_list else encoded
        first = self._first_with_field.setdefault((name, encoded), self._calls)
        size = sum(map(len, encoded)) if is_list else len(encoded)
        if first < self._calls and size > _WORTH_A_REFERENCE:
            return f"<same as call {first}>"
        if not is_list:
            return _escaped(value)
        short = list(self._items(name, value, encoded))
        for index in reversed(range(len(encoded))):
            self._last_with_item[name, encoded[index]] = self._calls, index, encoded
        return short

    def _items(self, name: str, items: list[Any], encoded: tuple[bytes, ...]) -> Iterator[Any]:
        index = 0
        while index < len(items):
            call, start, earlier = self._last_with_item.get((name, encoded[index]), (0, 0, ()))
            run, longest = 0, min(len(items) - index, len(earlier) - start)
            while run < longest and encoded[index + run] == earlier[start + run]:
                run += 1
            if sum(map(len, encoded[index : index + run])) > _WORTH_A_REFERENCE:
                yield f"<items {start + 1}-{start + run} of call {call}>"
                index += run
            else:
                yield _escaped(items[index])
                index += 1


class Expander:
    """Takes the stored bodies of a file in order. It counts sizes, as references multiply."""

    def __init__(self) -> None:
        self._calls: list[dict[str, tuple[Any, list[int]]]] = []
        self._items = 0
        self.pieces = PieceDecoder()

    def expand(self, body: Any) -> Any:
        stored: Object = body if isinstance(body, dict) else {}
        fields = {name: self._field(name, value) for name, value in stored.items()}
        check_size(sum(sum(sizes) for _, sizes in fields.values()), "the request body")
        self._calls.append(fields)
        return {name: value for name, (value, _) in fields.items()} if fields else body

    def _field(self, name: str, value: Any) -> tuple[Any, list[int]]:
        if not isinstance(value, list):
            value, sizes, _ = self._resolve(name, value, whole=True)
            self._count(len(sizes))
            return value, sizes
        items: list[Any] = []
        sizes = []
        for stored in value:
            item, item_sizes, is_run = self._resolve(name, stored, whole=False)
            self._count(len(item_sizes))
            items += item if is_run else [item]
            sizes += item_sizes
        return items, sizes

    def _resolve(self, name: str, stored: Any, *, whole: bool) -> tuple[Any, list[int], bool]:
        found = _reference(stored)
        if not found or len(found[1]) > 1:
            encoded = encode(piece := stored[1:] if found else stored)
            return self.pieces.share(encoded, piece), [len(encoded)], False
        call = int(found[4])
        if 1 <= call <= len(self._calls) and name in self._calls[call - 1]:
            value, sizes = self._calls[call - 1][name]
            if whole and not found[2]:
                return value, sizes, True
            if not whole and found[2] and isinstance(value, list):
                run = slice(int(found[2]) - 1, int(found[3]))
                if 0 <= run.start < run.stop <= len(value):
                    return value[run], sizes[run], True
        raise CassetteError(f"{name} has {stored!r}, which no earlier call holds")

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > _limits.LIST_ITEMS:
            raise CassetteError(f"the requests hold over the limit of {_limits.LIST_ITEMS:,} items")
