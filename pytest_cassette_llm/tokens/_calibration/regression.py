"""Fit rates to recorded calls, by a robust regression that stays near the rates it starts from.

This is the only module that imports numpy and scipy, which come with the `calibrate` extra.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from scipy import sparse  # type: ignore[import-untyped,unused-ignore]
from scipy.sparse.linalg import spsolve  # type: ignore[import-untyped,unused-ignore]

from pytest_cassette_llm.tokens._calibration.samples import Sample
from pytest_cassette_llm.tokens._features.tally import ALL_TEXT
from pytest_cassette_llm.tokens._rates import EDITION, Group, Rates, Tokenizers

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
