"""Lay JSON out for a diff: one line for each small thing and each vector, and long text in lines.

A long string becomes `{"<text>": [pieces]}`, so that an edited word is one short line of a diff.
It is those pieces joined with nothing between them. A real field of that name is stored with one
more `<`. A reader only joins, so the places at which a text is cut are no part of the format.
"""

import re
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.wire.json_values import Object, decode, encode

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


MARKER = "<text>"
_LONG = 160
_SHORTEST_LINE = 30
_LONGEST_LINE = 80

# A backslash and an `n` is the line break of JSON that is itself inside a string.
_LINE_END = re.compile(r"\n+|(?:\\n)+")
_SENTENCE_END = re.compile(r"[.!?](?<=[^\W\d]{2}.) +(?=[^\sa-z])|[\u3002\uff01\uff1f]")
_WORD = re.compile(r"[^ ,\u3001\uff0c]*+[ ,\u3001\uff0c]++")

_LIKE_THE_MARKER = re.compile(r"<+text>")
# These patterns search compact JSON text, in which no string can hold a bare quote.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_FOLDED = re.compile(rb'\{"<text>":\[((?:%s,?)*+)\]\}' % _STRING)
_MARKER_AS_NAME = re.compile(rb'[{,]"<text>":')
_ESCAPED_NAME = re.compile(rb'(?<=[{,]")<(?=<+text>":)')
_OPTIONAL_ESCAPE = re.compile(rb"\\\\|\\/|(?:\\u[0-9a-fA-F]{4})++")


def fold(value: Any) -> Any:
    """Return a copy of a JSON value in which each long string is a list of lines."""
    if isinstance(value, str):
        lines = wrap(value) if len(value) > _LONG else []
        return {MARKER: Lines(lines)} if len(lines) > 1 else value
    if isinstance(value, dict):
        return {_stored_name(name): fold(item) for name, item in value.items()}
    if isinstance(value, list):
        return [fold(item) for item in value]
    return value


def _stored_name(name: str) -> str:
    return f"<{name}" if _LIKE_THE_MARKER.fullmatch(name) else name


def unfold(stored: msgspec.Raw) -> bytes:
    """Return the compact JSON text of the value that was folded, however the file was saved.

    This works on the text, which keeps each number as it is spelled and builds no values.
    """
    text = msgspec.json.format(stored, indent=-1)
    if b"\\" in text:
        text = _OPTIONAL_ESCAPE.sub(_plainly_spelled, text)
    if b"<text>" not in text:
        return text
    text = _FOLDED.sub(_joined, text)
    if b"<text>" not in text:
        return text
    if _MARKER_AS_NAME.search(text):
        raise CassetteError(f'"{MARKER}" must be the only field of its object, and list strings')
    return _ESCAPED_NAME.sub(b"", text)


def _plainly_spelled(escape: re.Match[bytes]) -> bytes:
    return encode(decode(b'"%s"' % escape[0]))[1:-1]


def _joined(folded: re.Match[bytes]) -> bytes:
    return encode("".join(decode(b"[%s]" % folded[1])))


def wrap(text: str) -> list[str]:
    """Return a text in pieces: its lines, a long line's sentences, and a long sentence's parts."""
    pieces = []
    for line in _cut_after(_LINE_END, text):
        if len(line) <= _LONGEST_LINE:
            pieces.append(line)
            continue
        for sentence in _cut_after(_SENTENCE_END, line):
            pieces.extend(_wrap_sentence(sentence))
    return pieces


def _cut_after(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    start = 0
    for found in pattern.finditer(text):
        yield text[start : found.end()]
        start = found.end()
    if start < len(text):
        yield text[start:]


def _wrap_sentence(sentence: str) -> Iterator[str]:
    """Yield a sentence in short parts, each of which ends after the best word within reach.

    Filling each line would move every later cut when a word grows. A cut that is chosen by the
    word before it stays with that word.
    """
    start = 0
    while len(sentence) - start > _LONGEST_LINE:
        words = _words_within_reach(sentence, start)
        if not words:
            break
        end = min(words, key=_rank).end()
        yield sentence[start:end]
        start = end
    if start < len(sentence):
        yield sentence[start:]


def _words_within_reach(sentence: str, start: int) -> list[re.Match[str]]:
    """Return the words after which a line from `start` may end, or else the first beyond those."""
    words: list[re.Match[str]] = []
    word = _WORD.match(sentence, start)
    while word and (not words or word.end() - start <= _LONGEST_LINE):
        if word.end() - start >= _SHORTEST_LINE:
            words.append(word)
        word = _WORD.match(sentence, word.end())
    return words


def _rank(word: re.Match[str]) -> tuple[bool, int, int]:
    """Return a key that puts the end of a clause first, and other words in a fixed random order."""
    ends_a_clause = word[0].endswith((", ", "; ", ": "))
    return not ends_a_clause, zlib.crc32(word[0].encode()), -word.end()
