"""Tell an app how large its history is, where to cut it and what a cut saves.

    >>> history = [{"role": "user", "content": "What is the capital of France?"}]
    >>> total_tokens(history, [UsageRecord(history_len=1, input_tokens=14)]).tokens
    14

The names in `__all__` are public. Every module here is private, and they build on each other in
this order:

    _text                      the tokens of a text, without a tokenizer
    _tally                     the features of one message, tool or request, as counts and text
    _media, _tools, _messages  the counting of those features
    _rates, _rates_file        the tokens that each feature costs, for each model
    _outline                   a prompt as a fixed cost and a chain of sized messages
    _engine                    the estimate of a prompt from an earlier count

The drift gate enters by `_estimators`, which chooses `_usage_history` or one of
`_other_estimators`. The public names are in `_api`, which reads its arguments with `_app_input`
and prices a cut with `_ledger`. `_calibration` fits rates to recorded calls.
"""

import importlib
from typing import TYPE_CHECKING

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

# A replay imports this package for its estimator and needs none of the public names, so they are
# imported on first use.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}._api"), name)

    def __dir__() -> list[str]:
        return __all__
