"""Find the model behind a name that doesn't say, such as an Azure deployment's or an ARN."""

from typing import NamedTuple

from pytest_cassette_llm.tokens._estimators.base import Answer
from pytest_cassette_llm.tokens._features.style import PromptStyle
from pytest_cassette_llm.tokens._rates import ModelRates, Rates
from pytest_cassette_llm.wire.prompt import Prompt


class ModelKey(NamedTuple):
    """A count says nothing about a call with another key, whose tokenizer or framing may differ."""

    model: str | None
    protocol: str
    groups: tuple[str, ...]
    """These differ between two hosts only if the rates tell those hosts apart."""
    style: PromptStyle
    """A few of a request's settings change this."""


class ModelNames:
    """This remembers which model answered the earlier calls to each such name."""

    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._answered: dict[tuple[str | None, str], str] = {}

    def rates_for(self, prompt: Prompt) -> tuple[ModelKey, ModelRates]:
        """Return the key of the model that will answer `prompt`, and its rates."""
        model = self._answered.get((prompt.model, prompt.host), prompt.model)
        rates = self._rates.of(model, prompt.protocol, prompt.host)
        rates = self._rates.with_tokenizer(rates, prompt.model, model)
        if rates.style.edition > 1 and "low media resolution" in prompt.options.switches:
            rates = rates.without_media()
        if rates.style.signatures == "billed if streamed" and prompt.streamed_by_url:
            rates = rates.with_billed_signatures()
        return ModelKey(model, prompt.protocol, rates.groups, rates.style), rates

    def learn(self, prompt: Prompt, answer: Answer) -> None:
        """Take note of the model that answered, if the rates know it and not the name asked for."""
        if self._rates.of(prompt.model, prompt.protocol, prompt.host).trusts_name:
            return
        model = answer.model()
        if model and self._rates.of(model, prompt.protocol, prompt.host).known:
            self._answered[prompt.model, prompt.host] = model
