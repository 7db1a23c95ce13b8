"""The structure of a history: its system prompt, turns and tool results. No token logic."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_cassette_llm.wire.json_values import Object, objects

Message = Mapping[str, Any]

_WRAPPED_RESULTS = {
    "functionResponse": "response",
    "function_response": "response",
    "toolResult": "content",
}


def is_system(message: Message) -> bool:
    return message.get("role") in ("system", "developer")


def system_length(history: Sequence[Message]) -> int:
    """How many messages at the start are the system prompt."""
    for index, message in enumerate(history):
        if not is_system(message):
            return index
    return len(history)


def opens_turn(message: Message) -> bool:
    """Whether this is the user speaking, and not a tool's result in a user message."""
    role = message.get("role", "user" if "parts" in message else None)
    return role == "user" and (isinstance(message.get("content"), str) or _emptied(message) is None)


def can_open_tail(history: Sequence[Message], index: int) -> bool:
    """Whether a cut before `index` leaves every tool result with its call."""
    if index == len(history):
        return True
    # The Responses API spreads one reply over items: reasoning, then each parallel call.
    inside_reply = index > 0 and _kind(history[index - 1]).endswith(("_call", "reasoning"))
    if inside_reply and not opens_turn(history[index]):
        return False
    return _emptied(history[index]) is None


def prunable_indices(history: Sequence[Message], protected_turns: int) -> list[int]:
    """The tool results that still have content, before the last `protected_turns` user turns."""
    if protected_turns < 0:
        raise ValueError(f"protected_turns must be 0 or more, not {protected_turns}")
    starts = [index for index, message in enumerate(history) if opens_turn(message)]
    if protected_turns > len(starts):
        return []
    end = starts[-protected_turns] if protected_turns else len(history)
    return [index for index in range(end) if _emptied(history[index]) not in (None, history[index])]


def apply_prune(history: Sequence[Message], indices: Iterable[int]) -> list[Object]:
    """A new history in which the tool results at `indices` are empty. Other indices do nothing."""
    chosen = set(indices)
    return [
        (index in chosen and _emptied(message)) or dict(message)
        for index, message in enumerate(history)
    ]


def _kind(message: Message) -> str:
    return str(message.get("type"))


def _emptied(message: Message) -> Object | None:
    """The message without the content of its tool results; `None` if it holds no result."""
    if message.get("role") in ("tool", "function") and "parts" not in message:
        return _without(message, "content")
    if _kind(message).endswith("_output"):
        return _without(message, "output") if "computer" not in _kind(message) else dict(message)
    field = "parts" if "parts" in message else "content"
    if not any(map(_emptied_block, objects(message.get(field)))):
        return None
    return {**message, field: [_emptied_block(block) or block for block in message[field]]}


def _emptied_block(block: Any) -> Object | None:
    if not isinstance(block, dict):
        return None
    if block.get("type") == "tool_result":
        return _without(block, "content")
    for wrapper, field in _WRAPPED_RESULTS.items():
        if isinstance(result := block.get(wrapper), dict):
            empty: Any = {} if field == "response" else []
            return {**block, wrapper: _without(_without(result, "parts", []), field, empty)}
    return None


def _without(holder: Message, field: str, empty: Any = "") -> Object:
    return {**holder, field: empty} if holder.get(field) else dict(holder)
