"""The default estimator. It finds the earlier call that a prompt continues, and asks the engine."""

from pytest_cassette_llm.tokens import _history as engine
from pytest_cassette_llm.tokens._estimators.base import Estimate, Estimator
from pytest_cassette_llm.tokens._features.tally import MEDIA
from pytest_cassette_llm.tokens._outline import FixedCost, Outline, Outliner, Prefix
from pytest_cassette_llm.tokens._rates import ModelRates, Rates
from pytest_cassette_llm.wire.prompt import Prompt


class UsageHistory(Estimator):
    """This estimator takes what earlier calls measured, and sizes the rest by rates."""

    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._models: dict[tuple[str | None, str], _CallsToModel] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        return self._calls_like(prompt).estimate(prompt)

    def learn(self, prompt: Prompt, input_tokens: int, reasoning_tokens: int | None = None) -> None:
        self._calls_like(prompt).learn(prompt, input_tokens, reasoning_tokens or 0)

    def _calls_like(self, prompt: Prompt) -> "_CallsToModel":
        # A count says nothing about another model's tokenizer or another protocol's framing.
        key = (prompt.model, prompt.protocol)
        if key not in self._models:
            self._models[key] = _CallsToModel(self._rates.of(prompt.model, prompt.protocol))
        return self._models[key]


class _CallsToModel:
    """The counts of a cassette's calls to one model by one protocol. The latest of a kind wins."""

    def __init__(self, rates: ModelRates) -> None:
        self._rates = rates
        self._outliner = Outliner(rates.size)
        self._by_prompt: dict[Outline, engine.Count] = {}
        self._by_messages: dict[Prefix, engine.Count] = {}
        self._by_fixed_cost: dict[FixedCost, engine.Count] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        now = self._outliner.outline(prompt)
        hidden = now.hidden
        source = "extrapolated"
        earlier = self._continued_by(now)
        if earlier is not None:
            parts = engine.parts_since(earlier, now, self._rates)
            if not engine.adds_hidden(earlier.outline, now):
                # All of the media is in the earlier count.
                hidden -= {MEDIA}
            if now == earlier.outline:
                source = "measured"
        else:
            parts = engine.parts_without_count(now)
            similar = self._by_fixed_cost.get(now.fixed)
            if similar is not None:
                parts["correction from a similar call"] = engine.shared_error(similar, now)
            else:
                source = "no data"

        note = None
        if not self._rates.known and source != "measured":
            note = (
                f"There are no rates for the model {prompt.model or '(unnamed)'}, so generic ones "
                "were used. Fit its own with `llm-cassette calibrate`."
            )
        return Estimate(
            tokens=engine.total(parts),
            source=f"usage-history, {source}",
            lower_bound=max(hidden, default=None),
            parts=tuple(engine.whole_parts(parts).items()),
            note=note,
        )

    def learn(self, prompt: Prompt, input_tokens: int, reasoning: int) -> None:
        now = self._outliner.outline(prompt)
        hidden = now.hidden
        if hidden - {MEDIA}:
            # The count includes what the server added for this call alone. A later estimate that
            # rested on it would not be a lower bound.
            return
        earlier = self._continued_by(now)
        if earlier is None:
            count = engine.first_count(now, input_tokens, reasoning)
        else:
            count = engine.next_count(earlier, now, self._rates, input_tokens, reasoning)
        self._by_prompt[now] = count
        self._by_messages[now.messages] = count
        if not hidden:
            # With media, the error would be the media's cost, which no other call shares.
            self._by_fixed_cost[now.fixed] = count

    def _continued_by(self, now: Outline) -> engine.Count | None:
        """Return the count of the longest earlier call whose messages `now` starts with."""
        for prefix in now.messages.shrinking():
            latest = self._by_messages.get(prefix)
            if latest is not None:
                # A call with the same tools and system prompt is better, but any will do.
                return self._by_prompt.get(Outline(now.fixed, prefix), latest)
        # A prompt without messages can only be a repeat.
        return self._by_prompt.get(now)
