"""Token accounting from usage history: pure functions over plain data."""

from pytest_cassette_llm.tokens._accounting import (
    SplitPoint,
    savings_for_drop,
    savings_for_prune,
    split_for_retained,
    total_tokens,
)
from pytest_cassette_llm.tokens._conversation import Conversation
from pytest_cassette_llm.tokens._ledger import EstimateSource, TokenEstimate, UsageRecord
from pytest_cassette_llm.tokens._turns import apply_prune, prunable_indices

__all__ = [
    "Conversation",
    "EstimateSource",
    "SplitPoint",
    "TokenEstimate",
    "UsageRecord",
    "apply_prune",
    "prunable_indices",
    "savings_for_drop",
    "savings_for_prune",
    "split_for_retained",
    "total_tokens",
]
