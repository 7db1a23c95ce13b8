"""This module changes pieces of the text in a body, and leaves every other byte as it was.

Redaction and variables each supply a `Find`, which says what to replace in one plain string. This
module brings it every string: those of a JSON document, of JSON held in one of them, and the text
that a stream spells out over many frames. In JSON only strings are edited, so a value keeps its
type and a document stays valid. A stream keeps its number of frames.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import Frame, Framing, parse_frames, with_data
from pytest_cassette_llm.wire.json_values import parse


class Edit(NamedTuple):
    """The text from `start` to `end` is to be replaced with `new`."""

    start: int
    end: int
    new: str


Path = tuple[str, ...]
"""These are the names of the fields around a string, outermost first. A field's name has none."""

ITEM = "[]"
"""This is the step of a path into a list."""

Find = Callable[[str, Path], list[Edit]]
"""This returns the edits for one string, in order and without overlap."""

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]', re.DOTALL)
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.|.", re.DOTALL)
_OPENS_JSON = re.compile(r"\ufeff?\s*[{\[]")
_DEEPEST_JSON_IN_JSON = 8
_DELTA_FIELDS = frozenset(
    "content text delta response arguments input partial_json thinking reasoning "  # noqa: SIM905
    "reasoning_content refusal transcript completion generation outputText tool_plan".split()
)
# These tell apart the choices, blocks and tool calls whose pieces one stream may interleave.
_POSITION = re.compile(r'"\w*[iI]ndex"\s*:\s*[1-9]\d*')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"(response\.[\w.]+)"')


class _Literal(NamedTuple):
    """One string of a JSON text. `start` and `spelled` leave out its quotes."""

    start: int
    spelled: str
    text: str
    path: Path


def apply(text: str, edits: Sequence[Edit]) -> str:
    """Return `text` with the edits made."""
    if not edits:
        return text
    pieces, position = [], 0
    for start, end, new in edits:
        pieces += [text[position:start], new]
        position = end
    return "".join([*pieces, text[position:]])


def edits_in(text: str, find: Find, path: Path = (), depth: int = 0) -> list[Edit]:
    """Return the edits for a text, or for each of its strings if it is a JSON document."""
    if depth > _DEEPEST_JSON_IN_JSON or not _is_json(text):
        return find(text, path)
    # A field that is replaced whatever it holds, as a password is, is not looked into.
    if path and find("{}", path):
        return find(text, path)
    edits = []
    for literal in _literals(text, path):
        edits += _as_spelled(literal, edits_in(literal.text, find, literal.path, depth + 1))
    return edits


def edit_text(text: str, find: Find, path: Path = ()) -> str:
    """Return a text, which may be a JSON document, with all that `find` finds replaced."""
    return apply(text, edits_in(text, find, path))


def edit_value(value: Any, find: Find, path: Path = ()) -> Any:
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


def edit_chunks(framing: Framing | None, chunks: Sequence[bytes], find: Find) -> tuple[bytes, ...]:
    """Return the chunks of a response's body with all that `find` finds replaced."""
    if framing is None:
        return tuple(_edit_bytes(chunk, find) for chunk in chunks)
    frames = list(parse_frames(framing, chunks))
    edits: list[list[Edit]] = [[] for _ in frames]
    runs: dict[tuple[Path, Path], list[tuple[int, _Literal]]] = {}
    for number, frame in enumerate(frames):
        data = frame.data or ""
        if not _is_json(data):
            edits[number] = find(data, ())
            continue
        for literal in _literals(data, ()):
            if literal.path and literal.path[-1] in _DELTA_FIELDS:
                path = (*_EVENT_TYPE.findall(data), *literal.path)
                runs.setdefault((path, tuple(_POSITION.findall(data))), []).append(
                    (number, literal)
                )
            else:
                edits[number] += _as_spelled(literal, edits_in(literal.text, find, literal.path))
    for (path, _), run in runs.items():
        pieces = [literal.text for _, literal in run]
        shares = _shared_out(edits_in("".join(pieces), find, path), pieces)
        for (number, literal), share in zip(run, shares, strict=True):
            edits[number] += _as_spelled(literal, share)
    return tuple(
        _edit_frame(framing, frame, sorted(own), find)
        for frame, own in zip(frames, edits, strict=True)
    )


def without_overlap(edits: Iterable[Edit]) -> list[Edit]:
    """Return edits in order. One that overlaps an earlier one becomes a part of that."""
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if merged and edit.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(edit.end, merged[-1].end))
        else:
            merged.append(edit)
    return merged


def _is_json(text: str) -> bool:
    return bool(_OPENS_JSON.match(text)) and parse(text.removeprefix("\ufeff")) is not None


def _literals(document: str, outer: Path) -> Iterator[_Literal]:
    """Yield every string of a valid JSON text, field names too."""
    path = list(outer)
    for token in _TOKEN.finditer(document):
        quoted, colon = token.groups()
        if quoted is None:
            if token[0] in "{[":
                path.append(ITEM)  # In an object, each field's name takes this place in turn.
            else:
                path.pop()
            continue
        spelled = quoted[1:-1]
        text = json.loads(quoted) if "\\" in spelled else spelled
        if colon:
            path[-1] = text
        yield _Literal(token.start() + 1, spelled, text, () if colon else tuple(path))


def _as_spelled(literal: _Literal, edits: list[Edit]) -> list[Edit]:
    """Return the edits of a string's text as edits of the document, in which it is escaped."""
    if not edits:
        return edits
    widths = map(len, _CHARACTER.findall(literal.spelled))
    offsets = list(itertools.accumulate(widths, initial=literal.start))
    return [
        Edit(offsets[start], offsets[end], json.dumps(new, ensure_ascii=False)[1:-1])
        for start, end, new in edits
    ]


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


def _edit_bytes(content: bytes, find: Find) -> bytes:
    text = content.decode(errors="surrogateescape")
    edits = edits_in(text, find)
    return apply(text, edits).encode(errors="surrogateescape") if edits else content


def _edit_frame(framing: Framing, frame: Frame, edits: list[Edit], find: Find) -> bytes:
    """Return a frame's bytes with the edits of its data made, and the rest of it searched."""
    if frame.data is None:
        return _edit_bytes(frame.raw, find)
    data = apply(frame.data, edits)
    if framing == "aws":
        raw = with_data(framing, frame, data) if edits else frame.raw
        headers, payload = eventstream.decode(raw) or ({}, b"")
        edited = {name: edit_text(value, find) for name, value in headers.items()}
        return raw if edited == headers else eventstream.encode(edited, payload)
    # Data of several lines has a field name before each, so the lines are replaced one by one.
    pieces, rest = [], frame.raw
    for old, new in zip(frame.data.split("\n"), data.split("\n"), strict=False):
        field = rest.find(b"data:") + len(b"data:") if framing == "sse" else 0
        start = rest.find(old.encode(), field)
        if start == -1:  # The frame is not UTF-8.
            return _edit_bytes(frame.raw, find)
        pieces += [_edit_bytes(rest[:start], find), new.encode()]
        rest = rest[start + len(old.encode()) :]
    return b"".join([*pieces, _edit_bytes(rest, find)])
