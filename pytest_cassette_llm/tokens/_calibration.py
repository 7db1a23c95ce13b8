"""Pick the recorded calls that rates can be fitted to, and score an estimator on them.

Fit rates to recorded calls, by a robust regression that stays near the rates it starts from.

This is the only module that imports numpy and scipy, which come with the `calibrate` extra.

Make a rates file from recordings, and measure what it gains on calls that it never saw.
"""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from pytest_cassette_llm.tokens._engine import tokens_of_sealed
from pytest_cassette_llm.tokens._outline import Outline, Outliner, Prefix, SizedTally, no_size
from pytest_cassette_llm.tokens._rates import (
    EDITION,
    FOLDER,
    VERSION,
    Group,
    ModelRates,
    Rates,
    RatesFile,
    Tokenizers,
    read_rates,
    shipped,
)
from pytest_cassette_llm.tokens._tally import ALL_TEXT, OFFERED_TOOLS, OLD_NAMES, SEALED
from pytest_cassette_llm.tokens._text import table_names
from pytest_cassette_llm.tokens._usage_history import (
    Estimator,
    ModelKey,
    ModelNames,
    ReplyFacts,
    UsageHistory,
)
from pytest_cassette_llm.wire.prompt import Prompt

CountedCalls = Sequence[tuple[Prompt, int, int | None, ReplyFacts]]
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


def samples(recordings: Iterable[CountedCalls]) -> list[Sample]:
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


def _hides_something(outline: Outline, answer: ReplyFacts) -> bool:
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
    new: Callable[[], Estimator], recordings: Sequence[CountedCalls], wanted: Iterable[Sample]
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


_Unknown = tuple[str, str]
"""An unknown is the name of a group, and the name of one of its rates."""

_FEWEST_CALLS = 2
"""A group's rate is fitted only if this many of its calls have something to count."""

_LEEWAY = {
    ALL_TEXT: 0.03,
    **dict.fromkeys(("tool text", "format text"), 0.015),
    "message": 0.15,  # it is documented, or in a public template
    "system message": 0.3,
    "answer": 0.4,
    "image": 1.5,
    **dict.fromkeys(("image patch", "image row", "pdf page", "audio second", "video second"), 0),
    "base64 byte": 0.03,
    "nested object": 3,
    **dict.fromkeys(("token id", "tagged thinking text", "old tagged thinking text"), 0),
    **dict.fromkeys(("tools", "format", "deferred tools", "added tools"), 15),
    **dict.fromkeys(("request", "forced tool", "adaptive thinking"), 10),
    **dict.fromkeys(("tools off", "attachments"), 10),
    **dict.fromkeys(("no system", "tools with system", "thinking on"), 4),
    **dict.fromkeys(("tool", "tool call", "tool result", "parallel calls", "loaded tool"), 2),
    **dict.fromkeys(("lax format", "tool with parameters", "unbilled signature"), 2),
    **dict.fromkeys(("thinking off", "json mode", "one call at a time", "begun answer"), 4),
    "opening answer": 4,
    **dict.fromkeys(("tools with format", "format with system", "result schema"), 2),
}


def leeway(name: str) -> float:
    """Return how far a family's rate is expected to lie from its prior, as a standard deviation."""
    if name in _LEEWAY:
        return _LEEWAY[name]
    if name.startswith("offered "):
        return 100
    # The rate of a kind of text is a share from 0 to 1, and the other rates are in tokens.
    return 0.05 if name.endswith(" text") else 0.6


def own_leeway(name: str) -> float:
    """Return the leeway of a rate for a user's own model, which may be much further off."""
    # Its template and its tokenizer are unknown.
    return {ALL_TEXT: 0.15, "message": 4, "system message": 4}.get(name, 6 * leeway(name))


