"""Hearing of a library's import. wrapt has such hooks, but it loads asyncio, which is slow."""

import sys
from collections.abc import Callable, Container
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Listener = Callable[[str, ModuleType], None]


class Watcher:
    """For the front of `sys.meta_path`."""

    def __init__(self, names: Container[str], listener: Listener) -> None:
        self._names, self._listener = names, listener

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                loader: Any = spec.loader and _Loader(spec, self._listener)
                spec.loader = loader
                return spec
        return None


class _Loader:
    def __init__(self, spec: ModuleSpec, listener: Listener) -> None:
        self._spec, self._listener = spec, listener
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._listener(self._spec.name, sys.modules.get(self._spec.name, module))
