"""This module enforces `--llm-max-calls` and `--llm-max-cost`.

xdist workers share nothing, so each of them has an equal part of a limit.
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
    """This counts the live calls of one process, and refuses those that are past a limit."""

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
        self._calls, self._cost = 0, 0.0
        self._in_flight: dict[LiveCall, int] = {}
        """For a WebSocket, this says how many of its responses have been added to the cost."""
        self._unknown: list[tuple[Entry, str]] = []
        """These calls have no known cost, each for this reason."""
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
            self._add_up([each for each in self._in_flight if each.done])
            if capture in self._in_flight:
                self._add_calls(capture, has_ended=False)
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
            self._add_up(list(self._in_flight))
            refused, self._refused = self._refused, []
            return refused

    @cached_property
    def _account(self) -> Account:
        from pytest_cassette_llm.cassette.billing import Account

        return Account()

    def _add_up(self, ended: list[LiveCall]) -> None:
        for capture in ended:
            self._add_calls(capture, has_ended=True)
            del self._in_flight[capture]

    def _add_calls(self, capture: LiveCall, *, has_ended: bool) -> None:
        from pytest_cassette_llm.cassette.conversations import calls_in

        calls = calls_in(filter(None, [capture.exchange]))
        for exchange in calls[self._in_flight[capture] :]:
            if not has_ended and (exchange.response.cut or exchange.bill is None):
                break  # Its usage may be yet to come.
            self._in_flight[capture] += 1
            entry = self._account.add(exchange)
            cost = self._prices.cost(entry)
            self._cost += cost.usd or 0
            if cost.unknown:
                self._unknown.append((entry, cost.unknown))
        # A call that began background work is free once another has counted that work.
        self._unknown = [(entry, why) for entry, why in self._unknown if not entry.is_free]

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
        return None
