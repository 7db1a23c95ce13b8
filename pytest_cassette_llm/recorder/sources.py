"""A session asks its sources for an answer in turn. A request that none of them takes is a miss."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.recorder import diagnosis
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.misses import MissLog
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.outgoing import Headers, RequestHead
from pytest_cassette_llm.recorder.playback import Playback
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.routing import Router

Answer = Playback | Capture
"""An adapter gives a `Playback` to the app. With a `Capture`, it sends the request."""


class Source(Protocol):
    """A place from which the answer to a request can come."""

    def answer(self, request: Request, head: RequestHead, content: bytes) -> Answer | None:
        """Log the call and return its answer, or return `None` to leave it to the next source."""


@dataclass(frozen=True)
class SourceContext:
    """The parts of a session that its sources may use."""

    path: Path
    options: Options
    calls: CallLog
    misses: MissLog
    router: Router
    secrets: Secrets


class RecordedSource:
    """This source answers a request that the cassette holds."""

    def __init__(self, context: SourceContext, recordings: Recordings) -> None:
        self._context = context
        self._recordings = recordings

    def answer(self, request: Request, head: RequestHead, content: bytes) -> Answer | None:
        context = self._context
        recording = self._recordings.take(request, repeat=context.options.allow_repeats)
        if recording is None:
            return None
        context.calls.add(LoggedCall(replace(recording, request=request), recording))
        context.router.follow(request.url, list(recording.response.headers.items()))
        return Playback(recording.response, lambda: self._overread(request, recording))

    def _overread(self, request: Request, recording: Exchange) -> CassetteMiss:
        context = self._context
        message = diagnosis.read_too_far(request, recording, context.path, context.options)
        return context.misses.add(message)


class LiveSource:
    """This source lets a request be sent, and captures what comes back."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context

    def answer(self, request: Request, head: RequestHead, content: bytes) -> Answer | None:
        context = self._context
        if context.misses.is_expected:
            return None
        if _holds_the_placeholder(head, content):
            raise context.misses.add(
                f"{request.method} {request.url} was not sent: it holds {PLACEHOLDER!r}, which a "
                "replay gave in place of a secret.\nTo record every call with the real one: "
                + context.options.command("all")
            )

        def on_headers(headers: Headers) -> None:
            context.secrets.learn_sent("", Secrets.granted_by(headers))
            context.router.follow(request.url, headers)

        capture = Capture(request, on_headers, context.misses.add)
        reason = context.options.may_send(capture)
        if reason:
            raise context.misses.add(f"{request.method} {request.url} was not sent: {reason}")
        context.calls.add(LoggedCall(capture))
        return capture


def _holds_the_placeholder(head: RequestHead, content: bytes) -> bool:
    # Providers set cookies that they don't need back, so a replayed one stops no call.
    texts = [head.url, *(value for name, value in head.headers if name.lower() != "cookie")]
    return any(PLACEHOLDER in text for text in texts) or PLACEHOLDER.encode() in content
