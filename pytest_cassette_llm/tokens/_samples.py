"""Recorded calls as evidence: what rates are fitted to, and how an estimator is scored."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_cassette_llm.tokens._estimate import Estimator
from pytest_cassette_llm.tokens._pieces import Outline, Outliner, Piece, Prefix
from pytest_cassette_llm.tokens._tally import PerCount
from pytest_cassette_llm.wire.prompt import Prompt

Recording = Sequence[tuple[Prompt, int, int | None]]
"""A cassette's prompts in order, each with the input and reasoning tokens that were reported."""


class Sample(NamedTuple):
    """A call whose request shows all that was billed."""

    prompt: Prompt
    tokens: int
    outline: Outline
    earlier: "Sample | None"
    """The call of the same cassette that this one continues."""
    recording: int

    def gain(self, rates: PerCount) -> tuple[dict[str, float], int]:
        """What this call has beyond the earlier one, and the tokens that it added."""
        counts: dict[str, float] = {}
        pieces = Counter(self._pieces())
        pieces.subtract(self.earlier._pieces() if self.earlier else ())
        for (piece, old), times in pieces.items():
            for name, count in piece.tally.counts(rates, old).items() if times else ():
                counts[name] = counts.get(name, 0) + count * times
        return counts, self.tokens - (self.earlier.tokens if self.earlier else 0)

    def _pieces(self) -> list[tuple[Piece, bool]]:
        fixed, messages = self.outline.fixed, self.outline.messages
        return [(piece, False) for piece in fixed.pieces] + messages.aged()


Results = list[tuple[Sample, int]]
"""Samples, each with its estimate."""


def samples(recordings: Iterable[Recording]) -> list[Sample]:
    """A request that was repeated, in any cassette, is taken once."""
    outliner = Outliner(lambda tally, old: 0)
    distinct: dict[tuple[str | None, str, Outline], Sample] = {}
    for number, recording in enumerate(recordings):
        calls: dict[tuple[str | None, str, Prefix | None], Sample] = {}
        for prompt, tokens, _ in recording:
            outline, model = outliner(prompt), (prompt.model, prompt.protocol)
            if outline.hidden or not outline.messages.length:
                continue
            shorter = (calls.get((*model, each.before)) for each in outline.messages.shrinking())
            sample = Sample(prompt, tokens, outline, next(filter(None, shorter), None), number)
            calls[*model, outline.messages] = sample
            distinct.setdefault((*model, outline), sample)
    return list(distinct.values())


def estimates(
    new: Callable[[], Estimator], recordings: Sequence[Recording], wanted: Iterable[Sample]
) -> Iterator[tuple[Sample, int]]:
    """Each sample's estimate, as a replay of its cassette would make it."""
    chosen = {id(sample.prompt): sample for sample in wanted}
    for number in sorted({sample.recording for sample in chosen.values()}):
        estimator = new()
        for prompt, tokens, reasoning in recordings[number]:
            if sample := chosen.pop(id(prompt), None):
                yield sample, estimator.estimate(prompt).tokens
            estimator.learn(prompt, tokens, reasoning)


def is_near(estimate: int, reported: int) -> bool:
    return abs(estimate - reported) <= max(8, reported / 10)


class Score(NamedTuple):
    median_error: float
    near: float
    """The share of estimates within 10% or 8 tokens."""

    @classmethod
    def of(cls, results: Results) -> "Score":
        pairs = [(estimate, sample.tokens) for sample, estimate in results]
        errors = [abs(estimate - reported) / reported for estimate, reported in pairs]
        return cls(statistics.median(errors), statistics.fmean(is_near(*pair) for pair in pairs))
