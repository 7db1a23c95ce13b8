"""Give a call the digest by which a hand edit is noticed.

The digest is taken of the call's values, so neither the layout of the file nor its format changes
it. It leaves out when and by whom the call was made: `recorded_at`, `timing`, `test` and
`set_aside`. Stored digests must verify in every release, so a new field may count only in the
calls that have it.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm.cassette.formats import json_body
from pytest_cassette_llm.cassette.formats.layout import present
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.json_values import Object, encode, whole_numbers


def digest_of(exchange: Exchange) -> str:
    """Return the digest of what an exchange holds. After a hand edit it is not the stored one."""
    response = exchange.response
    answer = present(
        status=response.status, headers=response.headers, cut=response.cut, error=response.failure
    )
    answer |= present(accepted=exchange.accepted)
    text = encode([_request(exchange.request), answer | _response_body(exchange)])
    digest = hashlib.sha256()
    for piece in _canonical(msgspec.Raw(text)):
        digest.update(piece.encode())
    return digest.hexdigest()[:16]


def _canonical(text: msgspec.Raw) -> Iterator[str]:
    """Yield a JSON text with sorted keys and whole numbers, as the standard library writes it.

    A large text is taken a piece at a time, since its values would fill many times its size.
    """
    children = json_body.children(text) if len(text) > _limits.MB else None
    if not children:
        yield json.dumps(whole_numbers(text), sort_keys=True)
    elif isinstance(children, dict):
        for index, name in enumerate(sorted(children)):
            yield ", " if index else "{"
            yield f"{json.dumps(name)}: "
            yield from _canonical(children[name])
        yield "}"
    else:
        for index, child in enumerate(children):
            yield ", " if index else "["
            yield from _canonical(child)
        yield "]"


def _request(request: Request) -> Object:
    values: Object = {"method": request.method, "url": request.url}
    if request.kind:
        values[request.kind] = request.parts.value
    return values | present(headers=request.counted_headers)


def _response_body(exchange: Exchange) -> Object:
    response = exchange.response
    if not any(response.chunks):
        return {}
    if response.framing:
        is_aws = response.framing == "aws"
        return {"frames": [_frame(raw, is_aws=is_aws) for raw in response.chunks]}
    value = json_body.value_of(exchange)
    if value is not msgspec.UNSET:
        return {"json": value}
    with contextlib.suppress(UnicodeError):
        return {"text": response.content.decode()}
    return {"base64": response.content}


def _frame(raw: bytes, *, is_aws: bool) -> str | Object:
    with contextlib.suppress(UnicodeError):
        if not is_aws:
            return raw.decode()
        message = eventstream.decode(raw)
        if message:
            return {"headers": message[0], "payload": message[1].decode()}
    return {"base64": raw}
