"""The default estimator, and the interface that every estimator has.

`UsageHistory` finds the earlier call of the cassette that a prompt continues, and asks the engine
what the prompt adds to that call's count.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec

from pytest_cassette_llm.tokens import _engine as engine
from pytest_cassette_llm.tokens._media import TEXT_FILE
from pytest_cassette_llm.tokens._outline import FixedCost, Outline, Outliner, Prefix
from pytest_cassette_llm.tokens._rates import ModelRates, Rates, shipped
from pytest_cassette_llm.tokens._tally import (
    MEDIA,
    OFFERED_TOOLS,
    OLD_NAMES,
    SEALED,
    Measure,
    PromptStyle,
    main_reason,
)
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt


class Estimate(msgspec.Struct, frozen=True):
    """The input tokens that an estimator expects for one prompt, and how it got there."""

    tokens: int
    source: str
    """The method as users see it, such as `usage-history, extrapolated` or `chars4`."""
    lower_bound: str | None = None
    """Why more will be billed, if it will, such as `media` or `unknown field reasoning.mode`."""
    parts: tuple[tuple[str, int], ...] = ()
    """What adds up to `tokens`, under names such as `measured prefix` and `new messages`."""
    note: str | None = None
    """A remark on one call, to show under a drift failure."""
    advice: str = "Use the usage-history estimator, which knows what providers add to a prompt"
    """How to get a better estimate under the settings in force."""
    text_tokens: int | None = None
    """The estimate without any media, where only media makes it a lower bound."""
    is_text_only: bool = False
    """It leaves the media out, so it is compared with the provider's count of the text alone."""


class ReplyFacts(msgspec.Struct, frozen=True):
    """What a reply tells beside its count. Two are functions, as they take time to find out."""

    model: Callable[[], str | None] = lambda: None
    ran_server_tool: Callable[[], bool] = lambda: True
    ids: tuple[str, ...] = ()
    """A later request can continue this call by any of these."""
    output_tokens: int = 0


NO_REPLY = ReplyFacts()


class Estimator:
    """Made anew for each cassette, and told its calls in recorded order."""

    def estimate(self, prompt: Prompt) -> Estimate:
        """Return the estimate for `prompt`. Asking must not change any later estimate."""
        raise NotImplementedError

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        reply: ReplyFacts = NO_REPLY,
    ) -> None:
        """Take note of what the provider counted for `prompt`, and what the reply tells."""


class ModelKey(NamedTuple):
    """A count says nothing about a call with another key, whose tokenizer or framing may differ."""

    model: str | None
    protocol: str
    groups: tuple[str, ...]
    """They differ between two hosts only if the rates tell those hosts apart."""
    style: PromptStyle
    """A few of a request's settings change this, and the next."""
    keeps_thinking: bool


# Returns the real tokenizer of the model with these names, or `None` to keep its table.
Tokenizers = Callable[[tuple[str | None, ...], PromptStyle], Measure | None]


class ModelNames:
    """Finds the model behind a name that doesn't say, such as an Azure deployment's or an ARN."""

    def __init__(self, rates: Rates, tokenizers: Tokenizers | None = None) -> None:
        self._rates = rates
        self._tokenizers = tokenizers
        self._answered: dict[tuple[str | None, str], str] = {}

    def rates_for(self, prompt: Prompt) -> tuple[ModelKey, ModelRates]:
        """Return the key of the model that will answer `prompt`, and its rates."""
        model = self._answered.get((prompt.model, prompt.host), prompt.model)
        rates = self._rates.of(model, prompt.protocol, prompt.host)
        if self._tokenizers and (measure := self._tokenizers((prompt.model, model), rates.style)):
            rates = rates.with_tokenizer(measure)
        if "low media resolution" in prompt.options.switches:
            rates = rates.without_media()
        if rates.style.signatures == "billed if streamed" and prompt.streamed_by_url:
            rates = rates.with_billed_signatures()
        for switch, is_kept in (("keeps thinking", True), ("drops thinking", False)):
            if switch in prompt.options.switches:
                rates = rates.with_old_thinking(is_kept)
        keeps_thinking = bool(rates.per.get(OLD_NAMES[SEALED]))
        return ModelKey(model, prompt.protocol, rates.groups, rates.style, keeps_thinking), rates

    def learn(self, prompt: Prompt, reply: ReplyFacts) -> None:
        """Take note of the model that answered, if the rates know it and not the name asked for."""
        if self._rates.of(prompt.model, prompt.protocol, prompt.host).trusts_name:
            return
        model = reply.model()
        if model and self._rates.of(model, prompt.protocol, prompt.host).known:
            self._answered[prompt.model, prompt.host] = model


