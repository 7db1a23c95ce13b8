"""This module changes pieces of the text in a body, and leaves every other byte as it was.

Redaction and variables each supply a `Find`, which says what to replace in one plain string. This
module brings it every string: those of a JSON document, and of JSON held in one of them. In JSON
only strings are edited, so a value keeps its type and a document stays valid.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pytest_cassette_llm.wire.json_values import is_valid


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


def edits_in(text: str, find: Find, path: Path = (), depth: int = 0) -> list[Edit]:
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


def strings_of(document: str, outer: Path) -> Iterator[tuple[re.Match[str], Path]]:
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
