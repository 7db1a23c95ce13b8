"""Switching a session on. The libraries are patched only while one is."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import get_args

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.import_watcher import Watcher
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.options import Mode, Options
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.recorder.store import open_session, save

_ADAPTERS = {
    "httpx": "adapters.for_httpx",
    "httpx2": "adapters.for_httpx",
    "urllib3": "adapters.for_urllib3",
    "aiohttp": "adapters.for_aiohttp",
    "respx": "adapters.for_respx",
    "socket": "safety_net",
}
"""A library's adapter is loaded when the app imports that library, before or during the test."""

_patches = Patches()
_lock = threading.RLock()


@contextlib.contextmanager
def switched_on(session: Session) -> Iterator[None]:
    offline = session.options.mode == "replay" and session.options.placeholder_keys
    _watch_imports()
    with placeholder_keys() if offline else contextlib.nullcontext():
        try:
            with _lock:
                active.sessions.append(session)
                for library in _ADAPTERS:
                    _install(library, sys.modules.get(library))
            yield
        finally:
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


@contextlib.contextmanager
def use_cassette(path: str | os.PathLike[str], mode: Mode = "replay") -> Iterator[LiveCassette]:
    """Replay or record the calls that the block makes.

    `replay` sends nothing; `record` sends what is unrecorded; `all` records every call afresh;
    `live` sends every call and writes nothing. A miss is raised at the end of the block even if
    the code in it swallowed it.
    """
    if mode not in get_args(Mode):
        raise CassetteError(f"{mode!r} is not a mode. Use one of {', '.join(get_args(Mode))}.")
    session = open_session(Path(path).absolute(), Options(mode))
    outer, passed = active.block.get(), False
    active.block.set(session)
    active.blocks.add(session)
    try:
        with switched_on(session):
            yield LiveCassette(session)
        passed = not session.misses
    except Exception:
        if not session.misses:
            raise
    finally:
        active.blocks.remove(session)
        active.block.set(outer)
        save(session, passed=passed)
    if session.misses:
        raise session.misses[0]
