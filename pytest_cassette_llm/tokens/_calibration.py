"""Fit rates to recorded calls, and score them on calls that the fit never saw.

Each call gives one equation: the counts of its features, times their rates, are its tokens. A call
that continues an earlier one gives the difference of the two. The equations are solved by a robust
ridge regression that stays near the rates it starts from, so an edited count or a feature that few
calls have moves nothing far.

Only this module imports numpy and scipy, which come with the `calibrate` extra.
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
from pytest_cassette_llm.tokens._rates import Group, ModelRates, Rates, packaged_groups, shipped
from pytest_cassette_llm.tokens._tally import ALL_TEXT, OFFERED_TOOLS, OLD_NAMES, SEALED, UNKNOWN
from pytest_cassette_llm.tokens._usage_history import (
    Estimator,
    ModelKey,
    ModelNames,
    ReplyFacts,
    Tokenizers,
    UsageHistory,
)
from pytest_cassette_llm.wire.prompt import Prompt

CountedCalls = Sequence[tuple[Prompt, int, int | None, ReplyFacts]]
"""A cassette's calls in order, each as the arguments of `Estimator.learn`."""


class Sample(NamedTuple):
    """A call whose request shows all that was billed."""

    prompt: Prompt
    model: str | None
    """The name whose rates apply, which an earlier reply may have given."""
    tokens: int
    outline: Outline
    earlier: "Sample | None"
    """The call of the same cassette that this one continues."""
    cassette: int
    """The index of its cassette."""
    reasoning: int
    """The tokens of thinking that its reply reported."""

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
            for name, count in item.tally.counts(rates.per, rates.measure, is_old).items():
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
"""Each sample with its estimate."""


def samples(cassettes: Iterable[CountedCalls]) -> list[Sample]:
    """Return the calls that rates can explain. A repeated request is taken once."""
    outliners: dict[ModelKey, Outliner] = {}
    distinct: dict[Outline, Sample] = {}
    for number, counted in enumerate(cassettes):
        names = ModelNames(shipped())
        by_model: dict[ModelKey, dict[Prefix, Sample]] = {}
        for prompt, tokens, reasoning, reply in counted:
            key, rates = names.rates_for(prompt)
            names.learn(prompt, reply)
            if key not in outliners:
                outliners[key] = Outliner(no_size, rates.style)
            outline = outliners[key].outline(prompt)
            if _has_unsized(outline, reply) or not outline.messages.length:
                continue
            calls = by_model.setdefault(key, {})
            earlier = _continued(outline.messages, calls)
            sample = Sample(prompt, key.model, tokens, outline, earlier, number, reasoning or 0)
            calls[outline.messages] = sample
            distinct.setdefault(outline, sample)
    return list(distinct.values())


def _has_unsized(outline: Outline, reply: ReplyFacts) -> bool:
    # A setting whose cost we don't know is no obstacle, since the fit finds it.
    fitted = (f"{UNKNOWN}field", f"{UNKNOWN}cost")
    reasons = {reason for reason in outline.unsized if not reason.startswith(fitted)}
    return reply.ran_server_tool() if reasons == {OFFERED_TOOLS} else bool(reasons)


def _continued(messages: Prefix, calls: dict[Prefix, Sample]) -> Sample | None:
    """Return the longest of `calls` that `messages` adds something to."""
    for prefix in messages.shrinking():
        if prefix is not messages and prefix in calls:
            return calls[prefix]
    return None


def estimates(
    new: Callable[[], Estimator],
    cassettes: Sequence[CountedCalls],
    wanted: Iterable[Sample],
    whole_only: bool = False,
) -> Iterator[tuple[Sample, int]]:
    """Yield each sample with the estimate that a replay of its cassette would make.

    With `whole_only`, a sample is left out if the estimator says that it doesn't know some cost.
    """
    chosen = {sample.prompt: sample for sample in wanted}
    for number in sorted({sample.cassette for sample in chosen.values()}):
        estimator = new()
        for prompt, tokens, reasoning, reply in cassettes[number]:
            sample = chosen.pop(prompt, None)
            if sample is not None:
                estimate = estimator.estimate(prompt)
                if not (whole_only and (estimate.lower_bound or "").startswith(UNKNOWN)):
                    yield sample, estimate.tokens
            estimator.learn(prompt, tokens, reasoning, reply)


def is_near(estimate: int, reported: int) -> bool:
    """Return whether an estimate is within 10% or 8 tokens of the reported count."""
    return abs(estimate - reported) <= max(8, reported / 10)


