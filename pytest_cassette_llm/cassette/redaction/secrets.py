"""This module finds the values that are known to be secret, however a server has spelled them.

This module applies the rule for secrets to one string, and remembers the secrets that it meets.

A value that was sent as a credential, or found under a credential's name, is from then on removed
wherever else it appears.
"""

import base64
import contextlib
import functools
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST, words
from pytest_cassette_llm.cassette.rewriting import ITEM, Edit, FieldNames, apply, without_overlap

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


Headers = Iterable[tuple[str, str]]

_BEYOND_THE_PATH = re.compile("[?#@]")
_AWS_KEY_ID = re.compile(r"Credential=([^/]+)")
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) ", re.IGNORECASE)
_SESSION_COOKIE = re.compile(r"\b(?:session ?(?:id)?|sid)$")
_PARAMETER = re.compile(
    r"(?:[?&#]|&amp;|\\u0026)([\w.-]{1,64})=([\w.~+/=%:@!*-]*[\w~+/=-])", re.ASCII
)
_URL_PASSWORD = re.compile(r"://[^\s/:@\"'<>]{0,256}:([^\s/@\"'<>]{1,2048})@")
_QUOTED_FIELD = re.compile(
    r"""["']([\w.-]{1,64})\\*["']\s*:\s*\\*["'](?:Bearer |Basic )?([^\s"'\\]+)\\*["']"""
)
_EXAMPLE_PASSWORD = re.compile(r"[<{$\[*].*|(?:your|my)?[_-]?(?:pass|password|pwd|secret)", re.I)
_ARGUMENTS = ("args", "arguments", "partial_json", "response.function_call_arguments.delta")
_SHORTEST_BARE_TOKEN = 16


