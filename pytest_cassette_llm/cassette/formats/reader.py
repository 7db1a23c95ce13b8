"""Read a cassette file of ours, in any format that was ever released.

Every test of a shared file reads the whole file, so a section is parsed once and then known by
its bytes. Its exchanges are shared by all who read it, and nothing may change them.
"""

import itertools
import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats import json_body, schema, streams, v1
from pytest_cassette_llm.cassette.formats.layout import unfold
from pytest_cassette_llm.cassette.formats.references import Expander, check_item_count
from pytest_cassette_llm.cassette.model import (
    BodyKind,
    Contents,
    Exchange,
    Request,
    Response,
    Timing,
)
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.wire.json_values import check_depth

_decode_file = msgspec.json.Decoder(schema.StoredFile).decode
_decode_section = msgspec.json.Decoder(schema.StoredSection).decode
_BODY_TYPES: dict[BodyKind, Any] = {"json": Any, "form": dict, "text": str, "binary": str}
_DAMAGE = (CassetteError, ValueError, msgspec.DecodeError, struct.error)


class _Calls(NamedTuple):
    """The exchanges of one list of calls, and what they count towards the limits of a file."""

    exchanges: tuple[Exchange, ...]
    answer_bytes: int
    item_count: int


class _KnownSections:
    """The sections that have been parsed. All are forgotten when they take too much memory."""

    def __init__(self) -> None:
        self._by_text: dict[bytes, _Calls] = {}
        self._size = 0

    def read(self, text: bytes, number: int) -> _Calls:
        """Return the calls of a section, which is at the place `number` in its file."""
        calls = self._by_text.get(text)
        if calls is None:
            calls = _parse_section(text, number)
            size = len(text) + calls.answer_bytes + 8 * calls.item_count
            if self._size + size > _limits.CASSETTE_BYTES:
                self._by_text, self._size = {}, 0
            self._by_text[text] = calls
            self._size += size
        return calls


_known_sections = _KnownSections()


def _read(data: bytes) -> Contents:
    """Return what a file in format 2 or 3 holds. Two sections for one test both count."""
    stored = _decode_file(data)
    if stored.calls is None and stored.tests is None:
        raise CassetteError("it has neither a list of `calls` nor one of `tests`")
    unowned, answer_bytes, item_count = _parse_calls(stored.calls or [], None)
    exchanges = list(unowned)
    for number, text in enumerate(stored.tests or [], 1):
        section = _known_sections.read(bytes(text), number)
        exchanges += section.exchanges
        answer_bytes += section.answer_bytes
        item_count += section.item_count
        check_answer_bytes(answer_bytes)
        check_item_count(item_count)
    return Contents(exchanges, imported_from=stored.imported_from)


def check_answer_bytes(size: int) -> None:
    """Raise `CassetteError` if the answers of a file are together larger than the limit."""
    if size > _limits.CASSETTE_BYTES:
        limit = _limits.CASSETTE_BYTES // _limits.MB
        raise CassetteError(f"its answers are together larger than the limit of {limit} MB")


def _parse_section(text: bytes, number: int) -> _Calls:
    try:
        section = _decode_section(text)
        # Only the names matter here, so no number is built.
        json.loads(text, object_pairs_hook=_refuse_repeats, parse_float=bool, parse_int=bool)
    except _DAMAGE as error:
        raise CassetteError(f"section {number} of `tests`: {error}") from None
    try:
        return _parse_calls(section.calls, section.test)
    except CassetteError as error:
        raise CassetteError(f"the section of {section.test}, {error}") from None


def _refuse_repeats(fields: list[tuple[str, object]]) -> None:
    """Refuse an object with a field twice, of which a JSON reader would silently drop one."""
    seen = set()
    for name, _ in fields:
        if name in seen:
            raise CassetteError(f"the field `{name}` is there twice, as after a faulty merge")
        seen.add(name)


def _parse_calls(calls: list[schema.StoredCall], test: str | None) -> _Calls:
    expander = Expander()
    exchanges = []
    answer_bytes = 0
    for number, call in enumerate(calls, 1):
        try:
            exchange = _exchange(call, test, expander)
            answer_bytes += sum(map(len, exchange.response.chunks))
            check_answer_bytes(answer_bytes)
        except _DAMAGE as error:
            raise CassetteError(f"call {number}: {error}") from None
        exchanges.append(exchange)
    return _Calls(tuple(exchanges), answer_bytes, expander.item_count)


def _exchange(call: schema.StoredCall, test: str | None, expander: Expander) -> Exchange:
    return Exchange(
        _request(call.request, expander),
        _response(call.response),
        recorded_at=call.recorded_at,
        digest=call.digest,
        test=test,
        timing=_timing(call.timing),
        set_aside=call.set_aside,
        accepted=call.accepted,
        keys=call.keys,
        case=call.case,
    )


def _timing(stored: schema.StoredTiming | None) -> Timing | None:
    if stored is None:
        return None
    return Timing(
        sent=stored.sent,
        head=stored.head,
        frames=tuple(itertools.accumulate(stored.gaps)),
        ended=stored.ended,
        gave_up=stored.gave_up,
        retried=stored.retried,
        caller=stored.caller,
        paced=stored.paced,
    )


def _request(stored: schema.StoredRequest, expander: Expander) -> Request:
    kinds = [kind for kind in get_args(BodyKind) if getattr(stored, kind)]
    if len(kinds) > 1:
        raise CassetteError(f"the request has two bodies, `{kinds[0]}` and `{kinds[1]}`")
    kind, body = None, None
    if kinds:
        kind = kinds[0]
        body = msgspec.json.decode(unfold(getattr(stored, kind)), type=_BODY_TYPES[kind])
    # The limit is on a part, which lies up to two levels inside the body.
    check_depth(body, above=2)
    headers = None if stored.headers is None else _lower_case(stored.headers)
    method = stored.method.strip().upper()
    return Request(method, checked_url(stored.url), kind, expander.expand(body), headers)


def _response(stored: schema.StoredResponse) -> Response:
    if stored.status is None and stored.error is None and not stored.cut:
        raise CassetteError("the response has neither a status nor an error")
    headers = _lower_case(stored.headers)
    return Response(stored.status, headers, tuple(_chunks(stored)), stored.cut, stored.error)


def _chunks(stored: schema.StoredResponse) -> list[bytes]:
    kinds = [kind for kind in ("json", "frames", "text", "base64") if getattr(stored, kind)]
    if len(kinds) > 1:
        raise CassetteError(f"the response has two bodies, `{kinds[0]}` and `{kinds[1]}`")
    if stored.frames:
        return streams.unpack(stored.frames)
    if stored.json:
        content = json_body.render(unfold(stored.json), stored.style or schema.Style())
    elif stored.text:
        content = msgspec.json.decode(unfold(stored.text), type=str).encode()
    else:
        content = stored.base64
    return [content] if content else []


def _lower_case(headers: dict[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


_READERS: dict[int, Callable[[bytes], Contents]] = {1: v1.read, 2: _read, 3: _read}
NEWEST_VERSION = max(_READERS)


class _Versioned(msgspec.Struct):
    version: int


def load(data: bytes) -> Contents:
    """Return what the file holds.

    Raise `msgspec.DecodeError` or `UnicodeError` if it does not have the shape of a version that
    we know, as another recorder's file does not. Raise `CassetteError` if a call in it is damaged.
    """
    version = msgspec.json.decode(data, type=_Versioned).version
    if version not in _READERS:
        raise msgspec.ValidationError(f"there is no format version {version}")
    return _READERS[version](data)
