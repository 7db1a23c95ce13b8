"""The default estimator: what an earlier call measured, and rates for the rest."""

from itertools import islice

import msgspec

from pytest_cassette_llm.tokens._correction import Correction
from pytest_cassette_llm.tokens._estimate import Estimate, Estimator
from pytest_cassette_llm.tokens._pieces import Fixed, Outline, Outliner, Prefix
from pytest_cassette_llm.tokens._rates import ModelRates, Rates
from pytest_cassette_llm.tokens._tally import MEDIA, SEALED
from pytest_cassette_llm.wire.prompt import Prompt


class UsageHistory(Estimator):
    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._models: dict[tuple[str | None, str], _ModelHistory] = {}

    def estimate(self, prompt: Prompt) -> Estimate:
        return self._of(prompt).estimate(prompt)

    def learn(self, prompt: Prompt, input_tokens: int, reasoning_tokens: int | None = None) -> None:
        self._of(prompt).learn(prompt, input_tokens, reasoning_tokens or 0)

    def _of(self, prompt: Prompt) -> "_ModelHistory":
        key = prompt.model, prompt.protocol
        if key not in self._models:
            self._models[key] = _ModelHistory(self._rates.of(*key))
        return self._models[key]


class _Counted(msgspec.Struct):
    outline: Outline
    tokens: int
    reasoning: int
    """What the model spent on thinking in its reply."""
    correction: Correction


class _ModelHistory:
    def __init__(self, rates: ModelRates) -> None:
        self._rates = rates
        self._outline = Outliner(lambda tally, old: tally.size(rates.per, old))
        self._counted: dict[Outline | Prefix | Fixed, _Counted] = {}
        """The latest call with this whole prompt, with these messages, and with this fixed cost."""

    def estimate(self, prompt: Prompt) -> Estimate:
        now = self._outline(prompt)
        hidden, source = now.hidden, "extrapolated"
        if earlier := self._continued(now):
            parts = self._since(earlier, now)
            if not _adds_hidden(earlier.outline, now):
                hidden -= {MEDIA}
            if now == earlier.outline:
                source = "measured"
        else:
            parts = now.fixed.parts | {"new messages": now.messages.size}
            if similar := self._counted.get(now.fixed):
                parts["correction from a similar call"] = _shared_error(similar, now)
            else:
                source = "no data"
        shown = {name: whole for name, tokens in parts.items() if (whole := round(tokens))}
        return Estimate(
            max(sum(shown.values()), 0),
            f"usage-history, {source}",
            max(hidden) if hidden else None,
            tuple(shown.items()),
            None if self._rates.known or source == "measured" else _unknown(prompt.model),
        )

    def learn(self, prompt: Prompt, input_tokens: int, reasoning: int) -> None:
        now = self._outline(prompt)
        hidden, correction = now.hidden, Correction()
        if hidden - {MEDIA}:
            return  # the count includes what the server added for this call alone
        if earlier := self._continued(now):
            then, correction = earlier.outline, earlier.correction
            if now.fixed is then.fixed and not _adds_hidden(then, now):
                grown = now.size - then.size
                if not _dropped(then, now) and not self._sealed(then, now):
                    correction = correction.after(input_tokens - earlier.tokens, grown)
        elif not hidden:
            correction = correction.after_first(input_tokens, now.messages.size, now.fixed.size)
        counted = _Counted(now, input_tokens, reasoning, correction)
        self._counted[now] = self._counted[now.messages] = counted
        if not hidden:
            self._counted[now.fixed] = counted

    def _continued(self, now: Outline) -> _Counted | None:
        """The longest earlier call that `now` starts with, even if its tools or system differed."""
        for prefix in now.messages.shrinking():
            if latest := self._counted.get(prefix):
                return self._counted.get(Outline(now.fixed, prefix), latest)
        return self._counted.get(now)

    def _since(self, earlier: _Counted, now: Outline) -> dict[str, float]:
        """An earlier call's count, and what has changed since."""
        then, dropped = earlier.outline, _dropped(earlier.outline, now)
        changes = {name: size - then.fixed.parts[name] for name, size in now.fixed.parts.items()}
        changes["dropped thinking"] = dropped
        parts = {"measured prefix": float(earlier.tokens)}
        for name, change in changes.items():
            # What is taken away takes its share of the count with it, not merely its size.
            shares = change < 0 and not then.hidden
            parts[name] = change * earlier.tokens / then.size if shares else change
        sealed = self._sealed(then, now)
        new = now.messages.size - then.messages.size - dropped - sealed
        parts["new messages"] = max(new, 0) * earlier.correction.factor
        parts["thinking sent back"] = _unsealed(sealed, earlier.reasoning)
        return parts

    def _sealed(self, then: Outline, now: Outline) -> float:
        """The size of the encrypted thinking in the new messages."""
        size, messages = 0.0, now.messages
        for each in islice(messages.shrinking(), messages.length - then.messages.length):
            if amount := each.last.tally.things.get(SEALED):
                name = f"old {SEALED}" if each.turns < messages.turns else SEALED
                size += amount * self._rates.per.get(name, 0)
        return size


def _unsealed(guess: float, reported: int) -> float:
    """Its length says roughly what encrypted thinking holds. The reply that made it said more."""
    if not guess / 2 < reported < guess * 2:
        return guess  # it is from another reply
    rounded_down = 64 if reported % 64 == 0 else 0  # as OpenAI does
    return min(max(guess, reported), reported + rounded_down)


def _adds_hidden(then: Outline, now: Outline) -> bool:
    changed = now.fixed is not then.fixed and bool(now.fixed.hidden)
    return changed or now.messages.hiding > then.messages.hiding


def _dropped(then: Outline, now: Outline) -> float:
    """How the size of the earlier messages changed when the user spoke again."""
    earlier = then.messages
    return earlier.old_size - earlier.size if now.messages.turns > earlier.turns else 0


def _shared_error(similar: _Counted, now: Outline) -> float:
    """The part of an earlier call's error that falls on what `now` has in common with it."""
    then = similar.outline
    pieces = {each.last for each in then.messages.shrinking()}
    common = pieces.intersection([each.last for each in now.messages.shrinking()])
    shared = then.fixed.size + sum([piece.size for piece in common])
    return (similar.tokens - then.size) * min(shared / then.size, 1) if then.size else 0


def _unknown(model: str | None) -> str:
    return (
        f"There are no rates for the model {model or '(unnamed)'}, so generic ones were used. "
        "Fit its own with `llm-cassette calibrate`."
    )
