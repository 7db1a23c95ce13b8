"""Turn exchanges into the text of a file in format 1. They must be scrubbed already."""

import contextlib
import hashlib
import json

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats.layout import Lines, lay_out, one_line
from pytest_cassette_llm.cassette.formats.v1_references import Shortener
from pytest_cassette_llm.cassette.formats.v1_schema import VERSION
from pytest_cassette_llm.cassette.model import Contents, Exchange
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.json_values import (
    NOT_JSON,
    Object,
    decode_checked,
    decode_verbatim,
    whole_numbers,
)


def dumps(contents: Contents) -> bytes:
    """Return the bytes of the file that holds `contents`."""
    shortener = Shortener()
    calls = []
    for exchange in contents.exchanges:
        request, response = _request(exchange), _response(exchange)
        # A stored digest is kept, so that saving again does not hide a hand edit.
        digest = _digest(request, response) if exchange.digest is None else exchange.digest
        short = shortener.shorten(exchange.request.parts)
        if exchange.request.kind:
            request[exchange.request.kind] = short
        if "headers" in response:
            response["headers"] = one_line(response["headers"])
        notes = _present(test=exchange.test, recorded_at=exchange.recorded_at, digest=digest)
        calls.append({**notes, "request": request, "response": response})
    head = _present(version=VERSION, rates=contents.edition, imported_from=contents.imported_from)
    return lay_out({**head, "calls": calls}) + b"\n"


def digest_of(exchange: Exchange) -> str:
    """Return the digest of what an exchange holds.

    It differs from the stored `exchange.digest` after a hand edit, and not after a change of
    layout.
    """
    return _digest(_request(exchange), _response(exchange))


def _digest(request: Object, response: Object) -> str:
    # The standard library's encoder, because these bytes must be the same in every release.
    text = json.dumps(whole_numbers([request, response]), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _present(**fields: object) -> Object:
    """Return the fields that have a value, since the file leaves out empty ones."""
    return {name: value for name, value in fields.items() if value}


def _request(exchange: Exchange) -> Object:
    request = exchange.request
    body: Object = {request.kind: request.parts.value} if request.kind else {}
    return {"method": request.method, "url": request.url, **body}


def _response(exchange: Exchange) -> Object:
    response = exchange.response
    return {
        **_present(status=response.status, headers=response.headers),
        **_response_body(exchange),
        **_present(cut=response.cut, error=response.failure),
    }


def _response_body(exchange: Exchange) -> Object:
    response = exchange.response
    content, framing = response.content, response.framing
    if not content:
        return {}
    if framing:
        return {"frames": Lines(_frame(raw, aws=framing == "aws") for raw in response.chunks)}
    # JSON loses its spacing, which a downloaded file must not.
    if exchange.protocol or media_type(response.headers.get("content-type", "")).endswith("json"):
        with contextlib.suppress(*NOT_JSON, CassetteError):
            return {"json": decode_checked(content, decode_verbatim)}
    with contextlib.suppress(UnicodeError):
        return {"text": content.decode()}
    return {"base64": content}


def _frame(raw: bytes, *, aws: bool) -> str | Object:
    with contextlib.suppress(UnicodeError):
        if not aws:
            return raw.decode()
        message = eventstream.decode(raw)
        if message:
            return {"headers": message[0], "payload": message[1].decode()}
    return {"base64": raw}
