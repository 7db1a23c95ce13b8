"""Compare messages as a provider's prompt cache does, to which cache breakpoints are no content.

These functions take a message or a tool in the provider's own shape, since a cache compares all of
it, including the fields that the typed model has no name for.
"""

from typing import Any

from pytest_cassette_llm.wire.json_values import Object, at

_MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


def without_cache_marks(value: Any) -> Any:
    """Return a copy of `value` without the breakpoints, which apps move forward on each turn."""
    if isinstance(value, list):
        return [without_cache_marks(item) for item in value if at(item, "cachePoint") is None]
    if not isinstance(value, dict):
        return value
    plain = {name: without_cache_marks(item) for name, item in value.items() if name not in _MARKS}
    # A bare string can't carry a breakpoint, so apps wrap it in a text block while it has one.
    match plain.get("content"):
        case [{"type": "text" | "input_text", "text": str(text), **rest}] if not rest:
            plain["content"] = text
    return plain


def only_adds_blocks(new: Object, old: Object) -> bool:
    """Return whether the message `new` is the message `old`, with or without further blocks."""
    for field in "content", "parts":
        old_blocks = _as_blocks(old.get(field))
        start = _as_blocks(new.get(field))[: len(old_blocks)]
        if old_blocks and {**new, field: start} == {**old, field: old_blocks}:
            return True
    return False


def _as_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []
