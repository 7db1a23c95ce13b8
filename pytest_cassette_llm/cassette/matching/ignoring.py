"""Apply the user's rules to a body: leave out fields by path, and mask text by pattern."""

import re
from collections.abc import Iterable
from typing import Any

from pytest_cassette_llm.cassette.matching.rules import FieldPath
from pytest_cassette_llm.wire.json_values import map_strings
from pytest_cassette_llm.wire.parts import Part


def _children(value: Any, step: str | int) -> list[Any]:
    """Return the keys or indices of `value` that `step` names."""
    if isinstance(value, dict):
        if step == "*":
            return list(value)
        return [step] if step in value else []
    if isinstance(value, list | tuple):
        if step == "*":
            return list(range(len(value)))
        if isinstance(step, int) and -len(value) <= step < len(value):
            return [step % len(value)]
    return []


def without(value: Any, path: FieldPath) -> Any:
    """Return `value` less what `path` names. `value` is JSON data that may have parts in it.

    Whatever does not change is returned as the same object, so cached results for it still apply.
    """
    if isinstance(value, Part):
        inner = without(value.value, path)
        return value if inner is value.value else Part.adopt(inner)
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
    found = []
    for key in _children(value, path[0]):
        found += select(value[key], path[1:])
    return found


def masked(value: Any, patterns: Iterable[re.Pattern[str]]) -> Any:
    """Return a copy of `value` in which every match of `patterns` is the same fixed text."""

    def mask(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub("<ignored>", text)
        return text

    return map_strings(value, mask)
