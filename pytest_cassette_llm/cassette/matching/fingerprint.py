"""Which requests are the same request: those with the same fingerprint and headers.

A fingerprint is a digest of the method, the URL and the body, without secrets, the values of
variables and whatever the user's rules ignore. It is never stored. The rules of the current run are
applied alike to a stored request and to a new one, so changing a rule needs no new recording.

Only those headers count that change the answer: betas, API versions, guardrails and a gateway's
routing. No other request header is stored.
"""

import functools
import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_cassette_llm.cassette.bodies import with_bare_labels
from pytest_cassette_llm.cassette.matching.difference import (
    Difference,
    differences,
    first_differences,
)
from pytest_cassette_llm.cassette.matching.rules import (
    ANY_DEPTH,
    PRESETS,
    FieldPath,
    PathStep,
    Rules,
    Where,
    names_many,
    spelled,
)
from pytest_cassette_llm.cassette.model import MCP_METHOD, MCP_SERVER, Request
from pytest_cassette_llm.cassette.redaction.credentials import (
    PLACEHOLDER,
    SHORTEST,
    looks_like_a_key,
)
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.rewriting import HEADER, edit_value
from pytest_cassette_llm.cassette.urls import is_loopback, stable_url
from pytest_cassette_llm.cassette.variables.finder import MODEL_FIELD, Finder, mask
from pytest_cassette_llm.wire.json_values import (
    Object,
    encode,
    encode_sorted,
    whole_numbers,
)
from pytest_cassette_llm.wire.ordering import Ordering
from pytest_cassette_llm.wire.parts import Body, Part, PartCache
from pytest_cassette_llm.wire.protocols import requested_model

# A model's name may look like a date, a time or a UUID, as `gpt-4o-2024-05-13` and `llama3:70b` do.
_NOT_FOR_MODELS = (PRESETS["date"], PRESETS["time"], PRESETS["uuid"])


class Matcher:
    """Makes fingerprints under one set of rules and secrets."""

    def __init__(self, rules: Rules, scrubber: Scrubber) -> None:
        self.rules = rules
        self.scrubber = scrubber
        self._bare_labels = PartCache(with_bare_labels)
        self.variables = Finder(rules.variables)
        patterns = rules.ignore_patterns
        self._masked = PartCache(lambda name, part: Part.adopt(masked(part.value, patterns, name)))
        self._ordering = Ordering()
        # Neither the order of fields nor `1.0` for `1` makes a request another one.
        self._digests = PartCache(lambda _, part: _digest(whole_numbers(part.value)))

    @functools.cached_property
    def exact(self) -> "Matcher":
        """The same matcher with no looser matching."""
        if self.rules.match == "exact":
            return self
        return Matcher(replace(self.rules, match="exact"), self.scrubber)

    def key(self, request: Request) -> str:
        """Return the fingerprint of a request."""
        return _digest([request.method, self.url(request), self.body_key(request.parts)])

    def body_key(self, body: Body) -> str:
        """Return the fingerprint of a body alone, wherever it was sent."""
        return _digest(self._digests.results(self._body(body)))

    def view(self, request: Request) -> Object:
        """Return what the fingerprint is made of, for showing how two requests differ."""
        url = self.url(request)
        return {"method": request.method, "url": url, "body": self._body(request.parts).value}

    def url(self, request: Request) -> str:
        """Return what counts of a request's URL."""
        url, patterns = _canonical(self.shown_url(request.url)), self.rules.ignore_patterns
        for pattern in patterns:
            model = requested_model(url, None) if pattern.pattern in _NOT_FOR_MODELS else None
            pieces = url.split(model) if model else [url]
            url = (model or "").join(masked(piece, [pattern]) for piece in pieces)
        return url

    def headers(self, request: Request) -> Object:
        """Return the headers that count, without their secrets and what the rules ignore."""
        # A name that has since been taken off `llm_match_headers` counts no longer.
        counted = counted_headers((request.counted_headers or {}).items(), self.rules.match_headers)
        clean = {name: self.scrubber.secrets.text(value) for name, value in counted.items()}
        if self.rules.variables:
            clean = edit_value(clean, self.variables.replacing(mask), (HEADER,))
        return dict(masked(clean, self.rules.ignore_patterns))

    def headers_agree(self, recorded: Request, sent: Request) -> bool:
        """Return whether no header that counts is known to differ."""
        if recorded.method == MCP_METHOD:
            # The server's address counts under any rule, if the recording has one.
            has_an_address = MCP_SERVER in (recorded.counted_headers or {})
            return not has_an_address or self.headers(recorded) == self.headers(sent)
        return (
            recorded.counted_headers == sent.counted_headers
            or not (recorded._has_known_headers and sent._has_known_headers)
            or self.rules.match != "exact"
            or self.headers(recorded) == self.headers(sent)
        )

    def differences(self, recorded: Request, sent: Request) -> list[Difference]:
        """Return where two requests differ, with no secret and no value of a variable."""
        found = first_differences(self.view(recorded), self.view(sent))
        if not self.headers_agree(recorded, sent):
            found += differences(self.headers(recorded), self.headers(sent), "headers")
        return found

    def shown_url(self, url: str) -> str:
        """Return a URL without its secrets and the values of variables."""
        return self.variables.edit_url(self.scrubber.secrets.url(url, any_key=True), mask)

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


def text_keys(matcher: Matcher, request: Request) -> list[str]:
    """Return a fingerprint for each text of a batch of embeddings, and none for other requests."""
    batch = request._batch
    if batch is None:
        return []
    singles = (replace(request, parts=batch.of([text])) for text in batch.texts)
    return [f"text {matcher.exact.key(single)}" for single in singles]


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


