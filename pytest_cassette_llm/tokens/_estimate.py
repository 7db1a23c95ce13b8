"""What every estimator gives, and how it is driven."""

import msgspec

from pytest_cassette_llm.wire.prompt import Prompt


class Estimate(msgspec.Struct, frozen=True):
    tokens: int
    source: str
    """For a message: `usage-history, extrapolated`, `chars4`, `my_app.tokens:count`."""
    lower_bound: str | None = None
    """Why the request doesn't show all that was billed: `media`, `server tools`, `stored state`."""
    parts: tuple[tuple[str, int], ...] = ()
    """The breakdown: measured prefix, system, tools, new messages."""
    note: str | None = None


class Estimator:
    """Made anew for each cassette, and told its calls in recorded order."""

    def estimate(self, prompt: Prompt) -> Estimate:
        raise NotImplementedError

    def learn(self, prompt: Prompt, input_tokens: int, reasoning_tokens: int | None = None) -> None:
        """The provider counted `input_tokens` for `prompt`, and `reasoning_tokens` in its reply."""
