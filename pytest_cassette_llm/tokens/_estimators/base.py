"""The interface between an estimator and the code that drives it."""

from collections.abc import Callable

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
    """This is a remark on one call, to show under a drift failure."""
    advice: str = "Use the usage-history estimator, which knows what providers add to a prompt"
    """This says how to get a better estimate under the settings in force."""
    text_tokens: int | None = None
    """If only media makes it a lower bound, this may give the estimate without any media."""
    is_text_only: bool = False
    """It leaves the media out, so it is compared with the provider's count of the text alone."""


class Answer(msgspec.Struct, frozen=True):
    """What a reply tells beside its count. Two are functions, as they take time to find out."""

    model: Callable[[], str | None] = lambda: None
    ran_server_tool: Callable[[], bool] = lambda: True
    ids: tuple[str, ...] = ()
    """A later request can continue this call by any of these."""
    output_tokens: int = 0


NO_ANSWER = Answer()


class Estimator:
    """An estimator is made anew for each cassette, and is told its calls in recorded order."""

    def estimate(self, prompt: Prompt) -> Estimate:
        """Return the estimate for `prompt`. Asking must not change any later estimate."""
        raise NotImplementedError

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        answer: Answer = NO_ANSWER,
    ) -> None:
        """Take note of what the provider counted for `prompt`, and what the reply tells."""
