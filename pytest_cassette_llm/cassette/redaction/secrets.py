"""The finder of secrets: it applies the rule to one string, and remembers what it has met.

A value that is once known to be secret is removed wherever else it appears. A credential that was
sent, granted or put in an environment is known to the whole run. One that merely stood in a text is
known to its own cassette, since an example such as `password=abc12345` must not reach into the
tests that happen to come later.
"""

import base64
import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote, unquote_plus, urlsplit

from pytest_cassette_llm.cassette.redaction import credentials
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST, Holds, Span
from pytest_cassette_llm.cassette.redaction.known_values import DumpedValues, KnownValues
from pytest_cassette_llm.cassette.redaction.scanning import scanner_for
from pytest_cassette_llm.cassette.rewriting import (
    ITEM,
    LABEL,
    NEXT,
    QUERY,
    Edit,
    FieldNames,
    apply,
    edit_plain_text,
    without_overlap,
)
from pytest_cassette_llm.wire.protocols import find_protocol

Headers = Iterable[tuple[str, str]]
Progress = tuple[int, int, int]
"""How many secrets are known to the run, from texts, and from dumps."""

known_to_the_run = KnownValues()

_BEYOND_THE_PATH = re.compile("[?#@]")
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) ", re.IGNORECASE)
_ACCOUNT_VARIABLES = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
_ADDRESS_VARIABLES = ("url", "uri", "dsn", "proxy", "endpoint")
_CONVERSATION = ("messages", "contents", "input", "arguments")
_CONNECTIONS = ("tools", "mcp_servers", "data_sources")  # The provider signs in to these.
_ARGUMENTS = ("args", "arguments", "partial_json", "response.function_call_arguments.delta")
_MOST_ENCODED = 200  # Further secrets of one cassette's texts count as a dump.
_LONGEST_ENCODED = 4_096  # So does a longer one.


