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
    from pytest_cassette_llm.tokens._api.conversation import Conversation
    from pytest_cassette_llm.tokens._api.functions import (
        savings_for_drop,
        savings_for_prune,
        split_for_retained,
        total_tokens,
    )
    from pytest_cassette_llm.tokens._api.pruning import apply_prune, prunable_indices
    from pytest_cassette_llm.tokens._api.values import (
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
_MODULE_OF = {
    "Conversation": "conversation",
    "EstimateSource": "values",
    "SplitPoint": "values",
    "TokenEstimate": "values",
    "UsageRecord": "values",
    "apply_prune": "pruning",
    "prunable_indices": "pruning",
    "savings_for_drop": "functions",
    "savings_for_prune": "functions",
    "split_for_retained": "functions",
    "total_tokens": "functions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}._api.{_MODULE_OF[name]}")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
