"""Enforce `--llm-max-calls` and `--llm-max-cost`.

A call that is under way counts at what it is expected to cost, so that a burst of concurrent calls
is held too. If it still is when its test ends, its cost is unknown. xdist workers share nothing, so
each of them has an equal part of a limit.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.checks.prices import Cost, Prices, how_to_price, usd

if TYPE_CHECKING:
    from pytest_cassette_llm.cassette.billing import Account, Entry
    from pytest_cassette_llm.cassette.model import Request
    from pytest_cassette_llm.settings import LiveCall, Settings

_PLACE = "llm_cassette_place"
_AFTER_RECORDING = "What was recorded is kept. To go on from there, run again with --llm-record."
_AFTER_A_LIVE_RUN = "Raise the limit, or run fewer tests."
_LONG_ANSWER = 4096  # The tokens that are allowed for, if a request sets no limit on its answer.


class _Quote(NamedTuple):
    """What a request may cost, from the request alone."""

    model: str | None
    of_prompt: Cost
    with_answer: Cost


def _quote(request: Request, prices: Prices) -> _Quote:
    from pytest_cassette_llm.cassette.estimates import default_estimator
    from pytest_cassette_llm.cassette.model import Exchange, Response
    from pytest_cassette_llm.wire.bill import Charge
    from pytest_cassette_llm.wire.events import Usage
    from pytest_cassette_llm.wire.prompt_options import output_limit

    asked = Exchange(request, Response(None))
    prompt = default_estimator().estimate(asked.prompt).tokens if asked.prompt else 0
    answer = 0 if asked.is_embedding else output_limit(request.parts) or _LONG_ANSWER
    costs = (prices.of_charges([Charge(Usage(prompt, output))], request) for output in (0, answer))
    return _Quote(asked.model, *costs)


class LiveLimits:
    """Counts the live calls of one process, and refuses those that are past a limit."""

    def __init__(self, settings: Settings, worker: Mapping[str, Any]) -> None:
        """`worker` is what xdist tells a worker about itself, and empty in any other process."""
        self._most_calls, self._most_cost = settings.max_calls, settings.max_cost
        self._flags = (
            f"--llm-max-calls={settings.max_calls}",
            f"--llm-max-cost={settings.max_cost or 0:g}",
        )
        self._place, self._workers = worker.get(_PLACE, 0), worker.get("workercount", 1)
        self._advice = _AFTER_RECORDING if settings.mode.records else _AFTER_A_LIVE_RUN
        self._started = 0
        self._prices = settings.prices
        self._lock = threading.Lock()
        self._calls, self._cost = 0, 0.0
        self._paid: dict[str | None, tuple[int, float]] = {}  # Each model's calls, and their cost.
        self._quotes: dict[LiveCall, _Quote] = {}
        # Each has the number of its responses that are in the cost, since a WebSocket has many.
        self._in_flight: dict[LiveCall, int] = {}
        self._unknown: list[tuple[Entry, str]] = []  # The calls of unknown cost, and why.
        self._refused: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Number the workers as they start. A replacement gets a number past the last."""
        node.workerinput[_PLACE] = self._started
        self._started += 1

    def may_send(self, capture: LiveCall) -> str | None:
        """Count a call that is about to be sent, or return why it must not be.

        A WebSocket is given again for each further response that the app asks of it.
        """
        with self._lock:
            for call in list(self._in_flight):
                self._add_up(call, is_final=call.done)
            reason = self._reason(capture)
            if reason:
                self._refused.append(reason)
                return f"{reason}.\n{self._advice}"
            self._calls += 1
            if self._most_cost is not None:
                self._in_flight.setdefault(capture, 0)
            return None

    def end_test(self) -> list[str]:
        """Return why each call was refused since the last test ended."""
        with self._lock:
            for call in list(self._in_flight):
                self._add_up(call, is_final=True)
            refused, self._refused = self._refused, []
            return refused

    @cached_property
    def _account(self) -> Account:
        from pytest_cassette_llm.cassette.billing import Account

        return Account()

    def _add_up(self, call: LiveCall, *, is_final: bool) -> None:
        """Add what a call has cost since it was last added. `is_final` waits for no more usage."""
        from pytest_cassette_llm.cassette.conversations import calls_in, is_conversation

        is_done, whole = call.done, call.exchange
        for exchange in calls_in(filter(None, [whole]))[self._in_flight[call] :]:
            if not is_final and (exchange.response.cut or exchange.bill is None):
                break  # Its usage may be yet to come.
            self._in_flight[call] += 1
            self._quotes.pop(call, None)
            entry = self._account.add(exchange)
            cost = self._prices.cost(entry)
            if cost.usd:
                self._cost += cost.usd
                calls, paid = self._paid.get(exchange.model, (0, 0.0))
                self._paid[exchange.model] = (calls + 1, paid + cost.usd)
            if cost.unknown:
                self._unknown.append((entry, cost.unknown))
        # A call that began background work is free once another has counted that work.
        self._unknown = [(entry, why) for entry, why in self._unknown if not entry.is_free]
        # A wider fixture's connection goes on to serve later tests.
        if is_final and (is_done or (whole and not is_conversation(whole))):
            del self._in_flight[call]
            self._quotes.pop(call, None)

    def _expected_cost(self, call: LiveCall) -> Cost:
        """Return the mean cost of the model's calls, or with none that of the longest answer."""
        from pytest_cassette_llm.cassette.billing import is_billable
        from pytest_cassette_llm.cassette.conversations import calls_in
        from pytest_cassette_llm.wire.protocols import find_socket_protocol

        request, added = call.request, self._in_flight[call]
        if find_socket_protocol(request.url):
            asked = calls_in(filter(None, [call.exchange]))[added:]
            if not (asked or added):
                # Its first response was admitted with the handshake, and may be of any model.
                return Cost(self._cost / max(sum(calls for calls, _ in self._paid.values()), 1))
            if not asked:
                return Cost(0)
            request = asked[0].request
        elif added or not is_billable(request):
            return Cost(0)
        if call not in self._quotes:
            self._quotes[call] = _quote(request, self._prices)
        model, of_prompt, with_answer = self._quotes[call]
        if model not in self._paid:
            return with_answer
        calls, paid = self._paid[model]
        # A long prompt costs more than the short ones before it did.
        return Cost(max(paid / calls, of_prompt.usd or 0))

    def _reason(self, capture: LiveCall) -> str | None:
        from pytest_cassette_llm.cassette.billing import is_billable

        calls, cost = self._flags
        share = f" (this worker's share, of {self._workers})" if self._workers > 1 else ""
        if self._place >= self._workers:
            return "this worker replaces a crashed one, whose share of the limit may be spent"
        if self._most_calls is not None:
            # The calls are dealt out in turn, so the first workers get the remainder.
            most = len(range(self._place, self._most_calls, self._workers))
            if self._calls >= most:
                return f"{calls} is reached, after {counted(most, 'live call')}{share}"
        # A free request may always go, since it may be what fetches work that is paid for.
        if self._most_cost is not None and is_billable(capture.request):
            if self._unknown:
                _, why = self._unknown[-1]
                return f"{cost} can't be held, as a call's cost is unknown ({why})"
            if self._cost >= self._most_cost / self._workers:
                return f"{cost} is reached, at {usd(self._cost)}{share}"
            under_way = [self._expected_cost(call) for call in self._in_flight if call != capture]
            if unknown := next(filter(None, (quote.unknown for quote in under_way)), None):
                return (
                    f"{cost} can't be held, as the cost of a call under way is unknown "
                    f"({unknown}. {how_to_price()})"
                )
            expected = self._cost + sum(quote.usd or 0 for quote in under_way)
            if expected >= self._most_cost / self._workers:
                return (
                    f"{cost} is reached with the calls under way, at about {usd(expected)}{share}"
                )
        return None
