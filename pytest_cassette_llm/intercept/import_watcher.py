"""Telling a listener when one of some libraries has been imported.

wrapt has such hooks, but importing it loads asyncio, which is slow. Every Python child loads this
module, so it imports nothing for its annotations.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    Listener = Callable[[str, ModuleType], None]


class Watcher:
    """A finder for the front of `sys.meta_path`. The other finders still do the finding."""

    def __init__(self, names: Container[str], listener: Listener) -> None:
        self._names = names
        self._listener = listener

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if spec.loader:
                spec.loader = _ReportingLoader(spec, spec.loader, self._listener)  # type: ignore[assignment]
            return spec
        return None


class _ReportingLoader:
    """A loader that runs a module with its real one, and then calls the listener."""

    def __init__(self, spec: ModuleSpec, loader: Loader, listener: Listener) -> None:
        self._spec = spec
        self._listener = listener
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._listener(self._spec.name, sys.modules.get(self._spec.name, module))
