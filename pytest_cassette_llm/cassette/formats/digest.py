"""Give a call the digest by which a hand edit is noticed.

The digest is taken of the call's values, so neither the layout of the file nor its format changes
it. It leaves out when and by whom the call was made: `recorded_at`, `timing`, `test`,
`case`, `keys` and `set_aside`. Stored digests must verify in every release, so a new field may
count only in the calls that have it.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm.cassette.formats import json_body
from pytest_cassette_llm.cassette.formats.layout import present
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.json_values import Object, decode, encode, whole_numbers

# A large text is split into pieces of up to this many bytes. The size does not change the digest.
_SMALL_PIECE = 4096
# The standard library gives an exponent to a fraction that has four zeros after its point.
_NOT_PLAIN = re.compile(rb",(?!-?(?:0\.0{0,3}[1-9]|[1-9]\d*+\.0*+[1-9]|[1-9])\d*+,|0,)([^,]+)")


def digest_of(exchange: Exchange) -> str:
    """Return the digest of what an exchange holds. After a hand edit it is not the stored one."""
    response = exchange.response
    answer = present(
        status=response.status, headers=response.headers, cut=response.cut, error=response.failure
    )
    answer |= present(accepted=exchange.accepted)
    text = encode([_request(exchange.request), answer | _response_body(exchange)])
    digest = hashlib.sha256()
    for piece in _canonical(msgspec.Raw(text), _limits.MB):
        digest.update(piece.encode())
    return digest.hexdigest()[:16]


def _canonical(text: msgspec.Raw, largest_piece: int) -> Iterator[str]:
    """Yield a JSON text with sorted keys and whole numbers, as the standard library writes it.

    A large text is taken in small pieces, since its values would fill many times its size.
    """
    is_large = len(text) > largest_piece
    if is_large and json_body.is_vector(text):
        yield _canonical_vector(text)
        return
    children = json_body.children(text) if is_large else None
    if not children:
        yield json.dumps(whole_numbers(text), sort_keys=True)
    elif isinstance(children, dict):
        for index, name in enumerate(sorted(children)):
            yield ", " if index else "{"
            yield f"{json.dumps(name)}: "
            yield from _canonical(children[name], _SMALL_PIECE)
        yield "}"
    else:
        for index, child in enumerate(children):
            yield ", " if index else "["
            yield from _canonical(child, _SMALL_PIECE)
        yield "]"


def _canonical_vector(text: msgspec.Raw) -> str:
    """Do for a list of numbers what `_canonical` does, several times as quickly.

    msgspec writes the same digits as the standard library. So only a number that it does not write
    as a plain fraction or an integer has to be written again.
    """
    try:
        numbers = encode(decode(text))[1:-1]
    except msgspec.ValidationError:  # A number is too large for a float.
        return json.dumps(whole_numbers(text))
    numbers = _NOT_PLAIN.sub(_written_again, b"," + numbers + b",")
    return f"[{numbers[1:-1].replace(b',', b', ').decode()}]"


def _written_again(number: re.Match[bytes]) -> bytes:
    return b"," + json.dumps(whole_numbers(msgspec.Raw(number[1]))).encode()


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
    try:
        if not is_aws:
            return raw.decode()
        message = eventstream.decode(raw)
        if message:
            return {"headers": message[0], "payload": message[1].decode()}
    except UnicodeError:
        pass
    return {"base64": raw}
