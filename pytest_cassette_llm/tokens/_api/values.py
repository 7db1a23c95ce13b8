"""The small values that the token API takes and returns."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from pytest_cassette_llm.tokens._history import Correction


class EstimateSource(enum.Enum):
    """What an estimate rests on. The members are in order from best to worst."""

    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    EXTRAPOLATED = "extrapolated"
    NO_DATA = "no_data"


class TokenEstimate(NamedTuple):
    """A number of tokens, and what that number rests on."""

    tokens: int
    source: EstimateSource


class SplitPoint(NamedTuple):
    """The index of the first message to keep, and what that choice rests on."""

    index: int  # type: ignore[assignment]
    source: EstimateSource


class UsageRecord(NamedTuple):
    """The provider counted `input_tokens` when sent the first `history_len` messages."""

    history_len: int
    input_tokens: int


class CarriedRecord(UsageRecord):
    """A record worked out from those of a history that has since been compacted or pruned."""

    correction = Correction()
    """This is what the original records had taught."""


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
