"""In a child process, the `Handler` that asks the parent. `host.py` describes the messages."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm._real import real_seconds
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import as_the_fallback
from pytest_cassette_llm.intercept.remote import channel, joining
from pytest_cassette_llm.intercept.remote.channel import BROKEN, Invocation, Origin, Raised
from pytest_cassette_llm.recorder.answers import is_being_cancelled
from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.clock import new_waiter
from pytest_cassette_llm.recorder.handler import Answer, Outgoing, Send
from pytest_cassette_llm.settings import Settings

_GONE = (
    "the process whose cassette this one was using has ended.\n"
    "Stop this process before the tests end, or start it outside them."
)
_NO_SOCKETS = (
    "a WebSocket in a child process can't be recorded in its parent's cassette.\n"
    "Have the child open use_cassette itself."
)
_QUICK_REPLY = 0.002
"""A task blocks its loop for this many seconds at most, which is enough for nearly every reply."""
_LOOK_INTERVAL = 0.005

_locks: dict[int, threading.RLock] = {}
_joined: dict[int, contextlib.ExitStack] = {}
"""This and `_locks` are by process id, so that a forked process starts afresh."""


def join() -> None:
    """Give this process's requests to the parent, except those for a cassette of its own."""
    process = os.getpid()
    with _locks.setdefault(process, threading.RLock()):
        if process not in _joined:
            stack = contextlib.ExitStack()
            stack.enter_context(as_the_fallback(Parent()))
            _joined[process] = stack


class ChildMiss(CassetteMiss):
    """A miss in a child. A pool that sends it to the parent raises the parent's own kind there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_raised_here, (str(self),)


def _as_raised_here(message: str) -> CassetteMiss:
    session = next(reversed(active.sessions), None)
    return session.settings.miss_type(message) if session else ChildMiss(message)


class _MissInAPool(ChildMiss, Exception):
    """A miss as a pool's worker must raise it, which hands on only an `Exception`."""


def run_for_a_pool(
    link: Mapping[str, str] | None,
    function: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Run a job of a `multiprocessing` pool, which would hang if a miss ended the worker."""
    try:
        if link:
            return joining.run_job(link, None, function, *args, **kwargs)
        return function(*args, **kwargs)
    except CassetteMiss as miss:
        raise _MissInAPool(str(miss)) from miss


class Parent:
    """Whichever handler is on in the parent. Once the parent has gone, model calls are refused."""

    def __init__(self) -> None:
        self._began = real_seconds()

    @property
    def is_offline(self) -> bool:
        return joining.link is not None and bool(_ask("is_offline", default=True))

    @property
    def records_mcp(self) -> bool:
        # Most children have no MCP client, and are spared the question.
        return "mcp" in sys.modules and bool(_ask("records_mcp", default=False))

    def ignores(self, host: str, port: int | None) -> bool:
        return bool(_ask("ignores", host, port, default=True))

    def miss(self, message: str) -> CassetteMiss:
        return ChildMiss(_ask("miss", message, default=None) or message)

    async def handle(self, request: Outgoing, send: Send) -> Answer | None:
        if joining.link is None:
            return None
        facts = {
            "sync": request.sync,
            "in_memory": request.in_memory,
            "unix_socket": request.unix_socket,
            "unrecordable": _NO_SOCKETS
            if request.head.url.startswith("ws")
            else request.unrecordable,
        }
        try:
            connection = _open("handle", request.head, facts, self._origin(request.sync))
        except BROKEN:
            return await Barrier(Settings(), _GONE, model_calls_only=True).handle(request, send)
        answer = _ParentAnswer(connection, request, send)
        return answer if await answer.is_taken() else None

    def _origin(self, sync: bool) -> Origin:
        age = 0.0
        if sync and threading.current_thread() is threading.main_thread():
            age = real_seconds() - self._began
        return Origin((os.getpid(), new_waiter(sync=sync).runner), age)


def _open(name: str, *arguments: Any) -> Connection:
    if joining.link is None:
        raise ConnectionError
    connection = channel.connect(joining.link[joining.PARENT_VARIABLE])
    connection.send(Invocation(name, arguments, joining.ticket))
    return connection


def _ask(name: str, *arguments: Any, default: Any) -> Any:
    """Return the parent's reply to a question, or `default` if the parent has gone."""
    try:
        with _open(name, *arguments) as connection:
            return _value_of(*connection.recv())
    except BROKEN:
        return default


def _value_of(kind: str, value: Any) -> Any:
    if kind == "miss":
        raise ChildMiss(value)
    if kind == "error":
        raise CassetteError(value)
    return value


class _ParentAnswer(Answer):
    """An answer in the parent, whose steps are taken over a connection."""

    def __init__(self, connection: Connection, request: Outgoing, send: Send) -> None:
        self._connection = connection
        self._request = request
        self._send = send
        self._waiter = new_waiter(sync=request.sync)
        self._live: Answer | None = None
        self._own_error: BaseException | None = None
        self._awaits_a_reply = True  # The invocation has been sent.
        self._closed = False

    async def is_taken(self) -> bool:
        """Return whether the parent takes the request.

        A task doesn't yield meanwhile, so that calls reach the parent in the order of their making.
        """
        taken = False
        try:
            taken = bool(await self._step("handle", blocks=True))
        finally:
            if not taken:
                self._hang_up()
        return taken

    async def start(self) -> None:
        try:
            self.status, self.headers = await self._step("start")
        except BaseException:
            await self.close()
            raise

    async def read(self) -> bytes:
        piece: bytes = b"" if self._closed else await self._step("read")
        if not piece:
            self._hang_up()
        return piece

    async def close(self) -> None:
        self._hang_up()
        if self._live:
            await self._live.close()

    async def _step(self, name: str, *, blocks: bool = False) -> Any:
        """Take a step in the parent, do what it calls back for, and return the step's result."""
        blocks = blocks or self._request.sync
        if not blocks:
            await self._waiter.let_others_run()
        kind, value = await self._exchange((name,), blocks=blocks)
        while kind in ("body", "send", "pull"):
            try:
                result = await self._call_back(kind, value)
            except BaseException as error:
                self._own_error, result = error, Raised.of(error)
                blocks = blocks or result.is_a_cancellation  # A cancelled task can't wait.
            kind, value = await self._exchange(("result", result), blocks=blocks)
        if self._own_error:
            own_error, self._own_error = self._own_error, None
            raise own_error
        if kind == "failure":
            raise self._request.error(value)
        return _value_of(kind, value)

    async def _call_back(self, name: str, body: bytes | None) -> object:
        if name == "body":
            return await self._request.read()
        if name == "send":
            self._live = await self._send(body)
            return self._live.status, self._live.headers
        assert self._live
        return await self._live.read()

    async def _exchange(self, message: tuple[object, ...], *, blocks: bool) -> tuple[str, Any]:
        try:
            # If the last wait was cancelled, the app is reading on, and that reply is still due.
            if not self._awaits_a_reply:
                self._connection.send(message)
                self._awaits_a_reply = True
            if not blocks and not self._connection.poll(_QUICK_REPLY):
                while not self._connection.poll():
                    await self._waiter.wait(_LOOK_INTERVAL)
            reply: tuple[str, Any] = self._connection.recv()
        except BROKEN:
            if self._closed:
                return "value", b""
            raise ChildMiss(f"The rest of an answer was not given: {_GONE}") from None
        self._awaits_a_reply = False
        return reply

    def _hang_up(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(*BROKEN):
            self._connection.send(("close", is_being_cancelled()))
        # Another thread may be waiting on the connection, which is then left to be collected.
        if not self._awaits_a_reply:
            self._connection.close()
