"""Pick the recorded calls that rates can be fitted to, and score an estimator on them."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_cassette_llm.tokens._estimators.base import Estimator
from pytest_cassette_llm.tokens._features.tally import PerCount
from pytest_cassette_llm.tokens._outline import Outline, Outliner, Prefix, SizedTally, no_size
from pytest_cassette_llm.wire.prompt import Prompt

Recording = Sequence[tuple[Prompt, int, int | None]]
"""A recording lists a cassette's prompts in order, each with its input and reasoning tokens."""


class Sample(NamedTuple):
    """A call whose request shows all that was billed."""

    prompt: Prompt
    tokens: int
    outline: Outline
    earlier: "Sample | None"
    """This is the call of the same cassette that this one continues."""
    recording: int
    """This is the index of its cassette among the recordings."""

    def gain(self, rates: PerCount) -> tuple[dict[str, float], int]:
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
            for name, count in item.tally.counts(rates, is_old).items():
                counts[name] = counts.get(name, 0) + count * times
        return counts, tokens

    def _contents(self) -> list[tuple[SizedTally, bool]]:
        fixed = [(item, False) for item in self.outline.fixed.items]
        return fixed + self.outline.messages.with_ages()


Results = list[tuple[Sample, int]]
"""Results pair each sample with its estimate."""


def samples(recordings: Iterable[Recording]) -> list[Sample]:
    """Return the calls that hide nothing. A request that was repeated anywhere is taken once."""
    outliner = Outliner(no_size)
    distinct: dict[tuple[str | None, str, Outline], Sample] = {}
    for number, recording in enumerate(recordings):
        by_model: dict[tuple[str | None, str], dict[Prefix, Sample]] = {}
        for prompt, tokens, _ in recording:
            outline = outliner.outline(prompt)
            if outline.hidden or not outline.messages.length:
                continue
            calls = by_model.setdefault((prompt.model, prompt.protocol), {})
            sample = Sample(prompt, tokens, outline, _continued(outline.messages, calls), number)
            calls[outline.messages] = sample
            distinct.setdefault((prompt.model, prompt.protocol, outline), sample)
    return list(distinct.values())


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
        for prompt, tokens, reasoning in recordings[number]:
            sample = chosen.pop(prompt, None)
            if sample is not None:
                yield sample, estimator.estimate(prompt).tokens
            estimator.learn(prompt, tokens, reasoning)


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
