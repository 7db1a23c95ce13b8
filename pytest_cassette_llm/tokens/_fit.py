"""Fitting rates to recorded calls: a robust regression that stays near the rates it starts from."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from scipy import sparse  # type: ignore[import-untyped,unused-ignore]
from scipy.sparse.linalg import spsolve  # type: ignore[import-untyped,unused-ignore]

from pytest_cassette_llm.tokens._rates import ALL_TEXT, Group, Rates
from pytest_cassette_llm.tokens._samples import Sample
from pytest_cassette_llm.tokens._text import TEXT_COUNTS

_Unknown = tuple[str, str]
"""The name of a group, and of one of its rates."""

_FEWEST_CALLS = 2
"""A group's rate is fitted only if this many of its calls have something to count."""

_LEEWAY = {
    ALL_TEXT: 0.03,
    **dict.fromkeys(TEXT_COUNTS, 0.025),
    "message": 0.15,  # it is documented, or in a public template
    "system message": 0.3,
    "digit": 0.005,
    "letter": 0.005,
    "base64 byte": 0.03,
    **dict.fromkeys(("token id", "tagged thinking text", "old tagged thinking text"), 0),
    **dict.fromkeys(("tools", "format", "deferred tools", "added tools"), 30),
    **dict.fromkeys(("request", "forced tool", "adaptive thinking"), 10),
    **dict.fromkeys(("no system", "tools with system", "thinking on"), 4),
    **dict.fromkeys(("tool", "tool call", "tool result", "parallel calls", "loaded tool"), 4),
    **dict.fromkeys(("lax format", "tool with parameters", "unbilled signature"), 4),
}


def leeway(name: str) -> float:
    """How far a family's rate is expected to lie from its prior: a standard deviation."""
    return _LEEWAY.get(name, 0.15 if name.endswith(" text") else 1.5)


def own_leeway(name: str) -> float:
    """A user's model may be much further off, and may take digits one by one or in threes."""
    return {"digit": 0.3, "message": 4, "system message": 4}.get(name, 3 * leeway(name))


def fit(
    samples: Sequence[Sample],
    fixed: list[Group],
    free: list[Group],
    leeway_of: Callable[[str], float] = leeway,
) -> list[Group]:
    """`free`, with the rates that best explain `samples` when added to those of `fixed`."""
    start, names = Rates(fixed + free), {group.name for group in free}
    rows: list[dict[_Unknown, float]] = []
    misses = []
    for sample in samples:
        rates = start.of(sample.prompt.model, sample.prompt.protocol)
        counts, tokens = sample.gain(rates.per)
        costs = {name: count * rates.per.get(name, 0) for name, count in counts.items()}
        scale = rates.per[ALL_TEXT]
        counts |= {name: counts[name] * scale for name in TEXT_COUNTS.intersection(counts)}
        counts[ALL_TEXT] = sum(cost for name, cost in costs.items() if _is_text(name)) / scale
        expected = sum(costs.values())
        noise = math.hypot(2, 0.03 * max(tokens, expected))
        misses.append((tokens - expected) / noise)
        groups = [name for name in rates.groups if name in names]
        rows.append({(g, name): n / noise for g in groups for name, n in counts.items() if n})

    support = Counter(key for row in rows for key in row)
    leeways = {key: leeway_of(key[1]) for key in support if support[key] >= _FEWEST_CALLS}
    # A change that moves no estimate by more than the noise is left out, and the rest refitted.
    effects: Counter[_Unknown] = Counter()
    changes = _solve(rows, misses, leeways)
    for row in rows:
        effects.update({key: (n * changes.get(key, 0)) ** 2 for key, n in row.items()})
    changes = _solve(rows, misses, {key: n for key, n in leeways.items() if effects[key] > 0.5})
    return [_changed(group, changes) for group in free]


def _is_text(name: str) -> bool:
    return name in TEXT_COUNTS or name.endswith(" text")


def _solve(
    rows: list[dict[_Unknown, float]], misses: list[float], leeways: dict[_Unknown, float]
) -> dict[_Unknown, float]:
    """Reweighted ridge regression: Huber's loss finds the bulk, then Cauchy's ignores the rest.

    The pull on a fixed cost is Huber's too, so that it can go far, as for a hidden system prompt.
    """
    if not leeways:
        return {}
    columns = {key: column for column, key in enumerate(leeways)}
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
        weights = 1 / np.maximum(left, 1) if step < 16 else 1 / (1 + (left / 2) ** 2)
        pulls = 1 / np.maximum(np.abs(moves) / 2 * may_go_far, 1)
    return {key: float(moves[column]) * leeways[key] for key, column in columns.items()}


def _changed(group: Group, changes: dict[_Unknown, float]) -> Group:
    rates = Counter(group.rates)
    rates.update({name: change for (of, name), change in changes.items() if of == group.name})
    rounded = {name: round(rates[name], 3 if _is_text(name) else 2) for name in sorted(rates)}
    return msgspec.structs.replace(group, rates={name: r for name, r in rounded.items() if r})
