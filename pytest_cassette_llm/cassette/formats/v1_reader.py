"""Turn the text of a file in format 1 into exchanges."""

from typing import get_args

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats import v1_schema as schema
from pytest_cassette_llm.cassette.formats.references import Expander
from pytest_cassette_llm.cassette.model import BodyKind, Contents, Exchange, Request, Response
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import (
    check_depth,
    decode_checked,
    decode_verbatim,
    encode,
)

_decode_file = msgspec.json.Decoder(schema.StoredFile).decode
_KINDS = get_args(BodyKind)


def read(data: bytes) -> Contents:
    """Return what a file in format 1 holds."""
    stored = _decode_file(data)
    expander, exchanges = Expander(), []
    for number, call in enumerate(stored.calls, 1):
        try:
            request, response = _request(call.request, expander), _response(call.response)
        except (CassetteError, ValueError, msgspec.DecodeError) as error:
            raise CassetteError(f"call {number}: {error}") from None
        exchanges.append(Exchange(request, response, call.recorded_at, call.digest, call.test))
    return Contents(exchanges, stored.rates, imported_from=stored.imported_from)


def _request(stored: schema.StoredRequest, expander: Expander) -> Request:
    kind = next((kind for kind in _KINDS if getattr(stored, kind) is not msgspec.UNSET), None)
    body = getattr(stored, kind) if kind else None
    # The limit is on a part, which lies up to two levels inside the body.
    check_depth(body, above=2)
    return Request(
        stored.method.strip().upper(), checked_url(stored.url), kind, expander.expand(body)
    )


def _response(stored: schema.StoredResponse) -> Response:
    if stored.status is None and stored.error is None:
        raise CassetteError("the response has neither a status nor an error")
    if stored.frames:
        chunks = [
            each.encode() if isinstance(each, str) else _frame(each) for each in stored.frames
        ]
        check_frames(chunks)
    elif stored.json:
        chunks = [encode(decode_checked(stored.json, decode_verbatim))]
    else:
        content = stored.text.encode() or stored.base64
        chunks = [content] if content else []
    headers = {name.lower(): value for name, value in stored.headers.items()}
    return Response(stored.status, headers, tuple(chunks), stored.cut, stored.error)


def _frame(frame: schema.StoredFrame) -> bytes:
    return frame.base64 or eventstream.encode(frame.headers, frame.payload.encode())
