"""Large media in a request is kept as type, size and digest, which is all that matching needs."""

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
    return _label(media_type, len(content), hashlib.sha256(content).hexdigest())


def without_media(value: Any, name: str = "", parent: Object | None = None) -> Any:
    if isinstance(value, dict):
        return {key: without_media(item, key, value) for key, item in value.items()}
    if isinstance(value, list):
        return [without_media(item, name, parent) for item in value]
    if not isinstance(value, str) or len(value) < _SMALLEST or name in _TEXT_FIELDS:
        return value
    if found := _DATA_URL.match(value):
        return _describe_base64(value, found.end(), found[1])
    media_type = next(filter(None, (string((parent or {}).get(key)) for key in _TYPE_FIELDS)), "")
    placed = name in _BASE64_FIELDS or (name == "data" and media_type)
    return _describe_base64(value, 0, media_type) if placed and _BASE64.match(value) else value


def _describe_base64(text: str, start: int, media_type: str) -> str:
    digest = hashlib.sha256()
    for offset in range(start, len(text), _STEP):
        digest.update(text[offset : offset + _STEP].encode())
    size = (len(text) - start) * 3 // 4 - text.count("=", -2)
    return _label(media_type, size, digest.hexdigest())


def _label(media_type: str, size: int, digest: str) -> str:
    return f"<media {media_type or 'unknown'} {size} bytes sha256:{digest}>"
