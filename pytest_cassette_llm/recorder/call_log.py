"""The calls of one session, in an order that is not chance."""

from dataclasses import replace
from itertools import groupby
from typing import Protocol

import msgspec

from pytest_cassette_llm.cassette.estimates import PlayedRecordings
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.answers import asked_delay
from pytest_cassette_llm.recorder.ordering import Delivery, concurrent
from pytest_cassette_llm.recorder.recordings import Recordings

_NEARLY = 0.9  # A timer may fire a little early.


class UnderWay(Protocol):
    """A live call or a WebSocket conversation, which grows until it is over."""

    @property
    def exchange(self) -> Exchange | None:
        """What has happened so far."""


class LoggedCall(msgspec.Struct, eq=False):
    """One call that the app made in this run. It holds the request as it was sent now."""

    source: Exchange | UnderWay
    recording: Exchange | None = None  # The stored call that answered it, unless it was live.
    delivery: Delivery | None = None  # The times of its steps, unless another recorder answered.
    retried: bool = False  # It was replayed with a shortened delay.
    is_a_retry: bool = False  # The SDK says that it sent this call again of its own accord.
    keys: tuple[str, ...] | None = None
    """The key variables that were set for a live call."""
    part_of: UnderWay | None = None
    """The app's own call, if this batch of embeddings gave only some of its vectors."""

    @property
    def exchange(self) -> Exchange | None:
        """The call so far, or `None` while there is neither an answer nor an error."""
        if isinstance(self.source, Exchange):
            return self.source
        return self.source.exchange


