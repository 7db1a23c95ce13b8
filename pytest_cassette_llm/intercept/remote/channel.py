"""This module connects a child to its parent, over loopback, once for each question or call.

Messages are pickled, so both ends first prove that they know the key in the link. The key is new
in each parent. A port, unlike a socket's file, leaves nothing behind when the parent is killed.
"""

import contextlib
import os
import secrets
import socket
import weakref
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

BROKEN = (OSError, EOFError, AuthenticationError)
"""One of these is raised when the other end has gone, or is a stranger."""

_HOST = "127.0.0.1"
_BACKLOG = 512
_PATIENCE = 60.0
"""Whatever listens on the port and says nothing for this many seconds is not the parent."""

_open: weakref.WeakSet[Any] = weakref.WeakSet()


class _Socket(socket.SocketType):
    """A socket of our own, whose traffic is none of the app's.

    gevent, and tools that take the network from a test, replace `socket.socket` and not its base.
    """


class Invocation(NamedTuple):
    """The first message on a connection. `name` is a member of `Handler`."""

    name: str
    arguments: tuple[Any, ...]
    ticket: int | None


class Origin(NamedTuple):
    """The thread or the task of a child from which a call comes."""

    identity: tuple[int, ...]
    age: float
    """It has been running for this many seconds, as far as is known."""


class Raised(NamedTuple):
    """An exception in a child, whose class the parent need not have."""

    name: str
    message: str
    is_a_cancellation: bool

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        """Return the description of `error`."""
        return cls(type(error).__name__, str(error), not isinstance(error, Exception))


class Listener:
    """The parent's port."""

    def __init__(self) -> None:
        self._key = secrets.token_hex(16)
        self._socket = _Socket(socket.AF_INET, socket.SOCK_STREAM)
        self._socket.setblocking(True)
        if os.name == "posix":  # On Windows, this would let another program take the port over.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((_HOST, 0))
        self._socket.listen(_BACKLOG)
        _open.add(self._socket)
        self.link = f"{self._socket.getsockname()[1]}:{self._key}"

    def accept(self) -> Connection:
        """Return the next connection, from which nothing may be read before `greet`."""
        number, _ = self._socket._accept()  # type: ignore[attr-defined]
        return _as_connection(_Socket(socket.AF_INET, socket.SOCK_STREAM, 0, number))

    def greet(self, connection: Connection) -> None:
        """Check that the other end knows the key, and show that this end does."""
        deliver_challenge(connection, self._key.encode())
        answer_challenge(connection, self._key.encode())


def connect(link: str) -> Connection:
    """Return a connection to the parent, or raise one of `BROKEN`."""
    port, _, key = link.partition(":")
    with contextlib.closing(_Socket(socket.AF_INET, socket.SOCK_STREAM)) as sock:
        sock.settimeout(_PATIENCE)
        sock.connect((_HOST, int(port)))
        connection = _as_connection(sock)
    if not connection.poll(_PATIENCE):
        raise TimeoutError
    answer_challenge(connection, key.encode())
    deliver_challenge(connection, key.encode())
    return connection


def _as_connection(sock: _Socket) -> Connection:
    sock.setblocking(True)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection: Connection = Connection(sock.detach())
    _open.add(connection)
    return connection


def _close_what_was_inherited() -> None:
    """A copy in a forked process would keep the other end waiting after the owner has gone."""
    for each in list(_open):
        with contextlib.suppress(OSError):
            each.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_what_was_inherited)
