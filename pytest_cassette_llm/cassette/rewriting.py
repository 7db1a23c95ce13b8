"""This module changes pieces of the text in a body, and leaves every other byte as it was.

Redaction and variables each supply a `Find`, which says what to replace in one plain string. This
module brings it every string: those of a JSON document, and of JSON held in one of them. In JSON
only strings are edited, so a value keeps its type and a document stays valid.

This module makes the edits of `text_edits` in a response's body, which may be a stream.

The text that a stream spells out over many frames is searched as a whole, and the stream keeps its
number of frames. The frames of a run are taken together, and a string that they share is searched
once.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frame_runs import Pieces, cut, runs_of
from pytest_cassette_llm.wire.frames import Frame, Framing, parse_frames, with_data
from pytest_cassette_llm.wire.json_values import is_valid


class Edit(NamedTuple):
    """The text from `start` to `end` is to be replaced with `new`."""

    start: int
    end: int
    new: str


FieldNames = tuple[str, ...]
"""These are the names of the fields around a string, outermost first. A field's name has none."""

ITEM = "[]"
"""This is the step of a path into a list."""

Find = Callable[[str, FieldNames], list[Edit]]
"""This returns the edits for one string, in order and without overlap."""

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
"""This is the pattern of a string in a valid JSON text."""

# What lies between tokens is part of the match, since a search crosses a long vector more slowly.
_TOKEN = re.compile(rf'[^"{{}}\[\]]*+(?:({_STRING})(\s*:)?|([{{}}\[\]])|\Z)')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.|.", re.DOTALL)
_OPENS_JSON = re.compile(r"\ufeff?\s*[{\[]")
_DEEPEST_JSON_IN_JSON = 8


def apply(text: str, edits: Sequence[Edit]) -> str:
    """Return `text` with the edits made."""
    if not edits:
        return text
    pieces, position = [], 0
    for start, end, new in edits:
        pieces += [text[position:start], new]
        position = end
    return "".join([*pieces, text[position:]])


def edits_in(text: str, find: Find, path: FieldNames = (), depth: int = 0) -> list[Edit]:
    """Return the edits for a text, or for each of its strings if it is a JSON document."""
    if depth > _DEEPEST_JSON_IN_JSON or not is_json(text):
        return find(text, path)
    # A field that is replaced whatever it holds, as a password is, is not looked into.
    if path and find("{}", path):
        return find(text, path)
    edits = []
    for token, inner_path in strings_of(text, path):
        found = edits_in(text_of(token[1]), find, inner_path, depth + 1)
        edits += as_spelled(token[1], found, token.start(1))
    return edits


def edit_text(text: str, find: Find, path: FieldNames = ()) -> str:
    """Return a text, which may be a JSON document, with all that `find` finds replaced."""
    return apply(text, edits_in(text, find, path))


def edit_value(value: Any, find: Find, path: FieldNames = ()) -> Any:
    """Return a copy of decoded JSON with all that `find` finds replaced."""
    if isinstance(value, str):
        return edit_text(value, find, path)
    if isinstance(value, list):
        return [edit_value(item, find, (*path, ITEM)) for item in value]
    if isinstance(value, dict):
        return {
            edit_text(name, find): edit_value(item, find, (*path, name))
            for name, item in value.items()
        }
    return value


def edit_bytes(content: bytes, find: Find) -> bytes:
    """Return bytes, which need not be text, with all that `find` finds replaced."""
    text = content.decode(errors="surrogateescape")
    edits = edits_in(text, find)
    return apply(text, edits).encode(errors="surrogateescape") if edits else content


def without_overlap(edits: Iterable[Edit]) -> list[Edit]:
    """Return edits in order. One that overlaps an earlier one becomes a part of that."""
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if merged and edit.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(edit.end, merged[-1].end))
        else:
            merged.append(edit)
    return merged


def is_json(text: str) -> bool:
    """Return whether a text is a JSON object or list."""
    return bool(_OPENS_JSON.match(text)) and is_valid(text.removeprefix("\ufeff"))


