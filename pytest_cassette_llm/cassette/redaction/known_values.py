"""This module finds the values that are known to be secret, however a server has spelled them."""

import base64
import functools
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

Span = tuple[int, int]

_BASE64_RUN = re.compile(r"(?<!\\)[\w+/-]{8,}={0,2}", re.ASCII)
_SEARCHED_ONE_BY_ONE = 64
_STRIDE = 8


class KnownValues:
    """A growing set of secrets. The time to search a text does not grow with their number."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self._seen: set[str] = set()
        self._base64_cores: set[str] = set()
        self._few: list[str] = []
        self._by_piece: dict[str, list[str]] = {}

    def __contains__(self, value: str) -> bool:
        return value in self._seen

    def add(self, value: str) -> None:
        """Search for `value` from now on."""
        if value in self:
            return
        self._seen.add(value)
        self.values.append(value)
        self._base64_cores |= _in_base64(value)
        for needle in _spellings(value) | _in_base64(value):
            if len(self._few) < _SEARCHED_ONE_BY_ONE or len(needle) < 2 * _STRIDE:
                self._few.append(needle)
                continue
            # A cookie may be new on every call. Wherever such a needle lies in a text, one of
            # these pieces starts at a multiple of the stride, so only those places are looked up.
            for offset in range(_STRIDE):
                self._by_piece.setdefault(needle[offset : offset + _STRIDE], []).append(needle)

    def spans(self, text: str) -> Iterator[Span]:
        """Yield the place of each secret in `text`. Base64 that holds one is taken whole."""
        needles = [*filter(text.__contains__, self._few)]
        if self._by_piece:
            pieces = (text[start : start + _STRIDE] for start in range(0, len(text), _STRIDE))
            needles += {needle for piece in pieces for needle in self._by_piece.get(piece, ())}
        for needle in needles:
            if needle in self._base64_cores:
                yield from (run.span() for run in _BASE64_RUN.finditer(text) if needle in run[0])
                continue
            start = text.find(needle)
            while start != -1:
                yield start, start + len(needle)
                start = text.find(needle, start + len(needle))


def occurs_in(text: str, value: str) -> bool:
    """Return whether `text` holds any spelling of `value`."""
    return any(needle in text for needle in _spellings(value) | _in_base64(value))


@functools.lru_cache(maxsize=256)
def _spellings(secret: str) -> set[str]:
    """Return the ways in which a server or a client library may write `secret`."""
    raw = secret.encode(errors="replace")
    in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw), quote(quote(raw, safe=""))}
    in_json = json.dumps(secret)[1:-1]
    return {
        secret,
        *in_url,
        *(re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), text) for text in in_url),
        in_json,
        in_json.replace("/", "\\/"),
        *(_escape(secret, chars, case) for chars in ("<>&", "<>&='", "<>&'+") for case in "xX"),
        html.escape(secret),
        raw.hex(),
        raw.hex().upper(),
    }


def _escape(text: str, chars: str, case: str) -> str:
    """Return text as the JSON encoders of Go, Gson and .NET write it."""
    return "".join(f"\\u{ord(char):04{case}}" if char in chars else char for char in text)


@functools.lru_cache(maxsize=256)
def _in_base64(secret: str) -> set[str]:
    """Return the characters that `secret` alone decides, at its three offsets in base64."""
    raw = secret.encode(errors="replace")
    return {
        encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