class Secrets:
    """The rule for secrets, with the user's own names and the values that have been met so far.

    `names` are further headers, fields and environment variables that hold secrets. `shared` is
    what the run knows, if this belongs to one.
    """

    def __init__(self, names: Iterable[str] = (), shared: KnownValues | None = None) -> None:
        self._names = list(names)
        self._scanner = scanner_for(tuple(self._names))
        self._shared = KnownValues() if shared is None else shared
        self._in_texts = KnownValues()
        self._dumped = DumpedValues()
        self._reads_the_environment = False
        self._environment_may_be_new = False
        self.too_short: set[str] = set()
        """The user's names that have had a value which can't be searched for."""

    # Learning

    def watch_the_environment(self) -> None:
        """Learn from this process's environment when a text is next searched, and not before."""
        self._reads_the_environment = self._environment_may_be_new = True

    def learn_environment(self, environment: Mapping[str, str] | None = None) -> None:
        """Learn the credentials in a child's environment, or else in this process's."""
        if environment is None:
            environment, self._environment_may_be_new = os.environ, False
        for name in list(environment):
            if self._scanner.own_name(name):
                self._learn(environment.get(name, ""), name)
            elif _may_be_a_secret_variable(name):
                for value in _secrets_in_variable(name, environment.get(name, "")):
                    self._learn(value)

    def learn_sent(self, url: str, headers: Headers) -> None:
        """Learn the credentials in a URL and its headers. A response's headers have no URL."""
        for name, value in self.credentials_in(url, headers):
            self._learn(value, name)
        self._environment_may_be_new = self._reads_the_environment
        if self._names:  # A test may unset its variable again before anything is searched.
            self.catch_up()

    def learn_fields(self, body: object) -> None:
        """Learn the credentials among the fields of a body that is sent, but is not stored."""
        for name, value in body.items() if isinstance(body, dict) else ():
            if not (isinstance(value, str) and self._is_secret(value, (name,))):
                continue
            if self._scanner.own_name(name) or credentials.looks_like_a_password(value):
                self._learn(value, name)

    @staticmethod
    def granted_by(headers: Headers) -> list[tuple[str, str]]:
        """Return the response headers that may hold a credential. An account's name is a word."""
        return [(name, value) for name, value in headers if not credentials.is_account_header(name)]

    def catch_up(self) -> None:
        """Learn what has been put off until a text is searched."""
        if self._environment_may_be_new:
            self.learn_environment()

    def progress(self) -> Progress:
        """Return a mark of how much is known, for `learned_since`."""
        return len(self._shared.values), len(self._in_texts.values), len(self._dumped.by_ending)

    def learned_since(self, progress: Progress) -> list[KnownValues | DumpedValues]:
        """Return the secrets that are new since a mark, ready to be searched for."""
        if progress == self.progress():
            return []
        shared, in_texts, dumped = progress
        new = KnownValues(self._shared.values[shared:] + self._in_texts.values[in_texts:])
        return [new, self._dumped] if len(self._dumped.by_ending) > dumped else [new]

    def credentials_in(self, url: str, headers: Headers) -> Iterator[tuple[str, str]]:
        """Yield the name and the value of each credential in a URL and its headers."""
        if _BEYOND_THE_PATH.search(url):
            parts = urlsplit(url)
            if "@" in parts.netloc:
                yield "", unquote(parts.password or parts.username or "")
            for pair in parts.query.split("&"):
                name, _, value = pair.partition("=")
                if self._is_secret(unquote(value), self._path_of_parameter(url, name)):
                    yield name, unquote(value)
                    yield name, unquote_plus(value)
        for name, value in headers:
            if _may_be_a_secret_header(name) or self._scanner.own_name(name):
                yield from self._in_header(name, value)

    def _in_header(self, name: str, value: str) -> Iterator[tuple[str, str]]:
        if name.lower() in ("cookie", "set-cookie"):
            # What follows the first of a `set-cookie` are its attributes.
            cookies = value.split(";")[: 1 if name.lower() == "set-cookie" else None]
            for cookie in cookies:
                cookie_name, _, content = cookie.strip().partition("=")
                if self._scanner.own_name(cookie_name) or _is_a_secret_cookie(cookie):
                    yield cookie_name, content.strip('"')
        elif credentials.is_secret_header(name) or self._scanner.own_name(name):
            yield from ((name, credential) for credential in _without_scheme(value))
        elif not value.replace("-", "").isalpha():  # An account's id counts, and its name doesn't.
            yield name, value

    def _learn(self, value: str, name: str = "") -> None:
        """Remove a value from all text, unless it might be ordinary text."""
        value = value.strip()
        if value in self._shared or PLACEHOLDER in value:
            return
        own_name = self._scanner.own_name(name)
        if not credentials.is_searchable(value):
            if own_name and value and not credentials.is_placeholder(value):
                self.too_short.add(own_name)
        elif own_name or not credentials.is_placeholder(value):
            self._shared.add(value)

    def _learn_from_text(self, values: list[str]) -> None:
        """Remove values that stood in a text from the rest of this cassette."""
        for number, value in enumerate(values):
            if len(self._in_texts.values) >= _MOST_ENCODED:
                self._dumped.update(values[number:])
                return
            if len(value) > _LONGEST_ENCODED:
                self._dumped.update([value])
            elif value not in self._in_texts and credentials.looks_like_a_password(value):
                decoded = unquote(value).strip()
                if decoded not in self._shared and credentials.is_searchable(decoded):
                    self._in_texts.add(decoded)

    # Finding

    def find(self, text: str, path: FieldNames = ()) -> list[Edit]:
        """Return the edits that remove the secrets from one string, which stands at `path`."""
        holds = self._holds(path) if path else Holds.NOTHING
        if holds and self._is_secret(text, path):
            self._learn_field(_SCHEME.sub("", text), path)
            return [] if text == PLACEHOLDER else [Edit(0, len(text), PLACEHOLDER)]
        if len(text) < SHORTEST:
            return []
        spans = self._scanner.spans(text)
        edits = []
        if spans:  # Learning comes first, since a value may stand elsewhere in the same text.
            self._learn_from_text(list(dict.fromkeys([text[start:end] for start, end in spans])))
            edits = _removals(spans)
        known = self._shared.spans(text) if self._shared.values else []
        if self._in_texts.values or self._dumped.by_ending:
            # Most secrets of a dump stand nowhere else, which the text between them shows.
            is_a_dump = len(edits) >= _MOST_ENCODED or (edits and self._dumped.by_ending)
            if not is_a_dump or self._met_in_texts(_between(edits, text)):
                known += self._met_in_texts(text)
        if known:
            edits = _removals({*spans, *known})
        if edits and holds >= Holds.CREDENTIAL:  # Such as a private key or a connection string.
            return [Edit(0, len(text), PLACEHOLDER)]
        return edits

    def _met_in_texts(self, text: str) -> list[Span]:
        spans = self._in_texts.spans(text)
        return spans + self._dumped.spans(text) if self._dumped.by_ending else spans

    def names_among(self, strings: Sequence[str]) -> set[str]:
        """Return those of `strings` that are the names of credentials."""
        names = set(filter(self._scanner.own_name, strings)) if self._names else set()
        return names | set(credentials.names_among(strings))

    def find_cut_short(self, text: str) -> Edit | None:
        """Return the edit for a known secret of which the end of a text holds only the start."""
        for known in self._shared, self._in_texts, self._dumped:
            start = known.beginning_at_the_end(text)
            if start is not None:
                return Edit(start, len(text), PLACEHOLDER)
        return None

    def text(self, text: str) -> str:
        """Return plain text, such as a message, without its secrets."""
        self.catch_up()
        return edit_plain_text(text, self.find)

    def url(self, url: str, *, any_key: bool = False) -> str:
        """Return the URL of a request without its secrets, its user and its fragment.

        With `any_key`, a parameter also goes if another run would have its real key there.
        """
        if any_key:
            self.catch_up()
        if not _BEYOND_THE_PATH.search(url) and not self.find(url):
            return url
        parts = urlsplit(url)
        pairs = []
        for pair in parts.query.split("&"):
            name, _, value = pair.partition("=")
            value, path = unquote(value), self._path_of_parameter(url, name)
            is_secret = self._is_secret(value, path) or (
                any_key and self.stands_for_a_key(value, path)
            )
            pairs.append(f"{name}={PLACEHOLDER}" if is_secret else pair)
        host = parts.netloc.rpartition("@")[2]
        url = parts._replace(netloc=host, query="&".join(pairs), fragment="").geturl()
        path_start = url.find(host) + len(host)
        return apply(url, [edit for edit in self.find(url) if edit.start >= path_start])

    def is_secret_name(self, name: str) -> bool:
        """Return whether a setting with this name may hold a credential."""
        return self._holds((QUERY, name)) >= Holds.TOKEN

    def stands_for_a_key(self, value: str, path: FieldNames) -> bool:
        """Return whether a value that is no secret stands where another run has its real key.

        A cassette replays with any key or none, so such a value must not count in matching.
        """
        holds = self._holds(path) if path and path[0] not in _CONVERSATION else Holds.NOTHING
        if holds >= Holds.CREDENTIAL and _is_the_requests_own(path):
            return True
        return holds >= Holds.TOKEN and credentials.is_a_dummy_key(_SCHEME.sub("", value))

    def _path_of_parameter(self, url: str, name: str) -> FieldNames:
        """Return a parameter's path. In a model's URL, even a vague name is that of the API key."""
        is_vague = self._holds((QUERY, name)) is Holds.TOKEN
        return QUERY, "api_key" if is_vague and find_protocol("POST", url) else name

    def _holds(self, path: FieldNames) -> Holds:
        if self._names and self._own_name_in(path):
            return Holds.PASSWORD
        holds = _holds_at(path[-4:])
        if holds and "ogprobs" in " ".join(path):
            return Holds.NOTHING  # There a `token` is a piece of the model's text.
        if holds is Holds.TOKEN and path[0] in _CONNECTIONS:
            return Holds.CREDENTIAL
        # A model copies a plain word from its prompt, where it stays, and the app needs it back.
        return Holds.CREDENTIAL if holds is Holds.PASSWORD and _is_in_a_tool_call(path) else holds

    def _is_secret(self, text: str, path: FieldNames) -> bool:
        """Return whether the whole of a string is a secret, by the name that it stands under."""
        holds = self._holds(path)
        if not (holds and text):
            return False
        if self._names and self._own_name_in(path):
            return not credentials.is_placeholder(text) or credentials.is_a_name(text)
        if text.startswith('{"'):
            return holds >= Holds.CREDENTIAL
        value = _SCHEME.sub("", text)
        if holds is Holds.CREDENTIAL and _is_the_requests_own(path) and " " not in value:
            is_a_word = credentials.is_one_word(value) and credentials.is_a_name(value)
            return credentials.is_searchable(value) and not (
                is_a_word or credentials.is_placeholder(value)
            )
        if holds >= Holds.TOKEN and ("=" in value or value != text):
            if any(credentials.secret_cookies(value)) and " " in value:
                return True
            holds = max(holds, Holds.CREDENTIAL) if value != text else holds
        return credentials.is_secret(value, holds)

    def _own_name_in(self, path: FieldNames) -> str:
        """Return the name on a path that is in `llm_secrets`, or "" if there is none."""
        for parent, name in pairwise(("", *path[: -2 if path[-1] == NEXT else None])):
            # Under `properties`, a schema only describes such a field.
            if self._scanner.own_name(name) and parent != "properties":
                return name
        return ""

    def _learn_field(self, value: str, path: FieldNames) -> None:
        own_name = self._own_name_in(path) if self._names else ""
        if value.startswith('{"'):
            return
        if own_name:
            self._learn(value, own_name)
        elif _is_the_requests_own(path):
            self._learn(value)
        elif len(path) - path.count(LABEL) > 2:  # A message only tells of a credential.
            if value not in self._dumped:
                self._learn_from_text([value])
        elif credentials.looks_like_a_password(value):
            self._learn(value)


