"""What each prefix of a history costs, given its messages' sizes and the provider's counts."""

import enum
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from pytest_cassette_llm.tokens._correction import UNEXPLAINED, Correction


class EstimateSource(enum.Enum):
    """What an estimate rests on, from best to worst."""

    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    EXTRAPOLATED = "extrapolated"
    NO_DATA = "no_data"


class TokenEstimate(NamedTuple):
    tokens: int
    source: EstimateSource


class UsageRecord(NamedTuple):
    """The provider counted `input_tokens` when sent the first `history_len` messages."""

    history_len: int
    input_tokens: int


class CarriedRecord(UsageRecord):
    """Worked out from the records of a history that has since been compacted or pruned."""

    correction = Correction()
    """What those records had taught."""


def carried(length: int, tokens: int, correction: Correction) -> CarriedRecord:
    record = CarriedRecord(length, tokens)
    record.correction = correction
    return record


def worst(*sources: EstimateSource) -> EstimateSource:
    return max(sources, key=list(EstimateSource).index)


class Size(NamedTuple):
    tokens: float
    hidden: bool = False
    """Whether more than `tokens` will be billed."""


def checked(record: Iterable[int]) -> UsageRecord:
    record = record if isinstance(record, UsageRecord) else UsageRecord(*record)
    if not all(type(value) is int and value >= 0 for value in record):
        raise ValueError(f"A usage record holds two whole numbers, 0 or more, not {record}")
    return record


def _rising(records: Iterable[UsageRecord]) -> list[UsageRecord]:
    """By length. The newest of a length wins, and a count above a longer history's is dropped."""
    kept: list[UsageRecord] = []
    for record in sorted({each.history_len: each for each in records}.values(), reverse=True):
        if not kept or record.input_tokens <= kept[-1].input_tokens:
            kept.append(record)
    return kept[::-1]


class Ledger:
    def __init__(self, fixed: Size, sizes: Sequence[Size], records: Iterable[UsageRecord]) -> None:
        records = list(map(checked, records))
        self.sizes = sizes
        self.records = _rising(each for each in records if each.history_len <= len(sizes))
        self._lengths = [record.history_len for record in self.records]
        self.correction = Correction()
        self._totals = self._share_out(fixed) if self.records else [fixed.tokens]
        # A record past the end can't be placed, but what it counted includes all of this history.
        last = self._totals[-1] if self.records else 0
        later = (count for length, count in records if length > len(sizes) and count >= last)
        ceiling = min(later, default=float("inf"))
        new = (size.tokens * self.correction.factor for size in sizes[len(self._totals) - 1 :])
        self._totals[-1:] = [
            min(total, ceiling) for total in accumulate(new, initial=self._totals[-1])
        ]

    def tokens(self, length: int) -> int:
        """For the fixed cost and the first `length` messages."""
        return round(self._totals[length])

    def cost(self, index: int) -> float:
        return self._totals[index + 1] - self._totals[index]

    def source(self, length: int) -> EstimateSource:
        if not self.records:
            return EstimateSource.NO_DATA
        after = bisect_left(self._lengths, length)
        if after == len(self.records) or isinstance(self.records[after], CarriedRecord):
            return EstimateSource.EXTRAPOLATED
        if self._lengths[after] == length:
            return EstimateSource.MEASURED
        return EstimateSource.INTERPOLATED

    def _share_out(self, fixed: Size) -> list[float]:
        """The totals up to the last record. Learns the correction on the way."""
        later: list[float] = []
        counted = sized = 0.0
        length, tokens = opening = self.records[0]
        fixed_and_first = [fixed, *self.sizes[:length]]
        first = sum(size.tokens for size in self.sizes[:length])
        visible = not any(size.hidden for size in fixed_and_first)
        if isinstance(opening, CarriedRecord):
            self.correction = opening.correction
        elif visible:
            self.correction = self.correction.after_first(tokens, first, fixed.tokens)

        for start, end in pairwise(self.records):
            sizes = self.sizes[start.history_len : end.history_len]
            later += _spread(start.input_tokens, end.input_tokens, sizes)
            gain, size = end.input_tokens - start.input_tokens, sum(each.tokens for each in sizes)
            if type(start) is type(end) and not any(each.hidden for each in sizes):
                counted, sized = counted + gain, sized + size
                self.correction = self.correction.after(gain, size)
            if isinstance(end, CarriedRecord):
                self.correction = end.correction

        # Later records show what messages cost. A first count far above that holds a fixed cost.
        rate = max(counted / sized, 1) if sized else float("inf")
        if visible and tokens > UNEXPLAINED * rate * (first + fixed.tokens):
            fixed_and_first[0] = Size(tokens - rate * first)
        return [*_spread(0, tokens, fixed_and_first), *later]


def _spread(start: int, end: int, sizes: Sequence[Size]) -> list[float]:
    """Running totals from `start` to `end`. What sizes don't explain goes to media, if any."""
    excess = end - start - sum(size.tokens for size in sizes)
    hiding = sum(1 for size in sizes if size.hidden)
    extra = excess / hiding if hiding and excess > 0 else 0
    running = list(accumulate(size.tokens + (extra if size.hidden else 0) for size in sizes))
    if not running[-1]:
        return [end] * len(sizes)
    return [start + (end - start) * (so_far / running[-1]) for so_far in running]
