"""One use of one cassette: each request is replayed, captured, passed through or refused."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.estimates import Estimates
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import shown
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.options import Options
from pytest_cassette_llm.recorder.order import timeline
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.routing import Router
from pytest_cassette_llm.recorder.turns import Capture, Headers, Playback, Turn
from pytest_cassette_llm.tokens._estimators import EDITION


class Session:
    def __init__(self, path: Path, options: Options, contents: Contents) -> None:
        self.path = path
        self.options = options
        self.contents = contents
        """What the file held at the start."""
        self.turns: list[Turn] = []
        self.misses: list[CassetteMiss] = []
        self.expecting_a_miss = False
        self.secrets = Secrets(options.secrets)
        self.secrets.learn_environment()
        for url, headers in contents.headers:
            self.secrets.learn_sent(url, headers)
        self.scrubber = Scrubber(self.secrets)
        matcher = Matcher(options.rules, self.scrubber)
        self.recordings = Recordings(contents.exchanges, matcher, options.owner)
        self.router = Router(options.ignore_hosts, contents.exchanges)
        self.estimates = Estimates(
            partial(options.new_estimator, self.edition),
            partial(timeline, self.turns, self.recordings),
        )
        self.lock = threading.RLock()
        self._thread = threading.get_ident()
        self._in_flight: list[tuple[Turn, Capture]] = []

    @property
    def edition(self) -> int:
        """The file's, until all of it is recorded afresh."""
        return EDITION if self.options.mode == "all" else self.contents.edition

    def begin(
        self, method: str, url: str, headers: Headers, content: bytes
    ) -> Playback | Capture | None:
        """With a `Capture` or `None`, the adapter sends the request."""
        mode = self.options.mode
        if stand_in := side_traffic.stand_in(method, url, content):
            offline = mode == "replay" and not side_traffic.is_served_here(url)
            return Playback(stand_in) if offline else None
        if not self.router.wants(method, url, headers, content):
            return None
        with self.lock:
            request = self.read(method, url, headers, content)
            if mode in ("replay", "record"):
                recording = self.recordings.take(request, repeat=self.options.allow_repeats)
                if recording:
                    return self._play(request, recording)
            if mode == "replay" or self.expecting_a_miss:
                from pytest_cassette_llm.recorder import miss

                raise self.refuse(miss.explain(request, self.recordings, self.path, self.options))
            sent = " ".join([url, *(value for _, value in headers)])
            if PLACEHOLDER in sent or PLACEHOLDER.encode() in content:
                raise self.refuse(
                    f"{method} {request.url} was not sent: it holds {PLACEHOLDER!r}, which a "
                    "replay gave in place of a secret.\nTo record every call with the real one: "
                    + self.options.command("all")
                )
            return self._capture(request)

    def read(self, method: str, url: str, headers: Headers, content: bytes) -> Request:
        """A request as it is being sent, whose credentials are secrets from now on."""
        self.secrets.learn_sent(url, headers)
        named = {name.lower(): value for name, value in headers}
        url = self.secrets.url(url)
        try:
            content = decompress(content, named.get("content-encoding", ""))
            body = read_body(content, named.get("content-type", ""), self.contents.pieces)
        except CassetteError as error:
            raise self.refuse(
                f"{method} {url} was not sent: {error}.\n"
                "Send less, or list its host in llm_ignore_hosts."
            ) from None
        return Request(method, url, *body)

    def refuse(self, message: str) -> CassetteMiss:
        """The exception to raise. It is remembered, since the app may swallow it."""
        error = self.options.miss_type(self.secrets.text(message))
        self.misses.append(error)
        return error

    def measured(self) -> list[Measured]:
        """The calls so far, each with its estimate."""
        with self.lock:
            calls = [(turn, call) for turn in self.turns if (call := turn.exchange)]
            return [
                Measured(number, call, self.estimates.of(call), turn.stale, not turn.recording)
                for number, (turn, call) in enumerate(calls, 1)
            ]

    def _play(self, request: Request, recording: Exchange) -> Playback:
        self._add(Turn(replace(recording, request=request), recording))
        self.router.follow(request.url, list(recording.response.headers.items()))
        return Playback(recording.response, lambda: self._overread(request, recording))

    def _overread(self, request: Request, recording: Exchange) -> CassetteMiss:
        return self.refuse(
            "Cassette miss: the answer was read further than it was recorded\n"
            f"  request   {request.method} {request.url}\n  cassette  {shown(self.path)}\n"
            f"That time the client stopped after {len(recording.response.chunks)} frame(s).\n"
            f"To record all of it: {self.options.command('all')}"
        )

    def _capture(self, request: Request) -> Capture:
        def on_headers(headers: Headers) -> None:
            with self.lock:
                self.secrets.learn_sent("", Secrets.granted_by(headers))
                self.router.follow(request.url, headers)

        capture = Capture(request, on_headers, self.refuse)
        if reason := self.options.may_send(capture):
            raise self.refuse(f"{request.method} {request.url} was not sent: {reason}")
        turn = self._add(Turn(capture))
        self._in_flight.append((turn, capture))
        return capture

    def _add(self, turn: Turn) -> Turn:
        self._in_flight = [entry for entry in self._in_flight if not entry[1].done]
        for other, _ in self._in_flight:
            other.overlapped = turn.overlapped = True
        turn.off_thread = threading.get_ident() != self._thread
        self.turns.append(turn)
        return turn
