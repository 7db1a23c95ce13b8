"""This module connects a child to its parent, over loopback, once for each question or call.

Messages are pickled, so both ends first prove that they know the key in the link. The key is new
in each parent. A port, unlike a socket's file, leaves nothing behind when the parent is killed.
"""

import contextlib
import socket
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from pytest_cassette_llm.intercept.remote.listener import HOST, Socket, close_in_a_fork

BROKEN = (OSError, EOFError, AuthenticationError)
"""One of these is raised when the other end has gone, or is a stranger."""

_PATIENCE = 60.0
"""Whatever listens on the port and says nothing for this many seconds is not the parent."""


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


def greet(sock: Socket, key: str) -> Connection:
    """Check that a child knows the key, show that we do, and return the connection to it."""
    connection = _as_connection(sock)
    deliver_challenge(connection, key.encode())
    answer_challenge(connection, key.encode())
    return connection


def connect(address: str) -> Connection:
    """Return a connection to the parent, or raise one of `BROKEN`."""
    port, key, _ = address.split(":", 2)
    with contextlib.closing(Socket(socket.AF_INET, socket.SOCK_STREAM)) as sock:
        sock.settimeout(_PATIENCE)
        sock.connect((HOST, int(port)))
        connection = _as_connection(sock)
    if not connection.poll(_PATIENCE):
        raise TimeoutError
    answer_challenge(connection, key.encode())
    deliver_challenge(connection, key.encode())
    return connection


def _as_connection(sock: Socket) -> Connection:
    sock.setblocking(True)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection: Connection = Connection(sock.detach())
    close_in_a_fork(connection)
    return connection
