"""Find the system prompt among messages in a provider's shape, for `checks/prefix.py`."""

from collections.abc import Sequence

from pytest_cassette_llm.wire.json_values import Object


def system_length(history: Sequence[Object]) -> int:
    """Return how many messages at the start of `history` are the system prompt."""
    for index, message in enumerate(history):
        if message.get("role") not in ("system", "developer"):
            return index
    return len(history)
