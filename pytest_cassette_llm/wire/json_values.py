"""JSON: decoding within the limits, and reading values whose shape can't be trusted."""

from collections.abc import Callable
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
_decode_whole = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
).decode

NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


class TooDeep(CassetteError):
    def __init__(self, what: str = "JSON") -> None:
        super().__init__(f"{what} is nested deeper than the limit of {_limits.NESTING} levels")


def check_depth(value: Any, above: int = 0) -> None:
    """Refuse a value that the recursive code elsewhere could not walk."""
    level = [value]
    for _ in range(above + _limits.NESTING + 1):
        parents = [node for node in level if isinstance(node, dict | list)]
        if not parents:
            return
        level = [
            child for node in parents for child in (node.values() if type(node) is dict else node)
        ]
    raise TooDeep


def decode_checked(data: bytes | msgspec.Raw, decoder: Callable[[Any], Any] = decode) -> Any:
    value = decoder(data)
    if len(data) > 2 * _limits.NESTING:
        check_depth(value)
    return value


def parse(data: bytes | str) -> Any:
    """The value of a JSON text, or `None` if it isn't one."""
    try:
        return decode(data)
    except NOT_JSON:
        return None


def whole_numbers(value: Any) -> Any:
    """A copy in which `1.0` is `1`."""
    return _decode_whole(encode(value))


def at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def one_or_many(value: Any) -> list[Object]:
    return [value] if isinstance(value, dict) else objects(value)


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def count(value: Any) -> int | None:
    """A token count. Cohere's are floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None
