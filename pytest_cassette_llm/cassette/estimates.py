"""Each call's estimate, made from its request and from the calls recorded before it."""

from collections.abc import Callable

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.tokens._estimators import Estimate, Estimator

Timeline = list[tuple[Exchange, list[Exchange]]]
"""In recorded order: each recording, and the calls it answered. All of those are estimated before
its usage is learned, so no estimate sees its own count, even on a repeat."""


def drift(estimate: int | None, reported: int | None) -> float | None:
    return (estimate - reported) / reported if estimate is not None and reported else None


def learn(estimator: Estimator, exchange: Exchange) -> None:
    if exchange.prompt and (usage := exchange.usage) and usage.input_tokens:
        estimator.learn(exchange.prompt, usage.input_tokens, usage.reasoning_tokens)


class Estimates:
    def __init__(self, new: Callable[[], Estimator], timeline: Callable[[], Timeline]) -> None:
        self._new = new
        self._timeline = timeline
        self._estimator: Estimator | None = None
        self._passed: Timeline = []
        self._made: dict[Request, Estimate | None] = {}

    def of(self, exchange: Exchange) -> Estimate | None:
        if exchange.request not in self._made:
            self._catch_up()
        return self._made.get(exchange.request)

    def _catch_up(self) -> None:
        timeline = self._timeline()
        while timeline and not timeline[-1][1]:
            timeline.pop()
        if self._estimator is None or timeline[: len(self._passed)] != self._passed:
            self._estimator, self._passed = self._new(), []
        for recording, calls in timeline[len(self._passed) :]:
            if self._passed:  # only now, since the last call has none to teach
                learn(self._estimator, self._passed[-1][0])
            for call in calls:
                prompt = call.prompt
                self._made[call.request] = self._estimator.estimate(prompt) if prompt else None
            self._passed.append((recording, list(calls)))
