"""The source of answers for `--llm-accept`, which sends nothing and writes nothing.

A changed request gets the answer of the recording that it came from. A request that was never
answered and is no model call, such as an SDK's optional probe, gets a made-up 404. `save.py` stores
both if the test passes.
"""

from dataclasses import replace

import msgspec

from pytest_cassette_llm._real import real_now
from pytest_cassette_llm.cassette.billing import is_billable
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.matching.staleness import HISTORY_FIELDS, NEVER_SENT
from pytest_cassette_llm.cassette.model import MCP_METHOD, Exchange, Response, timestamp
from pytest_cassette_llm.recorder.answers import Playback
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import Answer
from pytest_cassette_llm.recorder.misses import Cause, causes_of, plain_cause
from pytest_cassette_llm.recorder.ordering import Delivery, concurrent
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.sources import PendingCall, RecordedSource, SourceContext

# SDKs retry a failed connection or a 5xx, some for minutes, but take a 404 as final.
_NOT_FOUND = Response(
    404,
    {"content-type": "application/json", "x-should-retry": "false"},
    (b'{"error":{"message":"This request was never sent. pytest --llm-accept made this up."}}',),
)
_PROMPT = (*HISTORY_FIELDS, "prompt", "system", "instructions", "systemInstruction", "model")


class _Pair(msgspec.Struct, frozen=True):
    """A changed request that was given a recording."""

    call: Exchange
    delivery: Delivery
    rivals: list[Exchange]
    """Only their order told these from the recording."""


class AcceptingSource:
    """Answers the requests that the recordings as they are have no answer for."""

    def __init__(
        self, context: SourceContext, recordings: Recordings, recorded: RecordedSource
    ) -> None:
        self._context = context
        self._recordings = recordings
        self._recorded = recorded
        self._pairs: dict[Exchange, _Pair] = {}

    def answer(self, pending: PendingCall) -> Answer | None:
        recordings, request = self._recordings, pending.request
        if self._context.misses.is_expected or pending.is_a_handshake:
            return None
        may_be_a_probe = not is_billable(request) and request.method != MCP_METHOD
        if equal := recordings.equal_to(request):  # It comes more often than it did.
            was_answered = any(
                call.response.status and call.accepted != NEVER_SENT for call in equal
            )
            return self._make_up(pending) if may_be_a_probe and not was_answered else None
        match = recordings.pairing.find(request, pending.delivery.caller.name, recordings.played)
        if match.recording:
            return self._accept(pending, match.recording, match.rivals)
        if may_be_a_probe and not recordings.pairing.has_endpoint_of(request):
            return self._make_up(pending)
        return None

    def _accept(self, pending: PendingCall, recording: Exchange, rivals: list[Exchange]) -> Answer:
        recordings, request = self._recordings, pending.request
        if not recording.request._has_known_headers:
            # The answer is still an older recorder's, which the lack of headers says.
            request = replace(request, counted_headers=None)
        # A digest that is wrong stays, so that accepting doesn't hide an edit by hand.
        digest = recording.digest
        if not digest or digest == digest_of(recording):
            digest = None
        call = replace(
            recordings.bindings.play(recording, request),
            accepted=recordings.essentials.changes(recording, request),
            digest=digest,
        )
        recordings.played.add(recording)
        recordings.replaced[recording] = call
        self._pairs[recording] = _Pair(call, pending.delivery, rivals)
        return self._recorded.play(pending, recording, call)

    def _make_up(self, pending: PendingCall) -> Answer:
        call = Exchange(pending.request, _NOT_FOUND, timestamp(real_now()), accepted=NEVER_SENT)
        self._recordings.unanswered.append(call)
        self._context.calls.add(LoggedCall(call, call, pending.delivery))
        return Playback(call.response, pending.outgoing, pending.delivery)

    def note_doubts(self) -> None:
        """Note a miss if a pair rests on an order that the rest of the test did not bear out."""
        context = self._context
        for recording, pair in self._pairs.items():
            for rival in pair.rivals:
                if doubt := self._doubt(recording, rival):
                    request = pair.call.request
                    context.misses.add(
                        context.diagnosis.in_doubt(request, [recording, rival], doubt)
                    )
                    context.misses.were_never_raised = True
                    return

    def _doubt(self, recording: Exchange, rival: Exchange) -> str | None:
        """Return why the order of two recordings doesn't show which one a request came from."""
        if rival not in self._recordings.played:
            # Another recorder may have appended the same prompt again, which no test plays.
            essentials = self._recordings.essentials
            old, other = (essentials.of(call.request) for call in (recording, rival))
            if rival.is_untimed and all(old.get(name) == other.get(name) for name in _PROMPT):
                return None
            return "the test made only one of those calls"
        if rival not in self._pairs:
            return None  # Its own request came unchanged.
        first, second = self._pairs[recording].delivery, self._pairs[rival].delivery
        if first.caller is second.caller:
            return None
        # Other recorders list concurrent calls in the order in which they happened to end.
        if recording.is_untimed or concurrent([first, second]):
            return "those calls were made from different threads or tasks"
        return None

    def causes(self) -> list[Cause]:
        """Return what has been accepted so far."""
        matcher, presets = self._context.matcher, self._context.settings.presets
        causes = []
        for recording, pair in self._pairs.items():
            causes += causes_of(matcher.differences(recording.request, pair.call.request), presets)
        for call in self._recordings.unanswered:
            url = matcher.shown_url(call.request.url)
            causes.append(plain_cause(f"{call.request.method} {url} gets a made-up 404"))
        return causes
