"""What each prefix of an app's history costs, given the app's usage records.

The total comes from the engine in `_engine`, as the drift gate's does. This module adds what
only the token API needs: it puts odd records in order, and shares each count out among the
messages that it covers, so that a cut can be priced. These words have one meaning here:

- A prefix is the first messages of the history, and its length is how many those are.
- The fixed cost is what every request pays before its messages: system prompt, tools and framing.
- A size is what the rates alone predict. A record is what the provider counted for one prefix.
- A carried record was worked out when the history was compacted or pruned. No provider counted it.
- A total is the tokens of the fixed cost and one prefix, as a part of the whole history.
- Dropped thinking is reasoning that a record counted, but that the model is no longer shown
  because the user has spoken since. So a total can be lower than the record of the same prefix.
- The correction is the ratio of counted tokens to sizes, by which newer messages are scaled.
"""

import enum
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from pytest_cassette_llm.tokens import _engine as engine
from pytest_cassette_llm.tokens._engine import Correction
from pytest_cassette_llm.tokens._outline import Outline
from pytest_cassette_llm.tokens._rates import ModelRates


class EstimateSource(enum.Enum):
    """What an estimate rests on, from best to worst.

    - `MEASURED`: a record at exactly that length.
    - `INTERPOLATED`: a later record, shared out among the messages by their sizes.
    - `EXTRAPOLATED`: the last record, plus the new messages at the rate that the records show.
    - `NO_DATA`: the rates alone.

    An app can keep a wider margin when it has less to go on:

        >>> estimate = total_tokens([{"role": "user", "content": "Hello"}], [])
        >>> margin = 1.25 if estimate.source is EstimateSource.NO_DATA else 1.05
    """

    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    EXTRAPOLATED = "extrapolated"
    NO_DATA = "no_data"


class TokenEstimate(NamedTuple):
    """A number of tokens, and what that number rests on.

    It unpacks as a pair:

        >>> tokens, source = total_tokens([{"role": "user", "content": "Hi"}], [UsageRecord(1, 8)])
        >>> tokens, source.name
        (8, 'MEASURED')
    """

    tokens: int
    source: EstimateSource


class SplitPoint(NamedTuple):
    """The index of the first message to keep, and what that choice rests on.

    It is what `split_for_retained` returns:

        >>> history = [{"role": "user", "content": "Hello"}]
        >>> split = split_for_retained(history, [], retained=100)
        >>> to_summarise, to_keep = history[: split.index], history[split.index :]
    """

    index: int  # type: ignore[assignment]
    source: EstimateSource


class UsageRecord(NamedTuple):
    """The provider counted `input_tokens` when it was sent the first `history_len` messages.

    The count is that of the whole request, with its tools and system prompt. Include the cached
    tokens, which Anthropic reports apart. Make the record before you append the reply:

        >>> history = [{"role": "user", "content": "Hello"}]
        >>> UsageRecord(len(history), input_tokens=8)
        UsageRecord(history_len=1, input_tokens=8)
    """

    history_len: int
    input_tokens: int


class CarriedRecord(UsageRecord):
    """A record worked out from those of a history that has since been compacted or pruned."""

    correction = Correction()
    """What the original records had shown."""


def carried(length: int, tokens: int, correction: Correction) -> CarriedRecord:
    """Return a carried record. It still compares and unpacks as a pair."""
    record = CarriedRecord(length, tokens)
    record.correction = correction
    return record


def checked(record: Iterable[int]) -> UsageRecord:
    """Return a pair as a `UsageRecord`, or raise `ValueError` if it does not hold two counts."""
    if not isinstance(record, UsageRecord):
        record = UsageRecord(*record)
    length, tokens = record
    if type(length) is not int or type(tokens) is not int or length < 0 or tokens < 0:
        raise ValueError(f"A usage record holds two whole numbers, 0 or more, not {record}")
    return record


def worst(*sources: EstimateSource) -> EstimateSource:
    """Return the least reliable of the sources."""
    return max(sources, key=list(EstimateSource).index)


class Size(NamedTuple):
    """The size of one message, or of the fixed cost, by the rates alone."""

    tokens: float
    is_unsized: bool = False
    """More than `tokens` will be billed, as for an image."""


