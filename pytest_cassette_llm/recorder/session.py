"""A session is one use of one cassette, by a test, a fixture or a `use_cassette` block.

An adapter gives each request to `Session.answer`, which does one of four things with it:

1. A sign-in or a telemetry upload is never stored. In a replay it gets a stand-in answer.
2. Any other request that doesn't belong in a cassette passes through untouched.
3. The rest are offered to the session's sources in turn: the test's script, the recordings, and
   then the network. The mode says which of the last two there are.
4. A request that no source takes is a miss.

A session reads the file when it is opened, and writes it only through `save.py`. Few runs
accept a change or open a WebSocket, so the code for those is imported on first use.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.estimates import Estimates
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents, Request
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber, scrubber_for
from pytest_cassette_llm.cassette.variables.numbering import ReportScrubber
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.answers import Playback
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.handler import RequestHead, read_request
from pytest_cassette_llm.recorder.misses import Cause, Diagnosis, MissLog
from pytest_cassette_llm.recorder.ordering import Caller, Timeline
from pytest_cassette_llm.recorder.recordings import Recordings
from pytest_cassette_llm.recorder.routing import Router
from pytest_cassette_llm.recorder.save import Saver, afresh_if_stale, read_for
from pytest_cassette_llm.recorder.script import Script
from pytest_cassette_llm.recorder.sources import (
    Answer,
    LiveSource,
    Question,
    RecordedSource,
    Source,
    SourceContext,
)
from pytest_cassette_llm.settings import Mode, Settings

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.accepting import AcceptingSource
    from pytest_cassette_llm.recorder.websocket import Connection


class Session:
    """One use of one cassette. Any thread may call its methods."""

    def __init__(self, path: Path, settings: Settings, stored: Contents) -> None:
        """`stored` is what the file holds now."""
        self._path = path
        self._settings = settings
        self._stored = stored
        self._lock = threading.RLock()
        self._scrubber = scrubber_for(settings.secrets, stored)
        self._matcher = Matcher(settings.rules, self._scrubber)
        self._recordings = Recordings(
            stored.exchanges,
            self._matcher,
            settings.owner,
            will_record=settings.mode is Mode.RECORD,
        )
        self._router = Router(settings.ignore_hosts, stored.exchanges, settings.record_hosts)
        self._calls = CallLog(self._recordings)
        self._misses = MissLog(settings.miss_type, self._scrubber.secrets)
        self._diagnosis = Diagnosis(path, settings, self._recordings)
        self._timeline = Timeline()
        self._answers: weakref.WeakSet[Answer | Connection] = weakref.WeakSet()
        self._saver = Saver(path, settings, stored, self._calls, self._recordings)
        self._estimates = Estimates(settings.new_estimator, self._calls.timeline)
        self._accepting: AcceptingSource | None = None
        context = self._source_context()
        self._script = Script(context)
        self._sources = self._sources_for_the_mode(context)

    @classmethod
    def open(cls, path: Path, settings: Settings) -> Session:
        """Read the cassette at `path`, which need not exist, and start a session on it."""
        stored = read_for(path, settings.mode)
        return cls(path, afresh_if_stale(settings, stored), stored)

    def _source_context(self) -> SourceContext:
        secrets = self._scrubber.secrets
        return SourceContext(
            self._settings,
            self._calls,
            self._misses,
            self._diagnosis,
            self._router,
            secrets,
            self._matcher,
        )

    def _sources_for_the_mode(self, context: SourceContext) -> list[Source]:
        sources: list[Source] = [self._script]
        if self._settings.mode.replays:
            recorded = RecordedSource(context, self._recordings)
            sources.append(recorded)
            if self._settings.mode.accepts:
                from pytest_cassette_llm.recorder.accepting import AcceptingSource

                self._accepting = AcceptingSource(context, self._recordings, recorded)
                sources.append(self._accepting)
        if self._settings.mode.sends:
            sources.append(LiveSource(context))
        return sources

    @property
    def path(self) -> Path:
        return self._path

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def stored(self) -> Contents:
        """This is what the file held when the session began."""
        return self._stored

    @property
    def matcher(self) -> Matcher:
        """This holds the session's matching rules, and the scrubber that knows its secrets."""
        return self._matcher

    @property
    def report_scrubber(self) -> Scrubber:
        """This removes secrets and the values of variables from calls that are to be shown."""
        return ReportScrubber(self._scrubber, self._matcher.variables)

    @property
    def script(self) -> Script:
        """This holds the answers and failures that the test has scripted."""
        return self._script

    @property
    def misses(self) -> MissLog:
        return self._misses

    @property
    def timeline(self) -> Timeline:
        """This must be told of each thread, task and job that the app starts."""
        return self._timeline

    def ignores(self, host: str, port: int | None) -> bool:
        """Return whether the user lets traffic to this host pass unrecorded."""
        return self._router.ignores(host, port)

    def may_answer(self, head: RequestHead) -> bool:
        """Return whether `answer` must see this request. If not, its body is left unread."""
        return self._router.may_want(*head) or PLACEHOLDER in head.url

    def answer(
        self, head: RequestHead, content: bytes, caller: Caller | None, *, sync: bool
    ) -> Answer | None:
        """Return the answer to a request, or `None` if it passes through. A miss is raised.

        `sync` says that the caller is a thread that may be blocked, and not a task.
        """
        may_want = self._router.may_want(*head)
        stand_in = may_want and side_traffic.stand_in(head.method, head.url, content)
        is_a_replay = not self._settings.mode.sends
        if stand_in and is_a_replay and not side_traffic.is_served_here(head.url):
            return Playback(stand_in, self._timeline.begin(caller, sync=sync))
        if stand_in or not (may_want and self._router.wants(*head, content)):
            self._refuse_a_placeholder(head)
            return None
        with self._lock:
            request = self._read(head, content)
            question = Question(request, head, content, self._timeline.begin(caller, sync=sync))
            for source in self._sources:
                answer = source.answer(question)
                if answer:
                    self._answers.add(answer)
                    return answer
            raise self._miss(request, question.delivery.caller.name)

    def open_socket(
        self, head: RequestHead, caller: Caller | None, *, sync: bool
    ) -> Connection | None:
        """Do for the handshake of a WebSocket what `answer` does for a request."""
        if not (self._router.may_want(*head) and self._router.wants(*head, b"")):
            self._refuse_a_placeholder(head)
            return None
        with self._lock:
            request = self._read(head, b"")
            delivery = self._timeline.begin(caller, sync=sync)
            question = Question(request, head, b"", delivery)
            connection = self._connection_for(question)
            if connection is None:
                raise self._miss(request)
            self._answers.add(connection)
            return connection

    def _connection_for(self, question: Question) -> Connection | None:
        from pytest_cassette_llm.recorder.websocket import SocketSource

        return SocketSource(self._source_context(), self._recordings).answer(question)

    def _refuse_a_placeholder(self, head: RequestHead) -> None:
        """Raise a miss if a URL that passes through has a false key, which can't be left out."""
        if PLACEHOLDER in head.url:
            url = self._matcher.shown_url(head.url)
            raise self._misses.add(
                f"{head.method} {url} was not sent: it passes through to a real server, but its "
                "URL holds the placeholder that a replay gives for a key or a token.\n"
                "Give that client a key of its own, or set llm_placeholder_keys = off."
            )

    def _read(self, head: RequestHead, content: bytes) -> Request:
        try:
            return read_request(head, content, self._matcher)
        except CassetteError as error:
            raise self._misses.add(
                f"{head.method} {self._matcher.shown_url(head.url)} was not sent: {error}.\n"
                "Send less, or list its host in llm_ignore_hosts."
            ) from None

    def _miss(self, request: Request, caller: str | None = None) -> CassetteMiss:
        # It is noted first, so that the test fails even if working out the cause goes wrong.
        error = self._misses.add(self._diagnosis.brief(request))
        with contextlib.suppress(Exception):
            finding = self._diagnosis.examine(request, caller)
            self._misses.set_finding(error, finding)
            message = self._diagnosis.explain(request, finding)
            later = partial(self._diagnosis.look_nearby, request, message)
            self._misses.reword(error, message, later)
        return error

    def calls(self) -> list[LoggedCall]:
        """Return the calls so far, in the order in which they began."""
        return self._calls.with_the_scripted()

    def accepted_causes(self) -> list[Cause]:
        """Return the changes that were accepted, whether or not they have been saved."""
        return self._accepting.causes() if self._accepting else []

    def measured(self) -> list[Call]:
        """Return the calls that have an answer or an error, which give every figure."""
        calls: list[Call] = []
        for logged in self.calls():
            for exchange in calls_in(filter(None, [logged.exchange])):
                live = logged.recording is None and not exchange.scripted
                calls.append(Call(exchange, self._estimates, len(calls) + 1, live=live))
        return calls

    def save_so_far(self) -> None:
        """Write what a fixture's set-up has recorded, while its teardown is still to come."""
        with self._lock:
            self._saver.save(passed=True, final=False)

    def finish(self, *, passed: bool) -> None:
        """End the calls that are still under way, and write what this run has recorded."""
        with self._lock:
            self._script.close()
            for answer in list(self._answers):
                answer.abandon()
            if passed and self._accepting:
                self._accepting.note_doubts()
                passed = not self._misses
            self._saver.save(passed=passed)
