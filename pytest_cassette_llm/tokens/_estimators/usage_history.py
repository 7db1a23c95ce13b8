"""The default estimator. It finds the earlier call that a prompt continues, and asks the engine."""

from dataclasses import replace

from pytest_cassette_llm.tokens import _history as engine
from pytest_cassette_llm.tokens._estimators.base import NO_ANSWER, Answer, Estimate, Estimator
from pytest_cassette_llm.tokens._estimators.model_names import ModelKey, ModelNames
from pytest_cassette_llm.tokens._features.media_counts import TEXT_FILE
from pytest_cassette_llm.tokens._features.tally import MEDIA, OFFERED_TOOLS
from pytest_cassette_llm.tokens._outline import FixedCost, Outline, Outliner, Prefix
from pytest_cassette_llm.tokens._rates import EDITION, ModelRates, Rates, shipped
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt

_PREVIOUS = "previous_response_id"


class UsageHistory(Estimator):
    """This estimator takes what earlier calls measured, and sizes the rest by rates."""

    def __init__(self, rates: Rates) -> None:
        self._name = "tokenizer" if rates.tokenizers else "usage-history"
        self._advice = _advice(rates)
        self._names = ModelNames(rates)
        self._models: dict[ModelKey, _CallsToModel] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        return self._calls_like(prompt).estimate(prompt)

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        answer: Answer = NO_ANSWER,
    ) -> None:
        self._names.learn(prompt, answer)
        self._calls_like(prompt).learn(prompt, input_tokens, reasoning_tokens or 0, answer)

    def _calls_like(self, prompt: Prompt) -> "_CallsToModel":
        key, rates = self._names.rates_for(prompt)
        if key not in self._models:
            self._models[key] = _CallsToModel(rates, self._name, self._advice)
        return self._models[key]


def _has_text_file(outline: Outline) -> bool:
    return any(TEXT_FILE in prefix.last.tally.things for prefix in outline.messages.shrinking())


def _advice(rates: Rates) -> str:
    if rates.groups is not shipped(rates.edition).groups:
        return "Fit the file in llm_rates again, with `llm-cassette calibrate` on these cassettes"
    if rates.edition < EDITION:
        return f"Move from edition {rates.edition} of the rates with `llm_rates = {EDITION}`"
    if rates.tokenizers:
        return "Check llm_tokenizers, fit the framing with `llm-cassette calibrate`"
    return "Count text exactly with `llm_estimator = tokenizer`, run `llm-cassette calibrate`"


class _CallsToModel:
    """The counts of a cassette's calls to one model by one protocol. The latest of a kind wins."""

    def __init__(self, rates: ModelRates, name: str, advice: str) -> None:
        self._advice = advice
        self._rates = rates
        self._name = name
        self._outliner = Outliner(rates.size, rates.style)
        self._by_prompt: dict[Outline, engine.Count] = {}
        self._by_messages: dict[Prefix, engine.Count] = {}
        self._by_fixed_cost: dict[FixedCost, engine.Count] = {}
        self._by_reply_id: dict[str, tuple[engine.Count, int]] = {}
        """The provider keeps these calls. Each is given with its output tokens."""

    def estimate(self, prompt: Prompt) -> Estimate:
        now, stored = self._outline(prompt)
        hidden = now.hidden
        source = "extrapolated"
        text_tokens = None
        earlier = self._continued_by(now)
        if stored is not None:
            parts = engine.parts_after_stored(*stored, now, self._rates)
        elif earlier is not None:
            parts = engine.parts_since(earlier, now, self._rates)
            if not engine.adds_hidden(earlier.outline, now):
                # All of the media is in the earlier count.
                hidden -= {MEDIA}
            elif not (earlier.outline.hidden or earlier.outline.messages.with_media):
                text_tokens = engine.total(parts) - round(parts["media"])
            if now == earlier.outline:
                source = "measured"
        else:
            parts = engine.parts_without_count(now, self._rates)
            similar = self._by_fixed_cost.get(now.fixed)
            if similar is not None:
                parts["correction from a similar call"] = engine.shared_error(similar, now)
            else:
                source = "no data"
            text_tokens = engine.total(parts) - round(parts["media"])
        if hidden != {MEDIA} or self._rates.style.edition == 1 or _has_text_file(now):
            text_tokens = None

        note = None
        if not self._rates.known and source != "measured":
            note = (
                f"There are no rates for the model {prompt.model or '(unnamed)'}, so generic ones "
                "were used. Fit its own with `llm-cassette calibrate`."
            )
        return Estimate(
            tokens=engine.total(parts),
            source=f"{self._name}, {source}",
            lower_bound=max(hidden, default=None),
            parts=tuple(engine.whole_parts(parts).items()),
            note=note,
            advice=self._advice,
            text_tokens=text_tokens,
        )

    def learn(self, prompt: Prompt, input_tokens: int, reasoning: int, answer: Answer) -> None:
        now, stored = self._outline(prompt)
        hidden = now.hidden
        if OFFERED_TOOLS in hidden and not answer.ran_server_tool():
            hidden -= {OFFERED_TOOLS}
        if hidden - {MEDIA}:
            # The count includes what the server added for this call alone. A later estimate that
            # rested on it would not be a lower bound.
            return
        earlier = self._continued_by(now)
        if stored is not None:
            count = engine.Count(now, input_tokens, stored[0].correction, reasoning)
        elif earlier is None:
            count = engine.first_count(now, input_tokens, reasoning)
        else:
            count = engine.next_count(earlier, now, self._rates, input_tokens, reasoning)
        if self._rates.style.edition > 1:
            self._by_reply_id.update(dict.fromkeys(answer.ids, (count, answer.output_tokens)))
        if stored is not None:
            # The count is for more messages than the outline has.
            return
        self._by_prompt[now] = count
        self._by_messages[now.messages] = count
        if not hidden and not now.messages.with_media:
            # With media, the error would be the media's, which no other call shares.
            self._by_fixed_cost[now.fixed] = count

    def _outline(self, prompt: Prompt) -> tuple[Outline, tuple[engine.Count, int] | None]:
        """Return the prompt's outline, and the stored call that it continues if that is known."""
        stored = self._by_reply_id.get(str(prompt.parts.get(_PREVIOUS)))
        if stored is not None:
            fields = {name: each for name, each in prompt.parts.fields.items() if name != _PREVIOUS}
            prompt = replace(prompt, parts=Body(fields))
        return self._outliner.outline(prompt), stored

    def _continued_by(self, now: Outline) -> engine.Count | None:
        """Return the count of the longest earlier call whose messages `now` starts with."""
        for prefix in now.messages.shrinking():
            latest = self._by_messages.get(prefix)
            if latest is not None:
                # A call with the same tools and system prompt is better, but any will do.
                return self._by_prompt.get(Outline(now.fixed, prefix), latest)
        # A prompt without messages can only be a repeat.
        return self._by_prompt.get(now)
