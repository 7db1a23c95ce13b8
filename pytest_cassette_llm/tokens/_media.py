"""Base64 as it is sent and as a cassette stores it, made to look alike. Cheap at any size."""

import re
from typing import Any

from pytest_cassette_llm.tokens._tally import Tally

_STORED = r"<media \S+ (\d{1,12}) bytes sha256:"
_SENT = r"(?a)(data:[^,]{0,700};base64,)|[\w+/\r\n-]{1022}"


def _bytes_in(text: str) -> int | None:
    """The size of large base64; `None` for any other text."""
    if text.startswith("<media ") and (stored := re.match(_STORED, text)):
        return int(stored[1])
    if len(text) >= 1024 and (sent := re.match(_SENT, text)):
        return (len(text) - len(sent[1] or "")) * 3 // 4 - text.count("=", -2)
    return None


def identify(media: Any) -> object:
    """Enough to tell one image from another."""
    if isinstance(media, dict):
        return [identify(media[name]) for name in sorted(media) if name != "cache_control"]
    if isinstance(media, list):
        return list(map(identify, media))
    if isinstance(media, bytes):
        return len(media)
    return _bytes_in(media) or media if isinstance(media, str) else media


def without_base64(value: Any, tally: Tally) -> Any:
    """In a tool's JSON, base64 is text to the model. A cassette keeps only its size."""
    if isinstance(value, dict):
        return {name: without_base64(item, tally) for name, item in value.items()}
    if isinstance(value, list):
        return [without_base64(item, tally) for item in value]
    if isinstance(value, str) and (size := _bytes_in(value)):
        tally.count("base64 byte", size)
        return ""
    return value
