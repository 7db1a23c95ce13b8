"""The one walk over a call's text. Secrets and variables are finders that it is given.

A `Find` says what to replace in one plain string. `Rewriter` brings it every string of an exchange:
those of the URL, the headers and the bodies, of JSON held in a string, and of text behind backslash
escapes. Every other byte stays as it was. In JSON only strings are edited, so a value keeps its
type and a document stays valid.

A model spells its text out in pieces, in the frames of a stream and in logprobs. Such a text is
searched as a whole, and the new text goes into the piece in which the old one began, so a stream
keeps its number of frames. A stream is recognised by its bytes, whatever its content type says.
"""

import abc
import contextlib
import functools
import itertools
import json
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlsplit

import msgspec

from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frame_runs import Pieces, cut, runs_of
from pytest_cassette_llm.wire.frames import Frame, Framing, parse_frames, split, with_data
from pytest_cassette_llm.wire.json_values import Object, encode, is_valid, objects, parse
from pytest_cassette_llm.wire.parts import Body, Part, PartCache


class Edit(msgspec.Struct, frozen=True, order=True, gc=False):
    """The text from `start` to `end` is to be replaced with `new`."""

    start: int
    end: int
    new: str

    def moved(self, distance: int) -> "Edit":
        return Edit(self.start + distance, self.end + distance, self.new)


FieldNames = tuple[str, ...]
"""The names of the fields around a string, outermost first. A field's own name has none.

Some data names a value by a string beside it, and then that string is a step too. So the value of
`{"name": "PORT", "value": "80"}` is at `(LABEL, "PORT", "value")`, whichever field comes first, and
the second item of `["-p", "80"]` is at `(ITEM, "-p", NEXT)` as well as at `(ITEM,)`.
"""

ITEM = "[]"
LABEL = "[label]"
NEXT = "[+1]"
URL_PATH = "[path]"
QUERY = "[query]"
HEADER = "[header]"

Find = Callable[[str, FieldNames], list[Edit]]
"""Returns the edits for one string, in order and without overlap."""

FindCutShort = Callable[[str], Edit | None]
"""Returns the edit for a value of which the end of a text holds only the start."""


class BulkFind(abc.ABC):
    """A `Find` that finds the same in strings whether they are apart or joined by line ends.

    Most documents hold nothing to find, and one search of all their strings shows that.
    """

    shortest: int
    """Nothing is found in a shorter string, unless a name on its path says so."""

    @abc.abstractmethod
    def __call__(self, text: str, path: FieldNames) -> list[Edit]: ...

    @abc.abstractmethod
    def names_among(self, strings: Sequence[str]) -> set[str]:
        """Return those of `strings` that change what is found, if they are on a string's path."""


def _nothing(text: str) -> None:
    return None


class Rewriter:
    """Replaces all that `find` finds. A message that many requests repeat is searched once."""

    def __init__(self, find: Find, find_cut_short: FindCutShort = _nothing) -> None:
        self._find = find
        self._find_cut_short = find_cut_short
        self._parts = PartCache(self._part)

    def exchange(self, exchange: Exchange) -> Exchange:
        request, response = self.request(exchange.request), self.response(exchange.response)
        return replace(exchange, request=request, response=response)

    def request(self, request: Request) -> Request:
        # The body comes first, since a finder may learn from it what to look for in the URL.
        body = self.body(request.parts)
        headers = request.counted_headers and self._headers(request.counted_headers)
        url = edit_url(request.url, self._find)
        return replace(request, url=url, parts=body, counted_headers=headers)

    def body(self, body: Body) -> Body:
        edited = self._parts.rewrite(body)
        fields = {edit_text(name, self._find): field for name, field in edited.fields.items()}
        return Body(fields, edited.whole)

    def response(self, response: Response) -> Response:
        chunks = self._chunks(response)
        failure = response.failure
        if failure:
            failure = Failure(failure.type, edit_text(failure.message, self._find))
        headers = self._headers(response.headers)
        return replace(response, headers=headers, chunks=chunks, failure=failure)

    def _part(self, name: str, part: Part) -> Part:
        path = (name,) if name else ()
        is_nested = isinstance(part.value, dict | list) and part.size < _LARGEST_COPIED
        if is_nested and _holds_nothing(encode(part.value).decode(), self._find, path):
            return part
        edited = edit_value(part.value, self._find, path)
        return part if edited == part.value else Part.adopt(edited)

    def _headers(self, headers: dict[str, str]) -> dict[str, str]:
        edited = dict(headers)
        for name in sorted(headers.keys() - {"content-type", "content-length"}):
            edited[name] = edit_text(headers[name], self._find, (HEADER, name))
        return edited

    def _chunks(self, response: Response) -> tuple[bytes, ...]:
        declared, chunks = response.framing, response.chunks
        is_broken_off = response.cut or response.failure
        is_unfinished = is_broken_off or any(map(_OUT_OF_TOKENS.search, chunks[-4:]))
        stream = _Stream(self._find, self._find_cut_short if is_unfinished else _nothing)
        if declared in ("socket", "aws"):
            return stream.edit_frames(declared, chunks)
        start = b"".join(chunks[:_FIRST_CHUNKS])
        framing = None if _OPENS_VALUES.match(start) else _framing_by_bytes(start) or declared
        if framing is None and declared is None:
            return tuple(map(stream.edit_body, chunks))
        if framing and framing == declared:
            return stream.edit_frames(framing, chunks)
        content = response.content
        if framing:
            edited = b"".join(stream.edit_frames(framing, split(framing, content)))
        else:
            edited = stream.edit_body(content)
        return chunks if edited == content else tuple(split(declared, edited))


