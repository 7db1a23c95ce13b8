"""Lay JSON out for a diff, with one line for each small thing and for each vector of numbers."""

from typing import Any

import msgspec

from pytest_cassette_llm.wire.json_values import encode

_WIDTH = 100


class Lines(list[Any]):
    """A list with exactly one line for each item."""


def one_line(value: Any) -> msgspec.Raw:
    """Return the JSON text of `value` on one line, in a form that `lay_out` leaves as it is."""
    return msgspec.Raw(msgspec.json.format(encode(value), indent=0))


def lay_out(value: Any, indent: bytes = b"") -> bytes:
    """Return the JSON text of `value`, for a place that is indented by `indent`."""
    inner = indent + b"  "
    if not value or not isinstance(value, dict | list) or _fits_a_line(value, len(indent)):
        return bytes(one_line(value))
    if isinstance(value, dict):
        lines = [encode(key) + b": " + lay_out(item, inner) for key, item in value.items()]
    elif isinstance(value, Lines):
        lines = [bytes(one_line(item)) for item in value]
    else:
        lines = [lay_out(item, inner) for item in value]
    opening, closing = (b"{", b"}") if isinstance(value, dict) else (b"[", b"]")
    return b"%s\n%s%s\n%s%s" % (opening, inner, (b",\n" + inner).join(lines), indent, closing)


def _fits_a_line(value: dict[str, Any] | list[Any], indent: int) -> bool:
    if isinstance(value, list) and all(isinstance(n, int | float | msgspec.Raw) for n in value):
        return True
    return _is_flat(value) and indent + len(encode(value)) <= _WIDTH


def _is_flat(value: Any) -> bool:
    """Return whether `value` holds no list of things that need a line each.

    Messages, tools and frames come and go one by one, so their lists never share a line.
    """
    if isinstance(value, dict):
        return all(map(_is_flat, value.values()))
    if isinstance(value, list):
        return not isinstance(value, Lines) and not any(isinstance(v, dict | list) for v in value)
    return True
