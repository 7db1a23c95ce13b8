"""The sources that a session asks for an answer in turn. A request that none takes is a miss.

A source decides at once, under the session's lock. Whatever takes time, such as sending, belongs in
the `start` and `read` of the answer that it returns.
"""

import functools
from typing import TYPE_CHECKING, Protocol

import msgspec

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.conversations import is_conversation
from pytest_cassette_llm.cassette.matching.difference import Difference
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import MCP_METHOD, Exchange, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.answers import (
    LONGEST_OBEYED,
    Capture,
    Playback,
    Replay,
    asked_delay,
)
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Handler,
    Headers,
    Outgoing,
    Send,
    header,
    read_request,
    without,
)
from pytest_cassette_llm.recorder.misses import Diagnosis, MissLog
from pytest_cassette_llm.recorder.ordering import Delivery, Schedule, Timeline
from pytest_cassette_llm.recorder.placeholders import headers_with_the_placeholder, keys_in_use
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.routing import Route, Router
from pytest_cassette_llm.settings import LiveCall, Mode, Settings
from pytest_cassette_llm.wire.socket_frames import is_socket_url

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.websocket import SocketCapture


class PendingCall(msgspec.Struct, frozen=True):
    """One request that belongs in the cassette, on its way to the sources."""

    request: Request  # Decoded, as it is matched and stored.
    outgoing: Outgoing
    content: bytes  # The body as it would be sent.
    send: Send
    delivery: Delivery

    @property
    def is_a_handshake(self) -> bool:
        return is_socket_url(self.request.url)

    def with_body(self, content: bytes, matcher: Matcher) -> "PendingCall":
        """Return the same call with another body, for a source to send in its place.

        A request whose body is signed, as one to AWS is, can't be sent with another.
        """
        head = self.outgoing.head
        head = head._replace(headers=without(head.headers, "content-encoding"))
        request = read_request(head, content, matcher)
        return PendingCall(
            request, self.outgoing, content, lambda body: self.send(body or content), self.delivery
        )


class Source(Protocol):
    """A place from which the answer to a request can come."""

    def answer(self, pending: PendingCall) -> Answer | None:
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
    """Answers a request that the cassette holds."""

    def __init__(self, context: SourceContext, recordings: Recordings) -> None:
        self._context = context
        self._recordings = recordings
        self._scheduled = recordings.expected
        self._schedule = _schedule_of(self._scheduled)

    def answer(self, pending: PendingCall) -> Answer | None:
        request, caller = pending.request, pending.delivery.caller.name
        context, recordings = self._context, self._recordings
        repeat, follow = context.settings.allow_repeats, not context.misses.is_expected
        recording = recordings.take(request, caller, repeat=repeat, follow=follow)
        if recording is None:
            return None
        if recordings.expected is not self._scheduled:  # They are in another cassette.
            self._scheduled = recordings.expected
            self._schedule = _schedule_of(self._scheduled)
        if is_conversation(recording):
            return self._play_conversation(pending, recording)
        return self.play(pending, recording, recordings.play(recording, request))

    def play(self, pending: PendingCall, recording: Exchange, played: Exchange) -> Playback:
        """Log a call and return its playback. `played` is the recording as this run sees it."""
        context, request, delivery = self._context, pending.request, pending.delivery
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
        return Playback(played.response, pending.outgoing, delivery, replay)

    def pass_over(self, recording: Exchange) -> None:
        """Let no call wait for a recording that is used without being played step by step."""
        self._schedule.finish(recording)

    def _play_conversation(self, pending: PendingCall, recording: Exchange) -> Answer:
        from pytest_cassette_llm.recorder.websocket import RecordedConversation, SocketPlayback

        context, handshake, delivery = self._context, pending.request, pending.delivery

        def miss(reason: str, found: list[Difference] | None = None) -> CassetteMiss:
            return context.misses.add(context.diagnosis.in_a_conversation(handshake, reason, found))

        try:
            conversation = RecordedConversation(recording, handshake, self._recordings)
        except CassetteError as error:
            raise miss(f"the recorded WebSocket conversation is damaged: {error}") from None
        playback = SocketPlayback(conversation, delivery, context.settings, miss)
        context.calls.add(LoggedCall(playback, recording, delivery))
        return playback

    def _was_retried(self, recording: Exchange) -> bool:
        if recording.timing:
            return recording.timing.retried
        # With no times to go by, it is enough that the request comes again after a usual delay.
        delay = asked_delay(recording.response)
        if delay is None or delay > LONGEST_OBEYED:
            return False
        played = self._recordings.played
        return not played.issuperset(self._recordings.equal_to(recording.request))