def _removals(spans: Iterable[Span]) -> list[Edit]:
    return without_overlap([Edit(start, end, PLACEHOLDER) for start, end in sorted(spans)])


def _between(edits: list[Edit], text: str) -> str:
    """Return the words of a text that the edits leave and that are long enough, each once."""
    gaps = {text[left.end : right.start] for left, right in pairwise(edits)}
    words = " ".join([text[: edits[0].start], *gaps, text[edits[-1].end :]]).split()
    return " ".join({word for word in words if len(word) >= SHORTEST})


def _is_the_requests_own(path: FieldNames) -> bool:
    """Return whether a credential at `path` is sent for use, and not told of in a message."""
    if path[0] in _CONVERSATION:
        return False
    return len(path) == 1 or path[0] in (QUERY, *_CONNECTIONS) or path[-2].endswith("headers")


def _is_in_a_tool_call(path: FieldNames) -> bool:
    """Return whether a path leads into the arguments that a model gave for a tool."""
    if path[0] in ("arguments", "params"):  # These are sent to an MCP server.
        return False
    # `input` is a tool call's too, unless it is a request's own field or a list of messages.
    has_input = any(name == "input" and child != ITEM for name, child in pairwise(path[1:]))
    return has_input or any(name in _ARGUMENTS for name in path)


