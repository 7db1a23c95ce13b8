"""Fill in the templates that a stream is stored as, which gives its frames byte for byte.

Most frames of a stream repeat the one before, but for a word and perhaps a counter. A template
lists what such a run of frames is made of, in order. A string in it is text that every frame has.
A list in it has one JSON value for each frame. A template without a list is one frame. Anthropic
pads each frame with some spaces, which are listed by their number.
"""

import base64
import itertools
from collections.abc import Iterable, Iterator

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._limits import PADDING_SPACES
from pytest_cassette_llm.cassette.bodies import check_size
from pytest_cassette_llm.cassette.formats.v2_schema import (
    Padding,
    StoredFrames,
    TemplatePart,
    Verbatim,
)
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import encode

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
