"""One use of one cassette, by a test, a fixture or a `use_cassette` block.

A session is the `Handler` for the requests that are made while it is on. It classifies each one
(`routing.py`), and offers those that belong in the cassette to its sources in turn (`sources.py`):

    the script, the recordings, their single embeddings, those of changed requests, the network

A mode is a choice of these. A request that no source takes is a miss.

A session reads the file when it is opened, and writes it only through `save.py`.
"""

from __future__ import annotations

import threading
import warnings
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteError, CassetteMiss, printable
from pytest_cassette_llm.cassette.call import Call
from pytest_cassette_llm.cassette.conversations import calls_in
from pytest_cassette_llm.cassette.estimates import Estimates
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber, scrubber_for
from pytest_cassette_llm.cassette.variables.numbering import ReportScrubber
from pytest_cassette_llm.recorder.call_log import CallLog, LoggedCall
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Outgoing,
    RequestHead,
    Send,
    learn_credentials,
    read_request,
)
from pytest_cassette_llm.recorder.misses import Cause, Diagnosis, MissLog
from pytest_cassette_llm.recorder.ordering import Timeline
from pytest_cassette_llm.recorder.recordings import Neighbours, Recordings
from pytest_cassette_llm.recorder.routing import Router
from pytest_cassette_llm.recorder.save import Saver, afresh_if_stale, read_for
from pytest_cassette_llm.recorder.script import Script
from pytest_cassette_llm.recorder.sources import (
    NetworkSource,
    PendingCall,
    RecordedSource,
    Source,
    SourceContext,
    answer_unstored,
)
from pytest_cassette_llm.settings import Mode, Settings

if TYPE_CHECKING:
    from pytest_cassette_llm.recorder.accepting import AcceptingSource


