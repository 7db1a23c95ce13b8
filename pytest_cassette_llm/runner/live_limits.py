"""Enforce `--llm-max-calls` and `--llm-max-cost`.

A call that is under way counts at the mean cost of the finished ones. If it still is when its test
ends, its cost is unknown. xdist workers share nothing, so each of them has an equal part
of a limit.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cassette_llm.checks.prices import usd

if TYPE_CHECKING:
    from pytest_cassette_llm.cassette.billing import Account, Entry
    from pytest_cassette_llm.settings import LiveCall, Settings

_PLACE = "llm_cassette_place"
_NEXT = "What was recorded is kept. To go on from there, run again with --llm-record."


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
        self._started = 0
        self._prices = settings.prices
        self._lock = threading.Lock()
        self._calls, self._priced_calls, self._cost = 0, 0, 0.0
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
                return f"{reason}.\n{_NEXT}"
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
            entry = self._account.add(exchange)
            cost = self._prices.cost(entry)
            if cost.usd:
                self._priced_calls, self._cost = self._priced_calls + 1, self._cost + cost.usd
            if cost.unknown:
                self._unknown.append((entry, cost.unknown))
        # A call that began background work is free once another has counted that work.
        self._unknown = [(entry, why) for entry, why in self._unknown if not entry.is_free]
        # A wider fixture's connection goes on to serve later tests.
        if is_final and (is_done or (whole and not is_conversation(whole))):
            del self._in_flight[call]

    def _cost_under_way(self, besides: LiveCall) -> float:
        from pytest_cassette_llm.cassette.billing import is_billable

        waiting = [call for call, added in self._in_flight.items() if not added]
        count = sum(call is not besides and is_billable(call.request) for call in waiting)
        return count * self._cost / max(self._priced_calls, 1)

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
                return f"{calls} is reached, at {most}{share}"
        # A free request may always go, since it may be what fetches work that is paid for.
        if self._most_cost is not None and is_billable(capture.request):
            if self._unknown:
                _, why = self._unknown[-1]
                return f"{cost} can't be held, as a call's cost is unknown ({why})"
            if self._cost >= self._most_cost / self._workers:
                return f"{cost} is reached, at {usd(self._cost)}{share}"
            expected = self._cost + self._cost_under_way(capture)
            if expected >= self._most_cost / self._workers:
                return (
                    f"{cost} is reached with the calls under way, at about {usd(expected)}{share}"
                )
        return None