def fit(
    samples: Sequence[Sample],
    fixed: list[Group],
    free: list[Group],
    leeway_of: Callable[[str], float] = leeway,
    tokenizers: Tokenizers | None = None,
) -> list[Group]:
    """Return `free` with the rates that best explain `samples` when added to those of `fixed`.

    With `tokenizers`, text is counted exactly, so the other rates don't make up for a table.
    """
    start = Rates(fixed + free, EDITION, tokenizers)
    free_names = {group.name for group in free}
    equations = [_equation(sample, start, free_names) for sample in samples]
    rows = [row for row, _ in equations]
    misses = [miss for _, miss in equations]

    support = Counter(key for row in rows for key in row)
    leeways = {key: leeway_of(key[1]) for key in support if support[key] >= _FEWEST_CALLS}
    changes = _solve(rows, misses, leeways)

    # A change that moves no estimate by more than the noise is left out, and the rest refitted.
    effects: Counter[_Unknown] = Counter()
    for row in rows:
        effects.update({key: (count * changes.get(key, 0)) ** 2 for key, count in row.items()})
    worth_fitting = {key: each for key, each in leeways.items() if effects[key] > 2}
    changes = _solve(rows, misses, worth_fitting)
    return [_changed(group, changes) for group in free]


def misfit(samples: Sequence[Sample], rates: Rates) -> float:
    """Return how badly `rates` explain `samples`, by a measure in which outliers count little."""
    return sum(math.log1p(_equation(sample, rates, set())[1] ** 2) for sample in samples)


def _equation(
    sample: Sample, start: Rates, free_names: set[str]
) -> tuple[dict[_Unknown, float], float]:
    """Return how far each unknown moves the sample's estimate, and how far that estimate misses.

    Both are divided by the noise to expect, so that long calls don't outweigh short ones.
    """
    by_table = start.of(sample.model, sample.prompt.protocol, sample.prompt.host)
    rates = start.with_tokenizer(by_table, sample.model)
    counts, tokens = sample.gain(rates)
    costs = {name: count * rates.per.get(name, 0) for name, count in counts.items()}
    expected = sum(costs.values())
    noise = math.hypot(1.5, 0.02 * max(tokens, expected))

    # The rate for all text multiplies every kind of text, so its effect includes theirs.
    text = sum(cost for name, cost in costs.items() if _is_text(name))
    counts.pop(ALL_TEXT, None)

    row = {}
    groups = [group for group in rates.groups if group in free_names]
    for group in groups:
        row.update({(group, name): count / noise for name, count in counts.items() if count})
    if text and rates is by_table:
        for group in _with_a_text_rate(groups, start):
            row[group, ALL_TEXT] = text / rates.per[ALL_TEXT] / noise
    return row, (tokens - expected) / noise


def _with_a_text_rate(groups: list[str], start: Rates) -> list[str]:
    """Return those of a model's groups whose rate for all text may move to fit its calls."""
    if start.tokenizers is None:
        return groups
    # The other groups also hold models whose table was learned from their very own tokenizer.
    choosing = {group.name for group in start.groups if group.style.keys() & {"text", "tokenizer"}}
    return [name for name in groups if name in choosing][-1:]


def _is_text(name: str) -> bool:
    return name.endswith(" text")


def _solve(
    rows: list[dict[_Unknown, float]], misses: list[float], leeways: dict[_Unknown, float]
) -> dict[_Unknown, float]:
    """Return the change to each unknown, found by reweighted ridge regression.

    Huber's loss first finds the bulk of the calls, and Cauchy's loss then ignores the outliers.
    The pull on a fixed cost is Huber's too, so that it can go far, as for a hidden system prompt.
    """
    if not leeways:
        return {}
    columns = {key: column for column, key in enumerate(leeways)}
    # Each column is scaled by its leeway, so that one pull suits all the unknowns.
    cells = [
        (count * leeways[key], number, columns[key])
        for number, row in enumerate(rows)
        for key, count in row.items()
        if key in columns
    ]
    values, down, across = map(np.array, zip(*cells, strict=True))
    matrix = sparse.csr_array((values, (down, across)), shape=(len(rows), len(columns)))
    may_go_far = np.array([not _is_text(name) for _, name in columns])
    weights, pulls = np.ones(len(rows)), np.ones(len(columns))
    for step in range(24):
        weighted = matrix.T.multiply(weights)
        normal = (weighted @ matrix + sparse.diags(pulls)).tocsc()
        moves = spsolve(normal, weighted @ np.array(misses))
        left = np.abs(matrix @ moves - misses)
        huber = 1 / np.maximum(left, 1)
        cauchy = 1 / (1 + (left / 2) ** 2)
        weights = huber if step < 16 else cauchy
        pulls = 1 / np.maximum(np.abs(moves) / 2 * may_go_far, 1)
    return {key: float(moves[column]) * leeways[key] for key, column in columns.items()}


