"""A call with its estimate, and whether the two can be compared."""

from dataclasses import dataclass

from pytest_cassette_llm.cassette.estimates import drift
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.tokens._estimators import Estimate


@dataclass(frozen=True)
class Measured:
    number: int
    exchange: Exchange
    estimate: Estimate | None
    stale: bool = False
    live: bool = False

    @property
    def reported(self) -> int | None:
        usage = self.exchange.usage
        return usage.input_tokens if usage else None

    @property
    def drift(self) -> float | None:
        return drift(self.estimate.tokens if self.estimate else None, self.reported)

    @property
    def unchecked(self) -> str | None:
        """Why its drift says nothing about the estimator."""
        if self.stale:
            return "stale: the request differs from the recorded one"
        if not self.reported:
            return no_usage(self.exchange)
        if self.estimate is None:
            return "the request is not a JSON object"
        if self.estimate.lower_bound and self.estimate.tokens < self.reported:
            return f"the estimate is a lower bound: {self.estimate.lower_bound}"
        return None


def no_usage(exchange: Exchange) -> str:
    """Why a call has no token count, with the cure where there is one."""
    protocol, response = exchange.protocol, exchange.response
    if protocol is None:
        return "no usage: not a known LLM protocol"
    if response.problem:
        return "no usage: the call failed"
    if response.cut:
        return "no usage: the stream was closed early"
    if response.framing and protocol.usage_advice:
        advice = protocol.usage_advice(exchange.request.parts)
        if advice:
            return f"no usage: {advice}"
    return "no usage: the provider reported none"