def strings_of(document: str, outer: FieldNames) -> Iterator[tuple[re.Match[str], FieldNames]]:
    """Yield every string of a valid JSON text with its path, field names too.

    The first group of each match is the string as it is spelled, with its quotes.
    """
    path = list(outer)
    for token in _TOKEN.finditer(document):
        quoted, colon, bracket = token.groups()
        if colon:
            path[-1] = text_of(quoted)
            yield token, ()
        elif quoted:
            yield token, tuple(path)
        elif bracket in ("{", "["):
            path.append(ITEM)  # In an object, each field's name takes this place in turn.
        elif bracket:
            path.pop()


def text_of(quoted: str) -> str:
    """Return the text that a JSON string spells."""
    text: str = json.loads(quoted) if "\\" in quoted else quoted[1:-1]
    return text


def as_spelled(quoted: str, edits: list[Edit], offset: int = 0) -> list[Edit]:
    """Return the edits of a string's text as edits of a document that spells it at `offset`."""
    if not edits:
        return edits
    widths = map(len, _CHARACTER.findall(quoted[1:-1]))
    offsets = list(itertools.accumulate(widths, initial=offset + 1))
    return [
        Edit(offsets[start], offsets[end], json.dumps(new, ensure_ascii=False)[1:-1])
        for start, end, new in edits
    ]


_DELTA_FIELDS = frozenset(
    "content text delta response arguments input partial_json thinking reasoning "  # noqa: SIM905
    "reasoning_content refusal transcript completion generation outputText tool_plan".split()
)
# These tell apart the choices, blocks and tool calls whose pieces one stream may interleave.
_POSITION = re.compile(r'"\w*[iI]ndex"\s*:\s*[1-9]\d*')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"(response\.[\w.]+)"')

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
    documents: dict[int, str] = {}
    for number, text in enumerate(data):
        if is_json(text):
            documents[number] = text + "\n"  # Padding is known by the line end after it.
        else:
            edited[number] = apply(text, find(text, ()))
    changed: dict[int, Pieces] = {}
    for (number, place), edits in _edits_of_strings(documents, find):
        if edits:
            if number not in changed:
                changed[number] = cut(documents[number])
            pieces = changed[number]
            pieces[place] = apply(pieces[place], as_spelled(pieces[place], edits))
    for number, pieces in changed.items():
        edited[number] = "".join(pieces).removesuffix("\n")
    return edited


def _edits_of_strings(documents: dict[int, str], find: Find) -> Iterator[tuple[_Place, list[Edit]]]:
    """Yield the place of each string that may have to change, with the edits of its text."""

    @functools.cache
    def edits_of(quoted: str, path: FieldNames) -> list[Edit]:
        return edits_in(text_of(quoted), find, path)

    deltas: dict[tuple[FieldNames, FieldNames], list[tuple[int, int, str]]] = {}
    unseen = iter(documents)
    for run in runs_of(documents.values(), _may_vary):
        numbers = list(itertools.islice(unseen, run.length))
        first = documents[numbers[0]]
        event, positions = _EVENT_TYPE.findall(first), tuple(_POSITION.findall(first))
        places = (place for place, piece in enumerate(run.first) if piece.startswith('"'))
        for place, (_, path) in zip(places, strings_of(first, ()), strict=True):
            if path and path[-1] in _DELTA_FIELDS:
                pieces = deltas.setdefault(((*event, *path), positions), [])
                pieces += zip(numbers, itertools.repeat(place), run.column(place))
            elif place in run.columns or edits_of(run.first[place], path):
                for number, quoted in zip(numbers, run.column(place), strict=True):
                    yield (number, place), edits_of(quoted, path)
    for (path, _), pieces in deltas.items():
        pieces.sort()
        texts = [text_of(quoted) for _, _, quoted in pieces]
        edits = edits_in("".join(texts), find, path)
        if edits:
            yield from zip((piece[:2] for piece in pieces), _shared_out(edits, texts), strict=True)


def _may_vary(pieces: Pieces, place: int) -> bool:
    """Return whether frames that differ here still have the same fields and continue one text."""
    if pieces[place + 1].lstrip().startswith(":"):
        return False  # It is the name of a field.
    name = pieces[place - 2] if place > 1 else ""
    return name != '"type"' and not name.endswith('ndex"')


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
    if data and data is frame.data:  # Nearly every frame stays as it is, which is quickly seen.
        before, found, after = frame.raw.partition(data.encode())
        if found and edit_the_rest(before) == before and edit_the_rest(after) == after:
            return frame.raw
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
