"""Switching a session on.

The libraries are patched only while something needs it: a session, a fallback, or a job that a
session queued and that may outlive it.
"""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TypeVar

from pytest_cassette_llm._real import real_files, real_module
from pytest_cassette_llm.intercept import active, saved_logins
from pytest_cassette_llm.intercept.import_watcher import Watcher
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.termination import saving_on_sigterm
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.placeholders import real_keys, recorded_keys
from pytest_cassette_llm.recorder.session import Session

H = TypeVar("H", bound=Handler)

_ADAPTERS = {
    "httpx": "adapters.for_httpx",
    "httpx2": "adapters.for_httpx",
    "urllib3": "adapters.for_urllib3",
    "aiohttp": "adapters.for_aiohttp",
    "respx": "adapters.for_respx",
    "websockets.asyncio.client": "adapters.for_websockets",
    "websockets.sync.client": "adapters.for_websockets",
    "openai.lib._websocket": "adapters.for_websockets",
    "grpc": "adapters.for_grpc",
    "mcp": "adapters.for_mcp",
    "mcp.client.sse": "adapters.for_mcp_transports",
    "mcp.client.stdio": "adapters.for_mcp_transports",
    "mcp.client.streamable_http": "adapters.for_mcp_transports",
    "socket": "remote.safety_net",
    "ssl": "remote.safety_net lazy_certificates",
    "gevent.socket": "remote.safety_net",
    "asyncio.windows_events": "remote.safety_net",
    **dict.fromkeys(saved_logins.MODULES, "saved_logins"),
    "os": "remote.launching",
    "subprocess": "remote.launching",
    "multiprocessing.spawn": "remote.launching",
    "multiprocessing.pool": "remote.launching",
    "concurrent.futures.process": "remote.launching",
    "joblib.externals.loky.backend.spawn": "remote.launching",
    "threading": "caller_tracking",
    "concurrent.futures": "caller_tracking",
    "concurrent.futures.thread": "caller_tracking",
    "asyncio": "caller_tracking",
    "uvloop": "caller_tracking remote.launching remote.safety_net",
    "trio": "caller_tracking",
}
"""The modules that patch each library, with spaces between them. Each has an `install` function.

They are loaded when the app imports that library, before or during the test.
"""

_watcher = Watcher(_ADAPTERS, lambda library, _: _install(library))
_patches = Patches()
_lock = threading.RLock()
_holds: set[object] = set()
"""An item for each thing that needs the patches."""


@contextlib.contextmanager
def switched_on(session: Session) -> Iterator[None]:
    """Give the requests that are made during the block to `session`."""
    with contextlib.ExitStack() as stack:
        if session.settings.placeholder_keys:
            replayed = session.expected_calls
            stack.enter_context(recorded_keys(replayed) if session.is_offline else real_keys())
        if session.settings.mode.writes:
            stack.enter_context(saving_on_sigterm())
        stack.enter_context(_listed_in(active.sessions, session))
        yield


def as_the_fallback(handler: Handler) -> contextlib.AbstractContextManager[None]:
    """During the block, give `handler` the requests that are made while no session is on."""
    return _listed_in(active.fallbacks, handler)


def for_leftover_threads(handler: Handler) -> contextlib.AbstractContextManager[None]:
    """During the block, give `handler` what the threads of ended sessions send while none is on."""
    return _listed_in(active.for_leftovers, handler)


def hold_the_patches() -> Callable[[], None]:
    """Keep the patches on until the returned function is called, which it may be twice."""
    hold = object()
    with _lock:
        _holds.add(hold)
    return functools.partial(_release, hold)


def renew_the_lock() -> None:
    """Replace the lock in a forked process, where a thread that wasn't copied may hold it."""
    global _lock
    _lock = threading.RLock()


@contextlib.contextmanager
def _listed_in(handlers: list[H], handler: H) -> Iterator[None]:
    launching = _adapter("remote.launching")  # It imports this module.
    _watch_imports()
    release, is_finalizing = hold_the_patches(), sys.is_finalizing
    handlers.append(handler)
    try:
        libraries = list(filter(sys.modules.__contains__, _ADAPTERS))
        for library in libraries:
            _wait_until_imported(library)
        with _lock:
            if len(active.sessions) <= 1:
                _patches.forget_the_replaced()
            for library in libraries:
                _install(library)
        launching.handlers_changed()
        yield
    finally:
        if not is_finalizing():  # A barrier stays up to the end, when modules have been emptied.
            launching.handlers_will_change()
            if handler in handlers:  # A forked process has dropped it.
                handlers.remove(handler)
            launching.handlers_changed()
            release()


def _release(hold: object) -> None:
    with _lock:
        _holds.discard(hold)
        if not _holds:
            _patches.undo()


def _watch_imports() -> None:
    if _watcher not in sys.meta_path:  # pytester puts back an earlier list.
        with real_files():  # pyfakefs takes the first finder for its own, and removes it.
            sys.meta_path.insert(0, _watcher)


def _wait_until_imported(library: str) -> None:
    """Wait for another thread that is half-way through importing a library."""
    if getattr(getattr(sys.modules.get(library), "__spec__", None), "_initializing", False) is True:
        with contextlib.suppress(ImportError):
            importlib.import_module(library)


def _install(library: str) -> None:
    module = real_module(library)
    if module and _holds:
        for adapter in map(_adapter, _ADAPTERS[library].split()):
            with _lock:
                adapter.install(module, _patches)


@functools.cache
def _adapter(name: str) -> ModuleType:
    with real_files():
        return importlib.import_module(f"{__package__}.{name}")
