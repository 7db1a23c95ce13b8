"""Turn exchanges into the text of a file in the current format. They must be scrubbed already."""

import contextlib
import itertools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.formats import json_body, schema, streams
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.formats.layout import (
    LaidOut,
    Lines,
    fold,
    lay_out,
    one_line,
    present,
)
from pytest_cassette_llm.cassette.formats.reader import check_answer_bytes
from pytest_cassette_llm.cassette.formats.references import Shortener
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Timing
from pytest_cassette_llm.wire.json_values import Object


class _Section(NamedTuple):
    """The text of a section, and the exchanges after the first that it was made from."""

    later_exchanges: list[Exchange]
    text: LaidOut
    answer_bytes: int


# Each test of a shared file writes the others' sections again. A section is found here by its
# first exchange, for as long as that is in use.
_written: "weakref.WeakKeyDictionary[Exchange, _Section]" = weakref.WeakKeyDictionary()


def dumps(contents: Contents) -> bytes:
    """Return the bytes of the file that holds `contents`."""
    unowned = []
    by_test: dict[str, list[Exchange]] = {}
    for exchange in contents.exchanges:
        if exchange.test is None:
            unowned.append(exchange)
        else:
            by_test.setdefault(exchange.test, []).append(exchange)
    # In sorted order, a section's place does not depend on which test ran first.
    sections = [_section(test, by_test[test]) for test in sorted(by_test)]
    check_answer_bytes(_answer_bytes(unowned) + sum(part.answer_bytes for part in sections))

    document = present(version=schema.VERSION, imported_from=contents.imported_from)
    if unowned or not sections:
        document["calls"] = _calls(unowned)
    if sections:
        document["tests"] = Lines(section.text for section in sections)
    return lay_out(document, end=b"\n")


def _section(test: str, exchanges: list[Exchange]) -> _Section:
    first, *later = exchanges
    section = _written.get(first)
    if section is None or section.later_exchanges != later:
        text = lay_out({"test": test, "calls": _calls(exchanges)}, depth=2)
        section = _Section(later, LaidOut(text), _answer_bytes(exchanges))
        _written[first] = section
    return section


def _answer_bytes(exchanges: Sequence[Exchange]) -> int:
    return sum(sum(map(len, exchange.response.chunks)) for exchange in exchanges)


def _calls(exchanges: Sequence[Exchange]) -> list[Object]:
    shortener = Shortener()
    return [_call(exchange, shortener) for exchange in exchanges]


def _call(exchange: Exchange, shortener: Shortener) -> Object:
    # The notes that change with every recording stand together, which keeps a diff short.
    notes = present(
        recorded_at=exchange.recorded_at,
        # A stored digest is kept, so that saving again does not hide a hand edit.
        digest=digest_of(exchange) if exchange.digest is None else exchange.digest,
    )
    if exchange.accepted is not None:
        notes["accepted"] = exchange.accepted
    if exchange.keys is not None:
        notes["keys"] = one_line(exchange.keys)
    notes |= present(case=exchange.case)
    notes |= present(
        timing=exchange.timing and _timing(exchange.timing), set_aside=exchange.set_aside
    )
    request = _request(exchange.request, shortener)
    return {**notes, "request": request, "response": _response(exchange)}


def _timing(timing: Timing) -> msgspec.Raw:
    stored = schema.StoredTiming(
        sent=timing.sent,
        ended=timing.ended,
        head=timing.head,
        gave_up=timing.gave_up,
        retried=timing.retried,
        caller=timing.caller,
        paced=timing.paced,
        gaps=[later - earlier for earlier, later in itertools.pairwise((0, *timing.frames))],
    )
    return one_line(stored)


def _request(request: Request, shortener: Shortener) -> Object:
    stored: Object = {"method": request.method, "url": request.url}
    if request.counted_headers != {}:
        stored["headers"] = request.counted_headers
    # The shortener counts calls, so it must see a request without a body too.
    body = shortener.shorten(request.parts)
    if request.kind:
        stored[request.kind] = fold(body)
    return stored


def _response(exchange: Exchange) -> Object:
    response = exchange.response
    return {
        **present(status=response.status, headers=response.headers),
        **_response_body(exchange),
        **present(cut=response.cut, error=response.failure),
    }


def _response_body(exchange: Exchange) -> Object:
    response = exchange.response
    if not any(response.chunks):
        return {}
    if response.framing or len(response.chunks) > 1:
        return {"frames": streams.pack(response.chunks, is_aws=response.framing == "aws")}
    content = response.content
    if "content-encoding" in response.headers:
        return {"base64": content}
    # An answer whose style is past a limit can still be stored as text.
    with contextlib.suppress(CassetteError):
        value = json_body.value_of(exchange)
        style = None if value is msgspec.UNSET else json_body.style_of(content, value)
        if style == schema.Style():
            return {"json": fold(value)}
        if style is not None:
            return {"style": style, "json": fold(value)}
    with contextlib.suppress(UnicodeError):
        return {"text": fold(content.decode())}
    return {"base64": content}