def _children(value: Any, step: PathStep) -> list[Any]:
    """Return the keys or indices of `value` that `step` names."""
    if isinstance(value, dict):
        if step == "*":
            return list(value)
        return [step] if step in value else []
    if isinstance(value, list | tuple):
        if step == "*":
            return list(range(len(value)))
        if isinstance(step, Where):
            return [index for index, item in enumerate(value) if _has(item, step)]
        if isinstance(step, int) and -len(value) <= step < len(value):
            return [step % len(value)]
    return []


def _has(item: Any, where: Where) -> bool:
    """Return whether an item has the wanted value. One that is no text is spelled as in JSON."""
    fields = item.value if isinstance(item, Part) else item
    if not isinstance(fields, dict) or where.field not in fields:
        return False
    value = fields[where.field]
    return where.value == (value if isinstance(value, str) else encode(value).decode())


# Each turn of an agent sends the same parts again, and `**` has to walk all of each.
@functools.lru_cache(maxsize=2048)
def _part_without(part: Part, path: FieldPath) -> Part:
    inner = without(part.value, path)
    return part if inner is part.value else Part.adopt(inner)


def without(value: Any, path: FieldPath) -> Any:
    """Return `value` less what `path` names. `value` is JSON data that may have parts in it.

    Whatever does not change is returned as the same object, so cached results for it still apply.
    """
    if isinstance(value, Part):
        return _part_without(value, path)
    if path[0] == ANY_DEPTH:
        return without(without(value, path[1:]), ("*", *path))
    keys = _children(value, path[0])
    if path[1:]:
        children = {key: without(value[key], path[1:]) for key in keys}
        keys = [key for key in keys if children[key] is not value[key]]
    if not keys:
        return value
    result: Any = dict(value) if isinstance(value, dict) else list(value)
    # Going backwards keeps the indices of a list valid while items are deleted.
    for key in reversed(keys):
        if path[1:]:
            result[key] = children[key]
        else:
            del result[key]
    return result


def select(value: Any, path: FieldPath) -> list[Any]:
    """Return every value that `path` names. `value` is JSON data that may have parts in it."""
    if not path:
        return [value]
    if isinstance(value, Part):
        value = value.value
    if path[0] == ANY_DEPTH:
        return select(value, path[1:]) + select(value, ("*", *path))
    found = []
    for key in _children(value, path[0]):
        found += select(value[key], path[1:])
    return found


def _mask_for(match: re.Match[str]) -> str:
    """White space is there on one side only, so the `whitespace` preset leaves no mark."""
    if match.re.pattern != PRESETS["whitespace"]:
        return "<ignored>"
    return "\n" if match["line_end"] else ""


def masked(value: Any, patterns: Collection[re.Pattern[str]], field: str = "") -> Any:
    """Return a copy of `value` in which every match of `patterns` is the same fixed text.

    `field` is the name under which `value` stands.
    """
    if isinstance(value, dict):
        return {name: masked(item, patterns, name) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item, patterns, field) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            if not (pattern.pattern in _NOT_FOR_MODELS and MODEL_FIELD.fullmatch(field)):
                value = pattern.sub(_mask_for, value)
    return value


_CHANGES_THE_ANSWER = re.compile(
    r"anthropic-(?:beta|version)|openai-beta|api-version|x-goog-api-version|api-revision"
    r"|x-amzn-bedrock-(?:guardrail(?:identifier|version)|trace|performanceconfig-latency"
    r"|service-tier|accept)"
    r"|x-vertex-ai-llm-(?:shared-)?request-type|azureml-model-deployment|extra-parameters"
    r"|x-ms-model-mesh-model-name|helicone-(?:target-url|target-provider|model-override)"
    r"|x-portkey-(?:provider|config|custom-host|azure-(?:model-name|deployment-id|api-version))"
    r"|x-litellm-tags|x-llm-provider|mcp-server"
)
# These hold a set of names, which SDKs often build in no fixed order.
_LISTS = ("anthropic-beta", "openai-beta", "x-litellm-tags")
# These say how a client signed in, which differs from one machine to the next.
_SIGN_IN_BETAS = ("oauth-", "oidc-federation-")


def counted_headers(headers: Iterable[tuple[str, str]], more: Collection[str]) -> dict[str, str]:
    """Return the headers that count, by lower-case name. `more` names the user's own."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        name = name.lower()
        if name in more or _changes_the_answer(name):
            values.setdefault(name, []).append(value.strip())
    counted = {name: ", ".join(values[name]) for name in sorted(values)}
    for name in counted.keys() & _LISTS:
        items = {item.strip() for item in counted.pop(name).split(",")}
        items = {item for item in items if not item.startswith(_SIGN_IN_BETAS)}
        if items:
            counted[name] = ", ".join(sorted(items))
    return dict(sorted(counted.items()))


@functools.lru_cache(maxsize=512)
def _changes_the_answer(name: str) -> bool:
    return _CHANGES_THE_ANSWER.fullmatch(name) is not None


_WORD = rf"(\S{{{SHORTEST},2048}})"


def differ_only_in_secrets(recorded: Any, sent: Any, *, any_word: bool) -> bool:
    """Return whether `sent` is `recorded` with a key or a password in each redacted span.

    A secret that this run knows is redacted before requests are compared, so this is for one that
    only the recording machine knew. `any_word` is `Exchange.may_hide_plain_words`.
    """
    for _, old, new in differences(recorded, sent):
        if not (isinstance(old, str) and isinstance(new, str) and PLACEHOLDER in old):
            return False
        match = re.fullmatch(_WORD.join(map(re.escape, old.split(PLACEHOLDER))), new)
        if match is None:
            return False
        unknown = [word for word in match.groups() if word != PLACEHOLDER]
        if not (any_word or all(map(looks_like_a_key, unknown))):
            return False
    return True