def _schedule_of(recordings: list[Exchange]) -> Schedule:
    # A WebSocket conversation keeps an order of its own, so no call waits for its steps.
    return Schedule([call for call in recordings if not is_conversation(call)])


class NetworkSource:
    """Sends a request, and captures what comes back."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._keys_at_the_start = keys_in_use()

    @functools.cached_property
    def _keys(self) -> tuple[str, ...]:
        """The key variables that are set by the first call, since an app may load a .env file."""
        return tuple(sorted(self._keys_at_the_start | keys_in_use()))

    def answer(self, pending: PendingCall) -> Answer | None:
        if self._context.misses.is_expected:
            return None
        capture = self._capture(pending)
        self._admit(pending, capture)
        return capture

    def _capture(self, pending: PendingCall) -> "Capture | SocketCapture":
        context, request = self._context, pending.request
        if pending.is_a_handshake:
            from pytest_cassette_llm.recorder.websocket import SocketCapture

            may_send = context.settings.may_send
            return SocketCapture(
                request, pending.send, pending.delivery, context.misses.add, may_send
            )

        def on_headers(headers: Headers) -> None:
            context.secrets.learn_sent("", Secrets.granted_by(headers))
            context.router.follow(request.url, headers)

        return Capture(request, pending.send, pending.delivery, on_headers, context.misses.add)

    def _admit(self, pending: PendingCall, capture: LiveCall) -> None:
        """Log a call that is about to be sent, or raise a miss if it must not be."""
        context, request = self._context, pending.request
        context.secrets.learn_environment()  # The test may unset a variable before the save.
        url = context.matcher.shown_url(request.url)
        if _holds_the_placeholder(pending):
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
        retries = header(pending.outgoing.head.headers, "x-stainless-retry-count")
        is_a_retry = retries not in ("", "0")
        context.calls.add(
            LoggedCall(capture, None, pending.delivery, is_a_retry=is_a_retry, keys=self._keys)
        )


def answer_unstored(
    request: Outgoing, route: Route, handler: Handler, timeline: Timeline, matcher: Matcher
) -> Answer | None:
    """Return a replay's canned answer for side traffic, or `None` to let a request pass through."""
    method, url, _ = request.head
    # The sign-in of a server that the test runs itself must really happen.
    if (
        route.canned_answer
        and handler.is_offline
        and not (request.unix_socket or side_traffic.is_served_here(url))
    ):
        return Playback(
            route.canned_answer, request, timeline.begin(request.caller, sync=request.sync)
        )
    if PLACEHOLDER in url:  # Unlike a header that holds it, this can't be left out.
        raise handler.miss(
            f"{method} {matcher.shown_url(url)} was not sent: it passes through to a real server, "
            "but its URL holds the placeholder that a replay gives for a key or a token.\n"
            "Give that client a key of its own, or set llm_placeholder_keys = off."
        )
    return None


def _holds_the_placeholder(pending: PendingCall) -> bool:
    if headers_with_the_placeholder(pending.outgoing.head.headers):
        return True
    return PLACEHOLDER in pending.outgoing.head.url or PLACEHOLDER.encode() in pending.content
