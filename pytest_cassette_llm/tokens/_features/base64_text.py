"""Treat large base64 alike, whether it is in a live request or in a cassette.

A cassette stores only its size and digest, and an estimate must be the same from both. So only the
size is used. Nothing here decodes base64 or reads more than the start of it.
"""

import json
import re
from typing import Any

from pytest_cassette_llm.tokens._features.tally import Tally

_STORED = re.compile(r"<media \S+ (\d{1,12}) bytes sha256:")
_SENT = re.compile(r"(?a)(data:[^,]{0,700};base64,)|[\w+/\r\n-]{1022}")
_SHORTEST_SENT = 1024
"""A cassette keeps shorter base64 as it is."""


def identify(media: Any) -> object:
    """Return enough of a block's source to tell one image or file from another."""
    if isinstance(media, dict):
        return [identify(media[name]) for name in sorted(media) if name != "cache_control"]
    if isinstance(media, list):
        return [identify(item) for item in media]
    if isinstance(media, bytes):
        return len(media)
    if isinstance(media, str):
        return _decoded_size(media) or media
    return media


def spell(value: Any, tally: Tally) -> str:
    """Return a JSON value as the model reads it. Large base64 is left out, and put in `tally`."""
    value = without_base64(value, tally)
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def without_base64(value: Any, tally: Tally) -> Any:
    """Return a copy of a JSON value without its large base64, which is put in `tally`."""
    if isinstance(value, dict):
        return {name: without_base64(item, tally) for name, item in value.items()}
    if isinstance(value, list):
        return [without_base64(item, tally) for item in value]
    if isinstance(value, str):
        size = _decoded_size(value)
        if size:
            # Inside JSON it is text to the model, and not an image, so it is billed by length.
            tally.add("base64 byte", size)
            return ""
    return value


def _decoded_size(text: str) -> int | None:
    """Return the number of bytes that large base64 stands for, or `None` for any other text."""
    stored = _STORED.match(text)
    if stored:
        return int(stored[1])
    if len(text) < _SHORTEST_SENT:
        return None
    sent = _SENT.match(text)
    if not sent:
        return None
    url_head = sent[1] or ""
    padding = text.count("=", -2)
    return (len(text) - len(url_head)) * 3 // 4 - padding
