"""This module turns what an adapter saw of a request into a `Request`."""

from typing import NamedTuple

from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, counted_headers
from pytest_cassette_llm.cassette.model import Request

Headers = list[tuple[str, str]]


class RequestHead(NamedTuple):
    """A request without its body, which an adapter can give without reading anything."""

    method: str
    url: str
    headers: Headers


def header(headers: Headers, wanted: str) -> str:
    """Return the value of the header with this lower-case name, or "" if there is none."""
    return ", ".join([value for name, value in headers if name.lower() == wanted])


def read_request(head: RequestHead, content: bytes, matcher: Matcher) -> Request:
    """Return the request with its body decoded, and let the scrubber learn its credentials.

    A body that is past a limit raises `CassetteError`.
    """
    secrets = matcher.scrubber.secrets
    secrets.learn_sent(head.url, head.headers)
    content = decompress(content, header(head.headers, "content-encoding"))
    kind, body = read_body(content, header(head.headers, "content-type"))
    headers = counted_headers(head.headers, matcher.rules.match_headers)
    return Request(head.method, secrets.url(head.url), kind, body, headers)
