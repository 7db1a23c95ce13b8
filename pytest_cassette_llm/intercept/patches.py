"""This module replaces attributes of other libraries for a while, and puts them back.

This module checks that a library still has the private names that its adapter relies on.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from pytest_cassette_llm._errors import CassetteError

_INHERITED = object()
_OURS = "_llm_cassette_wrapper"


class Patches:
    """A set of replaced attributes. Patching the same attribute twice has the effect of once."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, str], tuple[Any, Any, Any]] = {}

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any], *given: Any) -> None:
        """Send each call of `owner.name` to `wrapper(*given, original, *args, **kwargs)`.

        Tracing tools wrap the same methods with wrapt. We stand for the network, so our wrapper
        goes beneath theirs, and they see a replayed call as they see a live one.
        """
        original = vars(owner).get(name) or getattr(owner, name)
        while _is_from_wrapt(original):
            owner, name, original = original, "__wrapped__", original.__wrapped__
        if getattr(original, _OURS, None) != (wrapper, original):
            self._set(owner, name, _wrapped(original, wrapper, given), original)

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Set `owner.name` to `value`."""
        self._set(owner, name, value, vars(owner).get(name))

    def _set(self, owner: Any, name: str, value: Any, original: Any) -> None:
        # A wrapt proxy is equal to what it wraps, so owners are told apart by identity.
        if (id(owner), name) not in self._made:
            is_own = _is_from_wrapt(owner) or name in vars(owner)
            self._made[id(owner), name] = owner, original if is_own else _INHERITED, value
            setattr(owner, name, value)

    def forget_the_replaced(self) -> None:
        """Forget each patch that another tool has replaced, so that it can be made again."""
        for key, (owner, _, ours) in list(self._made.items()):
            if _value_of(owner, key[1]) is not ours:
                del self._made[key]

    def undo(self) -> None:
        """Put back each attribute that is still ours.

        Another tool may have patched over ours, or kept a reference to it. So every wrapper must
        be harmless when it is called with no cassette on.
        """
        while self._made:
            (_, name), (owner, before, ours) = self._made.popitem()
            if _value_of(owner, name) is not ours:
                continue
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)


def _value_of(owner: Any, name: str) -> Any:
    return owner.__wrapped__ if _is_from_wrapt(owner) else vars(owner).get(name)


def _is_from_wrapt(value: Any) -> bool:
    return hasattr(value, "_self_wrapper")


# The same patches are made for every test, so the wrappers are built once.
@functools.lru_cache(maxsize=64)
def _wrapped(original: Any, wrapper: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(*given, original, *args, **kwargs)

    # `functools.wraps` copies this to whatever wraps ours, so it names the very function.
    setattr(patched, _OURS, (wrapper, patched))
    return patched


class UnsupportedLibrary(CassetteError):
    """An installed library can't be recorded. Every other test would fail in the same way."""


def require(library: ModuleType, names: Iterable[str], oldest: str) -> None:
    """Raise `UnsupportedLibrary` unless `library` has each of the dotted `names`."""
    for name in names:
        try:
            operator.attrgetter(name)(library)
        except AttributeError:
            title = library.__name__
            version = getattr(library, "__version__", "")
            raise UnsupportedLibrary(
                f"pytest-cassette-llm can't work with {title} {version}, which has no {name}. "
                f"It needs {title} {oldest} or later. If yours is later, upgrade "
                f"pytest-cassette-llm, or go back to the {title} that you had before."
            ) from None
