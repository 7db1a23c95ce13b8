"""Store the frames of a stream as templates, and fill those in again byte for byte.

Most frames of a stream repeat the one before, but for a word and perhaps a counter. A template
lists what such a run of frames is made of, in order. A string in it is text that every frame has.
A list in it has one JSON value for each frame. A template without a list is one frame. Anthropic
pads each frame with some spaces, which are listed by their number.
"""

import base64
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.formats import long_text
from pytest_cassette_llm.cassette.formats.layout import Filled, Lines, one_line, present
from pytest_cassette_llm.cassette.formats.v2_schema import (
    WIDEST_PADDING,
    Padding,
    StoredFrames,
    TemplatePart,
    Verbatim,
)
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import Object, encode, parse

_encode_lines = msgspec.json.Encoder().encode_lines

_SHORTEST_RUN = 3
# Text of up to this length stays on one line, so that an ordinary frame does.
_LONG = 500
_PLAIN_STRING = re.compile(r'"[^"\\\x00-\x1f]*"')
# Other tools round a longer integer when they save the file.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
# A string may lack its closing quote, so that no text makes the search start over.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_NUMBER = r"-?[0-9][-+.eE0-9]*+"
# Padding stands before or after the last brace. It is matched even where it is empty, so that
# frames with and without it have the same shape.
_PADDING = rf"(?=[ }}\r\n])(?<![ \r\n]) {{0,{WIDEST_PADDING}}}+(?=\}}? *+[\r\n]++\Z)"
_VALUE = re.compile(f"({_STRING}|{_NUMBER}|{_PADDING})")
_SPACES = [b" " * width for width in range(WIDEST_PADDING + 1)]

# Bedrock's InvokeModel wraps the model's own event in base64, which nobody could review.
_WRAPPED = re.compile(rb'\{"bytes":"([A-Za-z0-9+/=]*)"')
_OPENING, _CLOSING = b'{"bytes":<base64>', b"</base64>"


class _Shape(NamedTuple):
    """What the frames of a run have in common."""

    between_values: tuple[str, ...]
    headers: tuple[tuple[str, str], ...] | None
    unwrapped: bool


class _Frame(NamedTuple):
    """A frame taken apart. One that is not text has no shape."""

    raw: bytes
    shape: _Shape | None
    values: list[str]


def pack(chunks: Sequence[bytes], *, is_aws: bool) -> Lines:
    """Return the plain data to store for the frames of a stream."""
    stored = Lines()
    frames = [_take_apart(raw, is_aws=is_aws) for raw in chunks]
    for shape, group in itertools.groupby(frames, key=lambda frame: frame.shape):
        run = list(group)
        if shape is None:
            stored.extend({"base64": frame.raw} for frame in run)
        elif len(run) >= _SHORTEST_RUN and run[0].values:
            stored.append(_stored_run(shape, run))
        else:
            stored.extend(_stored_run(shape, [frame]) for frame in run)
    return stored


def _take_apart(raw: bytes, *, is_aws: bool) -> _Frame:
    headers, payload, unwrapped = None, raw, None
    if is_aws:
        message = eventstream.decode(raw)
        if message is None:
            return _Frame(raw, None, [])
        headers, payload = tuple(message[0].items()), message[1]
        unwrapped = _unwrap(payload)
    try:
        pieces = _VALUE.split((unwrapped or payload).decode())
    except UnicodeError:
        return _Frame(raw, None, [])
    # The name of a field is matched as a value is. It stays in the text while it does not vary.
    return _Frame(raw, _Shape(tuple(pieces[::2]), headers, bool(unwrapped)), pieces[1::2])


def _stored_run(shape: _Shape, run: list[_Frame]) -> str | Object:
    template = _template(shape, run)
    if shape.headers is None and len(template) == 1 and isinstance(template[0], str):
        return template[0]
    stored: Object = {}
    if shape.headers is not None:
        stored["headers"] = one_line(shape.headers)
    return stored | present(unwrapped=shape.unwrapped) | {"template": template}


def _template(shape: _Shape, run: list[_Frame]) -> Lines:
    columns = list(zip(*(frame.values for frame in run), strict=True))
    varies = [len(set(column)) > 1 for column in columns]
    if len(run) > 1 and not any(varies):
        # Equal frames need a list all the same, since its length says how many there are.
        filled = [index for index, column in enumerate(columns) if column[0].strip()]
        varies[max(filled, default=0)] = True
    template = Lines()
    text = [shape.between_values[0]]
    for column, is_listed, after in zip(columns, varies, shape.between_values[1:], strict=True):
        if is_listed:
            template.extend(_text_lines("".join(text)))
            template.append(_stored_column(column))
            text = [after]
        else:
            text += column[0], after
    template.extend(_text_lines("".join(text)))
    return template


