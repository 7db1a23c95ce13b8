"""These classes are the shape of a file in format 1, which docs/file-format.md describes.

The format is released, so a file that fits them today must always fit them.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from pytest_cassette_llm.cassette.model import Failure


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
    """A whole file. `rates` is the edition of the token rates that it was recorded under."""

    version: int
    rates: Annotated[int, Meta(ge=1)]
    calls: list[StoredCall]
    imported_from: str | None = None
