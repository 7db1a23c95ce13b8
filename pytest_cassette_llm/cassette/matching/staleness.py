"""This module says when an answer is stale: it was given to another prompt, or it is too old.

The prompt is what the provider reads and counts: the model, the messages, the tools, and the
settings that add to them, such as an output schema. Other settings, the host, and the ids that a
provider makes up are no part of it. The same rule serves accepted calls and those of vcrpy.
"""

import datetime
import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec

from pytest_cassette_llm.cassette.matching.difference import ABSENT, differences
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.json_values import Object, encode_sorted, whole_numbers
from pytest_cassette_llm.wire.parts import Body, Part, PartCache
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.prompt_options import PromptOptions, read_options
from pytest_cassette_llm.wire.protocols import find_protocol, requested_model

ISSUED = re.compile(r"id|\w*(call|use|approval_request)_?id|\w*signature|encrypted_content", re.I)
"""A provider makes these fields up in an answer, and the next request sends them back."""
OWN_WORDS = ("args", "arguments", "input", "response", "json")
"""These hold a tool's arguments or result, in which an `id` is the app's own and counts."""

_STEP = re.compile(r"\.?[^.\[]+|\[[^\]]*\]?")


class PromptFields:
    """Reads the prompts of requests, without their secrets and what the ignore rules leave out."""

    def __init__(self, matcher: Matcher) -> None:
        # Looser matching lets another prompt have the answer, but it is another prompt still.
        self.matcher = Matcher(replace(matcher.rules, match="exact"), matcher.scrubber)
        self._messages = PartCache(lambda _, part: Part.adopt(_as_read(part.value)))

    def of(self, request: Request) -> Object:
        """Return the fields of a request that make up its prompt, under their own names."""
        view = self.matcher.view(request)
        url, body = view["url"], Body.of(view["body"])
        protocol = find_protocol(request.method, request.url, body.fields)
        read = protocol.sections if protocol else None
        model = requested_model(url, body)
        if read is None or not read(body).history:
            # Nothing says what matters to an API that we don't read, so everything does.
            fields = dict(body.value) if body.whole is None else {"body": body.value}
            return {**fields, "url": urlsplit(url).path if model else url}
        fields = {"model": model}
        for name, field in body.fields.items():
            alone = Body({name: field})
            value = self._value_of(name, alone, read(alone))
            if value is not None:
                fields[name] = value
        return fields

    def _value_of(self, name: str, alone: Body, sections: Sections) -> Any:
        """Return what a body of one field adds to the prompt, or `None` if it adds nothing."""
        if sections.history:
            return self._messages.rewrite(alone).get(name)
        if sections.system:
            return sections.system
        if sections.definitions:
            return alone.get(name)
        options = read_options(alone, None)
        if options.continues_stored_history:
            return True  # Its value is an id that the provider made up.
        if options != PromptOptions():
            return _digest(msgspec.to_builtins(options))
        return None

    def changes(self, recording: Exchange, sent: Request) -> dict[str, str]:
        """Return how the prompt of `sent` differs from the one that the answer was given to.

        The result has the form of `Exchange.accepted`. The recording may have been accepted
        before, and then the digests in it tell whether a field is back to what it first was.
        """
        old, new = self.of(recording.request), self.of(sent)
        earlier = {_STEP.findall(path)[0]: path for path in recording.accepted or () if path}
        changes = {}
        for name in {**old, **new, **earlier}:
            found = differences(old.get(name, ABSENT), new.get(name, ABSENT), name)
            paths = [each.path for each in found]
            if recording.accepted and name in earlier:
                paths.append(earlier[name])
                original = recording.accepted[earlier[name]]
            else:
                original = _digest(old.get(name))
            if paths and original != _digest(new.get(name)):
                changes[_common_path(paths)] = original
        return changes


def _as_read(value: Any) -> Any:
    """Return a message without what SDKs spell in different ways and no model reads."""
    if isinstance(value, list):
        items = [_as_read(item) for item in value]
        is_one_text = len(items) == 1 and isinstance(items[0], dict) and "text" in items[0]
        if is_one_text and items[0].keys() <= {"type", "text"}:
            return items[0]["text"]
        return items
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if name in OWN_WORDS:
            kept[name] = item
        elif item not in (None, "", []) and name != "cache_control" and not ISSUED.fullmatch(name):
            kept[name] = _as_read(item)
    return kept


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
    """Return the words for an answer that was given to a prompt with these changes."""
    return f"the request differs from the recorded one at {', '.join(changes)}"


def why_stale(exchange: Exchange, max_age: datetime.timedelta | None) -> str | None:
    """Return why a stored call is stale, or `None` if it is not."""
    if exchange.accepted:
        return describe_other_prompt(exchange.accepted)
    if max_age is None:
        return None
    try:
        recorded = datetime.datetime.fromisoformat(exchange.recorded_at or "")
    except ValueError:
        return "llm_max_age is set, and the recording has no date"
    recorded = recorded.replace(tzinfo=recorded.tzinfo or datetime.UTC)
    if datetime.datetime.now(datetime.UTC) - recorded > max_age:
        return "the recording is older than llm_max_age"
    return None
