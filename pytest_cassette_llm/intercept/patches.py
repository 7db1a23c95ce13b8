"""This module replaces attributes of other libraries for a while, and puts them back."""

import functools
from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    """A set of replaced attributes. Patching the same attribute twice has the effect of once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any], *given: Any) -> None:
        """Send each call of `owner.name` to `wrapper(*given, original, *args, **kwargs)`."""
        original = getattr(owner, name)
        self.replace(owner, name, _wrapped(original, wrapper, given))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Set `owner.name` to `value`."""
        if (owner, name) not in self._made:
            self._made[owner, name] = vars(owner).get(name, _INHERITED), value
            setattr(owner, name, value)

    def undo(self) -> None:
        """Put back each attribute that is still ours.

        Another tool may have patched over ours, or kept a reference to it. So every wrapper must
        be harmless when it is called with no cassette on.
        """
        while self._made:
            (owner, name), (before, ours) = self._made.popitem()
            if vars(owner).get(name) is not ours:
                continue
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)


# The same patches are made for every test, so the wrappers are built once.
@functools.lru_cache(maxsize=32)
def _wrapped(original: Any, wrapper: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(*given, original, *args, **kwargs)

    return patched
