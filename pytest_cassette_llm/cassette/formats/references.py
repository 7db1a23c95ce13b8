"""A request stores only what it adds, and refers to an earlier call for the rest.

`"<same as call 1>"` stands for a top-level field, and `"<items 1-4 of call 2>"` for a run of items
in a top-level list. Both count from 1. Real text of that form is stored with one more `<`.
Formats 1 and 2 share these rules, so they must not change.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.wire.parts import Body, Field, Part, PartCache

_REFERENCE = re.compile(
    r"(?P<brackets><+)(?:same as|items (?P<first>\d{1,9})-(?P<last>\d{1,9}) of)"
    r" call (?P<call>\d{1,9})>"
)
# A value of up to this many bytes is easier to read in place than through a reference.
_WORTH_A_REFERENCE = 60

_Items = tuple[Part, ...]
_size_of_part: Callable[[Part], int] = operator.attrgetter("size")


def _match_reference(value: Any) -> re.Match[str] | None:
    return _REFERENCE.fullmatch(value) if type(value) is str else None


def _escaped(part: Part) -> Any:
    """Return the part's value, with one more `<` if it would be taken for a reference."""
    if _match_reference(part.value):
        return f"<{part.value}"
    return part.value


def _size(field: Field) -> int:
    if isinstance(field, Part):
        return field.size
    return sum(map(_size_of_part, field))


class Shortener:
    """Replaces what a request repeats with references. Give it the bodies of a file in order."""

    def __init__(self) -> None:
        # A large part is known by its text as it was sent. Here it must be known as it is stored.
        self._as_stored = PartCache(lambda _, part: Part.adopt(part.value))
        self._calls = 0
        self._first_with_field: dict[tuple[str, Field], int] = {}
        # For each item, this has the latest call with it, its index there, and that whole list.
        self._last_with_item: dict[tuple[str, Part], tuple[int, int, _Items]] = {}

    def shorten(self, body: Body) -> Any:
        """Return the plain data to store for the next call's body."""
        self._calls += 1
        if body.whole is not None:
            return body.value
        fields = self._as_stored.rewrite(body).fields
        return {name: self._field(name, field) for name, field in fields.items()}

    def _field(self, name: str, field: Field) -> Any:
        first = self._first_with_field.setdefault((name, field), self._calls)
        if first < self._calls and _size(field) > _WORTH_A_REFERENCE:
            return f"<same as call {first}>"
        if isinstance(field, Part):
            return _escaped(field)
        short = list(self._items(name, field))
        # Going backwards leaves the first place of an item that the list has twice.
        for index in reversed(range(len(field))):
            self._last_with_item[name, field[index]] = self._calls, index, field
        return short

    def _items(self, name: str, items: _Items) -> Iterator[Any]:
        index = 0
        while index < len(items):
            call, start, earlier = self._last_with_item.get((name, items[index]), (0, 0, ()))
            longest = min(len(items) - index, len(earlier) - start)
            run = 0
            while run < longest and items[index + run] is earlier[start + run]:
                run += 1
            if _size(items[index : index + run]) > _WORTH_A_REFERENCE:
                yield f"<items {start + 1}-{start + run} of call {call}>"
                index += run
            else:
                yield _escaped(items[index])
                index += 1


class Expander:
    """Replaces references with what they stand for. Give it the stored bodies of a file in order.

    References multiply, so a small file could stand for huge requests. Sizes are therefore
    checked against the limits as the bodies grow.
    """

    def __init__(self) -> None:
        self._calls: list[Mapping[str, Field]] = []
        self.item_count = 0

    def expand(self, stored: Any) -> Body:
        """Return the next call's body. It takes over `stored`, which must not be changed after."""
        if isinstance(stored, dict):
            body = Body({name: self._field(name, value) for name, value in stored.items()})
            check_size(sum(map(_size, body.fields.values())), "the request body")
        else:
            body = Body({}, Part.adopt(stored))
        self._calls.append(body.fields)
        return body

    def _field(self, name: str, stored: Any) -> Field:
        if not isinstance(stored, list):
            return self._counted(self._resolve(name, stored, in_list=False))
        items: list[Part] = []
        for item in stored:
            found = self._counted(self._resolve(name, item, in_list=True))
            if isinstance(found, Part):
                items.append(found)
            else:
                items += found
        return tuple(items)

    def _resolve(self, name: str, stored: Any, *, in_list: bool) -> Field:
        reference = _match_reference(stored)
        if reference is None:
            return Part.adopt(stored)
        if len(reference["brackets"]) > 1:
            return Part.adopt(stored[1:])

        call = int(reference["call"])
        earlier = self._calls[call - 1].get(name) if 1 <= call <= len(self._calls) else None
        is_run = reference["first"] is not None
        if earlier is not None and not is_run and not in_list:
            return earlier
        if isinstance(earlier, tuple) and is_run and in_list:
            first, last = int(reference["first"]), int(reference["last"])
            if 1 <= first <= last <= len(earlier):
                return earlier[first - 1 : last]
        raise CassetteError(f"{name} has {stored!r}, which no earlier call holds")

    def _counted(self, field: Field) -> Field:
        self.item_count += 1 if isinstance(field, Part) else len(field)
        check_item_count(self.item_count)
        return field


def check_item_count(count: int) -> None:
    """Raise `CassetteError` if the requests of a file hold more list items than the limit."""
    if count > _limits.LIST_ITEMS:
        raise CassetteError(f"the requests hold over the limit of {_limits.LIST_ITEMS:,} items")
