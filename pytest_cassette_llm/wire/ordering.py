"""Put the lists whose order has no meaning into one order, so that it can't change a fingerprint.

There are two such lists. A JSON schema's `required` is a set, and is often built from one. Tool
results that stand next to each other are paired with their calls by id, and an agent that runs
its tools side by side sends them in the order in which they finished. A result without an id is
paired by its place, so it stays where it is.
"""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from pytest_cassette_llm.wire.json_values import Object, at, string
from pytest_cassette_llm.wire.parts import Body, Field, Part, PartCache

_T = TypeVar("_T")

# A message keeps its blocks in one of these fields.
_BLOCK_LISTS = ("content", "parts")
# In a schema, these keywords hold the user's data, and these hold schemas under the user's names.
_DATA_KEYWORDS = ("const", "default", "enum", "example", "examples")
_NAMING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")


class Ordering:
    """Orders request bodies. It looks inside each distinct part only once."""

    def __init__(self) -> None:
        self._ordered_parts = PartCache(lambda _, part: _ordered_part(part))
        self._result_ids = PartCache(lambda _, part: _message_result_id(part.value))

    def apply(self, body: Body) -> Body:
        """Return `body` with its required names sorted, and its adjacent results sorted by id."""
        body = self._ordered_parts.rewrite(body)
        if body.whole is not None:
            return body
        ids = self._result_ids.results(body)
        fields: dict[str, Field] = dict(body.fields)
        for name, field in body.fields.items():
            if isinstance(field, tuple):
                fields[name] = tuple(_sort_runs(field, ids[name]))
        return Body(fields)


def _ordered_part(part: Part) -> Part:
    value = _with_required_sorted(part.value, in_schema=False)
    for name in _BLOCK_LISTS:
        blocks = at(value, name)
        if isinstance(blocks, list):
            value[name] = _sort_runs(blocks, [_result_id(block) for block in blocks])
    return part if value == part.value else Part.adopt(value)


def _sort_runs(items: Sequence[_T], ids: Sequence[str | None]) -> list[_T]:
    """Return `items` with each run of those that have an id sorted by it. Equal ids keep order."""
    ordered = list(items)
    runs: list[list[int]] = []
    for index in itertools.compress(range(len(ids)), ids):
        if runs and runs[-1][-1] == index - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    for run in runs:
        if len(run) > 1:
            by_id = sorted(run, key=lambda index: ids[index] or "")
            ordered[run[0] : run[-1] + 1] = [items[index] for index in by_id]
    return ordered


def _message_result_id(message: Any) -> str | None:
    """Return the id of a message that is a tool result, or the first id of one made of results."""
    own_id = _result_id(message)
    if own_id:
        return own_id
    for name in _BLOCK_LISTS:
        blocks = at(message, name)
        if isinstance(blocks, list) and blocks and all(map(_result_id, blocks)):
            return _result_id(blocks[0])
    return None


def _result_id(item: Any) -> str | None:
    """Return the id of the call that a message or a block answers, if it is a tool result."""
    kind = string(at(item, "type")) or ""
    if at(item, "role") == "tool":  # OpenAI's chat, and the protocols that follow it
        return string(at(item, "tool_call_id"))
    if kind == "tool_result":  # Anthropic
        return string(at(item, "tool_use_id"))
    if kind.endswith("_call_output") or kind == "function_result":  # Responses, and Interactions
        return string(at(item, "call_id"))
    bedrock = at(item, "toolResult", "toolUseId")
    gemini = at(item, "functionResponse", "id") or at(item, "function_response", "id")
    return string(bedrock or gemini)


def _with_required_sorted(value: Any, *, in_schema: bool) -> Any:
    """Return a copy of `value` in which the `required` of each schema is sorted."""
    if isinstance(value, list):
        return [_with_required_sorted(item, in_schema=in_schema) for item in value]
    if not isinstance(value, dict):
        return value
    if in_schema or _is_object_schema(value):
        return {keyword: _schema_keyword(keyword, item) for keyword, item in value.items()}
    return {name: _with_required_sorted(item, in_schema=False) for name, item in value.items()}


def _is_object_schema(value: Object) -> bool:
    return value.get("type") in ("object", "OBJECT") or isinstance(value.get("properties"), dict)


def _schema_keyword(keyword: str, value: Any) -> Any:
    if keyword in _DATA_KEYWORDS:
        return value
    if keyword == "required" and isinstance(value, list):
        are_names = all(isinstance(name, str) for name in value)
        return sorted(value) if are_names else value
    if keyword in _NAMING_KEYWORDS and isinstance(value, dict):
        return {name: _with_required_sorted(item, in_schema=True) for name, item in value.items()}
    return _with_required_sorted(value, in_schema=True)
