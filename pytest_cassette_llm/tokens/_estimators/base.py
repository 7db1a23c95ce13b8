"""The interface between an estimator and the code that drives it."""

import msgspec

from pytest_cassette_llm.wire.prompt import Prompt


class Estimate(msgspec.Struct, frozen=True):
    """The input tokens that an estimator expects for one prompt, and how it got there."""

    tokens: int
    source: str
    """This names the method to the user, such as `usage-history, extrapolated` or `chars4`."""
    lower_bound: str | None = None
    """If more will be billed, this says why: `media`, `server tools` or `stored state`."""
    parts: tuple[tuple[str, int], ...] = ()
    """These add up to `tokens`, under names such as `measured prefix` and `new messages`."""
    note: str | None = None
    """This is advice to show under a drift failure."""


class Estimator:
    """An estimator is made anew for each cassette, and is told its calls in recorded order."""

    def estimate(self, prompt: Prompt) -> Estimate:
        """Return the estimate for `prompt`. Asking must not change any later estimate."""
        raise NotImplementedError

    def learn(self, prompt: Prompt, input_tokens: int, reasoning_tokens: int | None = None) -> None:
        """Take note of what the provider counted for `prompt`, and for the reply's thinking."""
