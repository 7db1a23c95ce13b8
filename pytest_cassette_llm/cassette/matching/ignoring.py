"""Apply the user's rules to a body: leave out fields by path, and mask text by pattern."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from pytest_cassette_llm.cassette.matching.rules import ANY_DEPTH, PRESETS, FieldPath, Step, Where
from pytest_cassette_llm.wire.json_values import encode, map_strings
from pytest_cassette_llm.wire.parts import Part


def _children(value: Any, step: Step) -> list[Any]:
    """Return the keys or indices of `value` that `step` names."""
    if isinstance(value, dict):
        if step == "*":
            return list(value)
        return [step] if step in value else []
    if isinstance(value, list | tuple):
        if step == "*":
            return list(range(len(value)))
        if isinstance(step, Where):
            return [index for index, item in enumerate(value) if _has(item, step)]
        if isinstance(step, int) and -len(value) <= step < len(value):
            return [step % len(value)]
    return []


def _has(item: Any, where: Where) -> bool:
    """Return whether an item has the wanted value. One that is no text is spelled as in JSON."""
    fields = item.value if isinstance(item, Part) else item
    if not isinstance(fields, dict) or where.field not in fields:
        return False
    value = fields[where.field]
    return where.value == (value if isinstance(value, str) else encode(value).decode())


# Each turn of an agent sends the same parts again, and `**` has to walk all of each.
@functools.lru_cache(maxsize=2048)
def _part_without(part: Part, path: FieldPath) -> Part:
    inner = without(part.value, path)
    return part if inner is part.value else Part.adopt(inner)


def without(value: Any, path: FieldPath) -> Any:
    """Return `value` less what `path` names. `value` is JSON data that may have parts in it.

    Whatever does not change is returned as the same object, so cached results for it still apply.
    """
    if isinstance(value, Part):
        return _part_without(value, path)
    if path[0] == ANY_DEPTH:
        return without(without(value, path[1:]), ("*", *path))
    keys = _children(value, path[0])
    if path[1:]:
        children = {key: without(value[key], path[1:]) for key in keys}
        keys = [key for key in keys if children[key] is not value[key]]
    if not keys:
        return value
    result: Any = dict(value) if isinstance(value, dict) else list(value)
    # Going backwards keeps the indices of a list valid while items are deleted.
    for key in reversed(keys):
        if path[1:]:
            result[key] = children[key]
        else:
            del result[key]
    return result


def select(value: Any, path: FieldPath) -> list[Any]:
    """Return every value that `path` names. `value` is JSON data that may have parts in it."""
    if not path:
        return [value]
    if isinstance(value, Part):
        value = value.value
    if path[0] == ANY_DEPTH:
        return select(value, path[1:]) + select(value, ("*", *path))
    found = []
    for key in _children(value, path[0]):
        found += select(value[key], path[1:])
    return found


def _stand_in_for(match: re.Match[str]) -> str:
    """White space is there on one side only, so the `whitespace` preset leaves no mark."""
    if match.re.pattern != PRESETS["whitespace"]:
        return "<ignored>"
    return "\n" if match["line_end"] else ""


def masked(value: Any, patterns: Iterable[re.Pattern[str]]) -> Any:
    """Return a copy of `value` in which every match of `patterns` is the same fixed text."""

    def mask(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub(_stand_in_for, text)
        return text

    return map_strings(value, mask)
