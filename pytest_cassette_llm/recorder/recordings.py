"""Which recording answers a request. Equal requests replay in order, each once.

HTTP calls, MCP calls and WebSockets are all chosen by `Recordings.take`. A WebSocket is known by
its handshake, which is a request with no body.

A test plays its own calls. In a file that tests share it also plays those that no test owns, and
a file from before format 3 may need it to borrow another test's.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple, Protocol

from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher, differ_only_in_secrets
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.matching.staleness import Essentials, why_stale
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, own_calls
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import stable_url
from pytest_cassette_llm.cassette.variables.bindings import Bindings
from pytest_cassette_llm.settings import Mode, Settings
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.parts import Body

# Format 2 kept under this name the calls that one test had dropped and another might borrow.
_KEPT_FOR_OTHERS = "(kept for other tests)"


class Moved(NamedTuple):
    """A recording that was found in another cassette."""

    recording: Exchange
    stored_with: list[Exchange]
    file: str


class Neighbours(Protocol):
    """The other cassettes of a project, as one test or fixture sees them."""

    @property
    def case(self) -> str | None:
        """A digest of the test's parameters, or `None` if it has none."""

    def belongs_elsewhere(self, recording: Exchange) -> bool:
        """Return whether a call in the test's cassette was recorded for another of its cases."""

    def find(
        self,
        request: Request,
        caller: str | None,
        recordings: "Recordings",
        text_key: str | None = None,
    ) -> Moved | None:
        """Claim a recording of `request` that a renamed test or a shifted case has left behind.

        With `text_key`, claim a batch of embeddings that has that one text.
        """

    def likely_calls(self) -> list[Exchange]:
        """Return the calls that a test with no cassette is likeliest to have left behind."""

    def questions(self, matcher: Matcher) -> Iterable[tuple[str, ...]]:
        """Return what the nearest tests ask, for `Pairing`."""

    def finish(self, recordings: "Recordings") -> None:
        """Note what became of the test's calls, once its cassette is saved."""


def as_matched(recording: Exchange) -> Request:
    """Return the request by which a recording is found."""
    if is_conversation(recording):
        return replace(recording.request, kind=None, parts=Body.of(None))
    return recording.request