class Score(NamedTuple):
    """How well an estimator did on some samples."""

    median_error: float
    near: float
    """The share of estimates within 10% or 8 tokens."""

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

_HOSTS_ADD_TO = {
    "tools with system",
    "tools off",
    "request",
    "no system",
    "tools",
    "forced tool",
    "format",
    "json mode",
    "thinking off",
}

_SPREADS = {
    ALL_TEXT: 0.03,
    **dict.fromkeys(("tool text", "format text"), 0.015),
    "raw input": 2,  # a tokenizer may put a mark at each end
    "message": 0.15,  # it is documented, or in a public template
    "system message": 0.3,
    "answer": 0.4,
    "image": 1.5,
    **dict.fromkeys(("image patch", "image row", "pdf page", "audio second", "video second"), 0),
    "base64 byte": 0.03,
    **dict.fromkeys(("nested object", "keyword", "named tool", "attachment"), 3),
    **dict.fromkeys(("nested description", "inline object"), 1.5),
    **dict.fromkeys(("token id", "tagged thinking text", "old tagged thinking text"), 0),
    **dict.fromkeys(("tools", "format", "added tools"), 15),
    "deferred tools": 60,
    **dict.fromkeys(("request", "forced tool", "adaptive thinking"), 10),
    **dict.fromkeys(("tools off", "attachments", "document", "task budget"), 10),
    **dict.fromkeys(("thinking text", "old thinking text"), 0.01),
    "compaction request": 10,
    # Hosts change their minds on showing these, so only a user's own calls can settle it.
    "hidden tools": 0,
    **dict.fromkeys(("no system", "tools with system", "thinking on"), 4),
    **dict.fromkeys(("tool", "tool call", "tool result", "parallel calls", "loaded tool"), 2),
    **dict.fromkeys(("lax format", "tool with parameters", "unbilled signature"), 2),
    **dict.fromkeys(("thinking off", "json mode", "one call at a time", "begun answer"), 4),
    "opening answer": 4,
    **dict.fromkeys(("tools with format", "format with system", "result schema"), 2),
}


_OWN_SPREADS = {ALL_TEXT: 0.15, "message": 4, "system message": 4, "hidden tools": 30}

# These groups hold a published template, which older recordings of the same names contradict.
_NEVER_FITTED = {"mistral with model settings"}


def spread(name: str) -> float:
    """Return how far a family's rate is expected to lie from its prior, as a standard deviation."""
    if name in _SPREADS:
        return _SPREADS[name]
    if name.startswith("offered "):
        return 100
    if name.startswith("field "):
        return 2
    # The rate of a kind of text is a share from 0 to 1, and the other rates are in tokens.
    return 0.05 if name.endswith(" text") else 0.6


def own_spread(name: str) -> float:
    """Return the spread of a rate for a user's own model, which may be much further off."""
    # Its template and its tokenizer are unknown.
    return _OWN_SPREADS.get(name, 6 * spread(name))


def fit(
    samples: Sequence[Sample],
    fixed: list[Group],
    free: list[Group],
    spread_of: Callable[[str], float] = spread,
    tokenizers: Tokenizers | None = None,
) -> list[Group]:
    """Return `free` with the rates that best explain `samples` when added to those of `fixed`.

    With `tokenizers`, text is counted exactly, so the other rates don't make up for a table.
    """
    start = Rates(fixed + free)
    free_names = {group.name for group in free} - _NEVER_FITTED
    equations = [_equation(sample, start, free_names, tokenizers) for sample in samples]
    rows = [row for row, _ in equations]
    residuals = [residual for _, residual in equations]

    support = Counter(key for row in rows for key in row)
    scales = _scales(rows, free)
    spreads = {
        key: spread_of(key[1]) * scales[key]
        for key, calls in support.items()
        if calls >= _FEWEST_CALLS
    }
    changes = _solve(rows, residuals, spreads)

    # A change that moves no estimate by more than the noise is left out, and the rest refitted.
    effects: Counter[_Unknown] = Counter()
    for row in rows:
        effects.update({key: (count * changes.get(key, 0)) ** 2 for key, count in row.items()})
    worth_fitting = {key: width for key, width in spreads.items() if effects[key] > 2}
    changes = _solve(rows, residuals, worth_fitting)
    return [_changed(group, changes) for group in free]


