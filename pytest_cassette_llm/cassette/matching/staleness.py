"""When an answer is stale: it was given to another request, or it is too old.

Any difference between a request and the one that was answered makes the answer stale, unless it is
one that this module lists as harmless. The one rule serves `--llm-accept`, looser matching and the
calls that vcrpy replays.
"""

import datetime
import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pytest_cassette_llm._real import real_now
from pytest_cassette_llm.cassette.matching.difference import ABSENT, differences
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.json_values import Object, encode_sorted, whole_numbers
from pytest_cassette_llm.wire.parts import Body, Part, PartCache
from pytest_cassette_llm.wire.protocols import find_protocol, requested_model

# What a model's API takes as a label for its logs, or as a choice of how to deliver the answer.
LABELS = ("metadata", "requestMetadata", "labels", "user", "safety_identifier")
_HARMLESS_FIELDS = (*LABELS, "store", "stream_options", "keep_alive")
_API_VERSIONS = ("api-version", "anthropic-version", "x-goog-api-version", "api-revision", "beta")
# A provider makes these up in an answer, and the next request sends them back.
ISSUED = re.compile(r"id|\w*(call|use|approval_request)_?id|\w*signature|encrypted_content", re.I)
_ISSUED_FIELDS = ("previous_response_id", "previous_interaction_id")
HISTORY_FIELDS = ("messages", "input", "contents")
# These hold a tool's arguments or result, in which an `id` is the app's own and counts.
OWN_WORDS = ("args", "arguments", "input", "response", "json")

# `Exchange.accepted` for a request that no server ever saw.
NEVER_SENT = {"(never sent)": ""}
# No body has fields of these names, as it may have `url`.
URL, _HEADERS = "the URL", "the headers"
_EMPTY: tuple[object, ...] = (None, "", [])
_STEP = re.compile(r"\.?[^.\[]+|\[[^\]]*\]?")


class Essentials:
    """Reads requests without their secrets, what the rules ignore, and all that is harmless."""

    def __init__(self, matcher: Matcher) -> None:
        # Looser matching lets another request have the answer, but it is another request still.
        self.matcher = matcher.exact
        self._plain = PartCache(
            lambda name, part: Part.adopt(_plain(part.value, in_history=name in HISTORY_FIELDS))
        )

    def of(self, request: Request) -> Object:
        """Return the fields of a request that bear on its answer, with `URL` among them."""
        view = self.matcher.view(request)
        url, body = view["url"], Body.of(view["body"])
        model = requested_model(url, body)
        if body.whole is not None:
            return {"body": body.value, URL: url}
        if find_protocol(request.method, request.url, body.fields) is None:
            # Nothing is known to be harmless to an API that we don't read.
            return {**body.value, URL: urlsplit(url).path if model else url}
        fields = {
            name: bool(value) if name in _ISSUED_FIELDS else _one_text(value)
            for name, value in self._plain.rewrite(body).value.items()
            if value not in _EMPTY and name not in _HARMLESS_FIELDS
        }
        if fields.get("stream") is False:
            del fields["stream"]
        # Of a model's URL, the host and the path only say where the model is served.
        query = [pair for pair in parse_qsl(urlsplit(url).query) if pair[0] not in _API_VERSIONS]
        return {**fields, "model": model, URL: dict(query) if model else url}

    def changes(self, recording: Exchange, sent: Request) -> dict[str, str]:
        """Return how `sent` differs from the request that the answer was given to.

        The result has the form of `Exchange.accepted`. The recording may have been accepted
        before, and then the digests in it tell whether a field is back to what it first was.
        """
        old, new = self.of(recording.request), self.of(sent)
        if recording.request._has_known_headers and sent._has_known_headers:
            old[_HEADERS], new[_HEADERS] = self._headers(recording.request), self._headers(sent)
        earlier = {_STEP.findall(path)[0]: path for path in recording.accepted or () if path}
        changes = {}
        for name in {**old, **new, **earlier}:
            found = differences(old.get(name, ABSENT), new.get(name, ABSENT), name)
            paths = [difference.path for difference in found]
            if recording.accepted and name in earlier:
                paths.append(earlier[name])
                original = recording.accepted[earlier[name]]
            else:
                original = _digest(old.get(name))
            if paths and original != _digest(new.get(name)):
                changes[_common_path(paths)] = original
        return changes

    def _headers(self, request: Request) -> Object:
        headers = self.matcher.headers(request)
        return {name: value for name, value in headers.items() if name not in _API_VERSIONS}


def _plain(value: Any, *, in_history: bool) -> Any:
    """Return a value without empty fields and, in a history, without the ids that were issued."""
    if isinstance(value, list):
        return _one_text([_plain(item, in_history=in_history) for item in value])
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if in_history and name in OWN_WORDS:
            kept[name] = item
        elif item not in _EMPTY and not (in_history and ISSUED.fullmatch(name)):
            kept[name] = _plain(item, in_history=in_history)
    return kept


def _one_text(value: Any) -> Any:
    """Return the text of a list of one text block, which means the same as that text."""
    match value:
        case [{"text": text, **rest}] if rest.keys() <= {"type"}:
            return text
    return value


def _digest(value: Any) -> str:
    return hashlib.sha256(encode_sorted(whole_numbers(value))).hexdigest()[:12]


def _common_path(paths: list[str]) -> str:
    """Return the path of the smallest value that holds all these places."""
    common = ""
    for steps in zip(*map(_STEP.findall, paths), strict=False):
        if len(set(steps)) > 1:
            break
        common += steps[0]
    return common


def describe_other_prompt(changes: Mapping[str, str]) -> str:
    """Return the words for an answer that was given to a request with these changes."""
    if NEVER_SENT.keys() <= changes.keys():
        return "the request was never sent, and its answer is made up"
    return f"the request differs from the recorded one at {', '.join(changes)}"


def why_stale(exchange: Exchange, max_age: datetime.timedelta | None) -> str | None:
    """Return why a call is stale, or `None` if it is not."""
    if exchange.accepted:
        return describe_other_prompt(exchange.accepted)
    if exchange.accepted is not None and exchange.response.failure and not exchange.timing:
        return describe_other_prompt(NEVER_SENT)  # Format 2 stored a probe as a failed connection.
    if max_age is None:
        return None
    try:
        recorded = datetime.datetime.fromisoformat(exchange.recorded_at or "")
    except ValueError:
        return "llm_max_age is set, and the recording has no date"
    recorded = recorded.replace(tzinfo=recorded.tzinfo or datetime.UTC)
    if real_now() - recorded > max_age:
        return "the recording is older than llm_max_age"
    return None