def _changed(group: Group, changes: dict[_Unknown, float]) -> Group:
    """Return `group` with its changes added, and its rates rounded so that the file is readable."""
    rates = dict(group.rates)
    for (group_name, name), change in changes.items():
        if group_name == group.name:
            rates[name] = rates.get(name, 0) + change
    kept = {}
    for name in sorted(rates):
        rounded = round(rates[name], 3 if _is_text(name) else 2)
        if rounded:
            kept[name] = rounded
    return msgspec.structs.replace(group, rates=kept)


_FOLDS = 5
_CALLS_TO_TRY_TABLES_ON = 60


class Calibration:
    """This fits and scores rates for a set of recordings.

    By default it fits each model apart, starting from the shipped rates. With `from_priors` it fits
    every family afresh, which is how a shipped edition is made.
    """

    def __init__(
        self,
        recordings: Sequence[CountedCalls],
        from_priors: bool = False,
        tokenizers: Tokenizers | None = None,
    ) -> None:
        self._tokenizers = tokenizers
        self._recordings = recordings
        self._from_priors = from_priors
        self._start = read_rates(FOLDER / "priors.json") if from_priors else shipped()

    def fit(self, samples: Sequence[Sample]) -> RatesFile:
        """Return the rates file that best explains `samples`."""
        if self._from_priors:
            generic, *families = self._start.groups
            fitted = fit(samples, [generic], families, tokenizers=self._tokenizers)
            return RatesFile(version=VERSION, groups=[generic, *fitted])
        models = sorted({(sample.model or "").lower() for sample in samples})
        own = [self._group_for(model, samples) for model in models]
        groups = fit(samples, self._start.groups, own, own_leeway)
        changed = [group for group in groups if group.rates or group.style]
        return RatesFile(version=VERSION, extends=EDITION, groups=changed)

    def _group_for(self, model: str, samples: Sequence[Sample]) -> Group:
        """Return a model's group. An unknown model gets the text table that fits its calls best."""
        group = Group(name=f"model {model}", models=f"^{re.escape(model)}$", rates={})
        own = [sample for sample in samples if (sample.model or "").lower() == model]
        if len(own) < _FOLDS or self._start.of(model, own[0].prompt.protocol).known:
            return group
        trial = own[:_CALLS_TO_TRY_TABLES_ON]

        def misfit_of(candidate: Group) -> float:
            fitted = fit(trial, self._start.groups, [candidate], own_leeway)
            return misfit(trial, Rates(self._start.groups + fitted, EDITION))

        # The group as it is comes first, so that it wins a tie.
        others = [msgspec.structs.replace(group, style={"text": name}) for name in table_names()]
        return min([group, *others], key=misfit_of)

    def before(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by the rates that the fit starts from."""
        return self._score(self._start, samples)

    def cross_validated(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by rates that were fitted without it."""
        # The calls of one cassette are much alike, so whole cassettes are held out if possible.
        units = [sample.recording for sample in samples]
        if len(set(units)) < _FOLDS:
            units = list(range(len(samples)))
        folds = {unit: rank % _FOLDS for rank, unit in enumerate(sorted(set(units)))}
        return self.held_out(samples, [folds[unit] for unit in units])

    def held_out(self, samples: Sequence[Sample], folds: Sequence[Hashable]) -> Results:
        """Return each sample's estimate by rates fitted without the samples of its fold."""
        results = []
        pairs = list(zip(samples, folds, strict=True))
        for held in dict.fromkeys(folds):
            rates = self.fit([sample for sample, fold in pairs if fold != held]).rates()
            results += self._score(rates, [sample for sample, fold in pairs if fold == held])
        return results

    def _score(self, rates: Rates, samples: Sequence[Sample]) -> Results:
        return list(estimates(lambda: UsageHistory(rates), self._recordings, samples))
