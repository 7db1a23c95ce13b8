"""This module turns the differences between a request and its recording into causes.

A cause is one edit that many tests may share, such as a word in a system prompt. Its key is the
same in all of them, so a run can tell it once. Causes are plain data, since they cross xdist.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Container
from typing import Any, NotRequired, TypedDict

import msgspec

from pytest_cassette_llm.cassette.matching.advice import advice_for
from pytest_cassette_llm.cassette.matching.difference import (
    ABSENT,
    Difference,
    excerpts,
    first_differences,
)
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.request_headers import header_differences
from pytest_cassette_llm.cassette.matching.staleness import ISSUED, PromptFields
from pytest_cassette_llm.cassette.model import Request
from pytest_cassette_llm.wire.json_values import encode

_INDEX = re.compile(r"\[\d+\]")
_PLAIN_PATH = re.compile(r"body(\.[\w-]+)+")


class Cause(TypedDict):
    """A cause is one reason why a request has no recording."""

    key: str
    what: str
    old: NotRequired[str]
    new: NotRequired[str]
    rule: NotRequired[str]
    """This line of pytest.ini would make the difference count no more."""


def plain_cause(what: str) -> Cause:
    """Return a cause that is no difference between two requests."""
    return {"key": what, "what": what}


class Finding(msgspec.Struct, frozen=True):
    """Why one request missed."""

    reason: str
    """This is the headline of the miss, and `details` are its further lines."""
    details: list[str]
    causes: list[Cause]
    can_accept: bool = False
    """`--llm-accept` would give the request an answer."""

    @classmethod
    def plain(cls, reason: str, *details: str) -> "Finding":
        """Return a finding whose only cause is its reason."""
        return cls(reason, list(details), [plain_cause(reason)])


def request_differences(recorded: Request, sent: Request, matcher: Matcher) -> list[Difference]:
    """Return where two requests differ, with no secret and no value of a variable."""
    found = first_differences(matcher.view(recorded), matcher.view(sent))
    return [*found, *header_differences(recorded, sent, matcher)]


def name_of(difference: Difference) -> str:
    """Return the path of a difference as a user would write it."""
    return difference.path.removeprefix("body.")


def causes_of(
    found: list[Difference],
    requests: tuple[Request, Request],
    prompts: PromptFields,
    presets: dict[str, str],
) -> list[Cause]:
    """Return a cause for each distinct edit among the differences between two requests."""
    in_the_prompt = {name for request in requests for name in prompts.of(request)}
    causes: dict[str, Cause] = {}
    for difference in found:
        name = name_of(difference)
        rule = _rule_for(difference, in_the_prompt, presets)
        identity: list[Any] = [_INDEX.sub("[]", name), rule]
        # Where a value varies from test to test, the place alone is the cause.
        if not rule and not ISSUED.fullmatch(name.rpartition(".")[2]):
            old_words, new_words = _words(difference.old), _words(difference.new)
            identity += [sorted(old_words - new_words), sorted(new_words - old_words)]
        old, new = excerpts(difference)
        key = hashlib.sha256(encode(identity)).hexdigest()[:16]
        cause: Cause = {"key": key, "what": f"{name} changed", "old": old, "new": new}
        if rule:
            cause["rule"] = rule
        causes.setdefault(key, cause)
    return list(causes.values())


def _rule_for(
    difference: Difference, in_the_prompt: Container[str], presets: dict[str, str]
) -> str | None:
    """Return the ini line that hides a difference. None is given that would hide a prompt."""
    advice = list(advice_for([(difference.old, difference.new)], presets))
    settings = [line.strip() for line in advice if line.strip().startswith("llm_")]
    if settings:
        return settings[0]
    if not _PLAIN_PATH.fullmatch(difference.path):
        return None
    field = difference.path.split(".")[1]
    # An answer that streams has another form than one that doesn't.
    if field in in_the_prompt or field == "stream":
        return None
    return f"llm_ignore_fields = {name_of(difference)}"


def _words(value: Any) -> Counter[str]:
    if value is ABSENT:
        return Counter()
    return Counter(re.findall(r"\w+|\S", encode(value).decode()))
