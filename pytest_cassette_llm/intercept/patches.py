"""Replacing the attributes of other libraries for a while, and putting them back.

A patched function keeps its name, its signature and its kind, so that mocks, pickle and other
tools treat it as they treat the original.
"""

import functools
import inspect
import operator
import pkgutil
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError

Function = Callable[..., Any]

_INHERITED = object()
_OURS = "_llm_cassette_wrapper"


class _Patch(NamedTuple):
    owner: object
    before: object
    ours: object


class Patches:
    """A set of replaced attributes. Patching the same attribute twice has the effect of once."""

    def __init__(self) -> None:
        # A wrapt proxy is equal to what it wraps, so owners are told apart by identity.
        self._made: dict[tuple[int, str], _Patch] = {}

    def wrap(self, owner: object, name: str, wrapper: Function, *given: object) -> None:
        """Send each call of `owner.name` to `wrapper(*given, original, *args, **kwargs)`.

        Tracing tools wrap the same methods with wrapt. We stand for the network, so our wrapper
        goes beneath theirs, and they see a replayed call as they see a live one. A mock that a
        test has put there is left alone, as is a fake class that lacks the method.
        """
        if (id(owner), name) in self._made:
            return
        if not (hasattr(owner, name) or isinstance(owner, ModuleType)):
            return
        original = vars(owner)[name] if name in vars(owner) else getattr(owner, name)
        if type(original).__module__ in ("unittest.mock", "mock.mock"):
            return
        while _is_from_wrapt(original):
            owner, name, original = original, "__wrapped__", original.__wrapped__
        if getattr(original, _OURS, None) != (wrapper, original):
            home = _home_of(owner, name)
            self._set(owner, name, _wrapped(original, wrapper, given, home), original)

    def replace(self, owner: object, name: str, value: object) -> None:
        self._set(owner, name, value, vars(owner).get(name))

    def _set(self, owner: object, name: str, value: object, original: object) -> None:
        if (id(owner), name) not in self._made:
            is_own = _is_from_wrapt(owner) or name in vars(owner)
            self._made[id(owner), name] = _Patch(owner, original if is_own else _INHERITED, value)
            setattr(owner, name, value)

    def forget_the_replaced(self) -> None:
        """Forget each patch that another tool has replaced, so that it can be made again."""
        for key, (owner, _, ours) in list(self._made.items()):
            # The first test is the quick one, since this runs for every patch before every test.
            if vars(owner).get(key[1]) is not ours and _value_of(owner, key[1]) is not ours:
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


def _home_of(owner: object, name: str) -> tuple[str, str] | None:
    """Return the module and the qualified name by which pickle can find an attribute."""
    if isinstance(owner, type):
        return owner.__module__, f"{owner.__qualname__}.{name}"
    return (owner.__name__, name) if isinstance(owner, ModuleType) else None


def _value_of(owner: object, name: str) -> object:
    return getattr(owner, name) if _is_from_wrapt(owner) else vars(owner).get(name)


def _is_from_wrapt(value: object) -> bool:
    return hasattr(value, "_self_wrapper")


# The same patches are made for every test, so the wrappers are built once.
@functools.lru_cache(maxsize=128)
def _wrapped(
    original: Function, wrapper: Function, given: tuple[object, ...], home: tuple[str, str] | None
) -> object:
    if isinstance(original, staticmethod | classmethod):
        return type(original)(_wrapped(original.__func__, wrapper, given, home))  # type: ignore[arg-type]

    def plain(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        try:
            return wrapper(*given, original, *args, **kwargs)
        finally:
            del args  # A future holds its exception, which holds this frame.

    async def coroutine(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return await wrapper(*given, original, *args, **kwargs)

    patched: Function = coroutine if inspect.iscoroutinefunction(original) else plain
    if home and isinstance(original, BuiltinFunctionType):
        patched = _Builtin(plain, ":".join(home))
    functools.update_wrapper(patched, original)
    if home and isinstance(original, MethodDescriptorType):  # It names no module of its own.
        patched.__module__, patched.__qualname__ = home
    # `functools.wraps` copies this to whatever wraps ours, so it names the very function.
    setattr(patched, _OURS, (wrapper, patched))
    return patched


class _Builtin:
    """A patched built-in function, which like the original doesn't become a method in a class."""

    def __init__(self, function: Function, home: str) -> None:
        self._function = function
        self._home = home

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        # By its own name, pickle would look for `os.system` in `posix`, which has the original.
        return pkgutil.resolve_name, (self._home,)


@functools.cache
def unfaked(package: ModuleType) -> ModuleType:
    """Return a copy of a package that holds its own classes, whatever a test puts in their place.

    A test fakes a public name, such as `httpx.Client`. The module that defines it still has it.
    """
    prefix = f"{package.__name__}."
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(prefix)]
    copy = ModuleType(package.__name__)
    for name, value in vars(package).copy().items():
        values = (getattr(module, "__dict__", {}).get(name) for module in [package, *modules])
        own = (v for v in values if isinstance(v, type) and f"{v.__module__}.".startswith(prefix))
        vars(copy)[name] = next(own, value)
    return copy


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
