"""Fitting rates to recorded calls: a robust regression that stays near the rates it starts from."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from scipy import sparse  # type: ignore[import-untyped,unused-ignore]
from scipy.sparse.linalg import spsolve  # type: ignore[import-untyped,unused-ignore]

from pytest_cassette_llm.tokens._rates import Group, Rates
from pytest_cassette_llm.tokens._samples import Sample
from pytest_cassette_llm.tokens._tally import PerCount
from pytest_cassette_llm.tokens._text import TEXT_COUNTS

_ALL_TEXT = "all text"
"""Scales every text rate at once, which is most of how two tokenizers differ."""
_FEWEST_CALLS = 3
"""A group's rate is fitted only if this many of its calls have something to count."""

_LEEWAY = {
    _ALL_TEXT: 0.03,
    **dict.fromkeys(TEXT_COUNTS, 0.025),
    "digit": 0.005,
    "letter": 0.005,
    "base64 byte": 0.03,
    "token id": 0,
    "tools": 60,
    **dict.fromkeys(("request", "format", "deferred tools"), 30),
    **dict.fromkeys(("forced tool", "added tools"), 15),
    **dict.fromkeys(("no system", "tools with system", "thinking on", "adaptive thinking"), 6),
    **dict.fromkeys(("tool", "tool call", "tool result", "parallel calls", "loaded tool"), 5),
    **dict.fromkeys(("lax format", "sealed thinking", "old sealed thinking"), 4),
}


def _leeway(name: str) -> float:
    """How far a rate is expected to lie from where it starts: a standard deviation."""
    return _LEEWAY.get(name, 0.15 if name.endswith(" text") else 1.5)


def fit(
    samples: Sequence[Sample], fixed: list[Group], free: list[Group], looseness: float = 1
) -> list[Group]:
    """`free`, with the rates that best explain `samples` when added to those of `fixed`."""
    start = Rates(fixed + free)
    rows: list[dict[tuple[int, str], float]] = []
    misses = []
    typical: dict[int, PerCount] = {}
    for sample in samples:
        model = sample.prompt.model, sample.prompt.protocol
        rates = start.of(*model).per
        counts, tokens = sample.gain(rates)
        costs = {name: count * rates.get(name, 0) for name, count in counts.items()}
        counts[_ALL_TEXT] = sum(cost for name, cost in costs.items() if _is_text(name))
        noise = math.hypot(2, 0.03 * tokens)
        misses.append((tokens - sum(costs.values())) / noise)
        groups = [index for index, group in enumerate(free) if group.holds(*model)]
        rows.append({(i, name): n / noise for i in groups for name, n in counts.items() if n})
        typical = dict.fromkeys(groups, rates) | typical

    support = Counter(key for row in rows for key in row)
    leeways = {key: _leeway(key[1]) * looseness for key in support if support[key] >= _FEWEST_CALLS}
    changes: list[dict[str, float]] = [{} for _ in free]
    for (index, name), change in _solve(rows, misses, leeways).items():
        changes[index][name] = change
    return [_changed(group, changes[i], typical.get(i, {})) for i, group in enumerate(free)]


def _is_text(name: str) -> bool:
    return name in TEXT_COUNTS or name.endswith(" text")


def _solve(
    rows: list[dict[Any, float]], misses: list[float], leeways: dict[Any, float]
) -> dict[Any, float]:
    """Reweighted ridge regression: Huber's loss finds the bulk, then Cauchy's ignores the rest."""
    if not leeways:
        return {}
    columns = {key: column for column, key in enumerate(leeways)}
    cells = [
        (count * leeways[key], number, columns[key])
        for number, row in enumerate(rows)
        for key, count in row.items()
        if key in columns
    ]
    values, *places = zip(*cells, strict=True)
    matrix = sparse.csr_array((values, places), shape=(len(rows), len(columns)))
    ridge = sparse.identity(len(columns), format="csr")
    weights = np.ones(len(rows))
    for step in range(16):
        weighted = matrix.T.multiply(weights)
        moves = spsolve(weighted @ matrix + ridge, weighted @ np.array(misses))
        left = np.abs(matrix @ moves - misses)
        weights = 1 / np.maximum(left, 1) if step < 8 else 1 / (1 + (left / 2) ** 2)
    return {key: float(moves[column]) * leeways[key] for key, column in columns.items()}


def _changed(group: Group, change: dict[str, float], typical: PerCount) -> Group:
    scale = change.pop(_ALL_TEXT, 0)
    rates: Counter[str] = Counter()
    for part in (group.rates, change, {name: scale * typical.get(name, 0) for name in TEXT_COUNTS}):
        rates.update(part)
    rounded = {name: round(rates[name], 3 if _is_text(name) else 2) for name in sorted(rates)}
    return msgspec.structs.replace(group, rates={name: r for name, r in rounded.items() if r})
