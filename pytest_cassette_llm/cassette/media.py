"""Replace large media in a request with its type, size and digest, which suffice to match it."""

import hashlib
import re
from typing import Any

from pytest_cassette_llm.wire.json_values import Object, string

# Stored cassettes hold what these rules gave, so a change to them needs a new format version.
_SMALLEST = 1024
_DATA_URL = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.+-]{1,100}){0,5};base64,")
_BASE64 = re.compile(rf"[\w+/\r\n-]{{{_SMALLEST - 2}}}", re.ASCII)
_TEXT_FIELDS = {"text", "content", "output", "input", "prompt", "system", "instructions"}
_BASE64_FIELDS = {"bytes", "images", "file_data", "bytesBase64Encoded", "imageBytes"}
_TYPE_FIELDS = ("media_type", "mimeType", "mime_type", "format")
_STEP = 1 << 20


def describe(content: bytes, media_type: str) -> str:
    """Return the label that stands for these bytes."""
    return _label(media_type, len(content), hashlib.sha256(content).hexdigest())


def without_media(value: Any, name: str = "", parent: Object | None = None) -> Any:
    """Return a copy of `value` with a label in place of each large piece of base64.

    `name` is the field that holds `value`, and `parent` is the object that has that field.
    """
    if isinstance(value, dict):
        return {key: without_media(item, key, value) for key, item in value.items()}
    if isinstance(value, list):
        return [without_media(item, name, parent) for item in value]
    # The model reads a text field as text, even if it looks like base64.
    if not isinstance(value, str) or len(value) < _SMALLEST or name in _TEXT_FIELDS:
        return value
    data_url = _DATA_URL.match(value)
    if data_url:
        return _describe_base64(value, data_url.end(), data_url[1])
    # Bare base64 is media only where a provider puts media. `data` also holds encrypted thinking,
    # which has no media type beside it.
    media_type = _media_type_in(parent or {})
    holds_media = name in _BASE64_FIELDS or (name == "data" and media_type)
    if holds_media and _BASE64.match(value):
        return _describe_base64(value, 0, media_type)
    return value


def _media_type_in(parent: Object) -> str:
    for field in _TYPE_FIELDS:
        media_type = string(parent.get(field))
        if media_type:
            return media_type
    return ""


def _describe_base64(text: str, start: int, media_type: str) -> str:
    """Return the label for the base64 from `start` on, without decoding or copying it whole."""
    digest = hashlib.sha256()
    for offset in range(start, len(text), _STEP):
        digest.update(text[offset : offset + _STEP].encode())
    size = (len(text) - start) * 3 // 4 - text.count("=", -2)
    return _label(media_type, size, digest.hexdigest())


def _label(media_type: str, size: int, digest: str) -> str:
    return f"<media {media_type or 'unknown'} {size} bytes sha256:{digest}>"
