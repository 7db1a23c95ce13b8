"""The estimators that `llm_estimator` can name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.wire.prompt import Prompt

EDITION = 1
"""The edition of the shipped rates that a new cassette is recorded under."""


@dataclass(frozen=True)
class Estimate:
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
        characters = (len(str(message.get("content") or "")) for message in prompt.messages)
        return Estimate(sum((count + 3) // 4 for count in characters), "chars4")

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        """The provider counted `input_tokens` for `prompt`."""


def load_estimator(name: str, rates_path: Path | None = None) -> Callable[[int], Estimator]:
    """Gives what makes an estimator for an edition of the rates."""
    if name not in ("usage-history", "chars4"):
        raise CassetteError(f"{name!r} is not an estimator")
    return lambda edition: Estimator()