# Text

_ESCAPE = re.compile(r'(\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|["\\/bfnrt]))')
_HIDING_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["/nrt])')
_SHORT_ESCAPES = {f"\\{sign}": json.loads(f'"\\{sign}"') for sign in '"/bfnrt'}
_DEEPEST_ESCAPES = 2


def apply(text: str, edits: Sequence[Edit]) -> str:
    """Return `text` with the edits made."""
    if not edits:
        return text
    pieces: list[str] = []
    position = 0
    for edit in edits:
        pieces += text[position : edit.start], edit.new
        position = edit.end
    return "".join([*pieces, text[position:]])


def without_overlap(edits: list[Edit]) -> list[Edit]:
    """Return edits in order. One that overlaps an earlier one becomes a part of that."""
    if all(left.end <= right.start for left, right in itertools.pairwise(edits)):
        return edits
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not merged or edit.start >= merged[-1].end:
            merged.append(edit)
        elif edit.end > merged[-1].end:
            merged[-1] = Edit(merged[-1].start, edit.end, merged[-1].new)
    return merged


def edit_plain_text(text: str, find: Find) -> str:
    """Return a text with all that `find` finds replaced. It is not read as a JSON document."""
    return apply(text, _edits_in_plain_text(text, find, ()))


def edit_url(url: str, find: Find) -> str:
    """Return a URL with all that `find` finds in its path and in its query's values replaced."""

    def edit(text: str, decoded: str, path: FieldNames, safe: str) -> str:
        edited = edit_text(decoded, find, path)
        return text if edited == decoded else quote(edited, safe=safe)

    parts = urlsplit(url)
    path = edit(parts.path, unquote(parts.path), (URL_PATH,), safe="<>:/")
    query = "&".join(
        name + sign + edit(value, unquote_plus(value), (QUERY, name), safe="<>:")
        for name, sign, value in (pair.partition("=") for pair in parts.query.split("&"))
    )
    if (path, query) == (parts.path, parts.query):
        return url
    return parts._replace(path=path, query=query).geturl()


def _edits_in_plain_text(text: str, find: Find, path: FieldNames, depth: int = 0) -> list[Edit]:
    """Search a text as it is, and then as it reads without the escapes of any JSON inside it."""
    edits = find(text, path)
    if depth == _DEEPEST_ESCAPES or "\\" not in text or not _HIDING_ESCAPE.search(text):
        return edits
    # Only the lines with an escape read differently.
    lines = text.split("\n")
    escaped_lines = [line if "\\" in line else "" for line in lines]
    escaped = "\n".join(escaped_lines)
    hidden = _edits_in_plain_text(_without_escapes(escaped), find, path, depth + 1)
    if not hidden:
        return edits
    starts, escaped_starts = (
        list(itertools.accumulate((len(line) + 1 for line in these), initial=0))
        for these in (lines, escaped_lines)
    )
    for edit in _as_escaped(escaped, hidden):
        line = bisect_left(escaped_starts, edit.start + 1) - 1
        if edit.end < escaped_starts[line + 1]:
            edits.append(edit.moved(starts[line] - escaped_starts[line]))
    return without_overlap(edits)


def _with_the_others(edits: list[Edit], others: list[Edit]) -> list[Edit]:
    """Return `edits`, and those of `others` that overlap none of them."""
    if not (edits and others):
        return edits or others
    starts = [edit.start for edit in edits]

    def is_free(other: Edit) -> bool:
        before = bisect_left(starts, other.end)
        return not before or edits[before - 1].end <= other.start

    return sorted([*edits, *filter(is_free, others)])


def _without_escapes(text: str) -> str:
    """Return a text with one character for each escape of JSON."""
    # An escaped backslash begins no escape, so it is set aside as a code that is no character.
    text = text.replace("\\\\", "\uffff")
    for escape, character in _SHORT_ESCAPES.items():
        text = text.replace(escape, character)
    pieces = _ESCAPE.split(text)
    pieces[1::2] = map(_unescaped, pieces[1::2])
    return "".join(pieces).replace("\uffff", "\\")


@functools.lru_cache(maxsize=1024)
def _unescaped(escape: str) -> str:
    try:
        return text_of(f'"{escape}"')
    except ValueError:
        return "\ufffd"


def _as_escaped(escaped: str, edits: list[Edit], offset: int = 0) -> list[Edit]:
    """Return the edits of a text as edits of a document that has it, escaped, at `offset`."""
    if not edits:
        return edits
    if "\\" not in escaped:
        return [Edit(edit.start + offset, edit.end + offset, _escaped(edit.new)) for edit in edits]
    pieces = _ESCAPE.split(escaped)
    # Where each escape ends in the plain text, and how much longer the escaped text is by then.
    ends = list(itertools.accumulate(len(plain) + 1 for plain in pieces[:-1:2]))
    extra = list(itertools.accumulate((len(escape) - 1 for escape in pieces[1::2]), initial=offset))
    return [
        Edit(
            edit.start + extra[bisect_left(ends, edit.start + 1)],
            edit.end + extra[bisect_left(ends, edit.end + 1)],
            _escaped(edit.new),
        )
        for edit in edits
    ]


@functools.lru_cache(maxsize=64)
def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


# JSON

_CONTENT = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_STRING = f'"{_CONTENT}"'
# What lies between tokens is part of the match, since a search crosses a long vector more slowly.
_TOKEN = re.compile(rf'[^"{{}}\[\]]*+(?:({_STRING})(\s*:)?|([{{}}\[\]])|\Z)')
_FLAT = rf'[^"{{}}\[\]]++|{_STRING}'
_NESTED = functools.reduce(lambda inner, _: rf"[{{\[](?:{_FLAT}|{inner})*+[}}\]]", range(3), "(?!)")
_ITEMS = rf"(?:\s*+,\s*+(?:{_STRING}|{_NESTED}))++"  # Further items of a list.
_OPENS_JSON = re.compile(r"\ufeff?\s*[{\[]")
_STRINGS = re.compile(f'"({_CONTENT})"')
_decode = json.JSONDecoder().raw_decode
_APART = "\n\0\n"
_HOLDS_JSON = re.compile(_APART + r'\ufeff?\s*+(?:\{|\[\s*+[{\["])')
_LONGEST_IN_BULK = 2_000
_SHORTEST_SKIPPED = 200
_LARGEST_COPIED = 2_000
_DEEPEST_JSON_IN_JSON = 8
_ANY_DOCUMENT = '{"":""}'
_LABEL_FIELDS = ("name", "Name", "key", "Key")
_VALUE_FIELDS = ("value", "Value")
_LABEL_FIELD = r'"[^"\\]{0,64}(?:[nN]ame|[kK]ey)"\s*+:\s*+(?=")'
_UP_TO_A_LABEL = rf"(?:(?!{_LABEL_FIELD})(?:{_FLAT}|{_NESTED}))*+{_LABEL_FIELD}({_STRING})"
_LONGEST_LABEL = 64
_SHORTEST_LABELLED = 8


def edit_text(text: str, find: Find, path: FieldNames = ()) -> str:
    """Return a text, which may be a JSON document, with all that `find` finds replaced."""
    return apply(text, _edits_in(text, find, path))


def edit_value(value: Any, find: Find, path: FieldNames = ()) -> Any:
    """Return a copy of decoded JSON with all that `find` finds replaced."""
    if isinstance(value, str):
        return edit_text(value, find, path)
    if isinstance(value, list):
        inner = (*path, ITEM)
        return [
            edit_text(item, _after(previous, item, find), inner)
            if isinstance(item, str)
            else edit_value(item, find, inner)
            for previous, item in itertools.pairwise([None, *value])
        ]
    if not isinstance(value, dict):
        return value
    edited, label = {}, None
    for name, item in value.items():
        if label is None and name.endswith(_VALUE_FIELDS):
            label = _first_label(value)
        inner = _path_of_field(path, label, name)
        edited[edit_text(name, find)] = edit_value(item, find, inner)
        if isinstance(item, str) and name.endswith(_LABEL_FIELDS):
            label = item[-_LONGEST_LABEL:]
    return edited


def is_json(text: str) -> bool:
    """Return whether a text is a JSON object or list."""
    return bool(_OPENS_JSON.match(text)) and is_valid(text.removeprefix("\ufeff"))


def text_of(quoted: str) -> str:
    """Return the text that a JSON string spells."""
    text: str = json.loads(quoted) if "\\" in quoted else quoted[1:-1]
    return text


def _path_of_field(parent: FieldNames, label: str | None, name: str) -> FieldNames:
    if label and name.endswith(_VALUE_FIELDS):
        return *parent, LABEL, label, name
    return *parent, name


def _first_label(fields: dict[str, Any]) -> str:
    labels = (item for name, item in fields.items() if name.endswith(_LABEL_FIELDS))
    return next((item[-_LONGEST_LABEL:] for item in labels if isinstance(item, str)), "")


def _next_label(document: str, position: int) -> str:
    """Return the label among the rest of an object's fields, or "" if there is none."""
    match = re.compile(_UP_TO_A_LABEL).match(document, position)
    return text_of(match[1])[-_LONGEST_LABEL:] if match else ""


def _after(previous: object, item: str, find: Find) -> Find:
    """Return the finder for an item of a list, which the item before it may name."""
    if not isinstance(previous, str) or len(previous) > _LONGEST_LABEL:
        return find
    if len(item) < _SHORTEST_LABELLED or not previous.lstrip("-")[:1].isalpha():
        return find
    return lambda text, path: find(text, path) or find(text, (*path, previous, NEXT))


def _edits_in(text: str, find: Find, path: FieldNames = (), depth: int = 0) -> list[Edit]:
    """Return the edits for a text, or for each of its strings if it is a JSON document."""
    if depth > _DEEPEST_JSON_IN_JSON or not is_json(text):
        return _edits_in_plain_text(text, find, path)
    # A field that is replaced whatever it holds, as a password is, is not looked into.
    if path and (whole := find(_ANY_DOCUMENT, path)):
        return [Edit(0, len(text), whole[0].new)]
    suspects = _suspects(text, find, path)
    if suspects and not any(suspects):
        return []
    edits = []
    searched: dict[tuple[str, FieldNames, str | None], list[Edit]] = {}
    for token, inner_path, previous in _strings_of(text, path, suspects):
        quoted = token[1]
        if (
            suspects
            and quoted not in suspects.spellings
            and previous not in suspects.spellings
            and suspects.names.isdisjoint(inner_path)
        ):
            continue
        found = searched.get((quoted, inner_path, previous))
        if found is None:
            inner = text_of(quoted)
            finder = _after(text_of(previous), inner, find) if previous else find
            found = _as_escaped(quoted[1:-1], _edits_in(inner, finder, inner_path, depth + 1), 1)
            searched[quoted, inner_path, previous] = found
        if found:
            at = token.start(1)
            edits += [edit.moved(at) for edit in found]
    return edits


class _Suspects(NamedTuple):
    """What has to be looked at in a JSON text. All are empty if it holds nothing to find."""

    spellings: set[str]  # Strings as they are spelled, with their quotes.
    names: set[str]  # Any string below one of these counts too.
    starts: list[int]  # Where the spellings stand, in order.


def _holds_nothing(document: str, find: Find, path: FieldNames) -> bool:
    suspects = _suspects(document, find, path)
    return suspects is not None and not any(suspects)


def _suspects(document: str, find: Find, path: FieldNames) -> _Suspects | None:
    """Search all of a document's strings at once, or return `None` if `find` can't do that."""
    if not isinstance(find, BulkFind):
        return None
    pieces = _STRINGS.split(document) if '\\"' in document else document.split('"')
    spellings = list(filter(None, pieces[1::2])) or [""]
    strings = _decode('["' + '","'.join(spellings) + '"]')[0] if "\\" in document else spellings
    names = find.names_among([*path, *strings])
    are_names = map(names.__contains__, strings) if names else ()
    suspects = set(itertools.compress(spellings, are_names))
    # Searching a long string twice would cost more than all the short ones.
    searched = {
        spelling: text if len(text) < _LONGEST_IN_BULK else "{"
        for spelling, text in zip(spellings, strings, strict=True)
        if len(text) >= find.shortest
    }
    joined = _APART + _APART.join(searched.values())
    spans = [(edit.start, edit.end) for edit in _edits_in_plain_text(joined, find, ())]
    spans += map(re.Match.span, _HOLDS_JSON.finditer(joined))
    if spans:
        spellings = list(searched)
        ends = list(itertools.accumulate(len(_APART) + len(text) for text in searched.values()))
        for start, end in spans:
            suspects.update(spellings[bisect_left(ends, start + 1) : bisect_left(ends, end) + 1])
    if not suspects:
        return _Suspects(suspects, names, [])
    lengths_before = itertools.islice(itertools.accumulate(map(len, pieces)), 0, None, 2)
    places = map(operator.add, lengths_before, itertools.count(0, 2))  # A string has two quotes.
    starts = list(itertools.compress(places, map(suspects.__contains__, pieces[1::2])))
    return _Suspects({f'"{spelling}"' for spelling in suspects}, names, starts)


def _strings_of(
    document: str, outer: FieldNames, suspects: _Suspects | None = None
) -> Iterator[tuple[re.Match[str], FieldNames, str | None]]:
    """Yield every string of a valid JSON text, field names too, with its path.

    The first group of each match is the string as it is spelled, with its quotes. The third item is
    the string before it in a list. Items of a list that have no `suspects` may be left out.
    """
    parent = path = outer
    label: str | None = None
    previous = None
    enclosing = []
    stops = [len(document), *reversed(suspects.starts)] if suspects else []
    tokens = _TOKEN.finditer(document)
    while token := next(tokens, None):
        quoted, colon, bracket = token.groups()
        if colon:
            name = text_of(quoted)
            if label is None and name.endswith(_VALUE_FIELDS):
                label = _next_label(document, token.end())
            path = _path_of_field(parent, label, name)
            yield token, (), None
        elif not quoted:
            if bracket in ("{", "["):
                enclosing.append((parent, path, label))
                parent, path, label = path, (*path, ITEM), None
            elif bracket:
                parent, path, label = enclosing.pop()
            previous = None
        elif path[-1] is ITEM:
            yield token, path, previous
            previous = quoted
        else:
            yield token, path, None
            if path[-1].endswith(_LABEL_FIELDS):
                label = text_of(quoted)[-_LONGEST_LABEL:]
        if suspects and path and path[-1] is ITEM and previous not in suspects.spellings:
            end = token.end()
            while stops[-1] < end:
                stops.pop()
            is_clear = stops[-1] - end > _SHORTEST_SKIPPED and suspects.names.isdisjoint(path)
            if is_clear and (items := re.compile(_ITEMS).match(document, end, stops[-1])):
                tokens, previous = _TOKEN.finditer(document, items.end()), None


# Streams

# A string in any other field may be whole in its frame, so it is also searched alone.
_PIECE_FIELDS = frozenset(
    "content text delta response arguments input partial_json thinking reasoning "  # noqa: SIM905
    "reasoning_content refusal transcript completion generation outputText tool_plan".split()
)
_WHOLE_FIELDS = ("id", "Id", "type", "model", "obfuscation", "p")
# These tell apart the choices, blocks and tool calls whose pieces one stream may interleave.
_POSITION = re.compile(r'"\w*[iI]ndex"\s*:\s*[1-9]\d*')
_EVENT_TYPE = re.compile(r'"type"\s*:\s*"(response\.[\w.]+)"')
_OUT_OF_TOKENS = re.compile(rb'eason"\s*:\s*"(?:length|max_tokens|MAX_TOKENS|max_output_tokens)"')
_OPENS_EVENTS = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:(?:id|retry|):[^\n]*+\s++)*+(?:data|event):")
_OPENS_LINES = re.compile(rb"\s*+\{[^\n]*\}[ \r]*+\n\s*+\{")
_OPENS_ARRAY = re.compile(r'\s*+\[\s*+\{.{0,500}?"(?:candidates|choices|delta)"', re.DOTALL)
# JSON values in a row: in a list, back to back, or each after a mark such as `0:` or `data:`.
_BEFORE_A_VALUE = re.compile(r'[\[,\s\x1e\ufeff]*+(?:(?:data: ?|[\da-z]:)(?=[{"])|(?=\{))')
_OPENS_VALUES = re.compile(rb'\x1e|(?:\xef\xbb\xbf)?[\da-z]:[{"]|\xef\xbb\xbf\{|\{[^\n]*\}\{"')
_FIRST_CHUNKS = 8  # Comments may come before a stream's first data.

