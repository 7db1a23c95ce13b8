"""Tell an app how large its history is, where to cut it and what a cut saves.

The names in `__all__` are public, and every module in this package is private:

    _features/     what a message, a tool and a request's settings hold, as counts and as text
    _rates.py      what each counted thing costs, for each model
    _outline.py    a prompt as a fixed cost and a chain of sized messages
    _history.py    the engine, which estimates a prompt from an earlier count
    _api/          the public names
    _estimators/   the drift gate's estimators, and the entry point for the other layers
    _calibration/  the fitting of rates to recorded calls
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_cassette_llm.tokens._api import (
        Conversation,
        apply_prune,
        prunable_indices,
        savings_for_drop,
        savings_for_prune,
        split_for_retained,
        total_tokens,
    )
    from pytest_cassette_llm.tokens._ledger import (
        EstimateSource,
        SplitPoint,
        TokenEstimate,
        UsageRecord,
    )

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

# Every replay imports this package for its estimator and needs none of the public names, so they
# are imported on first use.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}._api")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
