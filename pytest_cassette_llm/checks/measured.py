"""This module pairs a call with its token estimate, and says whether the two can be compared."""

import msgspec

from pytest_cassette_llm.cassette.billing import no_usage
from pytest_cassette_llm.cassette.estimates import drift, estimate_of_text
from pytest_cassette_llm.cassette.matching.staleness import describe_other_prompt
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.tokens._estimators import Estimate


class Measured(msgspec.Struct, frozen=True):
    """A measured call is what the checks and the reports work on. Its number starts at 1."""

    number: int
    exchange: Exchange
    estimate: Estimate | None
    live: bool = False

    def __post_init__(self) -> None:
        # Where media can't be sized, the text may still be checked apart from it.
        msgspec.structs.force_setattr(
            self, "estimate", estimate_of_text(self.estimate, self.exchange)
        )

    @property
    def could_have_counts(self) -> bool:
        """Return whether a lack of token counts is news. Scripted and MCP calls never have any."""
        return not (self.exchange.scripted or self.exchange.is_mcp)

    @property
    def reported(self) -> int | None:
        """Return the input tokens that the provider counted, or `None` if it gave no count."""
        if self.estimate is not None and self.estimate.is_text_only:
            return self.exchange.prompt_tokens_by_modality["text"]
        return self.exchange.prompt_tokens

    @property
    def drift(self) -> float | None:
        """Return the estimate's error as a fraction of the count, or `None` if one is missing."""
        if self.estimate is None:
            return None
        return drift(self.estimate.tokens, self.reported)

    @property
    def unchecked(self) -> str | None:
        """Return why the call's drift says nothing about the estimator, or `None` if it does."""
        if self.exchange.accepted:
            return f"stale: {describe_other_prompt(self.exchange.accepted)}"
        protocol = self.exchange.protocol
        if self.exchange.usage and not (protocol and protocol.sections):
            return "requests of this kind are not estimated"
        if not self.reported:
            return no_usage(self.exchange)
        if self.estimate is None:
            return "the request is not a JSON object"
        # A lower bound says nothing by being too low, but it is wrong if it is too high.
        if self.estimate.lower_bound and self.estimate.tokens < self.reported:
            return f"the estimate is a lower bound: {self.estimate.lower_bound}"
        return None
