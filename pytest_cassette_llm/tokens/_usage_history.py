"""The default estimator: what an earlier call measured, and rates for the rest."""

from typing import NamedTuple

from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._ledger import Correction
from pytest_cassette_llm.tokens._pieces import Outline, Outliner, size_of
from pytest_cassette_llm.tokens._prefixes import Prefixes
from pytest_cassette_llm.tokens._rates import ModelRates, Rates
from pytest_cassette_llm.wire.prompt import Prompt


class _Counted(NamedTuple):
    outline: Outline
    tokens: int
    correction: Correction


class UsageHistory(Estimator):
    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._models: dict[tuple[str | None, str], _ModelHistory] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        return self._of(prompt).estimate(prompt)

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        self._of(prompt).learn(prompt, input_tokens)

    def _of(self, prompt: Prompt) -> "_ModelHistory":
        key = prompt.model, prompt.protocol
        if key not in self._models:
            self._models[key] = _ModelHistory(self._rates.of(*key))
        return self._models[key]


class _ModelHistory:
    def __init__(self, rates: ModelRates) -> None:
        self._outline = Outliner(lambda tally: tally.size(rates.per).tokens)
        self._calls: Prefixes[_Counted] = Prefixes()

    def estimate(self, prompt: Prompt) -> Estimate:
        outline = self._outline(prompt)
        if found := self._calls.find(outline.pieces):
            new = outline.messages[len(found[-1].outline.messages) :]
            parts = [("measured prefix", found[-1].tokens), ("new messages", round(size_of(new)))]
            source = "extrapolated" if new else "measured"
        else:
            parts = [
                ("system", round(size_of(outline.system))),
                ("tools", round(size_of(outline.tools))),
                ("new messages", round(size_of((outline.settings, *outline.messages)))),
            ]
            source = "no data"
        total = sum(tokens for _, tokens in parts)
        return Estimate(total, f"usage-history, {source}", outline.hidden, tuple(parts))

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        outline = self._outline(prompt)
        self._calls.store(outline.pieces, _Counted(outline, input_tokens, Correction()))