_Place = tuple[int, int]
"""The number of a frame, and the place of a string among the frame's pieces."""


def _framing_by_bytes(start: bytes) -> Framing | None:
    if _OPENS_EVENTS.match(start):
        return "sse"
    if _OPENS_LINES.match(start):
        return "lines"
    size = int.from_bytes(start[:4])
    return "aws" if size <= len(start) and eventstream.decode(start[:size]) else None


class _Stream:
    """Edits the body of one response."""

    def __init__(self, find: Find, find_cut_short: FindCutShort) -> None:
        self._find = find
        self._find_cut_short = find_cut_short
        self._around_data: dict[bytes, bytes] = {}

    def edit_body(self, content: bytes) -> bytes:
        """Edit a body that has no frames, and need not be text."""
        text = content.decode(errors="surrogateescape")
        # Gemini streams one list, unless it is asked for events.
        is_a_list = bool(_OPENS_ARRAY.match(text))
        pieces = _cut_at_values(text) if is_a_list or not is_json(text) else []
        if is_a_list or (len(pieces) > 3 and "[" not in pieces[0]):
            pieces[1::2] = self._edit_data(pieces[1::2])
            pieces[-1] = self._edit_to_the_end(pieces[-1])
            edited = "".join(pieces)
        else:
            [edited] = _edit_logprobs([text], self._edits_of_pieces)
            edited = self._edit_to_the_end(edited)
        return content if edited == text else edited.encode(errors="surrogateescape")

    def edit_frames(self, framing: Framing, chunks: Sequence[bytes]) -> tuple[bytes, ...]:
        frames = list(parse_frames(framing, chunks))
        edited = self._edit_data([frame.data or "" for frame in frames])
        return tuple(
            self._aws_frame(frame, data)
            if framing == "aws" and frame.data is not None
            else self._text_frame(framing, frame, data)
            for frame, data in zip(frames, edited, strict=True)
        )

    def _edit_to_the_end(self, text: str) -> str:
        return apply(text, self._edits_to_the_end(text, ()))

    def _edits_to_the_end(self, text: str, path: FieldNames) -> list[Edit]:
        """Return the edits of a text that may break off in the middle of a value."""
        edits = _edits_in(text, self._find, path)
        last = self._find_cut_short(text)
        if last is None or any(edit.start < last.start < edit.end for edit in edits[-2:]):
            return edits
        return [*(edit for edit in edits if edit.end <= last.start), last]

    def _edits_of_pieces(self, texts: list[str], path: FieldNames = ()) -> list[list[Edit]]:
        """Return each piece's edits, for a text that is spelled out in pieces."""
        edits = self._edits_to_the_end("".join(texts), path)
        return list(_shared_out(edits, texts)) if edits else []

    def _edits_of_pieces_or_wholes(self, texts: list[str], path: FieldNames) -> list[list[Edit]]:
        """Return each string's edits, where it is unknown whether they continue one text."""
        edits_of = functools.cache(lambda text: _edits_in(text, self._find, path))
        none_alone = _holds_nothing(json.dumps(texts), self._find, path)
        if len(set(texts)) == 1 or (path and path[-1].endswith(_WHOLE_FIELDS)):
            return [] if none_alone else list(map(edits_of, texts))
        starts = itertools.accumulate(map(len, texts), initial=0)
        alone = [
            edit.moved(at)
            for at, text in zip(starts, () if none_alone else texts, strict=False)
            for edit in edits_of(text)
        ]
        edits = _with_the_others(alone, self._edits_to_the_end("".join(texts), path))
        return list(_shared_out(edits, texts)) if edits else []

    def _edit_data(self, data: list[str]) -> list[str]:
        """Return the data of each frame, edited."""
        strings = {number for number, text in enumerate(data) if _is_a_json_string(text)}
        if strings:  # Each is edited as a document that holds it.
            listed = [
                f"[{text}]" if number in strings else text for number, text in enumerate(data)
            ]
            edited = self._edit_data(listed)
            return [text[1:-1] if number in strings else text for number, text in enumerate(edited)]
        edited = _edit_logprobs(data, self._edits_of_pieces)
        documents: dict[int, str] = {}
        texts: dict[int, str] = {}
        for number, text in enumerate(edited):
            if is_json(text):
                documents[number] = text + "\n"  # Padding is known by the line end after it.
            elif text and text != "[DONE]":
                texts[number] = text
        in_texts = self._edits_of_pieces_or_wholes(list(texts.values()), ()) if texts else []
        for number, edits in zip(texts, in_texts, strict=False):
            edited[number] = apply(texts[number], edits)
        changed: dict[int, Pieces] = {}
        for (number, place), edits in self._edits_of_strings(documents):
            if edits:
                if number not in changed:
                    changed[number] = cut(documents[number])
                pieces = changed[number]
                pieces[place] = apply(pieces[place], _as_escaped(pieces[place][1:-1], edits, 1))
        for number, pieces in changed.items():
            edited[number] = "".join(pieces).removesuffix("\n")
        return edited

    def _edits_of_strings(self, documents: dict[int, str]) -> Iterator[tuple[_Place, list[Edit]]]:
        """Yield the place of each string that may have to change, with the edits of its text.

        The frames of a run are taken together, so a string that they share is searched once.
        """
        edits_of = functools.cache(lambda quoted: _edits_in(text_of(quoted), self._find))
        columns: dict[tuple[FieldNames, FieldNames], list[tuple[int, int, str]]] = {}
        unseen = iter(documents)
        for run in runs_of(documents.values(), _may_vary):
            numbers = list(itertools.islice(unseen, run.length))
            first = documents[numbers[0]]
            event, position = _EVENT_TYPE.findall(first), tuple(_POSITION.findall(first))
            places = (place for place, piece in enumerate(run.first) if piece.startswith('"'))
            for place, (_, path, _) in zip(places, _strings_of(first, ()), strict=True):
                if path:
                    column = columns.setdefault(((*event, *path), position), [])
                    column += zip(numbers, itertools.repeat(place), run.column(place))
                elif edits := edits_of(run.first[place]):
                    yield from (((number, place), edits) for number in numbers)
        for (path, _), column in columns.items():
            spellings = {quoted: text_of(quoted) for quoted in {piece[2] for piece in column}}
            if len(spellings) == 1 and path[-1] not in _PIECE_FIELDS:
                if edits := _edits_in(spellings[column[0][2]], self._find, path):
                    yield from ((piece[:2], edits) for piece in column)
                continue
            column.sort()
            texts = [spellings[quoted] for _, _, quoted in column]
            if all(map(is_json, filter(None, texts))):  # Such as the arguments of several calls.
                shares = [_edits_in(text, self._find, path) for text in texts]
            elif path[-1] in _PIECE_FIELDS:
                shares = self._edits_of_pieces(texts, path)
            else:
                shares = self._edits_of_pieces_or_wholes(texts, path)
            yield from zip((piece[:2] for piece in column), shares, strict=False)

    def _aws_frame(self, frame: Frame, data: str) -> bytes:
        raw = frame.raw if data == frame.data else with_data("aws", frame, data)
        headers, payload = eventstream.decode(raw) or ({}, b"")
        edited = {name: self._edit_rest(value.encode()).decode() for name, value in headers.items()}
        return raw if edited == headers else eventstream.encode(edited, payload)

    def _text_frame(self, framing: Framing, frame: Frame, data: str) -> bytes:
        """Return the bytes of a frame with this data, and with all around the data edited."""
        edit_rest = self._edit_rest
        if frame.data is None:
            return edit_rest(frame.raw)
        if data and data is frame.data:  # Nearly every frame stays as it is, which is quickly seen.
            before, found, after = frame.raw.partition(data.encode())
            if found and edit_rest(before) == before and edit_rest(after) == after:
                return frame.raw
        # Data of several lines has a field name before each, so the lines are replaced one by one.
        pieces, rest = [], frame.raw
        lines = frame.data.encode().split(b"\n"), data.encode().split(b"\n")
        for old, new in itertools.zip_longest(*lines, fillvalue=b""):
            field = rest.find(b"data:") + len(b"data:") if framing == "sse" else 0
            start = rest.find(old, field)
            if start == -1:  # The frame is not UTF-8.
                return edit_rest(frame.raw)
            pieces += [edit_rest(rest[:start]), new]
            rest = rest[start + len(old) :]
        return b"".join([*pieces, edit_rest(rest)])

    def _edit_rest(self, content: bytes) -> bytes:
        """Edit bytes that are no frame's data, such as a comment or a frame that was cut short."""
        edited = self._around_data.get(content)
        if edited is None:
            edited = self._around_data[content] = self.edit_body(content)
        return edited


