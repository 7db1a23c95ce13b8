"""This module switches a session on. The libraries are patched only while some session is on."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

from pytest_cassette_llm.intercept import active, saved_logins
from pytest_cassette_llm.intercept.import_watcher import Watcher
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.termination import saving_on_sigterm
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.session import Session

_ADAPTERS = {
    "httpx": "adapters.for_httpx",
    "httpx2": "adapters.for_httpx",
    "urllib3": "adapters.for_urllib3",
    "aiohttp": "adapters.for_aiohttp",
    "respx": "adapters.for_respx",
    "socket": "safety_net",
    **dict.fromkeys(saved_logins.MODULES, "saved_logins"),
    "threading": "caller_tracking",
    "concurrent.futures.thread": "caller_tracking",
    "asyncio": "caller_tracking",
    "trio": "caller_tracking",
}
"""A library's adapter is loaded when the app imports that library, before or during the test."""

_patches = Patches()
_lock = threading.RLock()


@contextlib.contextmanager
def switched_on(session: Session) -> Iterator[None]:
    """Give the requests that are made during the block to `session`."""
    _watch_imports()
    with contextlib.ExitStack() as stack:
        if session.options.mode == "replay" and session.options.placeholder_keys:
            stack.enter_context(placeholder_keys())
        if session.options.mode in ("record", "all"):
            stack.enter_context(saving_on_sigterm())
        with _lock:
            active.sessions.append(session)
            stack.callback(_switch_off, session)
            for library in _ADAPTERS:
                _install(library, sys.modules.get(library))
        yield


def _switch_off(session: Session) -> None:
    with _lock:
        active.sessions.remove(session)
        if not active.sessions:
            _patches.undo()


@functools.cache
def _watch_imports() -> None:
    sys.meta_path.insert(0, Watcher(_ADAPTERS, _install))


def _install(library: str, module: ModuleType | None) -> None:
    if module and active.sessions:
        adapter = _adapter(library)
        with _lock:
            adapter.install(module, _patches)


@functools.cache
def _adapter(library: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{_ADAPTERS[library]}")
