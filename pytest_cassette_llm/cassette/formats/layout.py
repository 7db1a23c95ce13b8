"""Lay JSON out for a diff, with one line for each small thing and for each vector of numbers."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pytest_cassette_llm.wire.json_values import Object, encode

_WIDTH = 100
_STEP = b"  "


class Lines(list[Any]):
    """A list whose items never share a line."""


class Filled(list[Any]):
    """A list whose items fill each line as words do, so that a stream's text can be read."""


class LaidOut(msgspec.Struct, frozen=True):
    """JSON text that has been laid out for its place already."""

    text: bytes


def present(**fields: object) -> Object:
    """Return the fields that have a value, since a file leaves out empty ones."""
    return {name: value for name, value in fields.items() if value}


def one_line(value: Any) -> msgspec.Raw:
    """Return the JSON text of `value` on one line, in a form that `lay_out` leaves as it is."""
    return msgspec.Raw(msgspec.json.format(encode(value), indent=0))


def lay_out(value: Any, depth: int = 0, end: bytes = b"") -> bytes:
    """Return the JSON text of `value` for a place that is `depth` levels deep, and then `end`."""
    pieces: list[bytes | msgspec.Raw] = []
    _write(pieces, value, _STEP * depth)
    return b"".join([*pieces, end])


def _write(pieces: list[bytes | msgspec.Raw], value: Any, indent: bytes) -> None:
    if isinstance(value, LaidOut):
        pieces.append(value.text)
    elif isinstance(value, Filled):
        pieces.append(b"[%s]" % (b",\n " + indent).join(_filled_lines(value)))
    elif not value or not isinstance(value, dict | list) or _fits_a_line(value, len(indent)):
        pieces.append(one_line(value))
    elif isinstance(value, list):
        _write_members(pieces, b"[]", [(b"", item) for item in value], indent)
    elif len(value) == 1 and isinstance(next(iter(value.values())), Lines):
        # An object that only names a list shares the list's first and last line.
        [(name, lines)] = value.items()
        pieces.append(b"{%s: " % encode(name))
        _write(pieces, lines, indent)
        pieces.append(b"}")
    else:
        members = [(encode(name) + b": ", item) for name, item in value.items()]
        _write_members(pieces, b"{}", members, indent)


def _write_members(
    pieces: list[bytes | msgspec.Raw],
    brackets: bytes,
    members: list[tuple[bytes, Any]],
    indent: bytes,
) -> None:
    inner = indent + _STEP
    before = brackets[:1]
    for label, item in members:
        pieces.append(b"%s\n%s%s" % (before, inner, label))
        _write(pieces, item, inner)
        before = b","
    pieces.append(b"\n" + indent + brackets[1:])


def _filled_lines(items: Filled) -> Iterator[bytes]:
    """Yield lines of items. A line ends when it is full, or where the text has a line break."""
    line: list[bytes] = []
    width = 0
    for text in map(encode, items):
        if line and (width + len(text) > _WIDTH or line[-1].endswith(b'\\n"')):
            yield b",".join(line)
            line, width = [], 0
        line.append(text)
        width += len(text) + 1
    yield b",".join(line)


def _fits_a_line(value: Object | list[Any], indent: int) -> bool:
    if type(value) is list and all(map(_is_number, value)):
        return True
    return _is_flat(value) and indent + len(encode(value)) <= _WIDTH


def _is_number(value: Any) -> bool:
    if isinstance(value, msgspec.Raw):
        return memoryview(value)[0] not in b'[{"'
    return isinstance(value, int | float)


def _is_flat(value: Any) -> bool:
    """Return whether `value` holds no list of things that need a line each.

    Messages, tools and frames come and go one by one, so their lists never share a line.
    """
    if isinstance(value, dict):
        return all(map(_is_flat, value.values()))
    if isinstance(value, list):
        return not isinstance(value, Lines) and not any(isinstance(v, dict | list) for v in value)
    return True
