"""Pack a stream's frames into templates, and fill those in again, byte for byte.

Most frames of a stream repeat the one before, but for a word and perhaps a counter. A template
lists what such a run of frames is made of, in order. A string in it is text that every frame has.
A list in it has one JSON value for each frame. A template without a list is one frame. Anthropic
pads each frame with some spaces, which are listed by their number.
"""

import base64
import contextlib
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._limits import PADDING_SPACES
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.formats import layout
from pytest_cassette_llm.cassette.formats.layout import Filled, Lines, one_line, present
from pytest_cassette_llm.cassette.formats.schema import (
    Padding,
    StoredFrames,
    TemplatePart,
    Verbatim,
)
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frame_runs import Run, runs_of
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import Object, encode, parse

_encode_lines = msgspec.json.Encoder().encode_lines

_SPACES = [b" " * width for width in range(PADDING_SPACES + 1)]

# Bedrock's InvokeModel wraps the model's own event in base64, which nobody could review.
OPENING, CLOSING = b'{"bytes":<base64>', b"</base64>"


def wrap(unwrapped: bytes) -> bytes:
    """Return a payload with the text between its marks in base64 again."""
    inner, closing, rest = unwrapped.removeprefix(OPENING).rpartition(CLOSING)
    if not closing or not unwrapped.startswith(OPENING):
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
        payloads = map(wrap, payloads)
    if entry.headers is None:
        return payloads
    headers = dict(entry.headers)
    return (eventstream.encode(headers, payload) for payload in payloads)


_SHORTEST_RUN = 3
# Text of up to this length stays on one line, so that an ordinary frame does.
_LONG = 500
_PLAIN_STRING = re.compile(r'"[^"\\\x00-\x1f]*"')
# Other tools round a longer integer when they save the file.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_WRAPPED = re.compile(rb'\{"bytes":"([A-Za-z0-9+/=]*)"')


class _Envelope(NamedTuple):
    """What lies around the text of a frame."""

    headers: tuple[tuple[str, str], ...] | None = None
    unwrapped: bool = False


_BARE = _Envelope()


def pack(chunks: Sequence[bytes], *, is_aws: bool) -> Lines:
    """Return the plain data to store for the frames of a stream."""
    stored = Lines()
    opened = map(_open_aws if is_aws else _open_text, chunks)
    for envelope, group in itertools.groupby(opened, key=operator.itemgetter(0)):
        contents = [content for _, content in group]
        if envelope is None:
            stored.extend({"base64": raw} for raw in contents)
        else:
            stored.extend(_stored(envelope, template) for template in _templates(contents))
    return stored


def _open_text(raw: bytes) -> tuple[_Envelope | None, Any]:
    """Return a frame's envelope and its text, or `None` and its bytes if it is not text."""
    try:
        return _BARE, raw.decode()
    except UnicodeError:
        return None, raw


def _open_aws(raw: bytes) -> tuple[_Envelope | None, Any]:
    """Do for an AWS message what `_open_text` does for a plain frame."""
    message = eventstream.decode(raw)
    if message:
        headers, payload = message
        unwrapped = _unwrap(payload)
        with contextlib.suppress(UnicodeError):
            text = (unwrapped or payload).decode()
            return _Envelope(tuple(headers.items()), bool(unwrapped)), text
    return None, raw


def _stored(envelope: _Envelope, template: Lines) -> str | Object:
    if envelope.headers is None and len(template) == 1 and isinstance(template[0], str):
        return template[0]
    stored: Object = {}
    if envelope.headers is not None:
        stored["headers"] = one_line(envelope.headers)
    return stored | present(unwrapped=envelope.unwrapped) | {"template": template}


def _templates(texts: list[str]) -> Iterator[Lines]:
    """Yield a template for each run of these frames, or for each frame of a short run."""
    start = 0
    for run in runs_of(texts):
        if run.length >= _SHORTEST_RUN and len(run.first) > 1:
            yield _template(run)
        else:
            yield from (Lines(_text_lines(text)) for text in texts[start : start + run.length])
        start += run.length


def _template(run: Run) -> Lines:
    places = list(run.columns)
    if not places:
        # Equal frames need a list all the same, since its length says how many there are.
        filled = [place for place in range(1, len(run.first), 2) if run.first[place].strip()]
        places = [max(filled, default=1)]
    opening, *later = run.texts_around(places)
    template = Lines(_text_lines(opening))
    for place, text in zip(places, later, strict=True):
        template += [_stored_column(run.column(place)), *_text_lines(text)]
    return template


def _text_lines(text: str) -> list[str]:
    if len(text) > _LONG:
        return layout.wrap(text)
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
            unwrapped = OPENING + inner + CLOSING + payload[wrapped.end() :]
            if wrap(unwrapped) == payload:
                return unwrapped
    return None