def _text_lines(text: str) -> list[str]:
    if len(text) > _LONG:
        return long_text.wrap(text)
    return [text]


def _stored_column(spellings: Sequence[str]) -> Any:
    if any(spelling.strip(" ") for spelling in spellings):
        return Filled(map(_stored_value, spellings))
    return msgspec.Raw(encode(Padding([len(spelling) for spelling in spellings])))


def _stored_value(spelling: str) -> Any:
    """Return a value as itself if encoding it gives this spelling back, or else as its spelling."""
    if _PLAIN_STRING.fullmatch(spelling):
        return spelling[1:-1]
    if _PLAIN_INTEGER.fullmatch(spelling):
        return int(spelling)
    value = parse(spelling)
    if isinstance(value, str) and encode(value).decode() == spelling:
        return value
    return Verbatim(spelling)


def _unwrap(payload: bytes) -> bytes | None:
    """Return a payload with its base64 decoded in place, if it has any and that can be undone."""
    wrapped = _WRAPPED.match(payload)
    if wrapped:
        with contextlib.suppress(ValueError):
            inner = base64.b64decode(wrapped[1])
            unwrapped = _OPENING + inner + _CLOSING + payload[wrapped.end() :]
            if _wrap(unwrapped) == payload:
                return unwrapped
    return None


def _wrap(unwrapped: bytes) -> bytes:
    inner, closing, rest = unwrapped.removeprefix(_OPENING).rpartition(_CLOSING)
    if not closing or not unwrapped.startswith(_OPENING):
        raise CassetteError("an unwrapped frame lacks its <base64> or its </base64>")
    return b'{"bytes":"%s"%s' % (base64.b64encode(inner), rest)


def unpack(stored: Iterable[str | StoredFrames]) -> list[bytes]:
    """Return the bytes of each frame. Raise `CassetteError` if they are damaged or too large."""
    frames: list[bytes] = []
    filled_size = 0
    for entry in stored:
        if isinstance(entry, str):
            frames.append(entry.encode())
        elif entry.base64 is not None and entry.template is None:
            frames.append(entry.base64)
        elif entry.template is not None and entry.base64 is None:
            parts = list(_encoded_parts(entry.template))
            count = _frame_count(parts)
            # A short template can stand for a huge stream, so the size is checked beforehand.
            filled_size += _size(parts, count, entry.headers)
            check_size(filled_size, "a stream")
            frames.extend(_fill(entry, parts, count))
        else:
            raise CassetteError("a frame must have either a template or base64")
    check_frames(frames)
    return frames


_Part = bytes | list[bytes]


def _encoded_parts(template: list[TemplatePart]) -> Iterator[_Part]:
    for part in template:
        if isinstance(part, str):
            yield part.encode()
        elif isinstance(part, Padding):
            yield [_SPACES[width] for width in part.spaces]
        else:
            yield _spellings(part)


def _spellings(values: list[str | int | Verbatim]) -> list[bytes]:
    # Nearly every list has plain values only, and those are encoded in one go.
    lines = _encode_lines(values)
    if b'{"verbatim":' in lines:
        return list(map(_spelling, values))
    return lines.splitlines()


def _spelling(value: str | int | Verbatim) -> bytes:
    return value.verbatim.encode() if isinstance(value, Verbatim) else encode(value)


def _frame_count(parts: list[_Part]) -> int:
    counts = {len(part) for part in parts if isinstance(part, list)}
    if not parts or 0 in counts:
        raise CassetteError("a template, or a list in it, is empty")
    if len(counts) > 1:
        raise CassetteError(
            f"the lists of a template have {min(counts)} and {max(counts)} values, "
            "and each needs one for every frame"
        )
    return max(counts, default=1)


def _size(parts: list[_Part], count: int, headers: list[tuple[str, str]] | None) -> int:
    # An empty part counts as a byte, since it takes time for every frame too.
    shared = sum(len(part) or 1 for part in parts if isinstance(part, bytes))
    if headers is not None:
        shared += len(eventstream.encode(dict(headers), b""))
    listed = sum(sum(map(len, part)) for part in parts if isinstance(part, list))
    return shared * count + listed


def _fill(entry: StoredFrames, parts: list[_Part], count: int) -> Iterator[bytes]:
    columns = [itertools.repeat(part, count) if isinstance(part, bytes) else part for part in parts]
    payloads: Iterator[bytes] = map(b"".join, zip(*columns, strict=True))
    if entry.unwrapped:
        payloads = map(_wrap, payloads)
    if entry.headers is None:
        return payloads
    headers = dict(entry.headers)
    return (eventstream.encode(headers, payload) for payload in payloads)