_PREVIOUS = "previous_response_id"


class UsageHistory(Estimator):
    """Takes what earlier calls measured, and sizes the rest by rates."""

    def __init__(self, rates: Rates, tokenizers: Tokenizers | None = None) -> None:
        self._name = "tokenizer" if tokenizers else "usage-history"
        self._advice = _advice(rates, tokenizers)
        self._names = ModelNames(rates, tokenizers)
        self._models: dict[ModelKey, _CallsToModel] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        return self._calls_like(prompt).estimate(prompt)

    def learn(
        self,
        prompt: Prompt,
        input_tokens: int,
        reasoning_tokens: int | None = None,
        reply: ReplyFacts = NO_REPLY,
    ) -> None:
        self._names.learn(prompt, reply)
        self._calls_like(prompt).learn(prompt, input_tokens, reasoning_tokens or 0, reply)

    def _calls_like(self, prompt: Prompt) -> "_CallsToModel":
        key, rates = self._names.rates_for(prompt)
        if key not in self._models:
            self._models[key] = _CallsToModel(rates, self._name, self._advice)
        return self._models[key]


def _has_text_file(outline: Outline) -> bool:
    return any(TEXT_FILE in prefix.last.tally.features for prefix in outline.messages.shrinking())


def _advice(rates: Rates, tokenizers: Tokenizers | None) -> str:
    if rates is not shipped():
        return "Fit the file in llm_rates again, with `llm-cassette calibrate` on these cassettes"
    if tokenizers:
        return "Check llm_tokenizers, fit the framing with `llm-cassette calibrate`"
    return "Run `llm-cassette calibrate`, set `llm_estimator = tokenizer` if the model has one"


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
        self._by_reply_id: dict[str, engine.Count] = {}  # The calls that the provider keeps.

    def estimate(self, prompt: Prompt) -> Estimate:
        now, stored = self._outline(prompt)
        unsized = now.unsized
        source = "extrapolated"
        text_tokens = None
        earlier = self._continued_by(now)
        if stored is not None:
            parts = engine.parts_after_stored(stored, now, self._rates)
        elif earlier is not None:
            parts = engine.parts_since(earlier, now, self._rates)
            if not engine.adds_unsized(earlier.outline, now):
                # All of the media is in the earlier count.
                unsized -= {MEDIA}
            elif not (earlier.outline.unsized or earlier.outline.messages.with_media):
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
        if unsized != {MEDIA} or _has_text_file(now):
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
            lower_bound=main_reason(unsized),
            parts=tuple(engine.whole_parts(parts).items()),
            note=note,
            advice=self._advice,
            text_tokens=text_tokens,
        )

    def learn(self, prompt: Prompt, input_tokens: int, reasoning: int, reply: ReplyFacts) -> None:
        now, stored = self._outline(prompt)
        unsized = now.unsized
        if OFFERED_TOOLS in unsized and not reply.ran_server_tool():
            unsized -= {OFFERED_TOOLS}
        if unsized - {MEDIA}:
            # The count includes what the server added for this call alone. A later estimate that
            # rested on it would not be a lower bound.
            return
        earlier = self._continued_by(now)
        if stored is not None:
            count = engine.Count(now, input_tokens, stored.correction, reasoning)
        elif earlier is None:
            count = engine.first_count(now, input_tokens, reasoning)
        else:
            count = engine.next_count(earlier, now, self._rates, input_tokens, reasoning)
        count = msgspec.structs.replace(count, output=reply.output_tokens)
        self._by_reply_id.update(dict.fromkeys(reply.ids, count))
        if stored is not None:
            # The count is for more messages than the outline has.
            return
        self._by_prompt[now] = count
        self._by_messages[now.messages] = count
        if not unsized and not now.messages.with_media:
            # With media, the error would be the media's, which no other call shares.
            self._by_fixed_cost[now.fixed] = count

    def _outline(self, prompt: Prompt) -> tuple[Outline, engine.Count | None]:
        """Return the prompt's outline, and the stored call that it continues if that is known."""
        stored = self._by_reply_id.get(str(prompt.parts.get(_PREVIOUS)))
        if stored is not None:
            fields = {name: part for name, part in prompt.parts.fields.items() if name != _PREVIOUS}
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
