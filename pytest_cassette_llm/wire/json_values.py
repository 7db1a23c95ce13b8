"""Decode JSON within the limits, and read or rewrite values whose shape can't be trusted."""

import re
from collections.abc import Callable, Container
from typing import Any

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError

Object = dict[str, Any]

encode = msgspec.json.Encoder().encode
encode_sorted = msgspec.json.Encoder(order="sorted").encode
decode = msgspec.json.Decoder().decode
decode_verbatim = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
"""Keeps each float as it was spelled, for a value that is only to be encoded again."""
decode_as_text = msgspec.json.Decoder(msgspec.Raw).decode
"""Only checks a text, and returns it without the spaces around it."""


def _whole_if_possible(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


_decode_whole = msgspec.json.Decoder(float_hook=_whole_if_possible).decode

NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


class TooDeep(CassetteError):
    """A document is nested deeper than the limit."""

    def __init__(self, what: str = "JSON") -> None:
        super().__init__(f"{what} is nested deeper than the limit of {_limits.NESTING} levels")


def check_depth(value: Any, above: int = 0) -> None:
    """Raise `TooDeep` for a value that recursive code could not walk.

    `above` is the number of outer levels that do not count towards the limit.
    """
    level = [value]
    for _ in range(above + _limits.NESTING + 1):
        parents = [node for node in level if isinstance(node, dict | list)]
        if not parents:
            return
        level = []
        for node in parents:
            level.extend(node.values() if isinstance(node, dict) else node)
    raise TooDeep


def decode_checked(data: bytes | msgspec.Raw, decoder: Callable[[Any], Any] = decode) -> Any:
    """Return the value of a JSON text. Raise `TooDeep` if it is nested beyond the limit."""
    value = decoder(data)
    # Each level takes two brackets, so a short text cannot be too deep.
    if len(data) > 2 * _limits.NESTING:
        check_depth(value)
    return value


def parse(data: bytes | str) -> Any:
    """Return the value of a JSON text, or `None` if it isn't one."""
    try:
        return decode(data)
    except NOT_JSON:
        return None


def is_valid(data: bytes | str) -> bool:
    """Return whether a text is JSON. Its values, which fill many times its size, are not built."""
    try:
        decode_as_text(data)
    except NOT_JSON:
        return False
    return True


def whole_numbers(value: Any) -> Any:
    """Return a copy of `value` in which `1.0` is `1`."""
    return _decode_whole(encode(value))


def at(value: Any, *path: str) -> Any:
    """Return the value under a path of field names, or `None` if any step is missing."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def objects(value: Any) -> list[Object]:
    """Return the JSON objects in a list, and nothing for any other value."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def one_or_many(value: Any) -> list[Object]:
    """Return the JSON objects in a value that is one object or a list of them."""
    return [value] if isinstance(value, dict) else objects(value)


def string(value: Any) -> str | None:
    """Return `value` if it is a string, or else `None`."""
    return value if isinstance(value, str) else None


def count(value: Any) -> int | None:
    """Return `value` as a token count, or `None` if it is not one. Cohere sends floats."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """Return a copy of `value` with `change` applied to each string. Field names stay."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: map_strings(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def without_fields(value: Any, names: re.Pattern[str], keep_whole: Container[str] = ()) -> Any:
    """Return `value` without the fields, at any depth, whose names match `names`.

    Nothing is removed from inside a field that `keep_whole` names.
    """
    if isinstance(value, list):
        return [without_fields(item, names, keep_whole) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if name in keep_whole:
            kept[name] = item
        elif not names.fullmatch(name):
            kept[name] = without_fields(item, names, keep_whole)
    return kept