def _scales(rows: list[dict[_Unknown, float]], groups: list[Group]) -> dict[_Unknown, float]:
    """Return the factor for each unknown's spread, which decides the group that a cost goes to.

    A model differs little from its family, whereas a host may add a prompt of any length. If all
    the calls of a family went to one host, they can't tell its template from that host's prompt.
    The host's group then takes it all, so that the model keeps its template elsewhere.
    """
    of_hosts: set[str] = set()
    for group in groups:
        if group.hosts or group.within in of_hosts:
            of_hosts.add(group.name)
    of_models = {group.name for group in groups if group.within} - of_hosts

    shared_hosts: dict[_Unknown, set[str]] = {}
    for row in rows:
        hosts = of_hosts.intersection(group for group, _ in row)
        for key in row:
            shared_hosts[key] = shared_hosts.get(key, hosts) & hosts

    def scale(group: str, feature: str) -> float:
        if feature in _HOSTS_ADD_TO and shared_hosts[group, feature]:
            return 2 if group in of_hosts else 0
        return 0.3 if group in of_models else 1

    return {key: scale(*key) for key in shared_hosts}


def loss(samples: Sequence[Sample], rates: Rates) -> float:
    """Return how badly `rates` explain `samples`, by a measure in which outliers count little."""
    return sum(math.log1p(_equation(sample, rates, set())[1] ** 2) for sample in samples)


def _equation(
    sample: Sample, start: Rates, free_names: set[str], tokenizers: Tokenizers | None = None
) -> tuple[dict[_Unknown, float], float]:
    """Return how far each unknown moves the sample's estimate, and how far that estimate misses.

    Both are divided by the noise to expect, so that long calls don't outweigh short ones.
    """
    by_table = start.of(sample.model, sample.prompt.protocol, sample.prompt.host)
    measure = tokenizers((sample.model,), by_table.style) if tokenizers else None
    rates = by_table.with_tokenizer(measure) if measure else by_table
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
        for group in _with_own_table(groups, start) if tokenizers else groups:
            row[group, ALL_TEXT] = text / rates.per[ALL_TEXT] / noise
    return row, (tokens - expected) / noise


def _with_own_table(groups: list[str], start: Rates) -> list[str]:
    """Return the last of a model's groups that chooses its table, if any does."""
    # The other groups also hold models whose table was learned from their very own tokenizer.
    choosing = {group.name for group in start.groups if group.style.keys() & {"text", "tokenizer"}}
    return [name for name in groups if name in choosing][-1:]


def _is_text(name: str) -> bool:
    return name.endswith(" text")


