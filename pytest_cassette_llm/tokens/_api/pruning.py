"""Find and empty the old tool results of an app's history. Nothing here counts tokens."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_cassette_llm.tokens._api.app_input import (
    AppMessage,
    is_model,
    plain_data,
    read_history,
)
from pytest_cassette_llm.tokens._api.from_langchain import is_langchain
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.message_reader import without_results
from pytest_cassette_llm.wire.messages import Message


def prunable_indices(history: Sequence[AppMessage], protected_turns: int) -> list[int]:
    """Return the indices of tool results with content before the last `protected_turns` turns."""
    if protected_turns < 0:
        raise ValueError(f"protected_turns must be 0 or more, not {protected_turns}")
    messages = read_history(history)
    turn_starts = [index for index, message in enumerate(messages) if message.opens_turn]
    if protected_turns > len(turn_starts):
        return []
    end = turn_starts[-protected_turns] if protected_turns else len(messages)
    return [index for index in range(end) if emptied(messages[index]) is not None]


def apply_prune(history: Sequence[AppMessage], indices: Iterable[int]) -> list[Any]:
    """Return a new history in which the tool results at `indices` are empty.

    Other indices do nothing. An object stays an object of its own class.
    """
    chosen = set(indices)
    pruned = []
    for index, (given, message) in enumerate(zip(history, read_history(history), strict=True)):
        after = emptied(message) if index in chosen else None
        if after is None:
            pruned.append(dict(given) if isinstance(given, Mapping) else given)
            continue
        before = plain_data(given)
        if is_langchain(before):
            # It was read in another shape, which has only its content in common with this one.
            after = {**before, "content": after["content"]}
        pruned.append(_with_changes(given, before, after))
    return pruned


def emptied(message: Message) -> Object | None:
    """Return the message's source with its tool results emptied, or `None` if that is no change."""
    if not message.holds_results:
        return None
    after = without_results(message.source)
    return None if after == message.source else after


def _with_changes(given: Any, before: Any, after: Any) -> Any:
    """Return a copy of `given`, whose plain data is `before`, changed so that it is `after`."""
    if before == after:
        return given
    if isinstance(after, list) and len(after) == len(before):
        return [_with_changes(*each) for each in zip(given, before, after, strict=True)]
    if not (isinstance(before, dict) and isinstance(after, dict) and after):
        # This is the content that was emptied.
        return after
    fields = dict(given)
    changes = {
        name: _with_changes(fields[name], before[name], after[name])
        for name in after
        if before[name] != after[name]
    }
    if is_model(given):
        return given.model_copy(update=changes)
    return fields | changes
