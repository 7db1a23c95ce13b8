"""This module finds the recording of a request. Equal requests replay in order, each once."""

import re
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pytest_cassette_llm.cassette.matching.difference import differences
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.secrets import SHORTEST
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.wire.json_values import encode


class Recordings:
    def __init__(self, exchanges: Sequence[Exchange], matcher: Matcher, owner: str | None) -> None:
        self.exchanges = exchanges
        self.matcher = matcher
        self.played: set[Exchange] = set()
        self._owner = owner
        self._in_order = deque(self.own)
        self._waiting: dict[str, deque[Exchange]] = {}

    @property
    def own(self) -> list[Exchange]:
        """Without those of the other tests that share the cassette."""
        return [each for each in self.exchanges if each.test == self._owner]

    @cached_property
    def by_key(self) -> dict[str, list[Exchange]]:
        """Built for a request, so that the secrets that it carries are known."""
        groups: dict[str, list[Exchange]] = {}
        for exchange in self.exchanges:
            groups.setdefault(self.matcher.key(exchange.request), []).append(exchange)
        # In a shared cassette, a test that has its own answers to a request gets those.
        return {
            key: [each for each in group if each.test == self._owner] or group
            for key, group in groups.items()
        }

    def key_for(self, request: Request) -> str:
        key = self.matcher.key(request)
        if key in self.by_key or not self._with_secrets:
            return key
        view = self.matcher.view(request)
        return next((k for k, old in self._with_secrets if _differ_in_secrets(old, view)), key)

    def take(self, request: Request, *, repeat: bool) -> Exchange | None:
        # Mostly the next one is sent again to the letter, and then no fingerprint is needed.
        found = self._first_unplayed(self._in_order)
        if not (found and _is_literally(found.request, request)):
            if not (equal := self.by_key.get(key := self.key_for(request))):
                return None
            if key not in self._waiting:
                self._waiting[key] = deque(equal)
            if not (found := self._first_unplayed(self._waiting[key])):
                return equal[-1] if repeat else None
        self.played.add(found)
        return found

    def _first_unplayed(self, waiting: deque[Exchange]) -> Exchange | None:
        while waiting and waiting[0] in self.played:
            waiting.popleft()
        return waiting[0] if waiting else None

    @cached_property
    def _with_secrets(self) -> list[tuple[str, Any]]:
        views = ((key, self.matcher.view(group[0].request)) for key, group in self.by_key.items())
        return [(key, view) for key, view in views if PLACEHOLDER.encode() in encode(view)]


def _is_literally(recorded: Request, sent: Request) -> bool:
    if (recorded.method, recorded.url) != (sent.method, stable_url(sent.url)):
        return False
    return recorded.parts.same_as(sent.parts)


def _differ_in_secrets(recorded: Any, sent: Any) -> bool:
    """What was a known secret on the machine that recorded may be unknown on this one."""
    for _, old, new in differences(recorded, sent):
        if not (isinstance(old, str) and isinstance(new, str) and PLACEHOLDER in old):
            return False
        pattern = rf"[\w.~+/=%:-]{{{SHORTEST},2048}}".join(map(re.escape, old.split(PLACEHOLDER)))
        if not re.fullmatch(pattern, new):
            return False
    return True
