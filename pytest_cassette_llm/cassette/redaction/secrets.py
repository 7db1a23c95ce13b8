"""Keep the secrets seen so far, and remove them from text, URLs and JSON."""

import base64
import contextlib
import functools
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, fold
from pytest_cassette_llm.wire.json_values import Object, map_strings

Headers = Iterable[tuple[str, str]]
Span = tuple[int, int]

SHORTEST = 8
_SHORTEST_WORD = 16
_BASE64_RUN = re.compile(r"(?<!\\)[\w+/-]{8,}={0,2}", re.ASCII)
_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)
_MASK = re.compile(r"\W*(redacted|filtered|scrubbed|censored|x+)\W*", re.IGNORECASE)
"""What other recorders store in place of a secret."""
_BEYOND_THE_PATH = re.compile("[?#@]")
_AWS_KEY_ID = re.compile(r"Credential=([^/]+)")


class Secrets:
    """The values that are known to be secret, in every spelling that a server may echo."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        """`names` are further headers, fields and environment variables that hold secrets."""
        names = list(names)
        self._names = set(map(fold, names))
        self._variables = {*credentials.SECRET_VARIABLES, *names, *map(str.upper, names)}
        self._known: set[str] = set()
        self._spellings: list[str] = []
        self._in_base64: list[str] = []
        self._signs = list(credentials.KEY_PREFIXES)
        """Text that holds none of these holds no secret."""

    def __len__(self) -> int:
        return len(self._known)

    def learn(self, value: str) -> None:
        """A short value or a plain word (`test`, `ollama`) is no secret, and may be in a prompt."""
        value = value.strip()
        if value in self._known or value in PLACEHOLDER or PLACEHOLDER in value:
            return
        if _MASK.fullmatch(value):
            return
        if len(value) >= (_SHORTEST_WORD if value.isalpha() and value.islower() else SHORTEST):
            self._known.add(value)
            self._spellings += _spellings(value)
            self._in_base64 += _in_base64(value)
            self._signs += *_spellings(value), *_in_base64(value)

    def learn_environment(self) -> None:
        for name in self._variables.intersection(os.environ):
            self.learn(os.environ[name])

    def sent_in(self, url: str, headers: Headers) -> list[str]:
        """The credentials in a request's URL and headers."""
        parts = urlsplit(url)
        found = [unquote(parts.password or parts.username or "")]
        for name, _, value in (pair.partition("=") for pair in parts.query.split("&") if pair):
            if self.is_parameter(name):
                found += unquote(value), unquote_plus(value)
        for name, value in headers:
            if credentials.is_secret_header(name) or fold(name) in self._names:
                found += _header_values(name.lower(), value)
        return found

    def learn_sent(self, url: str, headers: Headers) -> None:
        for value in self.sent_in(url, headers):
            self.learn(value)

    @staticmethod
    def granted_by(headers: Headers) -> list[tuple[str, str]]:
        """The response headers that may hold a credential. An organisation's name is a word."""
        return [(name, value) for name, value in headers if "organi" not in name.lower()]

    def is_parameter(self, name: str) -> bool:
        return credentials.is_secret_parameter(name) or fold(name) in self._names

    def spans(self, text: str) -> list[Span]:
        """Where the secrets in `text` are, in order and without overlap."""
        found = [
            match.span()
            for spelling in self._spellings
            if spelling in text
            for match in re.finditer(re.escape(spelling), text)
        ]
        if encoded := [core for core in self._in_base64 if core in text]:
            runs = _BASE64_RUN.finditer(text)
            found += (run.span() for run in runs if any(core in run[0] for core in encoded))
        if any(map(text.__contains__, credentials.KEY_PREFIXES)):
            found += (match.span() for match in credentials.KEY_SHAPE.finditer(text))
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return merged

    def text(self, text: str) -> str:
        if len(text) >= SHORTEST and any(map(text.__contains__, self._signs)):
            return redact(text, self.spans(text))
        return text

    def url(self, url: str) -> str:
        if not _BEYOND_THE_PATH.search(url) and self.text(url) is url:
            return url
        parts = urlsplit(url)
        query = "&".join(
            f"{name}={PLACEHOLDER}" if self.is_parameter(name := pair.partition("=")[0]) else pair
            for pair in parts.query.split("&")
        )
        host = parts.netloc.rpartition("@")[2]
        path = self.text(parts.path)
        return parts._replace(netloc=host, path=path, query=self.text(query), fragment="").geturl()

    def value(self, value: Any, name: str = "", *, by_name: bool = True) -> Any:
        """Scrub the JSON value of the field `name`, and learn what its secret fields hold."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item, name, by_name=by_name) for item in value]
        if not isinstance(value, dict):
            return value
        clean = {}
        for key, item in value.items():
            if self._holds_secret(name, value, key, by_name):
                clean[self.text(key)] = map_strings(item, self._blank)
            else:
                # Tool arguments are the model's words, which the app needs back as they were.
                arguments = key in ("args", "arguments") or (key == "input" and "name" in value)
                clean[self.text(key)] = self.value(item, key, by_name=by_name and not arguments)
        return clean

    def _holds_secret(self, name: str, parent: Object, key: str, by_name: bool) -> bool:
        item = parent[key]
        if name == "properties":  # a schema, which only describes such a field
            return False
        if self._names and fold(key) in self._names:
            return True
        if not (by_name and isinstance(item, str)):
            return False
        if key == "token":
            return "logprob" not in parent and bool(_TOKEN.fullmatch(item))
        return (
            credentials.is_secret_field(key)
            or (key == "key" and name == "authentication")
            or (key == "value" and credentials.is_secret_field(name))
            or (name.endswith("headers") and credentials.is_secret_header(key))
        )

    def _blank(self, secret: str) -> str:
        """Learn the value of a secret field, and return what is stored in its place."""
        if not secret:
            return secret
        self.learn(secret.removeprefix("Bearer "))
        return PLACEHOLDER


def redact(text: str, spans: list[Span]) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return PLACEHOLDER.join([*kept, text[position:]])


def _header_values(name: str, value: str) -> Iterator[str]:
    scheme, _, rest = value.strip().partition(" ")
    if name.endswith("cookie"):
        cookies = value.split(";")[: 1 if name == "set-cookie" else None]
        yield from (cookie.partition("=")[2].strip('"') for cookie in cookies)
    elif scheme.startswith("AWS4-"):  # the signature is new each time and gives nothing away
        yield from _AWS_KEY_ID.findall(rest)
    else:
        yield rest or scheme
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                user, _, password = base64.b64decode(rest).decode().partition(":")
                yield password or user


@functools.lru_cache(maxsize=256)
def _spellings(secret: str) -> set[str]:
    """The ways in which a server or a client library may write `secret`."""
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
    """JSON as the encoders of Go, Gson and .NET write it."""
    return "".join(f"\\u{ord(char):04{case}}" if char in chars else char for char in text)


@functools.lru_cache(maxsize=256)
def _in_base64(secret: str) -> set[str]:
    """The characters that `secret` alone decides, at each of its three offsets in base64."""
    raw = secret.encode(errors="replace")
    return {
        encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