def _is_a_json_string(text: str) -> bool:
    return text.startswith('"') and bool(_STRINGS.fullmatch(text)) and is_json(f"[{text}]")


def _cut_at_values(text: str) -> Pieces:
    """Return JSON values in a row, which may be cut short, with the values at the odd places."""
    pieces, end = [], 0
    with contextlib.suppress(ValueError, RecursionError):
        while before := _BEFORE_A_VALUE.match(text, end):
            stop = _decode(text, before.end())[1]
            if text.startswith(":", stop):  # It is the name of what follows.
                break
            pieces += [before[0], text[before.end() : stop]]
            end = stop
    return [*pieces, text[end:]]


def _may_vary(pieces: Pieces, place: int) -> bool:
    """Return whether frames that differ here still have the same fields and continue one text."""
    if pieces[place + 1].lstrip().startswith(":"):
        return False  # It is the name of a field.
    name = pieces[place - 2] if place > 1 else ""
    return name != '"type"' and not name[:-1].endswith(("ndex", *_LABEL_FIELDS))


def _shared_out(edits: list[Edit], pieces: list[str]) -> Iterator[list[Edit]]:
    """Yield each piece's part of the edits of their joined text."""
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


# Logprobs

_HAS_LOGPROBS = re.compile(r'ogprobs(?:Result)?"\s*:\s*(?:\{|\[\s*\{)')