class Ledger:
    """The running totals of a history, as it would be billed if it were sent whole."""

    def __init__(
        self, outlines: Sequence[Outline], records: Iterable[UsageRecord], rates: ModelRates
    ) -> None:
        """Work out the totals. `outlines[n]` is the prompt that sends the first `n` messages."""
        records = [checked(record) for record in records]
        self._rates = rates
        self._outlines = outlines
        self._whole = outlines[-1]
        self.sizes = _message_sizes(outlines)
        self.records = _usable_records(records, outlines)
        self._lengths = [record.history_len for record in self.records]

        counts = self._counts()
        if counts:
            self.correction = counts[-1].correction
            totals = self._totals_from_counts(counts)
        else:
            self.correction = engine.Correction()
            total = engine.total(engine.parts_without_count(self._whole, rates))
            totals = _share_by_size(0, total, [Size(self._whole.fixed.size), *self.sizes])
        most = self._count_of_longer_history(records)
        self._totals = [min(total, most) for total in totals]

    def tokens(self, length: int) -> int:
        """Return the tokens of the fixed cost and the first `length` messages."""
        return round(self._totals[length])

    def cost(self, index: int) -> float:
        """Return the share of the total that falls on one message."""
        return self._totals[index + 1] - self._totals[index]

    def source(self, length: int) -> EstimateSource:
        """Return what `tokens(length)` rests on."""
        if not self.records:
            return EstimateSource.NO_DATA
        # The position of the shortest record that includes all of those messages.
        covering = bisect_left(self._lengths, length)
        if covering == len(self.records) or isinstance(self.records[covering], CarriedRecord):
            return EstimateSource.EXTRAPOLATED
        if self._lengths[covering] == length and not self.has_dropped_thinking(length):
            return EstimateSource.MEASURED
        return EstimateSource.INTERPOLATED

    def has_dropped_thinking(self, length: int) -> bool:
        """Return whether the first `length` messages, sent alone, bill thinking dropped since."""
        return bool(engine.dropped_thinking(self._outlines[length], self._whole))

    def _counts(self) -> list[engine.Count]:
        """Give the records to the engine in order, as a replay gives it a cassette's calls."""
        counts: list[engine.Count] = []
        for record in self.records:
            outline, tokens = self._outlines[record.history_len], record.input_tokens
            if isinstance(record, CarriedRecord):
                counts.append(engine.Count(outline, tokens, record.correction, reported=False))
            elif counts:
                counts.append(engine.next_count(counts[-1], outline, self._rates, tokens))
            else:
                counts.append(engine.first_count(outline, tokens))
        return counts

    def _totals_from_counts(self, counts: list[engine.Count]) -> list[float]:
        """Return the total of every prefix, by sharing the rise between two counts by size."""
        total = engine.total(engine.parts_since(counts[-1], self._whole, self._rates))
        at_records = [engine.tokens_still_sent(count, self._whole) for count in counts]
        # Dropped thinking is an estimate. Its error must not give a message a negative cost.
        next_total = total
        for position in reversed(range(len(at_records))):
            next_total = at_records[position] = min(at_records[position], next_total)

        totals = _share_with_media(0, at_records[0], self._first_sizes(at_records))
        for (start, before), (end, after) in pairwise(zip(self._lengths, at_records, strict=True)):
            totals += _share_with_media(before, after, self.sizes[start:end])
        return totals + _share_by_size(at_records[-1], total, self.sizes[self._lengths[-1] :])

    def _first_sizes(self, at_records: list[int]) -> list[Size]:
        """Return the sizes among which the first count is shared: the fixed cost, then messages."""
        fixed = Size(self._whole.fixed.size, bool(self._whole.fixed.unsized))
        messages = self.sizes[: self._lengths[0]]
        ratio = self._tokens_per_size(at_records)
        if ratio is not None and not any(size.is_unsized for size in [fixed, *messages]):
            # Later records show what messages cost. A first count far above that includes tools
            # or a system prompt that the caller left out, and no cut would save those.
            sized = sum(size.tokens for size in messages)
            if at_records[0] > engine.UNEXPLAINED * ratio * (sized + fixed.tokens):
                fixed = Size(at_records[0] - ratio * sized)
        return [fixed, *messages]

    def _tokens_per_size(self, at_records: list[int]) -> float | None:
        """Return the tokens for each unit of size after the first record, if any are known."""
        counted = sized = 0.0
        for (start, before), (end, after) in pairwise(zip(self.records, at_records, strict=True)):
            sizes = self.sizes[start.history_len : end.history_len]
            # The rise between a carried record and a reported one includes the former's error.
            if type(start) is type(end) and not any(size.is_unsized for size in sizes):
                counted += after - before
                sized += sum(size.tokens for size in sizes)
        if not sized:
            return None
        return max(counted / sized, 1)

    def _count_of_longer_history(self, records: list[UsageRecord]) -> float:
        """Return the lowest count of a longer history, since that included all of this one."""
        # A count below that of our own last record must be of some other history.
        least = self.records[-1].input_tokens if self.records else 0
        longer = [tokens for length, tokens in records if length > len(self.sizes)]
        return min((tokens for tokens in longer if tokens >= least), default=math.inf)


def _message_sizes(outlines: Sequence[Outline]) -> list[Size]:
    """Return the size of each message as a part of the whole history."""
    sizes = [
        Size(item.old_size if is_old else item.size, bool(item.tally.unsized))
        for item, is_old in outlines[-1].messages.with_ages()
    ]
    # The rest are the system prompt, which is in the fixed cost, or precede a server's summary.
    without_size = len(outlines) - 1 - len(sizes)
    return [Size(0)] * without_size + sizes


def _usable_records(records: list[UsageRecord], outlines: Sequence[Outline]) -> list[UsageRecord]:
    """Return the records that describe a prefix of the history, in order of length."""
    newest = {record.history_len: record for record in records}
    kept: list[UsageRecord] = []
    for length in sorted(newest, reverse=True):
        if length >= len(outlines):
            continue
        record, outline = newest[length], outlines[length]
        if outline.messages.summary is not outlines[-1].messages.summary:
            # A server's summary has replaced the messages that this record counted.
            continue
        if kept and record.input_tokens > kept[-1].input_tokens:
            # A longer history costs less only when the model has dropped thinking.
            longer = outlines[kept[-1].history_len]
            if not engine.dropped_thinking(outline, longer):
                continue
        kept.append(record)
    return kept[::-1]


def _share_with_media(start: int, end: int, sizes: Sequence[Size]) -> list[float]:
    """Return running totals from `start` to `end`. What sizes don't explain goes to any media."""
    excess = end - start - sum(size.tokens for size in sizes)
    with_media = sum(1 for size in sizes if size.is_unsized)
    if with_media and excess > 0:
        share = excess / with_media
        sizes = [Size(size.tokens + share) if size.is_unsized else size for size in sizes]
    return _share_by_size(start, end, sizes)


def _share_by_size(start: int, end: int, sizes: Sequence[Size]) -> list[float]:
    """Return running totals from `start` to `end`, one after each of `sizes`."""
    running = list(accumulate(size.tokens for size in sizes))
    if not any(running):
        return [end] * len(sizes)
    return [start + (end - start) * (so_far / running[-1]) for so_far in running]