def _solve(
    rows: list[dict[_Unknown, float]], residuals: list[float], spreads: dict[_Unknown, float]
) -> dict[_Unknown, float]:
    """Return the change to each unknown, found by reweighted ridge regression.

    Huber's loss first finds the bulk of the calls, and Cauchy's loss then ignores the outliers.
    The pull on a fixed cost is Huber's too, so that it can go far, as for a hidden system prompt.
    """
    if not spreads:
        return {}
    columns = {key: column for column, key in enumerate(spreads)}
    # Each column is scaled by its spread, so that one pull suits all the unknowns.
    cells = [
        (count * spreads[key], number, columns[key])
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
        moves = spsolve(normal, weighted @ np.array(residuals))
        left = np.abs(matrix @ moves - residuals)
        huber = 1 / np.maximum(left, 1)
        cauchy = 1 / (1 + (left / 2) ** 2)
        weights = huber if step < 16 else cauchy
        pulls = 1 / np.maximum(np.abs(moves) / 2 * may_go_far, 1)
    return {key: float(moves[column]) * spreads[key] for key, column in columns.items()}


def _changed(group: Group, changes: dict[_Unknown, float]) -> Group:
    rates = dict(group.rates)
    for (group_name, name), change in changes.items():
        if group_name == group.name:
            rates[name] = rates.get(name, 0) + change
    return msgspec.structs.replace(group, rates=_rounded(rates))


def _rounded(rates: dict[str, float]) -> dict[str, float]:
    """Return the rates that are not zero, sorted and short, so that a file is readable."""
    rounded = {name: round(rates[name], 3 if _is_text(name) else 2) for name in sorted(rates)}
    return {name: rate for name, rate in rounded.items() if rate}


_FOLDS = 5
_CALLS_TO_TRY_TABLES_ON = 60


class Calibration:
    """Fits and scores rates for the calls of some cassettes.

    By default it fits each model apart, starting from the shipped rates. With `from_priors` it fits
    every family afresh, which is how the shipped rates are made.
    """

    def __init__(
        self,
        cassettes: Sequence[CountedCalls],
        from_priors: bool = False,
        tokenizers: Tokenizers | None = None,
    ) -> None:
        self._tokenizers = tokenizers
        self._cassettes = cassettes
        self._from_priors = from_priors
        self._start = Rates(packaged_groups("priors")) if from_priors else shipped()

    def fit(self, samples: Sequence[Sample]) -> list[Group]:
        """Return the groups of the rates file that best explains `samples`."""
        if self._from_priors:
            generic, *families = self._start.groups
            plain = [sample for sample in samples if not sample.prompt.unknown_fields]
            return [generic, *fit(plain, [generic], families, tokenizers=self._tokenizers)]

        by_model: dict[str, list[Sample]] = {}
        for sample in samples:
            by_model.setdefault((sample.model or "").lower(), []).append(sample)
        groups = []
        for model, own in sorted(by_model.items()):
            start = self._group_for(model, own)
            [fitted] = fit(own, self._start.groups, [start], own_spread)
            if fitted.rates or fitted.style or self._is_known(own[0]):
                groups += _standing_alone(fitted, self._start.groups, own)
        return groups

    def _is_known(self, sample: Sample) -> bool:
        return self._start.of(sample.model, sample.prompt.protocol).known

    def _group_for(self, model: str, own: list[Sample]) -> Group:
        """Return a model's group. An unknown model gets the text table that fits its calls best."""
        fields = Counter(name for sample in own for name in sample.prompt.unknown_fields)
        fitted_fields = sorted(name for name, calls in fields.items() if calls >= _FEWEST_CALLS)
        style = {"fields": fitted_fields} if fitted_fields else {}
        group = Group(name=f"model {model}", models=f"^{re.escape(model)}$", style=style, rates={})
        if len(own) < _FOLDS or self._is_known(own[0]):
            return group
        trial = own[:_CALLS_TO_TRY_TABLES_ON]

        def loss_of(candidate: Group) -> float:
            fitted = fit(trial, self._start.groups, [candidate], own_spread)
            return loss(trial, Rates(self._start.groups + fitted))

        tables = {family.style.get("text") for family in self._start.groups} - {None}
        others = [
            msgspec.structs.replace(group, style={**style, "text": table})
            for table in sorted(map(str, tables))
        ]
        # The group as it is comes first, so that it wins a tie.
        return min([group, *others], key=loss_of)

    def before(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by the rates that the fit starts from."""
        return self._score(self._start, samples)

    def cross_validated(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by rates that were fitted without it."""
        # The calls of one cassette are much alike, so whole cassettes are held out if possible.
        units = [sample.cassette for sample in samples]
        if len(set(units)) < _FOLDS:
            units = list(range(len(samples)))
        folds = {unit: rank % _FOLDS for rank, unit in enumerate(sorted(set(units)))}
        return self.held_out(samples, [folds[unit] for unit in units])

    def held_out(self, samples: Sequence[Sample], folds: Sequence[Hashable]) -> Results:
        """Return each sample's estimate by rates fitted without the samples of its fold."""
        results = []
        pairs = list(zip(samples, folds, strict=True))
        for held in dict.fromkeys(folds):
            rates = Rates(self.fit([sample for sample, fold in pairs if fold != held]))
            results += self._score(rates, [sample for sample, fold in pairs if fold == held])
        return results

    def _score(self, rates: Rates, samples: Sequence[Sample]) -> Results:
        return list(estimates(lambda: UsageHistory(rates), self._cassettes, samples))


def _standing_alone(fitted: Group, base: list[Group], own: list[Sample]) -> list[Group]:
    """Return groups that give a model, with no others, the rates that `fitted` gives on `base`.

    The first holds the whole rates where the model was called most. Each further one holds how
    they differ at another host or under another protocol.
    """
    rates = Rates([*base, fitted])
    places = Counter((sample.prompt.protocol, sample.prompt.host) for sample in own)
    usual = rates.of(own[0].model, *places.most_common(1)[0][0])
    style = msgspec.to_builtins(msgspec.structs.replace(usual.style, raw=False))
    groups = [msgspec.structs.replace(fitted, style=style, rates=_rounded(usual.per))]
    for protocol, host in sorted(places):
        there = rates.of(own[0].model, protocol, host)
        if there.groups == usual.groups:
            continue
        features = there.per.keys() | usual.per.keys()
        differences = {name: there.per.get(name, 0) - usual.per.get(name, 0) for name in features}
        fields = msgspec.structs.asdict(there.style).items()
        other_style = {name: value for name, value in fields if value != getattr(usual.style, name)}
        groups.append(
            Group(
                name=f"{fitted.name} in {protocol} at {host}",
                within=fitted.name,
                hosts=f"^{re.escape(host)}$",
                protocols=(protocol,),
                style=msgspec.to_builtins(other_style),
                rates=_rounded(differences),
            )
        )
    return groups
