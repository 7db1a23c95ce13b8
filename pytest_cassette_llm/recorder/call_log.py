"""This module keeps the calls of one session, and puts them in an order that is not chance."""

import threading
from dataclasses import dataclass
from itertools import groupby

from pytest_cassette_llm.cassette.estimates import Timeline
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.capture import Capture
from pytest_cassette_llm.recorder.recordings import Recordings


@dataclass(eq=False)
class LoggedCall:
    """One call that the app made in this run. It holds the request as it was sent now."""

    source: Exchange | Capture
    recording: Exchange | None = None
    """This is the stored call that answered it. A live call has none."""
    stale: bool = False
    """Another recorder answered it with what a different request got."""
    overlapped: bool = False
    """Another call was in flight at the same time."""
    off_thread: bool = False
    """It was made on another thread than the one that opened the session."""

    @property
    def exchange(self) -> Exchange | None:
        """This is the call so far. It is `None` while there is neither an answer nor an error."""
        if isinstance(self.source, Capture):
            return self.source.exchange
        return self.source


class CallLog:
    """The calls of one session, in the order in which they began."""

    def __init__(self, recordings: Recordings) -> None:
        self._recordings = recordings
        self._calls: list[LoggedCall] = []
        self._in_flight: list[tuple[LoggedCall, Capture]] = []
        self._thread = threading.get_ident()

    def add(self, call: LoggedCall) -> None:
        """Append a call that begins now."""
        self._in_flight = [(each, capture) for each, capture in self._in_flight if not capture.done]
        for other, _ in self._in_flight:
            other.overlapped = call.overlapped = True
        call.off_thread = threading.get_ident() != self._thread
        if isinstance(call.source, Capture):
            self._in_flight.append((call, call.source))
        self._calls.append(call)

    def as_begun(self) -> list[LoggedCall]:
        """Return the calls in the order in which they began."""
        return list(self._calls)

    def in_file_order(self) -> list[LoggedCall]:
        """Return the calls as they began, except that concurrent ones are sorted by content.

        The order of concurrent calls is chance, and would make noise in a diff. Sorting by length
        and then by fingerprint keeps a conversation's turns and a request's retries in order.
        """
        if self._recordings.matcher.rules.match == "sequence":
            return self.as_begun()
        ordered: list[LoggedCall] = []
        for _, group in groupby(self.as_begun(), lambda call: call.overlapped or call.off_thread):
            run = list(group)
            if any(call.overlapped for call in run):
                run.sort(key=self._length_and_fingerprint)
            ordered += run
        return ordered

    def timeline(self) -> Timeline:
        """Return the calls for the estimator, in the order that they have in the file.

        That gives a call the same estimate while it is recorded and on every replay.
        """
        calls = self.in_file_order()
        answered: dict[Exchange, list[Exchange]] = {}
        if all(call.recording for call in calls):
            answered = {recording: [] for recording in self._recordings.own}
        for call in calls:
            if call.exchange:
                answered.setdefault(call.recording or call.exchange, []).append(call.exchange)
        stale = {call.exchange for call in calls if call.stale}
        timeline: Timeline = []
        for recording, made in answered.items():
            # Later turns continue the request as it is sent now, unless the count isn't for that.
            teacher = made[0] if made and made[0] not in stale else recording
            timeline.append((teacher, made))
        return timeline

    def _length_and_fingerprint(self, call: LoggedCall) -> tuple[int, str]:
        exchange = call.exchange
        if exchange is None:
            return 0, ""
        length = len(exchange.prompt.messages) if exchange.prompt else 0
        return length, self._recordings.matcher.key(exchange.request)
