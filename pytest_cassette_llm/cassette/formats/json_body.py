"""Store a JSON answer as a readable value, with the style that gives back its exact bytes.

The style is the spacing and the optional escapes that the server used. An answer that no style
reproduces is left to be stored as text.
"""

import itertools
import re
from typing import Any

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.formats.schema import ESCAPABLE, WIDEST_INDENT, Style
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.json_values import (
    NOT_JSON,
    TooDeep,
    decode_as_text,
    decode_verbatim,
    encode,
)

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

# A text of up to this many bytes is decoded in one go.
_SMALL = 4096
_SPACE = b" \t\r\n"
_ESCAPE = re.compile(rb"\\.")
_STRING = re.compile(rb'"[^"]*"')
_FIRST_INDENT = re.compile(rb"[\[{]\n( {1,%d})[^ ]" % WIDEST_INDENT)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_ALL_BUT_QUOTES_AND_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def value_of(exchange: Exchange) -> Any:
    """Return the value of an answer that is JSON, to be encoded again, or else `msgspec.UNSET`."""
    response = exchange.response
    is_labelled = media_type(response.headers.get("content-type", "")).endswith("json")
    if not is_labelled and not exchange.protocol:
        return msgspec.UNSET
    content = response.content
    try:
        text = decode_as_text(content)
        _checked_depth(content)
        return _outline(text)
    except (*NOT_JSON, CassetteError):
        return msgspec.UNSET


def children(text: msgspec.Raw) -> dict[str, msgspec.Raw] | list[msgspec.Raw] | None:
    """Return the texts of an object's fields or a list's items, without copying them."""
    opening = memoryview(text)[0]
    if opening == ord("{"):
        return _decode_fields(text)
    if opening == ord("["):
        return _decode_items(text)
    return None


def is_vector(text: msgspec.Raw) -> bool:
    """Return whether a text is a list that holds no string, no list and no object."""
    if memoryview(text)[0] != ord("["):
        return False
    # A list of other things shows that at once, which saves copying it.
    return _is_all_plain(bytes(memoryview(text)[1:_SMALL])) and _is_all_plain(bytes(text)[1:])


def _is_all_plain(items: bytes) -> bool:
    return b'"' not in items and b"[" not in items and b"{" not in items


def _outline(text: msgspec.Raw) -> Any:
    """Return the value of a text, in which floats and long vectors stay the text that they are."""
    if len(text) <= _SMALL:
        return decode_verbatim(text)
    if is_vector(text):
        return text
    inside = children(text)
    if isinstance(inside, dict):
        return {name: _outline(child) for name, child in inside.items()}
    if isinstance(inside, list):
        return [_outline(child) for child in inside]
    return decode_verbatim(text)


def style_of(content: bytes, value: Any) -> Style | None:
    """Return the style in which `value` is exactly `content`, if there is one."""
    compact = msgspec.json.format(encode(value), indent=-1)
    if compact == content:
        return Style()
    before = content[: len(content) - len(content.lstrip(_SPACE))]
    after = content[len(content.rstrip(_SPACE)) :]
    escaped = "".join(char for char in ESCAPABLE if _escape(char) in content)
    is_ascii = content.isascii() and not compact.isascii()
    indented = _FIRST_INDENT.match(content, len(before))
    indents = [len(indented[1])] if indented else [None, 0]
    for indent in indents:
        style = Style(indent, escaped, is_ascii, before.decode(), after.decode())
        if render(compact, style) == content:
            return style
    return None


def render(compact: bytes, style: Style) -> bytes:
    """Return the bytes of an answer, given its compact JSON text and its style."""
    depth = _checked_depth(compact)
    text = compact
    for character in set(style.escaped):
        escape = _escape(character)
        check_size(len(text) + text.count(character.encode()) * (len(escape) - 1), "an answer")
        text = text.replace(character.encode(), escape)
    if style.ascii:
        text = _BEYOND_ASCII.sub(_escaped_run, text.decode()).encode()
    if style.indent:
        _check_indented_size(text, depth * style.indent)
    if style.indent is not None:
        text = msgspec.json.format(text, indent=style.indent)
    if style.before or style.after:
        text = b"".join([style.before.encode(), text, style.after.encode()])
    return text


def _check_indented_size(text: bytes, widest_margin: int) -> None:
    """Refuse a text that indenting would blow up, before the memory is taken."""
    most_lines = text.count(b",") + 2 * (text.count(b"[") + text.count(b"{"))
    # Few lines are as deep as the deepest, so only half of this bound is held against the limit.
    check_size(most_lines * widest_margin // 2, "an answer's indentation")


def _escape(character: str) -> bytes:
    return b"\\/" if character == "/" else b"\\u%04x" % ord(character)


def _escaped_run(found: re.Match[str]) -> str:
    units = found[0].encode("utf-16-be").hex(" ", 2)
    return "\\u" + units.replace(" ", "\\u")


def _checked_depth(text: bytes) -> int:
    """Return how deep a valid JSON text is nested. Raise `TooDeep` if that is beyond the limit."""
    skeleton = _ESCAPE.sub(b"", text).translate(None, _ALL_BUT_QUOTES_AND_BRACKETS)
    brackets = _STRING.sub(b"", skeleton)
    depth = max(itertools.accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0)
    if depth > _limits.NESTING:
        raise TooDeep
    return depth
