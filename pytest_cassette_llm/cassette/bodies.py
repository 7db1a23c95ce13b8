"""Read a request's bytes as data, without what changes from one sending to the next.

That is the spacing of JSON and the boundary of a multipart form. Large media becomes a label with
its type, size and digest, which suffice to match it.

A label that is stored also has the media's width and height, pages or seconds, by which its tokens
are estimated. Those are no part of the fingerprint, so a replay reads no media to find its answer,
and a label without them still matches.
"""

import codecs
import contextlib
import email.parser
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.model import BodyKind
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.json_values import NOT_JSON, Object, TooDeep, string
from pytest_cassette_llm.wire.media_size import label_without_size, measure
from pytest_cassette_llm.wire.parts import Body, Part

# Stored cassettes hold what these rules gave, so a change to them needs a new format version.
_SMALLEST = 1024
_DATA_URL = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.+-]{1,100}){0,5};base64,")
_BASE64 = re.compile(rf"[\w+/\r\n-]{{{_SMALLEST - 2}}}", re.ASCII)
_TEXT_FIELDS = {"text", "content", "output", "input", "prompt", "system", "instructions"}
_BASE64_FIELDS = {"bytes", "images", "file_data", "bytesBase64Encoded", "imageBytes"}
_TYPE_FIELDS = ("media_type", "mimeType", "mime_type", "format")
_STEP = 1 << 20
_LABEL = re.compile(r"<media .{1,200} \d+ bytes sha256:[0-9a-f]{64} ")


def describe(content: bytes, media_type: str) -> str:
    """Return the label that stands for these bytes."""
    return _label(media_type, len(content), hashlib.sha256(content).hexdigest())


def with_sized_labels(name: str, part: Part) -> Part:
    """Return one part of the field `name` with the labels to store in place of its large media."""
    return _changed(part, without_media(part.value, name, sized=True))


def with_bare_labels(name: str, part: Part) -> Part:
    """Return one part of the field `name` with the sizes taken out of its labels."""
    return _changed(part, _without_sizes(part.value))


def _changed(part: Part, value: Any) -> Part:
    return part if value == part.value else Part.adopt(value)


def _without_sizes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_sizes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_sizes(item) for item in value]
    if isinstance(value, str) and _LABEL.match(value):
        return label_without_size(value)
    return value


def without_media(
    value: Any, name: str = "", parent: Object | None = None, sized: bool = False
) -> Any:
    """Return a copy of `value` with a label in place of each large piece of base64.

    `name` is the field that holds `value`, and `parent` is the object that has that field.
    """
    if isinstance(value, dict):
        return {key: without_media(item, key, value, sized) for key, item in value.items()}
    if isinstance(value, list):
        return [without_media(item, name, parent, sized) for item in value]
    # The model reads a text field as text, even if it looks like base64.
    if not isinstance(value, str) or len(value) < _SMALLEST or name in _TEXT_FIELDS:
        return value
    data_url = _DATA_URL.match(value)
    if data_url:
        return _describe_base64(value, data_url.end(), data_url[1], sized)
    # Bare base64 is media only where a provider puts media. `data` also holds encrypted thinking,
    # which has no media type beside it.
    media_type = _media_type_in(parent or {})
    holds_media = name in _BASE64_FIELDS or (name == "data" and media_type)
    if holds_media and _BASE64.match(value):
        return _describe_base64(value, 0, media_type, sized)
    return value


def _media_type_in(parent: Object) -> str:
    for field in _TYPE_FIELDS:
        media_type = string(parent.get(field))
        if media_type:
            return media_type
    return ""


def _describe_base64(text: str, start: int, media_type: str, sized: bool) -> str:
    """Return the label for the base64 from `start` on, without decoding or copying it whole."""
    digest = hashlib.sha256()
    for offset in range(start, len(text), _STEP):
        digest.update(text[offset : offset + _STEP].encode())
    size = (len(text) - start) * 3 // 4 - text.count("=", -2)
    label = _label(media_type, size, digest.hexdigest())
    extent = measure(text, start) if sized else None
    return f"{label[:-1]} {extent}>" if extent else label


def _label(media_type: str, size: int, digest: str) -> str:
    return f"<media {media_type or 'unknown'} {size} bytes sha256:{digest}>"


_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_LARGEST_FILE_AS_TEXT = 65_536


def check_size(size: int, what: str) -> None:
    """Raise `CassetteError` if a body is larger than the limit. `what` names it in the message."""
    if size > _limits.BODY_BYTES:
        limit = _limits.BODY_BYTES // _limits.MB
        raise CassetteError(f"{what} is larger than the limit of {limit} MB")


def read_body(content: bytes, content_type: str) -> tuple[BodyKind | None, Body]:
    """Return the kind of a request's body, and the body."""
    if not content:
        return None, Body.of(None)
    check_size(len(content), "the request body")
    kind = media_type(content_type)
    boundary = _BOUNDARY.search(content_type) if kind.startswith("multipart/") else None
    if boundary:
        sections = (b"\r\n" + content).split(b"\r\n--" + boundary[1].encode())
        # The first and the last section lie outside the fields.
        if len(sections) > 2:
            return "form", Body.of(_form(_multipart_fields(sections[1:-1])))
    # JSON is tried whatever the content type, since clients send it under others, or under none.
    try:
        return "json", Body.decode(content.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise TooDeep from None
    except NOT_JSON:
        pass
    with contextlib.suppress(ValueError):
        text = content.decode()
        if kind == "application/x-www-form-urlencoded":
            return "form", Body.of(_form(parse_qsl(text, keep_blank_values=True, errors="strict")))
        return "text", Body.of(text)
    return "binary", Body.of(describe(content, kind))


def _form(fields: Iterable[tuple[str, Any]]) -> Object:
    """Return a form's fields by name, with a list for a name that is given more than once."""
    grouped: dict[str, list[Any]] = {}
    for name, value in fields:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def _multipart_fields(parts: list[bytes]) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each field. A large or binary file becomes a label."""
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        headers = email.parser.HeaderParser().parsestr(head.lstrip().decode(errors="replace"))
        value = describe(content, headers.get_content_type())
        filename = headers.get_filename()
        if filename is None or len(content) <= _LARGEST_FILE_AS_TEXT:
            with contextlib.suppress(UnicodeError):
                value = content.decode()
        name = str(headers.get_param("name", "", header="content-disposition"))
        yield name, value if filename is None else {"filename": filename, "content": value}
