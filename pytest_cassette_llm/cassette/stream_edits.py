"""This module makes the edits of `text_edits` in a response's body, which may be a stream.

The text that a stream spells out over many frames is searched as a whole, and the stream keeps its
number of frames. Most frames differ from others only in a value or two. So frames with the same
fields are taken together, and a string that they share is searched once.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_cassette_llm.cassette.text_edits import (
    STRING,
    Edit,
    Find,
    Path,
    apply,
    as_spelled,
    edit_bytes,
    edit_text,
    edits_in,
    is_json,
    strings_of,
    text_of,
)
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import Frame, Framing, parse_frames, with_data

_STRINGS = re.compile(f"({STRING})")
_DELTA_FIELDS = frozenset(
    "content text delta response arguments input partial_json thinking reasoning "  # noqa: SIM905
    "reasoning_content refusal transcript completion generation outputText tool_plan".split()
)
# These tell apart the choices, blocks and tool calls whose pieces one stream may interleave.
_POSITION = re.compile(r'"\w*[iI]ndex"\s*:\s*[1-9]\d*')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"(response\.[\w.]+)"')
# This finds the numbers of `_POSITION` without their names, which is many times as quick.
_INDEX = re.compile(r'ndex"\s*:\s*\d+')
_DIGITS = b"0123456789"

_Pieces = list[str]
"""This is a JSON document cut at its strings, which stand at the odd places with their quotes."""
_Place = tuple[int, int]
"""This is the number of a frame, and the place of a string among the frame's pieces."""


def edit_chunks(framing: Framing | None, chunks: Sequence[bytes], find: Find) -> tuple[bytes, ...]:
    """Return the chunks of a response's body with all that `find` finds replaced."""
    if framing is None:
        return tuple(edit_bytes(chunk, find) for chunk in chunks)
    frames = list(parse_frames(framing, chunks))
    edited = _edit_data([frame.data or "" for frame in frames], find)
    edit_the_rest = functools.cache(functools.partial(edit_bytes, find=find))
    return tuple(
        _aws_frame(frame, data, find)
        if framing == "aws" and frame.data is not None
        else _text_frame(framing, frame, data, edit_the_rest)
        for frame, data in zip(frames, edited, strict=True)
    )


def _edit_data(data: list[str], find: Find) -> list[str]:
    """Return the data of each frame of a stream, with all that `find` finds replaced."""
    edited = list(data)
    documents: dict[int, _Pieces] = {}
    for number, text in enumerate(data):
        if is_json(text):
            documents[number] = _STRINGS.split(text)
        else:
            edited[number] = apply(text, find(text, ()))
    for (number, place), edits in list(_edits_of_strings(data, documents, find)):
        pieces = documents[number]
        pieces[place] = apply(pieces[place], as_spelled(pieces[place], edits))
        edited[number] = "".join(pieces)
    return edited


def _edits_of_strings(
    data: list[str], documents: dict[int, _Pieces], find: Find
) -> Iterator[tuple[_Place, list[Edit]]]:
    """Yield the place of each string that is to change, with the edits of its text."""
    deltas: dict[tuple[Path, Path], list[_Place]] = {}
    for numbers in _with_the_same_fields(data, documents):
        first = data[numbers[0]]
        event, positions = _EVENT_TYPE.findall(first), tuple(_POSITION.findall(first))
        columns = list(zip(*(documents[number] for number in numbers), strict=True))
        for place, (_, path) in zip(itertools.count(1, 2), strings_of(first, ())):
            if path and path[-1] in _DELTA_FIELDS:
                places = deltas.setdefault(((*event, *path), positions), [])
                places += zip(numbers, itertools.repeat(place))
                continue
            distinct = dict.fromkeys(columns[place])
            found = {quoted: edits_in(text_of(quoted), find, path) for quoted in distinct}
            if any(found.values()):
                for number, quoted in zip(numbers, columns[place], strict=True):
                    yield (number, place), found[quoted]
    for (path, _), places in deltas.items():
        places.sort()
        texts = [text_of(documents[number][place]) for number, place in places]
        edits = edits_in("".join(texts), find, path)
        if edits:
            yield from zip(places, _shared_out(edits, texts), strict=True)


def _with_the_same_fields(data: list[str], documents: dict[int, _Pieces]) -> Iterable[list[int]]:
    """Group the numbers of the frames that differ only in values, and not in what they continue."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for number, pieces in documents.items():
        text = data[number]
        punctuation = '"'.join(pieces[::2]).encode().translate(None, _DIGITS)
        names = itertools.compress(pieces[1::2], _which_are_names(punctuation))
        key = (punctuation, *names, *_INDEX.findall(text), *_EVENT_TYPE.findall(text))
        groups.setdefault(key, []).append(number)
    return groups.values()


@functools.lru_cache(maxsize=64)
def _which_are_names(punctuation: bytes) -> list[bool]:
    """Return whether each string is a field's name, given a text with one quote for each string."""
    return [after.lstrip().startswith(b":") for after in punctuation.split(b'"')[1:]]


def _shared_out(edits: list[Edit], pieces: list[str]) -> Iterator[list[Edit]]:
    """Yield each piece's part of the edits of their joined text.

    The new text goes whole into the piece in which the old text began.
    """
    waiting = edits[::-1]
    end = 0
    for piece in pieces:
        start, end = end, end + len(piece)
        share = []
        while waiting and waiting[-1].start < end:
            edit = waiting.pop()
            share.append(Edit(edit.start - start, min(edit.end, end) - start, edit.new))
            if edit.end > end:
                waiting.append(Edit(end, edit.end, ""))
        yield share


def _aws_frame(frame: Frame, data: str, find: Find) -> bytes:
    """Return the bytes of an AWS message with this data, and with its headers edited."""
    raw = frame.raw if data == frame.data else with_data("aws", frame, data)
    headers, payload = eventstream.decode(raw) or ({}, b"")
    edited = {name: edit_text(value, find) for name, value in headers.items()}
    return raw if edited == headers else eventstream.encode(edited, payload)


def _text_frame(
    framing: Framing, frame: Frame, data: str, edit_the_rest: Callable[[bytes], bytes]
) -> bytes:
    """Return the bytes of a frame with this data, and with all that surrounds the data edited."""
    if frame.data is None:
        return edit_the_rest(frame.raw)
    # Data of several lines has a field name before each, so the lines are replaced one by one.
    pieces, rest = [], frame.raw
    for old, new in zip(frame.data.encode().split(b"\n"), data.encode().split(b"\n"), strict=False):
        field = rest.find(b"data:") + len(b"data:") if framing == "sse" else 0
        start = rest.find(old, field)
        if start == -1:  # The frame is not UTF-8.
            return edit_the_rest(frame.raw)
        pieces += [edit_the_rest(rest[:start]), new]
        rest = rest[start + len(old) :]
    return b"".join([*pieces, edit_the_rest(rest)])