class _Token(NamedTuple):
    """One token of a model's text in logprobs, with the number of the document that holds it."""

    document: int
    text: str
    change: Callable[[str], None]


def _edit_logprobs(
    data: list[str], edits_of_pieces: Callable[[list[str]], list[list[Edit]]]
) -> list[str]:
    """Return documents with the text that their logprobs spell out edited.

    A token that changes loses its id and its alternatives, which would give it away.
    """
    edited = list(data)
    documents = {
        number: parse(text.encode(errors="replace"))
        for number, text in enumerate(data)
        if "ogprobs" in text and _HAS_LOGPROBS.search(text)
    }
    sequences: dict[object, list[_Token]] = {}
    for number, document in documents.items():
        for position, text, change in _tokens_in(document, ()):
            sequences.setdefault(position, []).append(_Token(number, text, change))
    changed = set()
    for tokens in sequences.values():
        shares = edits_of_pieces([token.text for token in tokens])
        for token, edits in zip(tokens, shares, strict=False):
            if edits:
                token.change(apply(token.text, edits))
                changed.add(token.document)
    for number in changed:
        edited[number] = json.dumps(documents[number], ensure_ascii=False, separators=(",", ":"))
    return edited


def _tokens_in(
    value: Any, position: tuple[object, ...]
) -> Iterator[tuple[object, str, Callable[[str], None]]]:
    """Yield the chosen tokens in a document, each with the sequence that it belongs to."""
    if isinstance(value, list):
        for item in objects(value):
            yield from _tokens_in(item, position)
    elif not isinstance(value, dict):
        return
    elif isinstance(value.get("token"), str):
        yield position, value["token"], functools.partial(_change_token, value)
    elif isinstance(value.get("tokens"), list) or "chosenCandidates" in value:
        # Here the alternatives are a second list beside the tokens.
        listed = value.get("tokens") or value.get("chosenCandidates")
        chosen = listed if isinstance(listed, list) else []
        for index, token in enumerate(chosen):
            text = token.get("token") if isinstance(token, dict) else token
            if isinstance(text, str):
                yield position, text, functools.partial(_change_listed, value, chosen, index)
    else:
        for name, item in value.items():
            yield from _tokens_in(item, (*position, str(value.get("index", 0)), name))


def _change_token(token: Object, text: str) -> None:
    blanks = {
        "token": text,
        "bytes": list(text.encode()),
        "top_logprobs": [],
        "tokenId": 0,
        "id": 0,
    }
    token.update({name: blank for name, blank in blanks.items() if token.get(name) is not None})


def _change_listed(logprobs: Object, chosen: list[Any], index: int, text: str) -> None:
    if isinstance(chosen[index], dict):
        _change_token(chosen[index], text)
    else:
        chosen[index] = text
    for name in "top_logprobs", "topCandidates":
        alternatives = logprobs.get(name)
        if isinstance(alternatives, list) and index < len(alternatives):
            alternatives[index] = {}