class Recordings:
    """The stored calls that one session may play, and which of them it has played."""

    def __init__(
        self,
        stored: Contents,
        matcher: Matcher,
        settings: Settings,
        neighbours: Neighbours | None = None,
    ) -> None:
        self.exchanges = stored.exchanges
        self.matcher = matcher
        self.bindings = Bindings(matcher.variables, matcher.scrubber, matcher.counted_fields)
        self.neighbours = neighbours
        self.played: set[Exchange] = set()
        self.replaced: dict[Exchange, Exchange] = {}
        """Each recording that a changed request was given, and the call to store for it."""
        self.unanswered: list[Exchange] = []
        """Probes that were accepted with a made-up answer."""
        self.moved: list[Exchange] = []
        """Calls that were taken from the cassette of a renamed test or a shifted case."""
        self._is_imported = bool(stored.imported_from or stored.foreign)
        self._owner = settings.owner
        self._will_record = settings.mode is Mode.RECORD
        # A plain replay reads no other cassette until it reports a miss.
        self._follows = self.neighbours if settings.mode.replays and settings.mode.writes else None
        self._renews_stale = settings.renews_stale
        self._max_age = settings.max_age

        self.own = own_calls(self.exchanges, self._owner)
        """The calls that a replay of this test plays."""
        if self._follows:
            self.own = [call for call in self.own if not self._follows.belongs_elsewhere(call)]
        # A run that records goes on from the calls that a failed run has set aside.
        section = [call for call in self.exchanges if call.test == self._owner]
        self._set_aside = [call for call in section if call.set_aside and self._will_record]
        self.expected = self._without_the_stale(self._set_aside or self.own)
        """The calls that this run is expected to play, in their order."""
        self._in_order = deque(self.expected)

    def take(
        self, request: Request, caller: str, *, repeat: bool, follow: bool = True
    ) -> Exchange | None:
        """Return the recording that answers `request` now, and note that it has been played.

        `repeat` lets the last of equal recordings answer again. `follow` lets one be taken from
        another cassette, in the modes that would save it.
        """
        found = self._next_in_order(request) or self._next_equal(request, caller, repeat=repeat)
        if found is None and follow:
            found = self.follow(request, caller)
        if found:
            self.played.add(found)
        return found

    def play(self, recording: Exchange, request: Request) -> Exchange:
        """Return a recording that was taken, as the call that this run makes."""
        call = self.bindings.play(recording, request)
        if self.matcher.rules.match == "exact" or self._is_literally(recording, request):
            return call
        return replace(call, accepted=self.essentials.changes(recording, request))

    def equal_to(self, request: Request) -> list[Exchange]:
        """Return the recordings that can answer `request`, in the order in which they would."""
        key = self._key_for(request)
        for index in self._own_by_key, self._shared_by_key:
            calls = index.get(key, ())
            if equal := [
                call for call in calls if self.matcher.headers_agree(call.request, request)
            ]:
                return equal
        return []

    def likely(self) -> list[Exchange]:
        """Return the calls that tell with which providers' keys the app was recorded."""
        if self.expected or self._will_record or not self._follows:
            return self.expected
        # A renamed test may need its key to get as far as the request that finds its recording.
        return self._follows.likely_calls()

    def finish(self) -> None:
        """Tell the neighbours what became of the calls, once the cassette is saved."""
        if self.neighbours:
            self.neighbours.finish(self)

    @cached_property
    def essentials(self) -> Essentials:
        return Essentials(self.matcher)

    @cached_property
    def pairing(self) -> Pairing:
        """Finds the recording that a changed request came from, which is never another test's."""
        return self.pairing_among(self._follows)

    def pairing_among(self, neighbours: Neighbours | None) -> Pairing:
        """Return a pairing that tells templates from questions by these neighbours' calls too."""
        return Pairing(
            self.own or own_calls(self.exchanges, None) if self._owner else self.own,
            self.matcher,
            lambda: neighbours.questions(self.matcher) if neighbours else (),
            imported=self._is_imported,
        )

    def _without_the_stale(self, calls: list[Exchange]) -> list[Exchange]:
        """Leave out the stale calls, if this run is to renew them."""
        if not self._renews_stale:
            return calls
        return [call for call in calls if not why_stale(call, self._max_age)]

    def _next_in_order(self, request: Request) -> Exchange | None:
        """Mostly the next call is sent again to the letter, and then no fingerprint is needed."""
        while self._in_order and self._in_order[0] in self.played:
            self._in_order.popleft()
        if not self._in_order:
            return None
        expected = self._in_order[0]
        if expected.caller or not (
            self._is_literally(expected, request) or self._has_other_values(expected, request)
        ):
            return None
        return expected if self.fits(expected, request) else None

    def _next_equal(self, request: Request, caller: str, *, repeat: bool) -> Exchange | None:
        equal = self._without_the_stale(self.equal_to(request))
        if request._batch and self.matcher.rules.match != "exact":  # A vector is its text's alone.
            key = self._exact_key(request)
            equal = [call for call in equal if self._exact_key(call.request) == key]
        if self._renews_stale and self.matcher.rules.match != "exact":
            equal = [call for call in equal if not self.essentials.changes(call, request)]
        waiting = [recording for recording in equal if recording not in self.played]
        # Equal requests that were sent together each get the answer that their caller got.
        waiting.sort(key=lambda recording: (recording.caller != caller, bool(recording.caller)))
        if self.matcher.rules.match == "sequence" and len(waiting) > 1:
            key = self._exact_key(request)
            waiting.sort(key=lambda recording: self._exact_key(recording.request) != key)
        if repeat:
            waiting += reversed(equal)
        return next((recording for recording in waiting if self.fits(recording, request)), None)

    def follow(self, request: Request, caller: str, text_key: str | None = None) -> Exchange | None:
        """Move a recording here from another cassette, in the modes that would save it."""
        found = self._follows.find(request, caller, self, text_key) if self._follows else None
        if found is None:
            return None
        recording, stored_with, _ = found
        if not (self.played or text_key):
            self.expected = stored_with
        self.moved.append(recording)
        self._own_by_key.setdefault(self.matcher.key(as_matched(recording)), []).append(recording)
        return recording

    def fits(self, recording: Exchange, request: Request) -> bool:
        """Return whether the values of a request's variables repeat as the recording's did."""
        if is_conversation(recording):
            recording = replace(recording, request=as_matched(recording))
        return self.bindings.fits(recording, request)

    def _is_literally(self, recording: Exchange, sent: Request) -> bool:
        recorded = recording.request
        return (
            recorded.parts.same_as(sent.parts)
            and (recorded.method, recorded.url) == (sent.method, stable_url(sent.url))
            and self.matcher.headers_agree(recorded, sent)
        )

    def _has_other_values(self, recording: Exchange, sent: Request) -> bool:
        """Return whether only the values of variables differ, as they may in hundreds of calls."""
        matcher = self.matcher
        return (
            bool(matcher.rules.variables)
            and matcher.rules.match == "exact"
            and matcher.key(as_matched(recording)) == matcher.key(sent)
            and matcher.headers_agree(recording.request, sent)
        )

    def _key_for(self, request: Request) -> str:
        key = self.matcher.key(request)
        if key in self._own_by_key or key in self._shared_by_key or not self._with_secrets:
            return key
        view = self.matcher.view(request)
        for recorded_key, recorded, any_word in self._with_secrets:
            if differ_only_in_secrets(recorded, view, any_word=any_word):
                return recorded_key
        return key

    @cached_property
    def _exact_key(self) -> Callable[[Request], str]:
        return cache(self.matcher.exact.key)

    # The indexes are built for the first request, so that the secrets that it carries are known.

    @cached_property
    def _own_by_key(self) -> dict[str, list[Exchange]]:
        return self._by_key(self.own) | self._by_key(self._set_aside)

    @cached_property
    def _shared_by_key(self) -> dict[str, list[Exchange]]:
        others = [call for call in self.exchanges if call.test != self._owner]
        others.sort(key=lambda call: call.test != _KEPT_FOR_OTHERS)
        may_borrow = not self.own or any(call.is_untimed for call in self.own)

        def is_shared(call: Exchange) -> bool:
            # Recording ends a loan, except format 1's: that file would only be rewritten for it.
            is_lent = call.predates_format_3 and (call.is_untimed or not self._will_record)
            return not call.set_aside and (call.test is None or (may_borrow and is_lent))

        return self._by_key(list(filter(is_shared, others)))

    def _by_key(self, exchanges: Sequence[Exchange]) -> dict[str, list[Exchange]]:
        groups: dict[str, list[Exchange]] = {}
        for exchange in exchanges:
            groups.setdefault(self.matcher.key(as_matched(exchange)), []).append(exchange)
        return groups

    @cached_property
    def _with_secrets(self) -> list[tuple[str, Object, bool]]:
        """The key and the view of each redacted request, and whether it may hide plain words."""
        found = []
        for key, [recording, *_] in (self._shared_by_key | self._own_by_key).items():
            view = self.matcher.view(as_matched(recording))
            if PLACEHOLDER.encode() in encode(view):
                found.append((key, view, recording.may_hide_plain_words))
        return found
