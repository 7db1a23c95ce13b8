"""Turn the frames of a stream into the templates that `stream_reader` describes and fills in."""

import base64
import contextlib
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from pytest_cassette_llm.cassette.formats import long_text
from pytest_cassette_llm.cassette.formats.layout import Filled, Lines, one_line, present
from pytest_cassette_llm.cassette.formats.stream_reader import CLOSING, OPENING, wrap
from pytest_cassette_llm.cassette.formats.v2_schema import Padding, Verbatim
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frame_runs import Run, runs_of
from pytest_cassette_llm.wire.json_values import Object, encode, parse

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
            unwrapped = OPENING + inner + CLOSING + payload[wrapped.end() :]
            if wrap(unwrapped) == payload:
                return unwrapped
    return None