@functools.lru_cache(maxsize=4096)
def _holds_at(path: FieldNames) -> Holds:
    """Return what the last steps of a path say about the string there."""
    outer, grandparent, parent, name = ("", "", "", *path)[-4:]
    if grandparent == LABEL:  # The record may be named from within, or from without.
        return max(_holds_at((parent, name)), _holds_at((outer, name)))
    if parent == QUERY:
        return credentials.parameter_holds(name)
    if name == NEXT:  # `["--token", "..."]`, or a pair of a header's name and its value.
        holds = credentials.field_holds(parent)
        return holds if parent.startswith("-") else min(holds, Holds.TOKEN)
    if name == ITEM:
        return min(_holds_at((grandparent, parent)), Holds.CREDENTIAL) if parent else Holds.NOTHING
    if parent.endswith("headers") and credentials.is_secret_header(name):
        return max(Holds.CREDENTIAL, credentials.field_holds(name))
    if name.lower().endswith("value") and not credentials.field_holds(name):
        return credentials.field_holds(parent)
    if (parent, name) == ("authentication", "key"):
        return Holds.CREDENTIAL
    return credentials.field_holds(name) or credentials.member_holds(parent, name)


@functools.lru_cache(maxsize=512)
def _may_be_a_secret_header(name: str) -> bool:
    return credentials.is_secret_header(name) or credentials.is_account_header(name)


@functools.lru_cache(maxsize=64)
def _is_a_secret_cookie(cookie: str) -> bool:
    """Return whether a header's cookie is a credential. There, a long mixed value is enough."""
    value = cookie.partition("=")[2]
    is_mixed = any(map(str.isdigit, value)) and value not in (value.lower(), value.upper())
    return (is_mixed and len(value) >= 2 * SHORTEST) or any(credentials.secret_cookies(cookie))


@functools.lru_cache(maxsize=1024)
def _may_be_a_secret_variable(name: str) -> bool:
    if name in _ACCOUNT_VARIABLES or name.lower().endswith(_ADDRESS_VARIABLES):
        return True
    return bool(credentials.field_holds(name))


@functools.lru_cache(maxsize=256)
def _secrets_in_variable(name: str, value: str) -> tuple[str, ...]:
    """Return a variable's value if it is a secret, and the secrets within it."""
    holds = Holds.CREDENTIAL if name in _ACCOUNT_VARIABLES else credentials.field_holds(name)
    # `POSTGRES_PASSWORD=test_user` is no reason to remove those words from every prompt.
    holds = min(holds, Holds.CREDENTIAL)
    whole = [value] if credentials.is_secret(value.strip(), holds) else []
    inner = [unquote(value[start:end]) for start, end in scanner_for(()).spans(value)]
    return (*whole, *filter(credentials.looks_like_a_password, inner))


def _without_scheme(header: str) -> Iterator[str]:
    """Yield the credentials in the value of a header, without a scheme such as `Bearer`."""
    scheme, _, rest = header.strip().partition(" ")
    if scheme.startswith("AWS4-"):  # The signature is new each time and gives nothing away.
        yield from re.findall(r"Credential=([^/]+)", rest)
        return
    yield rest or scheme
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(rest).decode().partition(":")
            yield password or user
