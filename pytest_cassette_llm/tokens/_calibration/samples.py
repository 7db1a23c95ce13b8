"""Pick the recorded calls that rates can be fitted to, and score an estimator on them."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_cassette_llm.tokens._estimators.base import Answer, Estimator
from pytest_cassette_llm.tokens._estimators.model_names import ModelKey, ModelNames
from pytest_cassette_llm.tokens._features.tally import OFFERED_TOOLS, OLD_NAMES, SEALED
from pytest_cassette_llm.tokens._history import tokens_of_sealed
from pytest_cassette_llm.tokens._outline import Outline, Outliner, Prefix, SizedTally, no_size
from pytest_cassette_llm.tokens._rates import ModelRates, shipped
from pytest_cassette_llm.wire.prompt import Prompt

Recording = Sequence[tuple[Prompt, int, int | None, Answer]]
"""A recording lists a cassette's calls in order, each as the arguments of `Estimator.learn`."""


class Sample(NamedTuple):
    """A call whose request shows all that was billed."""

    prompt: Prompt
    model: str | None
    """This is the name whose rates apply, which an earlier reply may have given."""
    tokens: int
    outline: Outline
    earlier: "Sample | None"
    """This is the call of the same cassette that this one continues."""
    recording: int
    """This is the index of its cassette among the recordings."""
    reasoning: int
    """Its reply reported this many tokens of thinking."""

    def gain(self, rates: ModelRates) -> tuple[dict[str, float], int]:
        """Return the counts that this call has beyond the earlier one, and the tokens it added."""
        contents = Counter(self._contents())
        tokens = self.tokens
        if self.earlier is not None:
            contents.subtract(self.earlier._contents())
            tokens -= self.earlier.tokens
        counts: dict[str, float] = {}
        for (item, is_old), times in contents.items():
            if not times:
                continue
            for name, count in item.tally.counts(rates.per, is_old, rates.measure).items():
                counts[name] = counts.get(name, 0) + count * times
        if self.earlier is not None and self.earlier.reasoning:
            # The engine takes this part from the earlier reply, so no rate should explain it.
            for name in (SEALED, OLD_NAMES[SEALED]):
                if counts.get(name, 0) > 0:
                    guess = counts.pop(name) * rates.per.get(name, 0)
                    tokens -= round(tokens_of_sealed(guess, self.earlier.reasoning, rates))
        return counts, tokens

    def _contents(self) -> list[tuple[SizedTally, bool]]:
        fixed = [(item, False) for item in self.outline.fixed.items]
        return fixed + self.outline.messages.with_ages()


Results = list[tuple[Sample, int]]
"""Results pair each sample with its estimate."""


def samples(recordings: Iterable[Recording]) -> list[Sample]:
    """Return the calls that hide nothing. A request that was repeated anywhere is taken once."""
    outliners: dict[ModelKey, Outliner] = {}
    distinct: dict[Outline, Sample] = {}
    for number, recording in enumerate(recordings):
        names = ModelNames(shipped())
        by_model: dict[ModelKey, dict[Prefix, Sample]] = {}
        for prompt, tokens, reasoning, answer in recording:
            key, rates = names.rates_for(prompt)
            names.learn(prompt, answer)
            if key not in outliners:
                outliners[key] = Outliner(no_size, rates.style)
            outline = outliners[key].outline(prompt)
            if _hides_something(outline, answer) or not outline.messages.length:
                continue
            calls = by_model.setdefault(key, {})
            earlier = _continued(outline.messages, calls)
            sample = Sample(prompt, key.model, tokens, outline, earlier, number, reasoning or 0)
            calls[outline.messages] = sample
            distinct.setdefault(outline, sample)
    return list(distinct.values())


def _hides_something(outline: Outline, answer: Answer) -> bool:
    if outline.hidden == {OFFERED_TOOLS}:
        return answer.ran_server_tool()
    return bool(outline.hidden)


def _continued(messages: Prefix, calls: dict[Prefix, Sample]) -> Sample | None:
    """Return the longest of `calls` that `messages` adds something to."""
    for prefix in messages.shrinking():
        if prefix is not messages and prefix in calls:
            return calls[prefix]
    return None


def estimates(
    new: Callable[[], Estimator], recordings: Sequence[Recording], wanted: Iterable[Sample]
) -> Iterator[tuple[Sample, int]]:
    """Yield each sample with the estimate that a replay of its cassette would make."""
    chosen = {sample.prompt: sample for sample in wanted}
    for number in sorted({sample.recording for sample in chosen.values()}):
        estimator = new()
        for prompt, tokens, reasoning, answer in recordings[number]:
            sample = chosen.pop(prompt, None)
            if sample is not None:
                yield sample, estimator.estimate(prompt).tokens
            estimator.learn(prompt, tokens, reasoning, answer)


def is_near(estimate: int, reported: int) -> bool:
    """Return whether an estimate is within 10% or 8 tokens of the reported count."""
    return abs(estimate - reported) <= max(8, reported / 10)


class Score(NamedTuple):
    """How well an estimator did on some samples."""

    median_error: float
    near: float
    """This is the share of estimates within 10% or 8 tokens."""

    @classmethod
    def of(cls, results: Results) -> "Score":
        """Return the score of `results`, which must not be empty."""
        errors = [abs(estimate - sample.tokens) / sample.tokens for sample, estimate in results]
        near = [is_near(estimate, sample.tokens) for sample, estimate in results]
        return cls(statistics.median(errors), statistics.fmean(near))
