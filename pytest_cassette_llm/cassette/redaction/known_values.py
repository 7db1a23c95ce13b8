"""Find the values that are known to be secret, however a server or a client has spelled them."""

import base64
import functools
import html
import itertools
import json
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus, unquote

from pytest_cassette_llm.cassette.redaction.credentials import (
    SHORTEST,
    Lazy,
    Span,
    is_searchable,
    looks_like_a_password,
)

_BASE64_RUN = Lazy(r"(?<!\\)[\w+/-]{8,}={0,2}")
_SEARCHED_ONE_BY_ONE = 32
_EIGHT = 8
_ENDING = 32  # So much of a value tells it from any other.

_Places = tuple[tuple[int, int], ...]
"""For each needle with a piece: how far before the piece's end it begins, and its length."""


class KnownValues:
    """A growing set of secrets. The time to search a text does not grow with their number."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = list(values)
        self._seen = set(self.values)
        self._lock = threading.RLock()
        self._indexed = 0
        self._in_base64: set[str] = set()
        self._few: list[str] = []
        self._indexes: dict[int, _Index] = {}

    def __contains__(self, value: str) -> bool:
        return value in self._seen

    def add(self, value: str) -> None:
        if value not in self._seen:
            self._seen.add(value)
            self.values.append(value)

    def spans(self, text: str) -> list[Span]:
        """Return the place of each secret in `text`. Base64 that holds one is taken whole."""
        if self._indexed < len(self.values):
            self._index_new_values()
        found: list[tuple[int, str]] = []
        for needle in self._few:
            if needle in text:
                found += zip(_starts(needle, text), itertools.repeat(needle))
        for index in list(self._indexes.values()) if self._indexes else ():
            found += index.look_up(text)
        if not found:
            return []
        spans = [(at, at + len(needle)) for at, needle in found if needle not in self._in_base64]
        if len(spans) < len(found):
            starts = sorted(at for at, needle in found if needle in self._in_base64)
            spans += _base64_around(starts, text)
        return spans

    def beginning_at_the_end(self, text: str) -> int | None:
        """Return where a secret begins that the end of `text` cuts short, if one does."""
        starts = (cut_short_at(text, value, SHORTEST) for value in self.values)
        return min((start for start in starts if start is not None), default=None)

    def _index_new_values(self) -> None:
        with self._lock:
            for value in self.values[self._indexed :]:
                in_base64 = _in_base64(value)
                self._in_base64 |= in_base64
                for needle in _spellings(value) | in_base64:
                    self._index(needle)
                self._indexed += 1

    def _index(self, needle: str) -> None:
        # A cookie may be new on every call, so there may be many.
        if len(self._few) < _SEARCHED_ONE_BY_ONE:
            self._few.append(needle)
            return
        stride = 8 if len(needle) >= 15 else 4
        if stride not in self._indexes:
            self._indexes[stride] = _Index(stride)
        self._indexes[stride].add(needle)


class _Index:
    """Needles by their ends, since a vendor's keys all begin alike.

    Wherever a needle lies in a text, one of its last `stride` characters ends at a multiple of the
    stride, so only those places are looked up.
    """

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._pieces = re.compile(f"(?s).{{{stride}}}")
        self._needles: set[str] = set()
        self._places: dict[str, _Places] = {}

    def add(self, needle: str) -> None:
        self._needles.add(needle)
        for cut, place in _cuts(len(needle), self._stride):
            others = self._places.setdefault(needle[cut], place)
            if others is not place and place[0] not in others:
                self._places[needle[cut]] = others + place

    def look_up(self, text: str) -> Iterator[tuple[int, str]]:
        stride, places = self._stride, self._places
        hits = map(places.__contains__, self._pieces.findall(text))
        for end in itertools.compress(itertools.count(stride, stride), hits):
            for before, size in places[text[end - stride : end]]:
                start = end - before
                if start >= 0 and (needle := text[start : start + size]) in self._needles:
                    yield start, needle


@functools.lru_cache(maxsize=256)
def _cuts(size: int, stride: int) -> list[tuple[slice, _Places]]:
    """Return the pieces under which any needle of this size is filed."""
    ends = range(size - stride + 1, size + 1)
    return [(slice(end - stride, end), ((end, size),)) for end in ends]


class DumpedValues:
    """Secrets that come by the thousand, so that adding one must cost next to nothing.

    They are searched for only as they are spelled. Whether one is unlike ordinary text is not asked
    until it turns up again.
    """

    def __init__(self) -> None:
        self.by_ending: dict[str, str] = {}
        self._sizes: dict[int, tuple[int, ...]] = {}  # Of the endings, by their last eight bytes.

    def __contains__(self, value: str) -> bool:
        return value[-_ENDING:] in self.by_ending

    def update(self, values: list[str]) -> None:
        decoded = [unquote(value) for value in values if "%" in value]
        new = {value[-_ENDING:]: value for value in values + decoded if len(value) >= _EIGHT}
        self.by_ending |= new
        eights = _in_eights("".join([ending[-_EIGHT:] for ending in new]))
        for eight, size in zip(eights, map(len, new), strict=True):
            sizes = self._sizes.get(eight, ())
            if size not in sizes:
                self._sizes[eight] = (*sizes, size)

    def spans(self, text: str) -> list[Span]:
        """Return the place of each secret in `text`."""
        found = []
        for offset in range(_EIGHT):
            eights = _in_eights(text[offset:])
            hits = map(self._sizes.__contains__, eights)
            for number in itertools.compress(itertools.count(), hits):
                end = offset + (number + 1) * _EIGHT
                for size in self._sizes[eights[number]]:
                    value = self.by_ending.get(text[end - size : end])
                    if value and _is_unlike_text(value):
                        found.append((max(end - len(value), 0), end))
        return found

    def beginning_at_the_end(self, text: str) -> int | None:
        """Return where a secret begins that the end of `text` cuts short, if one does."""
        last = text[-SHORTEST:]
        if len(last) < SHORTEST or last.split() != [last]:
            return None
        values = [value for value in list(self.by_ending.values()) if last in value]
        return KnownValues(filter(_is_unlike_text, values)).beginning_at_the_end(text)


def _in_eights(text: str) -> Sequence[int]:
    """Return a number for every eight characters, which is quicker to look up than a slice."""
    data = text.encode("ascii", "replace")
    return memoryview(data)[: len(data) - len(data) % _EIGHT].cast("Q")


@functools.lru_cache(maxsize=256)
def _is_unlike_text(value: str) -> bool:
    return looks_like_a_password(value) and is_searchable(value)


def cut_short_at(text: str, value: str, shortest: int) -> int | None:
    """Return where `value` begins, if `text` ends after `shortest` or more of its characters."""
    start = text.find(value[:shortest], max(len(text) - len(value) + 1, 0))
    while start != -1 and not value.startswith(text[start:]):
        start = text.find(value[:shortest], start + 1)
    return None if start == -1 else start


def _starts(needle: str, text: str) -> Iterator[int]:
    start = text.find(needle)
    while start != -1:
        yield start
        start = text.find(needle, start + len(needle))


def _base64_around(starts: list[int], text: str) -> Iterator[Span]:
    waiting = starts[::-1]
    for run in _BASE64_RUN.pattern.finditer(text):
        if waiting and waiting[-1] < run.end():
            yield run.span()
        while waiting and waiting[-1] < run.end():
            waiting.pop()


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    spellings = {secret, raw.hex(), raw.hex().upper()}
    if not raw.translate(None, b"-_.").isalnum():
        in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw), quote(quote(raw, safe=""))}
        in_json = json.dumps(secret)[1:-1]
        spellings |= {
            *in_url,
            *(re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), text) for text in in_url),
            in_json,
            in_json.replace("/", "\\/"),
            html.escape(secret),
        }
    return spellings


def _in_base64(secret: str) -> set[str]:
    """Return the characters that `secret` alone decides, at its three offsets in base64."""
    raw = secret.encode(errors="replace")
    return {
        encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
