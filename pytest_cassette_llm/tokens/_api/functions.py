"""The public functions that size a history. Each asks one question of a `SizedHistory`."""

from collections.abc import Iterable, Sequence

from pytest_cassette_llm.tokens._api.app_input import AppMessage, System, Tools
from pytest_cassette_llm.tokens._api.sized_history import SizedHistory
from pytest_cassette_llm.tokens._api.values import SplitPoint, TokenEstimate, UsageRecord


def total_tokens(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return the input tokens of a request that sends all of `history`."""
    return SizedHistory(history, records, model, tools, system).total()


def split_for_retained(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    retained: int,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> SplitPoint:
    """Return the smallest index whose tail fits in `retained` tokens and orphans no tool result."""
    return SizedHistory(history, records, model, tools, system).split(retained)


def savings_for_drop(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    range: range,
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return what removing those messages saves, which is 0 for an empty or out-of-bounds range."""
    return SizedHistory(history, records, model, tools, system).drop_savings(range)


def savings_for_prune(
    history: Sequence[AppMessage],
    records: Iterable[UsageRecord],
    indices: Iterable[int],
    *,
    model: str | None = None,
    tools: Tools = None,
    system: System = None,
) -> TokenEstimate:
    """Return what `apply_prune` saves. The emptied messages stay, and still cost."""
    sized = SizedHistory(history, records, model, tools, system)
    return sized.total_savings(sized.prune_savings(indices))
