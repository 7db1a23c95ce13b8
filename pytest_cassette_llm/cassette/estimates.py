"""Drive an estimator through a cassette's calls in recorded order.

A call's estimate rests on its request and on the calls recorded before it. It never rests on the
call's own count, or the drift gate would compare a number with itself.
"""

from collections.abc import Callable

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.tokens._estimators import Estimate, Estimator

Timeline = list[tuple[Exchange, list[Exchange]]]
"""A timeline lists each recording in recorded order, with the calls that it answered. All of those
are estimated before its usage is learned, so no estimate sees its own count, even on a repeat."""


def drift(estimate: int | None, reported: int | None) -> float | None:
    """Return the estimate's error as a share of the reported count, if both are known."""
    if estimate is None or not reported:
        return None
    return (estimate - reported) / reported


def learn(estimator: Estimator, exchange: Exchange) -> None:
    """Tell `estimator` what the provider counted for a call, if the reply says."""
    usage = exchange.usage
    if exchange.prompt and usage and exchange.prompt_tokens:
        estimator.learn(exchange.prompt, exchange.prompt_tokens, usage.reasoning_tokens)


class Estimates:
    """The estimates of one cassette's calls. They are made only once one of them is asked for."""

    def __init__(self, new: Callable[[], Estimator], timeline: Callable[[], Timeline]) -> None:
        self._new = new
        self._timeline = timeline
        self._estimator: Estimator | None = None
        self._passed: Timeline = []
        self._made: dict[Request, Estimate | None] = {}

    def of(self, exchange: Exchange) -> Estimate | None:
        """Return the estimate for a call, or `None` if its request is not a prompt."""
        if exchange.request not in self._made:
            self._catch_up()
        return self._made.get(exchange.request)

    def _catch_up(self) -> None:
        """Estimate the calls that have been made since the last time."""
        timeline = self._timeline()
        # Recordings after the last one that answered a call can't bear on any estimate yet.
        while timeline and not timeline[-1][1]:
            timeline.pop()
        if self._estimator is None or timeline[: len(self._passed)] != self._passed:
            # A call may have come out of recorded order. An estimator can't forget the counts
            # that come after that call, so a new one starts from the beginning.
            self._estimator = self._new()
            self._passed = []
        for recording, calls in timeline[len(self._passed) :]:
            if self._passed:
                # A count is learned only when a later call needs it.
                learn(self._estimator, self._passed[-1][0])
            for call in calls:
                prompt = call.prompt
                self._made[call.request] = self._estimator.estimate(prompt) if prompt else None
            self._passed.append((recording, list(calls)))
