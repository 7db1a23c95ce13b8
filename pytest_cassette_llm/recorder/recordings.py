"""This module finds the recording of a request. Equal requests replay in order, each once.

In a cassette that tests share, a test plays its own calls. It borrows another test's only until it
has been recorded itself, so that no test comes to depend on what another may drop.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.fingerprint import (
    Matcher,
    differ_only_in_secrets,
    header_differences,
)
from pytest_cassette_llm.cassette.model import Exchange, Request, own_calls
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.cassette.variables.bindings import Bindings
from pytest_cassette_llm.wire.json_values import encode

RETIRED = "(kept for other tests)"
"""This owns the calls that a test has dropped from a shared file while another may borrow them."""


def is_self_contained(section: Sequence[Exchange]) -> bool:
    """Return whether these are all of a test's calls. Format 1 left out those that it borrowed."""
    playable = [each for each in section if not each.set_aside]
    return bool(playable) and all(each.timing for each in playable)


class Recordings:
    """The stored calls that one session may play, and which of them it has played."""

    def __init__(
        self,
        exchanges: Sequence[Exchange],
        matcher: Matcher,
        owner: str | None,
        *,
        will_record: bool = False,
    ) -> None:
        """`will_record` says that a request with no recording is sent, and is not a miss."""
        self.exchanges = exchanges
        self.matcher = matcher
        self.bindings = Bindings(matcher.variables, matcher.scrubber, matcher.counted_fields)
        self.played: set[Exchange] = set()
        self.replaced: dict[Exchange, Exchange] = {}
        """This has each recording that a changed request was given, and the call to store."""
        self.unanswered: list[Exchange] = []
        """These calls were accepted as failed connections."""
        self._owner = owner
        self._will_record = will_record
        section = [each for each in exchanges if each.test == owner]
        # A run that records goes on from the calls that a failed run has set aside.
        self._set_aside = [each for each in section if each.set_aside and will_record]
        self._in_order = deque(self.expected)

    @property
    def expected(self) -> list[Exchange]:
        """These are the calls that this run is expected to play, in their order."""
        return self._set_aside or self.own

    @property
    def own(self) -> list[Exchange]:
        """These are the calls that a replay of this test plays."""
        return own_calls(self.exchanges, self._owner)

    @property
    def candidates(self) -> list[Exchange]:
        """These are the calls that a changed request may have come from. None is another test's."""
        return self.own or [each for each in self._others if each.test is None]

    def equal_to(self, request: Request) -> list[Exchange]:
        """Return the recordings that can answer `request`, in the order in which they would."""
        key = self.key_for(request)
        for index in self._own_by_key, self._borrowed_by_key:
            equal = [each for each in index.get(key, ()) if self._headers_agree(each, request)]
            if equal:
                return equal
        if self._will_record:
            # Sending it again does no harm, so a large shared file isn't fingerprinted for this.
            return [each for each in self._others if self._is_literally(each, request)]
        return []

    def key_for(self, request: Request) -> str:
        """Return the fingerprint under which the recordings of `request` are found."""
        key = self.matcher.key(request)
        if key in self._own_by_key or key in self._borrowed_by_key or not self._with_secrets:
            return key
        view = self.matcher.view(request)
        for recorded_key, recorded, is_format_1 in self._with_secrets:
            if differ_only_in_secrets(recorded, view, any_word=is_format_1):
                return recorded_key
        return key

    def take(self, request: Request, caller: str, *, repeat: bool) -> Exchange | None:
        """Return the recording that answers `request` now, and note that it has been played."""
        found = self._next_in_order(request)
        if found is None or not self.bindings.fits(found, request):
            equal = [each for each in self.equal_to(request) if self.bindings.fits(each, request)]
            waiting = [each for each in equal if each not in self.played]
            # Equal requests that were sent together each get the answer that their caller got.
            waiting.sort(key=lambda each: (each.caller != caller, bool(each.caller)))
            if self.matcher.rules.match == "sequence" and len(waiting) > 1:
                key = self._exact_key(request)
                waiting.sort(key=lambda each: self._exact_key(each.request) != key)
            repeated = equal[-1:] if repeat else []
            found = next(iter(waiting or repeated), None)
        if found:
            self.played.add(found)
        return found

    def _next_in_order(self, request: Request) -> Exchange | None:
        """Mostly the next call is sent again to the letter, and then no fingerprint is needed."""
        while self._in_order and self._in_order[0] in self.played:
            self._in_order.popleft()
        if not self._in_order:
            return None
        expected = self._in_order[0]
        return expected if not expected.caller and self._is_literally(expected, request) else None

    def _is_literally(self, recording: Exchange, sent: Request) -> bool:
        recorded = recording.request
        return (
            recorded.parts.same_as(sent.parts)
            and (recorded.method, recorded.url) == (sent.method, stable_url(sent.url))
            and self._headers_agree(recording, sent)
        )

    @cached_property
    def _exact_key(self) -> Callable[[Request], str]:
        """This gives the fingerprint of a whole request, which `sequence` prefers to go by."""
        rules = replace(self.matcher.rules, match="exact")
        return cache(Matcher(rules, self.matcher.scrubber).key)

    def _headers_agree(self, recording: Exchange, sent: Request) -> bool:
        return not header_differences(recording.request, sent, self.matcher)

    # The indexes are built for the first request, so that the secrets that it carries are known.

    @cached_property
    def _own_by_key(self) -> dict[str, list[Exchange]]:
        return self._by_key(self.own) | self._by_key(self._set_aside)

    @cached_property
    def _borrowed_by_key(self) -> dict[str, list[Exchange]]:
        if is_self_contained(self.own):
            return self._by_key([each for each in self._others if each.test is None])
        if self._will_record:
            return self._by_key([each for each in self._others if not (each.test and each.timing)])
        return self._by_key(self._others)

    @cached_property
    def _others(self) -> list[Exchange]:
        others = [each for each in self.exchanges if each.test != self._owner]
        others = [each for each in others if not each.set_aside]
        return sorted(others, key=lambda each: each.test != RETIRED)

    def _by_key(self, exchanges: Sequence[Exchange]) -> dict[str, list[Exchange]]:
        groups: dict[str, list[Exchange]] = {}
        for exchange in exchanges:
            groups.setdefault(self.matcher.key(_opening(exchange)), []).append(exchange)
        return groups

    @cached_property
    def _with_secrets(self) -> list[tuple[str, Any, bool]]:
        """This has the key and view of each redacted request, and whether format 1 stored it."""
        found = []
        for key, group in (self._borrowed_by_key | self._own_by_key).items():
            request = group[0].request
            view = self.matcher.view(request)
            if PLACEHOLDER.encode() in encode(view):
                found.append((key, view, request.counted_headers is None))
        return found


def _opening(recording: Exchange) -> Request:
    """Return the request that a recording answers, which for a WebSocket is the bare handshake."""
    request = recording.request
    if not is_conversation(recording):
        return request
    return Request(request.method, request.url, counted_headers=request.counted_headers)
