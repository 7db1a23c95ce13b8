"""Token accounting from usage history: pure functions over plain data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

# Every replay imports this package for its estimator, and needs none of these.
_HOMES = {"Conversation": "_conversation", "prunable_indices": "_turns"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = importlib.import_module(f"{__name__}.{_HOMES.get(name, '_accounting')}")
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return __all__
