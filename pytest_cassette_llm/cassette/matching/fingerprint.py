"""Decide which requests are the same request, by giving each a fingerprint.

A fingerprint is never stored. The rules and secrets of the current run are applied alike to a
stored request and to a new one, so changing a rule needs no new recording.
"""

import functools
import hashlib
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_cassette_llm.cassette.matching.ignoring import masked, select, without
from pytest_cassette_llm.cassette.matching.rules import FieldPath, Rules, names_many, spelled
from pytest_cassette_llm.cassette.media import with_bare_labels
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.urls import is_loopback, stable_url
from pytest_cassette_llm.cassette.variables.finder import Finder, mask
from pytest_cassette_llm.wire.json_values import Object, encode_sorted, whole_numbers
from pytest_cassette_llm.wire.ordering import Ordering
from pytest_cassette_llm.wire.parts import Body, Part, PartCache


class Matcher:
    """Makes fingerprints under one set of rules and secrets."""

    def __init__(self, rules: Rules, scrubber: Scrubber) -> None:
        self.rules = rules
        self.scrubber = scrubber
        self._bare_labels = PartCache(with_bare_labels)
        self.variables = Finder(rules.variables)
        patterns = rules.ignore_patterns
        self._masked = PartCache(lambda _, part: Part.adopt(masked(part.value, patterns)))
        self._ordering = Ordering()
        # Neither the order of fields nor `1.0` for `1` makes a request another one.
        self._digests = PartCache(lambda _, part: _digest(whole_numbers(part.value)))

    def key(self, request: Request) -> str:
        """Return the fingerprint of a request."""
        return _digest([request.method, self._url(request.url), self.body_key(request.parts)])

    def body_key(self, body: Body) -> str:
        """Return the fingerprint of a body alone, wherever it was sent."""
        return _digest(self._digests.results(self._body(body)))

    def view(self, request: Request) -> Object:
        """Return what the fingerprint is made of, for showing how two requests differ."""
        url = self._url(request.url)
        return {"method": request.method, "url": url, "body": self._body(request.parts).value}

    def shown_url(self, url: str) -> str:
        """Return a URL without its secrets and the values of variables."""
        return self.variables.edit_url(self.scrubber.secrets.url(url), mask)

    def counted_fields(self, body: Body) -> Body:
        """Return the fields of a body that count, without their secrets."""
        rules = self.rules
        if rules.match == "sequence":
            return Body.of(None)
        body = self._bare_labels.rewrite(self.scrubber.body(body))
        for path in rules.ignore_fields:
            body = Body.of(without(body.whole or body.fields, path))
        if isinstance(rules.match, tuple):
            body = _only(body, rules.match)
        return body

    def _body(self, body: Body) -> Body:
        """Return what counts of a body: no secrets, and nothing that the rules leave out."""
        body = self.counted_fields(body)
        if self.rules.variables:
            body = self.variables.masked(body)
        if self.rules.ignore_patterns:
            body = self._masked.rewrite(body)
        # This comes last, since an id that the rules leave out must not decide the order.
        return self._ordering.apply(body)

    def _url(self, url: str) -> str:
        return str(masked(_canonical(self.shown_url(url)), self.rules.ignore_patterns))


def _only(body: Body, paths: tuple[FieldPath, ...]) -> Body:
    """Return a body with one field for each of `paths` that `body` has."""
    chosen = {}
    for path in paths:
        found = select(body.whole or body.fields, path)
        if found:
            chosen[spelled(path)] = found if names_many(path) else found[0]
    # With none of the fields there, as after a typo, any request would match any other.
    return Body.of(chosen) if chosen else body


@functools.lru_cache(maxsize=256)
def _canonical(scrubbed_url: str) -> str:
    """Return one spelling for all the ways to write a URL.

    A key in the query is left out whole, since another machine may send it in a header.
    """
    parts = urlsplit(stable_url(scrubbed_url))
    host = "localhost" if is_loopback(parts.hostname or "") else parts.netloc
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
    query = "&".join(
        f"{name}={value}".replace("&", "%26")
        for name, value in sorted(pairs, key=lambda pair: pair[0])
        if value != PLACEHOLDER
    )
    path = unquote(parts.path, errors="backslashreplace")
    url = f"{parts.scheme}://{host}{path}"
    return f"{url}?{query}" if query else url


def _digest(value: Any) -> str:
    return hashlib.blake2b(encode_sorted(value), digest_size=16).hexdigest()
