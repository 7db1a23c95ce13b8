"""Read a file in format 1, which docs/file-format.md describes.

The format is frozen, so it shares no schema with the current one.
"""

from typing import Annotated, Any, get_args

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats.references import Expander
from pytest_cassette_llm.cassette.model import (
    BodyKind,
    Contents,
    Exchange,
    Failure,
    Request,
    Response,
)
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.frames import check_frames
from pytest_cassette_llm.wire.json_values import (
    check_depth,
    decode_checked,
    decode_verbatim,
    encode,
)


class _Strict(Struct, forbid_unknown_fields=True):
    """A base that makes a field misspelled in a hand edit an error, and not a silent change."""


class StoredFrame(_Strict):
    """A frame that is not text: an AWS message, or any other bytes."""

    headers: dict[Annotated[str, Meta(max_length=60)], Annotated[str, Meta(max_length=16_000)]] = {}
    payload: str = ""
    base64: bytes | None = None


class StoredRequest(_Strict):
    """A request. At most one of its four kinds of body is present."""

    method: str
    url: str
    json: Any = UNSET
    form: dict[str, Any] | UnsetType = UNSET
    text: str | UnsetType = UNSET
    binary: str | UnsetType = UNSET


class StoredResponse(_Strict):
    """A response. At most one of `json`, `frames`, `text` and `base64` holds its body."""

    status: Annotated[int, Meta(ge=100, le=999)] | None = None
    headers: dict[str, str] = {}
    json: Raw = Raw()
    frames: list[str | StoredFrame] = []
    text: str = ""
    base64: bytes = b""
    cut: bool = False
    error: Failure | None = None


class StoredCall(_Strict):
    """A request with its response, and notes on how it was recorded."""

    request: StoredRequest
    response: StoredResponse
    recorded_at: str | None = None
    digest: str = ""
    test: str | None = None


class StoredFile(_Strict):
    """A whole file. `rates` is ignored."""

    version: int
    rates: Annotated[int, Meta(ge=1)]
    calls: list[StoredCall]
    imported_from: str | None = None


_decode_file = msgspec.json.Decoder(StoredFile).decode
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
    return Contents(exchanges, imported_from=stored.imported_from)


def _request(stored: StoredRequest, expander: Expander) -> Request:
    kind = next((kind for kind in _KINDS if getattr(stored, kind) is not msgspec.UNSET), None)
    body = getattr(stored, kind) if kind else None
    # The limit is on a part, which lies up to two levels inside the body.
    check_depth(body, above=2)
    return Request(
        stored.method.strip().upper(), checked_url(stored.url), kind, expander.expand(body)
    )


def _response(stored: StoredResponse) -> Response:
    if stored.status is None and stored.error is None:
        raise CassetteError("the response has neither a status nor an error")
    if stored.frames:
        chunks = [
            frame.encode() if isinstance(frame, str) else _frame(frame) for frame in stored.frames
        ]
        check_frames(chunks)
    elif stored.json:
        chunks = [encode(decode_checked(stored.json, decode_verbatim))]
    else:
        content = stored.text.encode() or stored.base64
        chunks = [content] if content else []
    headers = {name.lower(): value for name, value in stored.headers.items()}
    return Response(stored.status, headers, tuple(chunks), stored.cut, stored.error)


def _frame(frame: StoredFrame) -> bytes:
    return frame.base64 or eventstream.encode(frame.headers, frame.payload.encode())
