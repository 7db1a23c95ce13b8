"""The default estimator: what an earlier call measured, and rates for the rest."""

from typing import NamedTuple

from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._ledger import Correction
from pytest_cassette_llm.tokens._pieces import Outline, Outliner, Piece, hidden_in, size_of
from pytest_cassette_llm.tokens._prefixes import Prefixes
from pytest_cassette_llm.tokens._rates import ModelRates, Rates
from pytest_cassette_llm.tokens._tally import MEDIA
from pytest_cassette_llm.wire.prompt import Prompt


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


class _Counted(NamedTuple):
    outline: Outline
    tokens: int
    correction: Correction


class _ModelHistory:
    def __init__(self, rates: ModelRates) -> None:
        self._known = rates.known
        self._outline = Outliner(lambda tally, old: tally.size(rates.per, old).tokens)
        self._by_prompt: Prefixes[_Counted] = Prefixes()
        self._by_messages: Prefixes[_Counted] = Prefixes()
        self._by_fixed: dict[tuple[Piece, ...], _Counted] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        now = self._outline(prompt)
        hidden = now.hidden()
        source = "extrapolated"
        if earlier := self._continued(now):
            parts = _since(earlier, now)
            unmeasured = now.messages[len(earlier.outline.messages) :]
            unmeasured += now.fixed if now.fixed != earlier.outline.fixed else ()
            hidden -= {MEDIA} - hidden_in(unmeasured)
            source = source if unmeasured else "measured"
        else:
            parts = now.fixed_sizes() | {"new messages": now.messages_size()}
            if similar := self._by_fixed.get(now.fixed):
                parts["correction from a similar call"] = _shared_error(similar, now)
            else:
                source = "no data"
        shown = tuple((name, round(tokens)) for name, tokens in parts.items() if round(tokens))
        total = max(sum(tokens for _, tokens in shown), 0)
        note = None if self._known or source == "measured" else _unknown(prompt.model)
        return Estimate(total, f"usage-history, {source}", max(hidden, default=None), shown, note)

    def learn(self, prompt: Prompt, input_tokens: int) -> None:
        now = self._outline(prompt)
        hidden = now.hidden()
        if hidden - {MEDIA}:
            return  # the count includes what the server added for this call alone
        if earlier := self._continued(now):
            then, correction = earlier.outline, earlier.correction
            if now.fixed == then.fixed and not hidden_in(now.messages[len(then.messages) :]):
                grown = now.messages_size() - then.messages_size()
                correction = correction.after(input_tokens - earlier.tokens, grown)
        elif hidden:
            correction = Correction()
        else:
            sizes = now.messages_size(), size_of(now.fixed)
            correction = Correction().after_first(input_tokens, *sizes)
        counted = _Counted(now, input_tokens, correction)
        self._by_prompt.store(now.fixed + now.messages, counted)
        self._by_messages.store(now.messages, counted)
        if not hidden:
            self._by_fixed[now.fixed] = counted

    def _continued(self, now: Outline) -> _Counted | None:
        """The longest earlier call that `now` starts with, even if its tools or system differed."""
        found = self._by_messages.find(now.messages)[-1:]
        exact = self._by_prompt.find(now.fixed + now.messages)[-1:]
        return max(exact + found, key=lambda each: len(each.outline.messages), default=None)


def _since(earlier: _Counted, now: Outline) -> dict[str, float]:
    """An earlier call's count, and what has changed since."""
    then = earlier.outline
    length, before = len(then.messages), then.fixed_sizes()
    changes = {name: size - before[name] for name, size in now.fixed_sizes().items()}
    changes["dropped thinking"] = now.messages_size(0, length) - then.messages_size()
    parts = {"measured prefix": float(earlier.tokens)}
    for name, change in changes.items():
        # What is taken away takes its share of the count with it, not merely its size.
        shares = change < 0 and not then.hidden()
        parts[name] = change * earlier.tokens / then.size() if shares else change
    return parts | {"new messages": now.messages_size(length) * earlier.correction.factor}


def _shared_error(similar: _Counted, now: Outline) -> float:
    """The part of an earlier call's error that falls on what `now` has in common with it."""
    then = similar.outline
    whole = then.size()
    shared = size_of([*then.fixed, *set(then.messages).intersection(now.messages)])
    return (similar.tokens - whole) * min(shared / whole, 1) if whole else 0


def _unknown(model: str | None) -> str:
    return (
        f"There are no rates for the model {model or '(unnamed)'}, so generic ones were used. "
        "Fit its own with `llm-cassette calibrate`."
    )
