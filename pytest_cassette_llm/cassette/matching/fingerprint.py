"""Which requests are the same request."""

import functools
import hashlib
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_cassette_llm.cassette.matching.rules import Rules, masked, select, without
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.cassette.pieces import PieceMap
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.urls import is_loopback, stable_url
from pytest_cassette_llm.wire.json_values import Object, encode_sorted, whole_numbers


class Matcher:
    """Applies today's rules and secrets alike to a stored request and to a new one."""

    def __init__(self, rules: Rules, scrubber: Scrubber) -> None:
        self.rules = rules
        self.scrubber = scrubber
        patterns = rules.ignore_patterns
        self._masked = PieceMap(lambda _, piece: masked(piece, patterns) if patterns else piece)
        self._digests = PieceMap(lambda _, piece: _digest(whole_numbers(piece)))

    def key(self, request: Request) -> str:
        body = self.body_key(request.body)
        return _digest([request.method, self._url(request.url), body])

    def body_key(self, body: Any) -> str:
        return _digest(self._digests(self._body(body)))

    def view(self, request: Request) -> Object:
        """What the fingerprint is made of, for showing how two requests differ."""
        url = self._url(request.url)
        return {"method": request.method, "url": url, "body": self._body(request.body)}

    def _body(self, body: Any) -> Any:
        match = self.rules.match
        if match == "sequence":
            return None
        body = self.scrubber.body(body)
        for path in self.rules.ignore_fields:
            body = without(body, path)
        if isinstance(match, tuple):
            chosen = {
                ".".join(map(str, path)): found if "*" in path else found[0]
                for path in match
                if (found := select(body, path))
            }
            # With none of the fields there, as after a typo, any request would match any other.
            body = chosen or body
        return self._masked(body) if self.rules.ignore_patterns else body

    def _url(self, url: str) -> str:
        return str(masked(_canonical(self.scrubber.secrets.url(url)), self.rules.ignore_patterns))


@functools.lru_cache(maxsize=256)
def _canonical(scrubbed_url: str) -> str:
    """A key in the query is left out whole, since another machine may send it in a header."""
    parts = urlsplit(stable_url(scrubbed_url))
    host = "localhost" if is_loopback(parts.hostname or "") else parts.netloc
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
    query = "&".join(
        f"{name}={value}".replace("&", "%26")
        for name, value in sorted(pairs, key=lambda pair: pair[0])
        if value != PLACEHOLDER
    )
    path = unquote(parts.path, errors="backslashreplace")
    return f"{parts.scheme}://{host}{path}{'?' if query else ''}{query}"


def _digest(value: Any) -> str:
    return hashlib.blake2b(encode_sorted(value), digest_size=16).hexdigest()
