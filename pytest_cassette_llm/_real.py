"""The real clock, threads, files and modules, in a process where a test may have faked them.

pytest imports the package before any conftest, so these are taken before anything replaces them.
"""

import _thread
import os
import sys
import time
from _io import FileIO  # Python 3.14 starts without `io`.

# Every Python child of a test imports the package as it starts, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import datetime
    from types import ModuleType

    from pyfakefs.fake_filesystem_unittest import Patcher

# freezegun replaces the clock in every module's globals, but it doesn't look inside a tuple.
# `time.monotonic` would not do: on Windows before Python 3.13, it moves in steps of 16 ms.
_CLOCK = (time.perf_counter,)
_EPOCH = time.time() - time.perf_counter()

_start_new_thread = _thread.start_new_thread


def start_real_thread(run: "Callable[[], object]") -> None:
    """Start a thread that `threading` doesn't list, and that gevent can't make a greenlet of.

    It takes no signals. Otherwise it would get those that the app has blocked, to wait for them.
    """
    import signal

    gevent = real_module("gevent.monkey")
    start = gevent.get_original("_thread", "start_new_thread") if gevent else _start_new_thread
    if sys.platform == "win32":
        start(run, ())
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV})
    try:
        start(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def real_seconds() -> float:
    """Return a reading of a clock that no test can freeze, and that never goes back."""
    return _CLOCK[0]()


def real_now() -> "datetime":
    """Return the date and time in UTC, whatever freezegun or time-machine say."""
    # A test that fakes `datetime.datetime` leaves the module behind it alone.
    import _datetime  # type: ignore[import-not-found]

    now: datetime = _datetime.datetime.fromtimestamp(_EPOCH + real_seconds(), _datetime.UTC)
    return now


def real_module(name: str) -> "ModuleType | None":
    """Return a module if it has been imported. A mock or a stub in `sys.modules` doesn't count."""
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    is_loaded = spec is not None and type(spec) is type(sys.__spec__) and spec.loader is not None
    return module if is_loaded else None


def package_file(name: str) -> bytes:
    """Return a data file of the package, given its path from the package's folder.

    A module that is first imported under pyfakefs has a fake `Path` for good, and `FileIO` is
    never faked.
    """
    with FileIO(os.path.join(os.path.dirname(__file__), name)) as file:
        return file.readall()


def package_folder(name: str) -> list[str]:
    with real_files():
        return os.listdir(os.path.join(os.path.dirname(__file__), name))


def files_are_faked() -> bool:
    """Return whether the test runs under pyfakefs."""
    return _pause.is_needed()


def _patcher() -> "Patcher | None":
    pyfakefs = real_module("pyfakefs.fake_filesystem_unittest")
    patcher = pyfakefs.Patcher.PATCHER if pyfakefs else None
    return patcher if patcher and patcher.is_patching else None


class _Pause:
    """A pause of pyfakefs, which lasts until the last thread that needs it is done."""

    def __init__(self) -> None:
        self._users = 0
        self._lock = _thread.RLock()

    def is_needed(self) -> bool:
        if "pyfakefs" not in sys.modules:
            return False
        with self._lock:
            return bool(self._users or _patcher())

    def begin(self) -> bool:
        """Pause pyfakefs if it is on, and return whether `end` must be called."""
        if "pyfakefs" not in sys.modules:
            return False
        with self._lock:
            if not self._users:
                patcher = _patcher()
                if patcher is None:
                    return False
                self._patcher, before = patcher, dict(sys.modules)
                patcher.pause()
                # A pause drops what the test has imported, which the app would then import twice.
                self._dropped = {name: before[name] for name in before.keys() - sys.modules.keys()}
                sys.modules.update(self._dropped)
            self._users += 1
            return True

    def end(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._patcher.resume()
                for name in self._dropped:  # Its finder notes what to drop in the end.
                    sys.meta_path[0].find_spec(name, None)


_pause = _Pause()


class real_files:
    """A context manager for our own use of files, in a test that fakes or forbids it.

    It pauses pyfakefs, so other threads see the real files too. It also hides this thread's event
    loop, on which blockbuster would take our reading for a fault of the app's.
    """

    def __enter__(self) -> None:
        self._asyncio = real_module("_asyncio")
        if self._asyncio:
            self._loop = self._asyncio._get_running_loop()
            self._asyncio._set_running_loop(None)
        self._has_paused = _pause.begin()

    def __exit__(self, *exception: object) -> None:
        if self._asyncio:
            self._asyncio._set_running_loop(self._loop)
        if self._has_paused:
            _pause.end()
