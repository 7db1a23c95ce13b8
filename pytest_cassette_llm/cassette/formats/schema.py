"""The shape of a cassette file, version 1. docs/file-format.md describes it."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from pytest_cassette_llm.cassette.model import Failure

VERSION = 1


class _Strict(Struct, forbid_unknown_fields=True):
    """A field misspelled in a hand edit is an error, and not a silent change."""


class StoredFrame(_Strict):
    """A frame that is not text: an AWS message, or any other bytes."""

    headers: dict[Annotated[str, Meta(max_length=60)], Annotated[str, Meta(max_length=16_000)]] = {}
    payload: str = ""
    base64: bytes | None = None


class StoredRequest(_Strict):
    method: str
    url: str
    json: Any = UNSET
    form: dict[str, Any] | UnsetType = UNSET
    text: str | UnsetType = UNSET
    binary: str | UnsetType = UNSET


class StoredResponse(_Strict):
    status: Annotated[int, Meta(ge=100, le=999)] | None = None
    headers: dict[str, str] = {}
    json: Raw = Raw()
    frames: list[str | StoredFrame] = []
    text: str = ""
    base64: bytes = b""
    cut: bool = False
    error: Failure | None = None


class StoredCall(_Strict):
    request: StoredRequest
    response: StoredResponse
    recorded_at: str | None = None
    digest: str = ""
    test: str | None = None


class StoredFile(_Strict):
    version: int
    rates: Annotated[int, Meta(ge=1)]
    calls: list[StoredCall]
    imported_from: str | None = None
