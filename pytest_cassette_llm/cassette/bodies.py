"""Read a request's bytes as data, without what changes from one sending to the next.

That is the spacing of JSON and the boundary of a multipart form.
"""

import codecs
import contextlib
import email.parser
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette import media
from pytest_cassette_llm.cassette.model import BodyKind
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.json_values import NOT_JSON, Object, TooDeep
from pytest_cassette_llm.wire.parts import Body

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
    return "binary", Body.of(media.describe(content, kind))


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
        value = media.describe(content, headers.get_content_type())
        filename = headers.get_filename()
        if filename is None or len(content) <= _LARGEST_FILE_AS_TEXT:
            with contextlib.suppress(UnicodeError):
                value = content.decode()
        name = str(headers.get_param("name", "", header="content-disposition"))
        yield name, value if filename is None else {"filename": filename, "content": value}
