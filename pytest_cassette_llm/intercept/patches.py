"""Attributes that are replaced for a while."""

import functools
from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any], *given: Any) -> None:
        """Calls of `owner.name` go to `wrapper(*given, original, *args)`. Twice is as once."""
        original = getattr(owner, name)
        self.replace(owner, name, _wrapped(original, wrapper, given))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        if (owner, name) not in self._made:
            self._made[owner, name] = vars(owner).get(name, _INHERITED), value
            setattr(owner, name, value)

    def undo(self) -> None:
        """Another tool may have patched over ours, or kept it. So a wrapper must be harmless when
        it is called with no cassette on."""
        while self._made:
            (owner, name), (before, ours) = self._made.popitem()
            if vars(owner).get(name) is not ours:
                continue
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)


@functools.lru_cache(maxsize=32)
def _wrapped(original: Any, wrapper: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(*given, original, *args, **kwargs)

    return patched