class Secrets:
    """The rule for secrets, with the user's own names and the values that have been met so far."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        """`names` are further headers, fields and environment variables that hold secrets."""
        names = list(names)
        self._names = {_folded(name): name for name in names}
        self._variables = {*credentials.SECRET_VARIABLES, *names, *map(str.upper, names)}
        self._known = KnownValues()
        self.too_short: set[str] = set()
        """These of the user's names have had a value that can't be searched for."""

    def __len__(self) -> int:
        return len(self._known.values)

    def learned_since(self, count: int) -> list[str]:
        """Return the secrets that were learned after the first `count`."""
        return self._known.values[count:]

    def learn(self, value: str, name: str = "") -> None:
        """Remove a credential's value from all text, unless it might be an ordinary word."""
        value = value.strip()
        if value in self._known or credentials.is_searchable(value):
            self._known.add(value)
        elif value and self._is_users(name) and not credentials.is_mask(value):
            self.too_short.add(self._names[_folded(name)])

    def learn_environment(self, environment: Mapping[str, str] | None = None) -> None:
        """Learn the credentials in a child's environment, or else in this process's."""
        environment = os.environ if environment is None else environment
        for name in self._variables.intersection(environment):
            self.learn(environment[name], name)

    def learn_sent(self, url: str, headers: Headers) -> None:
        """Learn the credentials in a URL and its headers. A response's headers have no URL."""
        for name, value in self._credentials(url, headers):
            self.learn(value, name)

    def sent_in(self, url: str, headers: Headers) -> list[str]:
        """Return the credentials in a URL and its headers."""
        return [value for _, value in self._credentials(url, headers)]

    @staticmethod
    def granted_by(headers: Headers) -> list[tuple[str, str]]:
        """Return the response headers that may hold a credential. An account's name is a word."""
        return [(name, value) for name, value in headers if not credentials.is_account_header(name)]

    def find(self, text: str, path: FieldNames = ()) -> list[Edit]:
        """Return the edits that remove the secrets from one string, which stands at `path`."""
        if path and text and self._is_under_a_secret_name(text, path):
            self._learn_named(_SCHEME.sub("", text), path)
            return [Edit(0, len(text), PLACEHOLDER)]
        if len(text) < SHORTEST:
            return []
        # This comes first, since what it learns may stand elsewhere in the same text.
        spans = [*self._named_inside(text, path), *self._known.spans(text)]
        if any(map(text.__contains__, credentials.KEY_PREFIXES)):
            spans += [match.span() for match in re.finditer(credentials.KEY_SHAPE, text)]
        if not spans:
            return []
        return without_overlap(Edit(start, end, PLACEHOLDER) for start, end in spans)

    def text(self, text: str) -> str:
        """Return plain text, such as a message, without its secrets."""
        return apply(text, self.find(text))

    def url(self, url: str) -> str:
        """Return the URL of a request without its secrets, its user and its fragment."""
        if not _BEYOND_THE_PATH.search(url) and not self.find(url):
            return url
        parts = urlsplit(url)
        pairs = []
        for pair in parts.query.split("&"):
            name = pair.partition("=")[0]
            pairs.append(f"{name}={PLACEHOLDER}" if self.is_parameter(name) else pair)
        host = parts.netloc.rpartition("@")[2]
        path, query = self.text(parts.path), self.text("&".join(pairs))
        return parts._replace(netloc=host, path=path, query=query, fragment="").geturl()

    def _is_users(self, name: str) -> bool:
        return bool(self._names) and _folded(name) in self._names

    def is_parameter(self, name: str) -> bool:
        """Return whether a parameter with this name holds a secret."""
        return credentials.is_secret_parameter(name) or self._is_users(name)

    def _credentials(self, url: str, headers: Headers) -> Iterator[tuple[str, str]]:
        """Yield the name and the value of each credential in a URL and its headers."""
        parts = urlsplit(url)
        if "@" in parts.netloc:
            yield "", unquote(parts.password or parts.username or "")
        for pair in filter(None, parts.query.split("&")):
            name, _, value = pair.partition("=")
            if self.is_parameter(name):
                yield name, unquote(value)
                yield name, unquote_plus(value)
        for name, value in headers:
            if name.lower() in ("cookie", "set-cookie"):
                yield from self._cookies(name.lower(), value)
            elif credentials.is_secret_header(name) or self._is_users(name):
                yield from ((name, each) for each in _header_values(value))
            elif credentials.is_account_header(name) and not value.replace("-", "").isalpha():
                yield name, value

    def _cookies(self, header: str, value: str) -> Iterator[tuple[str, str]]:
        """Yield the cookies that are credentials. Others hold a region, a language or a theme."""
        cookies = value.split(";")
        if header == "set-cookie":
            cookies = cookies[:1]  # The rest are its attributes.
        for cookie in cookies:
            name, _, content = cookie.strip().partition("=")
            content = content.strip('"')
            is_named = credentials.is_secret_header(name) or _SESSION_COOKIE.search(words(name))
            if is_named or self._is_users(name) or credentials.looks_random(content):
                yield name, content

    def _is_under_a_secret_name(self, text: str, path: FieldNames) -> bool:
        if self._names and self._users_name_in(path):
            return True
        name = path[-1]
        parent = path[-2] if len(path) > 1 else ""
        if name == "token":  # This is also the name of a piece of a model's text.
            is_named = len(text) >= _SHORTEST_BARE_TOKEN and credentials.could_be_generated(text)
        elif parent.endswith("headers"):
            is_named = credentials.is_secret_header(name)
        elif name == "value":
            is_named = credentials.is_secret_field(parent)
        else:
            is_named = credentials.is_secret_field(name) or (parent, name) == (
                "authentication",
                "key",
            )
        return is_named and not _is_in_arguments(path)

    def _users_name_in(self, path: FieldNames) -> str:
        """Return the name on a path that is in `llm_secrets`, or "" if there is none."""
        for parent, name in pairwise(("", *path)):
            # Under `properties`, a schema only describes such a field.
            if self._is_users(name) and parent != "properties":
                return name
        return ""

    def _learn_named(self, value: str, path: FieldNames) -> None:
        """Learn a value that stood under a secret name, unless it may be a label or a message."""
        users_name = self._users_name_in(path)
        if users_name or credentials.could_be_generated(value):
            self.learn(value, users_name)

    def _named_inside(self, text: str, path: FieldNames) -> list[Span]:
        """Return the secrets of the URLs and the pieces of JSON in a text.

        Prose and code show such things with made-up values, as in `?key=YOUR_KEY`, which stay.
        """
        found = []
        if "://" in text and "@" in text:
            for match in _URL_PASSWORD.finditer(text):
                if not _EXAMPLE_PASSWORD.fullmatch(match[1]):
                    self._learn_named(unquote(match[1]), ())
                    found.append(match.span(1))
        named = []
        if "=" in text:
            named += [each for each in _PARAMETER.finditer(text) if self.is_parameter(each[1])]
        if ('":' in text or "':" in text) and not _is_in_arguments(path):
            for match in _QUOTED_FIELD.finditer(text):
                if self._is_under_a_secret_name(match[2], (match[1],)):
                    named.append(match)
        for match in named:
            name, value = match[1], unquote(match[2])
            if self._is_users(name) or credentials.could_be_generated(value):
                self.learn(value, name)
                found.append(match.span(2))
        return found


def _folded(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _is_in_arguments(path: FieldNames) -> bool:
    """Return whether a path leads into a tool call's arguments, which the app needs back."""
    if any(name in _ARGUMENTS for name in path):
        return True
    # `input` is a tool call's too, unless it is a request's own field or a list of messages.
    inner = pairwise(path[1:])
    return any(name == "input" and child != ITEM for name, child in inner)


def _header_values(value: str) -> Iterator[str]:
    """Yield the credentials in the value of a header, without a scheme such as `Bearer`."""
    scheme, _, rest = value.strip().partition(" ")
    if scheme.startswith("AWS4-"):  # The signature is new each time and gives nothing away.
        yield from _AWS_KEY_ID.findall(rest)
        return
    yield rest or scheme
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(rest).decode().partition(":")
            yield password or user
