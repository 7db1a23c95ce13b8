"""Loopback ports and threads of our own, which the app neither sees nor pays for until it connects.

A port is open from the first cassette to the end of the run, since a client keeps an address after
its test has ended. Unlike a socket's file, a port leaves nothing behind when the run is killed.
"""

import _socket
import contextlib
import functools
import logging
import os
import socket
import threading
import warnings
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_module, start_real_thread
from pytest_cassette_llm.intercept import active

HOST = "127.0.0.1"
_BACKLOG = 1024
_ACCEPT_AGAIN = 0.05  # seconds

_this_thread = threading.local()


class OwnSocket(_socket.socket):
    """A socket whose traffic is none of the app's.

    gevent, and tools that take the network from a test, replace `socket.socket` and not its base.
    """


class Listener:
    """A port whose connections are given to `serve`, which must return quickly."""

    def __init__(self, serve: Callable[[OwnSocket], None], port: int = 0) -> None:
        self._serve = serve
        self._is_closing = False
        self._socket = OwnSocket()
        self._socket.setblocking(True)
        if os.name == "posix":  # On Windows, this would let another program take the port over.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((HOST, port))
        except OSError as error:
            self._socket.close()
            raise CassetteError(
                f"The server can't listen on {HOST}:{port}: {error.strerror}."
            ) from None
        self._socket.listen(_BACKLOG)
        self.port: int = self._socket.getsockname()[1]
        close_in_a_fork(self._socket)
        self._join = start_thread(self._accept)

    def close(self) -> None:
        self._is_closing = True
        with contextlib.closing(OwnSocket()) as waker:  # No portable call interrupts `accept`.
            waker.connect((HOST, self.port))
            self._join()
        self._socket.close()

    def _accept(self) -> None:
        while not self._is_closing:
            try:
                descriptor, _ = self._socket._accept()  # type: ignore[attr-defined]
            except OSError:  # The client has hung up, or this process is out of descriptors.
                unpatched("time", "sleep")(_ACCEPT_AGAIN)
                continue
            client = OwnSocket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
            if self._is_closing:
                client.close()
                return
            close_in_a_fork(client)
            self._serve(client)


def start_thread(run: Callable[[], object]) -> Callable[[], None]:
    """Run a function on a daemon thread that no cassette watches. Return a way to wait for it.

    `threading` doesn't know of the thread, so a test that looks for leaked ones finds none.
    """
    running = unpatched("_thread", "allocate_lock")()
    running.acquire()

    def run_unwatched() -> None:
        _this_thread.is_ours = True
        try:
            with active.sending(captured=True, leaves_the_machine=True):
                run()
        finally:
            running.release()

    def join() -> None:
        with running:
            pass

    start_real_thread(run_unwatched)
    return join


def keep_out_of_the_logs(*names: str) -> None:
    """Have these loggers report only trouble from our threads, since a test may read the logs."""

    def is_enabled_for(logger: logging.Logger, level: int) -> bool:
        is_chatter = level < logging.WARNING and getattr(_this_thread, "is_ours", False)
        return not is_chatter and type(logger).isEnabledFor(logger, level)

    # A filter would come too late: making a record puts its thread in `threading.enumerate`.
    for logger in map(logging.getLogger, names):
        vars(logger)["isEnabledFor"] = functools.partial(is_enabled_for, logger)


def unpatched(module: str, name: str) -> Any:
    """Return something as it was before gevent. A greenlet that blocks would stop the app."""
    gevent = real_module("gevent.monkey")
    return gevent.get_original(module, name) if gevent else getattr(import_module(module), name)


class _Closeable(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakSet[_Closeable] = weakref.WeakSet()


def close_in_a_fork(connection: _Closeable) -> None:
    """Keep a fork from holding a copy, for which the other end would wait after we have gone."""
    _open.add(connection)


def _before_a_fork() -> None:
    # Python warns of a fork among threads. Ours hold nothing that the fork will use.
    if threading.active_count() == 1:
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def _in_a_fork() -> None:
    for connection in list(_open):
        with contextlib.suppress(OSError):
            connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_a_fork, after_in_child=_in_a_fork)
