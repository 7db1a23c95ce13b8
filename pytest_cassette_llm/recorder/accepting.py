"""This module is the source of answers for `--llm-accept`. It sends nothing and writes nothing.

A changed request gets the answer of the recording that it came from. A request that was never
answered and is no model call, such as an SDK's optional probe, gets a failed connection. `save.py`
stores both if the test passes.
"""

import datetime
from dataclasses import replace

import msgspec

from pytest_cassette_llm.cassette.billing import is_billable
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.model import Exchange, Failure, Response, timestamp
from pytest_cassette_llm.recorder.answers import Playback
from pytest_cassette_llm.recorder.call_log import LoggedCall
from pytest_cassette_llm.recorder.handler import Answer
from pytest_cassette_llm.recorder.misses import Cause, causes_of, plain_cause, request_differences
from pytest_cassette_llm.recorder.ordering import Delivery, concurrent
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.sources import Question, RecordedSource, SourceContext

# This is httpx's name. Any other library raises its own error for a connection that failed.
_NO_CONNECTION = Failure("ConnectError", "this request was never answered, and was accepted so")


class _Pair(msgspec.Struct, frozen=True):
    """A changed request that was given a recording."""

    call: Exchange
    delivery: Delivery
    rivals: list[Exchange]
    """Only their order told these from the recording."""


class AcceptingSource:
    """This source answers the requests that the recordings as they are have no answer for."""

    def __init__(
        self, context: SourceContext, recordings: Recordings, recorded: RecordedSource
    ) -> None:
        self._context = context
        self._recordings = recordings
        self._recorded = recorded
        self._pairing = Pairing(recordings.candidates, context.matcher)
        self._pairs: dict[Exchange, _Pair] = {}

    def answer(self, question: Question) -> Answer | None:
        recordings, request = self._recordings, question.request
        if self._context.misses.is_expected or question.is_a_handshake:
            return None
        is_a_model_call = is_billable(request)
        equal = recordings.equal_to(request)
        if equal:  # The request hasn't changed. It comes more often than it did.
            was_answered = any(each.response.status for each in equal)
            return None if was_answered or is_a_model_call else self._refuse(question)
        match = self._pairing.find(request, question.delivery.caller.name, recordings.played)
        if match.recording:
            return self._accept(question, match.recording, match.rivals)
        return None if match.rivals or is_a_model_call else self._refuse(question)

    def _accept(self, question: Question, recording: Exchange, rivals: list[Exchange]) -> Answer:
        request = question.request
        if recording.request.counted_headers is None:
            # Playback knows by this that the response's headers are another recorder's.
            request = replace(request, counted_headers=None)
        # A digest that is wrong stays, so that accepting doesn't hide an edit by hand.
        digest = recording.digest
        if not digest or digest == digest_of(recording):
            digest = None
        call = replace(
            self._recordings.bindings.play(recording, request),
            accepted=self._pairing.prompts.changes(recording, request),
            digest=digest,
        )
        self._recordings.played.add(recording)
        self._recordings.replaced[recording] = call
        self._pairs[recording] = _Pair(call, question.delivery, rivals)
        return self._recorded.play(question, recording, call)

    def _refuse(self, question: Question) -> Answer:
        now = timestamp(datetime.datetime.now(datetime.UTC))
        call = Exchange(question.request, Response(None, failure=_NO_CONNECTION), now, accepted={})
        self._recordings.unanswered.append(call)
        self._context.calls.add(LoggedCall(call, call, question.delivery))
        return Playback(call.response, question.outgoing, question.delivery)

    def note_doubts(self) -> None:
        """Note a miss if a pair rests on an order that the rest of the test did not bear out."""
        for recording, pair in self._pairs.items():
            for rival in pair.rivals:
                doubt = self._doubt(recording, rival)
                if doubt:
                    diagnosis = self._context.diagnosis
                    message = diagnosis.in_doubt(pair.call.request, [recording, rival], doubt)
                    self._context.misses.add(message)
                    self._context.misses.were_never_raised = True
                    return

    def _doubt(self, recording: Exchange, rival: Exchange) -> str | None:
        """Return why the order of two recordings doesn't show which one a request came from."""
        if rival not in self._recordings.played:
            # Another recorder may have appended the same prompt again, which no test plays.
            prompts = self._pairing.prompts
            if prompts.of(rival.request) == prompts.of(recording.request):
                return None
            return "the test made only one of those calls"
        if rival not in self._pairs:
            return None  # Its own request came unchanged.
        first, second = self._pairs[recording].delivery, self._pairs[rival].delivery
        if first.caller is second.caller:
            return None
        # Other recorders list concurrent calls in the order in which they happened to end.
        if recording.timing is None or concurrent([first, second]):
            return "those calls were made from different threads or tasks"
        return None

    def causes(self) -> list[Cause]:
        """Return what has been accepted so far."""
        context, causes = self._context, []
        for recording, pair in self._pairs.items():
            requests = recording.request, pair.call.request
            found = request_differences(*requests, context.matcher)
            causes += causes_of(found, requests, self._pairing.prompts, context.settings.presets)
        for call in self._recordings.unanswered:
            url = context.matcher.shown_url(call.request.url)
            causes.append(plain_cause(f"{call.request.method} {url} fails to connect"))
        return causes
