"""This module tells a listener when one of some libraries has been imported.

wrapt has such hooks, but importing it loads asyncio, which is slow. Every Python child loads this
module, so it imports nothing for its annotations.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Listener = Callable[[str, ModuleType], None]


class Watcher:
    """A finder for the front of `sys.meta_path`. The other finders still do the finding."""

    def __init__(self, names: Container[str], listener: Listener) -> None:
        self._names = names
        self._listener = listener

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if spec.loader:
                loader: Any = _ReportingLoader(spec, self._listener)
                spec.loader = loader
            return spec
        return None


class _ReportingLoader:
    """This stands in for a module's loader until the module is run, and then calls the listener."""

    def __init__(self, spec: ModuleSpec, listener: Listener) -> None:
        self._spec = spec
        self._listener = listener
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._listener(self._spec.name, sys.modules.get(self._spec.name, module))