class CallLog:
    """The calls of one session, in the order in which they began."""

    def __init__(self, recordings: Recordings) -> None:
        self._recordings = recordings
        # Scripted calls are left out of this, so they bear on no file, order or estimate.
        self._calls: list[LoggedCall] = []
        self._with_the_scripted: list[LoggedCall] = []

    def add(self, call: LoggedCall) -> None:
        """Append a call that begins now."""
        self._with_the_scripted.append(call)
        if not (isinstance(call.source, Exchange) and call.source.scripted):
            self._calls.append(call)

    def withdraw(self) -> LoggedCall:
        """Take the last call out, to be added again in another place."""
        self._calls.pop()
        return self._with_the_scripted.pop()

    def as_the_app_made_them(self) -> list[tuple[Exchange, bool]]:
        """Return each of the app's calls that has an outcome, and whether anything was sent."""
        made: dict[object, tuple[Exchange, bool]] = {}
        for call in self.with_the_scripted():
            whole = call.part_of or call
            if exchange := whole.exchange:
                # The part that was sent, if there is one, comes last.
                made[whole] = exchange, call.recording is None and not exchange.scripted
        return list(made.values())

    def with_the_scripted(self) -> list[LoggedCall]:
        """Return every call that the app made, in the order in which they began."""
        return list(self._with_the_scripted)

    def as_begun(self) -> list[LoggedCall]:
        """Return the replayed and the live calls, in the order in which they began."""
        return list(self._calls)

    def in_file_order(self) -> list[LoggedCall]:
        """Return the calls as they began, except that concurrent ones are sorted by content.

        The order of concurrent calls is chance, and would make noise in a diff. Sorting by length
        and then by fingerprint keeps a conversation's turns and a request's retries in order.
        """
        calls = self.as_begun()
        if self._recordings.matcher.rules.match == "sequence":
            return calls
        racing = _concurrent(calls)
        ordered: list[LoggedCall] = []
        for is_concurrent, group in groupby(calls, lambda call: call.delivery in racing):
            run = list(group)
            if is_concurrent:
                run.sort(key=self._length_and_fingerprint)
            ordered += run
        return ordered

    def to_store(self) -> list[tuple[LoggedCall, Exchange]]:
        """Return each call that has an outcome, in file order, as it would be stored.

        A replayed call is stored as it was, but with this run's timing, since the file must hold
        one order for the old calls and the new ones.
        """
        racing, retried = _concurrent(self._calls), self._retried()
        stored: dict[Exchange, tuple[LoggedCall, Exchange]] = {}
        for call in self.in_file_order():
            exchange, delivery = call.recording or call.exchange, call.delivery
            if exchange and call.part_of and delivery is None:
                stored.setdefault(exchange, (call, replace(exchange, set_aside=False)))
            if exchange is None or delivery is None:
                continue
            timing = replace(
                delivery.timing(len(exchange.response.chunks)),
                caller=delivery.caller.name if delivery in racing else None,
                retried=call.retried or call in retried,
            )
            # With `allow_repeats`, one recording may have answered several calls.
            keys = exchange.keys if call.keys is None else call.keys
            as_stored = replace(exchange, timing=timing, keys=keys, set_aside=False)
            stored.setdefault(exchange, (call, as_stored))
        return list(stored.values())

    def mistakable(self) -> Exchange | None:
        """Return a live call whose answer a replay may give to an equal request beside it."""
        latest: dict[tuple[str, str], tuple[Delivery, Exchange]] = {}
        racing = _concurrent(self._calls)
        for call in self._calls:
            delivery, exchange = call.delivery, call.exchange
            if call.recording or exchange is None or delivery is None or delivery not in racing:
                continue
            caller, key = delivery.caller, self._recordings.matcher.key(exchange.request)
            other, earlier = latest.get((key, caller.sure_name), (delivery, exchange))
            overlap = caller.could_overtake(other.caller, sent=delivery.sent, moment=other.ended)
            if overlap and earlier.response.chunks != exchange.response.chunks:
                return exchange
            latest[key, caller.sure_name] = delivery, exchange
        return None

    def for_the_estimator(self) -> PlayedRecordings:
        """Return the calls for the estimator, in the order that they have in the file.

        That gives a call the same estimate while it is recorded and on every replay.
        """
        calls = self.as_begun()
        answered: dict[Exchange, list[Exchange]] = {}
        if all(call.recording and not call.recording.set_aside for call in calls):
            answered = {recording: [] for recording in self._recordings.own}
        else:
            calls = self.in_file_order()
        for call in calls:
            if call.exchange:
                answered.setdefault(call.recording or call.exchange, []).append(call.exchange)
        # Another recorder's file still has the prompt that a stale call's count is for.
        stale = {
            call.exchange
            for call in calls
            if call.exchange and call.exchange.accepted and not call.delivery
        }
        played: PlayedRecordings = []
        for recording, made in answered.items():
            # Later turns continue the request as it is sent now, unless the count isn't for that.
            counted = made[0] if made and made[0] not in stale else recording
            played.append((counted, made))
        return played

    def _retried(self) -> set[LoggedCall]:
        """Return the calls whose client waited as the answer asked, and then asked again."""
        retried: set[LoggedCall] = set()
        waiting: dict[tuple[object, str, str], tuple[LoggedCall, float]] = {}
        for call in self._calls:
            exchange, delivery = call.exchange, call.delivery
            if exchange is None or delivery is None:
                continue
            place = delivery.caller, exchange.request.method, exchange.request.url
            earlier, comes_back_at = waiting.pop(place, (None, 0.0))
            if earlier and (call.is_a_retry or delivery.sent >= comes_back_at):
                retried.add(earlier)
            delay = asked_delay(exchange.response)
            if delay is not None:
                waiting[place] = call, delivery.ended + delay * 1000 * _NEARLY
        return retried

    def _length_and_fingerprint(self, call: LoggedCall) -> tuple[int, str]:
        exchange = call.exchange
        if exchange is None:
            return 0, ""
        length = len(exchange.prompt.messages) if exchange.prompt else 0
        return length, self._recordings.matcher.key(exchange.request)


def _concurrent(calls: list[LoggedCall]) -> set[Delivery]:
    return concurrent([call.delivery for call in calls if call.delivery])
