"""Drive an estimator through a cassette's calls in recorded order.

A call's estimate rests on its request and on the calls recorded before it. It never rests on the
call's own count, or the drift gate would compare a number with itself.

Most replays ask for no estimate, so the estimators are imported late.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.provider_tools import ran_server_tool

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._estimators import Estimate, Estimator, ReplyFacts

# Each recording in recorded order, with the calls that it answered. All of those are estimated
# before its usage is learned, so no estimate sees its own count, even on a repeat.
PlayedRecordings = list[tuple[Exchange, list[Exchange]]]


def default_estimator() -> Estimator:
    from pytest_cassette_llm.tokens._estimators import load_estimator

    return load_estimator("usage-history")()


def counts_of(exchange: Exchange) -> tuple[Prompt, int, int | None, ReplyFacts] | None:
    """Return the arguments of `Estimator.learn` for a call, if its reply has a count."""
    from pytest_cassette_llm.tokens._estimators import ReplyFacts

    bill = exchange.bill
    if not (exchange.prompt and bill and bill.usage and exchange.prompt_tokens):
        return None
    answer = ReplyFacts(
        model=lambda: exchange.reply.model,
        ran_server_tool=lambda: ran_server_tool(exchange.response.chunks),
        ids=bill.ids,
        output_tokens=bill.usage.output_tokens,
    )
    return exchange.prompt, exchange.prompt_tokens, bill.usage.reasoning_tokens, answer


def _learn(estimator: Estimator, exchange: Exchange) -> None:
    """Tell `estimator` what the provider counted for a call, if the reply says."""
    counts = counts_of(exchange)
    if counts is not None:
        estimator.learn(*counts)


def _estimate(estimator: Estimator, exchange: Exchange) -> Estimate | None:
    """Return the estimate for a call, or `None` if its request is not a prompt."""
    from pytest_cassette_llm.tokens._estimators import OFFERED_TOOLS

    if exchange.prompt is None:
        return None
    estimate = estimator.estimate(exchange.prompt)
    # The reply decides only whether the figure is whole. The figure itself doesn't change.
    if estimate.lower_bound == OFFERED_TOOLS:
        reason = "server tools" if ran_server_tool(exchange.response.chunks) else None
        estimate = msgspec.structs.replace(estimate, lower_bound=reason)
    return _text_alone(estimate, exchange)


def _text_alone(estimate: Estimate, exchange: Exchange) -> Estimate:
    """Return the estimate of the text alone in place of a lower bound, if that can be checked."""
    if estimate.text_tokens is None:
        return estimate
    # A reply that lists nothing but text has counted a file as text.
    counts = exchange.prompt_tokens_by_modality
    if not counts.get("text") or len(counts) == 1:
        return estimate
    return msgspec.structs.replace(
        estimate,
        tokens=estimate.text_tokens,
        source=f"{estimate.source}, text only",
        lower_bound=None,
        parts=tuple(part for part in estimate.parts if part[0] != "media"),
        text_tokens=None,
        is_text_only=True,
    )


class Estimates:
    """The estimates of one cassette's calls. They are made only once one of them is asked for."""

    def __init__(
        self, new: Callable[[], Estimator], played: Callable[[], PlayedRecordings]
    ) -> None:
        self._new = new
        self._played = played
        self._estimator: Estimator | None = None
        self._passed: PlayedRecordings = []
        self._made: dict[Request, Estimate | None] = {}
        self._lock = threading.RLock()

    @classmethod
    def in_order(cls, new: Callable[[], Estimator], exchanges: Sequence[Exchange]) -> Estimates:
        """Return the estimates of stored calls, as if each were replayed once."""
        return cls(new, lambda: [(exchange, [exchange]) for exchange in exchanges])

    def of(self, exchange: Exchange) -> Estimate | None:
        """Return the estimate for a call, or `None` if its request is not a prompt."""
        if exchange.prompt is None:
            return None
        with self._lock:
            if exchange.request not in self._made:
                self._catch_up()
            return self._made.get(exchange.request)

    def _catch_up(self) -> None:
        """Estimate the calls that have been made since the last time."""
        played = self._played()
        # Recordings after the last one that answered a call can't bear on any estimate yet.
        while played and not played[-1][1]:
            played.pop()
        if self._estimator is None or played[: len(self._passed)] != self._passed:
            # A call may have come out of recorded order. An estimator can't forget the counts
            # that come after that call, so a new one starts from the beginning.
            self._estimator = self._new()
            self._passed = []
        for recording, calls in played[len(self._passed) :]:
            if self._passed:
                # A count is learned only when a later call needs it.
                _learn(self._estimator, self._passed[-1][0])
            for call in calls:
                self._made[call.request] = _estimate(self._estimator, call)
            self._passed.append((recording, list(calls)))