class Session:
    """One use of one cassette. Any thread may call its methods."""

    def __init__(
        self, path: Path, settings: Settings, stored: Contents, neighbours: Neighbours | None = None
    ) -> None:
        """`stored` is what the file holds now."""
        self.path = path
        self.settings = settings
        self.stored = stored
        self._lock = threading.RLock()
        self._scrubber = scrubber_for(settings.secrets, stored)
        self.matcher = Matcher(settings.rules, self._scrubber)
        self._recordings = Recordings(stored, self.matcher, settings, neighbours)
        self.router = Router(settings.ignore_hosts, stored.exchanges, settings.record_hosts)
        self._calls = CallLog(self._recordings)
        self._diagnosis = Diagnosis(path, settings, self._recordings)
        self.misses = MissLog(
            settings.miss_type, self._scrubber.secrets, self._diagnosis.look_further
        )
        self.timeline = Timeline(ordered=settings.mode is not Mode.LIVE)
        self._answers: weakref.WeakSet[Answer] = weakref.WeakSet()
        self.saver = Saver(path, settings, stored, self._calls, self._recordings)
        self._estimates = Estimates(settings.new_estimator, self._calls.for_the_estimator)
        self.blocks: list[Session] | None = None
        """If this is a list, it gets the session of each `use_cassette` block inside this one."""
        self._accepting: AcceptingSource | None = None
        self._warnings: dict[str, None] = {}
        context = self._source_context()
        self.script = Script(context)
        self._sources = self._sources_for_the_mode(context)

    @classmethod
    def open(cls, path: Path, settings: Settings, neighbours: Neighbours | None = None) -> Session:
        """Read the cassette at `path`, which need not exist, and start a session on it."""
        stored = read_for(path, settings.mode)
        return cls(path, afresh_if_stale(settings, stored), stored, neighbours)

    def _source_context(self) -> SourceContext:
        secrets = self._scrubber.secrets
        return SourceContext(
            self.settings,
            self._calls,
            self.misses,
            self._diagnosis,
            self.router,
            secrets,
            self.matcher,
        )

    def _sources_for_the_mode(self, context: SourceContext) -> list[Source]:
        sources: list[Source] = [self.script]
        network = NetworkSource(context) if self.settings.mode.sends else None
        if self.settings.mode.replays:
            recorded = RecordedSource(context, self._recordings)
            sources.append(recorded)
            # A recording that is followed from elsewhere may be a batch too.
            if self.settings.mode.writes or any(
                call.is_embedding for call in self.stored.exchanges
            ):
                from pytest_cassette_llm.recorder.embeddings import EmbeddingsSource

                sources.append(EmbeddingsSource(context, self._recordings, recorded, network))
            if self.settings.mode.accepts:
                from pytest_cassette_llm.recorder.accepting import AcceptingSource

                self._accepting = AcceptingSource(context, self._recordings, recorded)
                sources.append(self._accepting)
        return [*sources, network] if network else sources

    @property
    def report_scrubber(self) -> Scrubber:
        """Removes secrets and the values of variables from calls that are to be shown."""
        return ReportScrubber(self._scrubber, self.matcher.variables)

    @property
    def expected_calls(self) -> list[Exchange]:
        """The recordings that this run should play."""
        return self._recordings.likely()

    @property
    def is_offline(self) -> bool:
        return not self.settings.mode.sends

    @property
    def records_mcp(self) -> bool:
        return self.settings.mcp

    def ignores(self, host: str, port: int | None) -> bool:
        return self.router.ignores(host, port)

    def miss(self, message: str) -> CassetteMiss:
        return self.misses.add(message)

    def warn(self, message: str) -> None:
        """Issue a warning when the session ends, since this thread may be none of the test's."""
        self._warnings[message] = None

    async def handle(self, request: Outgoing, send: Send) -> Answer | None:
        route = await self.router.classify(request)
        if request.unrecordable or not route.is_stored:
            # A credential that goes elsewhere may still turn up in a prompt or a message.
            await learn_credentials(request, self._scrubber.secrets)
        if not route.is_stored:
            return answer_unstored(request, route, self, self.timeline, self.matcher)
        if request.unrecordable:
            self._refuse_unless_live(request)
            return None
        content = await request.read()
        with self._lock:
            decoded = self._read(request.head, content)
            delivery = self.timeline.begin(request.caller, sync=request.sync)
            pending = PendingCall(decoded, request, content, send, delivery)
            for source in self._sources:
                if answer := source.answer(pending):
                    self._answers.add(answer)
                    return answer
            raise self.misses.add(self._diagnosis.unrecorded(decoded, delivery.caller.name))

    def log(self, call: LoggedCall) -> None:
        """Add a call that was answered elsewhere."""
        with self._lock:
            self._calls.add(call)

    def _refuse_unless_live(self, request: Outgoing) -> None:
        """Refuse what can't be recorded. Sent while recording, it would only miss in the replay."""
        if self.settings.mode is Mode.LIVE:
            return
        method, url, _ = request.head
        raise self.miss(
            f"{method} {self.matcher.shown_url(url)} was refused: {request.unrecordable}\n"
            "Nothing was sent. To let it out unrecorded, add the host to llm_ignore_hosts."
        )

    def _read(self, head: RequestHead, content: bytes) -> Request:
        try:
            return read_request(head, content, self.matcher)
        except CassetteError as error:
            raise self.misses.add(
                f"{head.method} {self.matcher.shown_url(head.url)} was not sent: {error}.\n"
                "Send less, or list its host in llm_ignore_hosts."
            ) from None

    def calls(self) -> list[LoggedCall]:
        """Return the calls so far, in the order in which they began."""
        return self._calls.with_the_scripted()

    def accepted_causes(self) -> list[Cause]:
        """Return the changes that were accepted, whether or not they have been saved."""
        return self._accepting.causes() if self._accepting else []

    def measured(self) -> list[Call]:
        """Return the calls that have an answer or an error, which give every figure."""
        calls: list[Call] = []
        for made, live in self._calls.as_the_app_made_them():
            for exchange in calls_in([made]):
                calls.append(Call(exchange, self._estimates, len(calls) + 1, live=live))
        return calls

    def save_so_far(self) -> None:
        """Write what a fixture's set-up has recorded, while its teardown is still to come."""
        with self._lock:
            self.saver.save(passed=True, final=False)

    def settle(self) -> None:
        """Keep the calls that are still under way as they are now."""
        with self._lock:
            self.script.close()
            for answer in list(self._answers):
                answer.abandon()
            self._answers.clear()

    def finish(self, *, passed: bool) -> None:
        """Settle the calls, and write what this run has recorded."""
        with self._lock:
            self.settle()
            if passed and self._accepting:
                self._accepting.note_doubts()
                passed = not self.misses
            self.saver.save(passed=passed)
            self._recordings.finish()
        for message in list(self._warnings):
            warnings.warn(printable(self._scrubber.secrets.text(message)), stacklevel=1)
