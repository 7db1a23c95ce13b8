"""A session asks its sources for an answer in turn. A request that none of them takes is a miss."""

from typing import Protocol

import msgspec

from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import MCP_METHOD, Exchange, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.recorder.answers import (
    LONGEST_OBEYED,
    Capture,
    Playback,
    Replay,
    asked_delay,
)
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.recorder.misses import Diagnosis, MissLog
from pytest_cassette_llm.recorder.ordering import Delivery, Schedule
from pytest_cassette_llm.recorder.placeholders import headers_with_the_placeholder
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.routing import Router
from pytest_cassette_llm.settings import LiveCall, Mode, Settings

Answer = Playback | Capture
"""An adapter gives a `Playback` to the app. With a `Capture`, it sends the request."""


class Question(msgspec.Struct, frozen=True):
    """One request on its way to the sources."""

    request: Request
    head: RequestHead
    """This and `content` are the request as the app gave it, with its secrets."""
    content: bytes
    delivery: Delivery


class Source(Protocol):
    """A place from which the answer to a request can come."""

    def answer(self, question: Question) -> Answer | None:
        """Log the call and return its answer, or return `None` to leave it to the next source."""


class SourceContext(msgspec.Struct, frozen=True):
    """The parts of a session that its sources may use."""

    settings: Settings
    calls: CallLog
    misses: MissLog
    diagnosis: Diagnosis
    router: Router
    secrets: Secrets
    matcher: Matcher


class RecordedSource:
    """This source answers a request that the cassette holds."""

    def __init__(self, context: SourceContext, recordings: Recordings) -> None:
        self._context = context
        self._recordings = recordings
        # A WebSocket conversation keeps an order of its own, so no call waits for its steps.
        calls = [each for each in recordings.expected if not is_conversation(each)]
        self._schedule = Schedule(calls)

    def answer(self, question: Question) -> Answer | None:
        request, caller = question.request, question.delivery.caller.name
        recording = self._recordings.take(
            request, caller, repeat=self._context.settings.allow_repeats
        )
        if recording is None:
            return None
        return self.play(question, recording, self._recordings.bindings.play(recording, request))

    def play(self, question: Question, recording: Exchange, played: Exchange) -> Playback:
        """Log a call and return its playback. `played` is the recording as this run sees it."""
        context, request, delivery = self._context, question.request, question.delivery
        settings = context.settings
        retried = self._was_retried(recording)
        context.calls.add(LoggedCall(played, recording, delivery, retried=retried))
        context.router.follow(request.url, list(played.response.headers.items()))
        replay = Replay(
            recording,
            self._schedule,
            settings.pace,
            keeps_time=settings.mode is Mode.RECORD,
            retried=retried,
            past_the_end=lambda: context.misses.add(context.diagnosis.past_the_end(played)),
        )
        return Playback(played.response, delivery, replay)

    def _was_retried(self, recording: Exchange) -> bool:
        if recording.timing:
            return recording.timing.retried
        # With no times to go by, it is enough that the request comes again after a usual delay.
        delay = asked_delay(recording.response)
        if delay is None or delay > LONGEST_OBEYED:
            return False
        played = self._recordings.played
        return any(each not in played for each in self._recordings.equal_to(recording.request))


class LiveSource:
    """This source lets a request be sent, and captures what comes back."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context

    def answer(self, question: Question) -> Answer | None:
        context, request = self._context, question.request
        if context.misses.is_expected:
            return None

        def on_headers(headers: Headers) -> None:
            context.secrets.learn_sent("", Secrets.granted_by(headers))
            context.router.follow(request.url, headers)

        capture = Capture(request, question.delivery, on_headers, context.misses.add)
        self.admit(question, capture)
        return capture

    def admit(self, question: Question, capture: LiveCall) -> None:
        """Log a call that is about to be sent, or raise a miss if it must not be."""
        context, request = self._context, question.request
        url = context.matcher.shown_url(request.url)
        if _holds_the_placeholder(question):
            raise context.misses.add(
                f"{request.method} {url} was not sent: it holds {PLACEHOLDER!r}, which a "
                "replay gave in place of a secret.\nTo record every call with the real one: "
                + context.settings.command(Mode.ALL)
                + "\nIf it stands for a key that is not set, as in a test with a script, set that."
            )
        # The limits on live calls are for model calls.
        reason = None if request.method == MCP_METHOD else context.settings.may_send(capture)
        if reason:
            raise context.misses.add(f"{request.method} {url} was not sent: {reason}")
        is_a_retry = header(question.head.headers, "x-stainless-retry-count") not in ("", "0")
        context.calls.add(LoggedCall(capture, None, question.delivery, is_a_retry=is_a_retry))


def _holds_the_placeholder(question: Question) -> bool:
    if headers_with_the_placeholder(question.head.headers):
        return True
    return PLACEHOLDER in question.head.url or PLACEHOLDER.encode() in question.content
