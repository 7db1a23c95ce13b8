"""In a child process, these classes stand for the parent's session and for its answers.

The adapters use them as they would the real ones. `host.py` describes the messages.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm.cassette.model import Response
from pytest_cassette_llm.cassette.urls import is_on_loopback
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import as_the_fallback
from pytest_cassette_llm.intercept.remote import channel, joining
from pytest_cassette_llm.intercept.remote.channel import BROKEN, Invocation, Origin, Raised
from pytest_cassette_llm.recorder.answers import (
    Capture,
    ErrorMaker,
    Playback,
    Pull,
    is_being_cancelled,
)
from pytest_cassette_llm.recorder.clock import new_waiter, real_seconds, run_sync
from pytest_cassette_llm.recorder.closed import ModelCallBarrier
from pytest_cassette_llm.recorder.handler import Headers, RequestHead
from pytest_cassette_llm.recorder.misses import MissLog
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.routing import is_a_model_socket
from pytest_cassette_llm.recorder.sources import Answer
from pytest_cassette_llm.settings import Mode, Settings

_GONE = (
    "the process whose cassette this one was using has ended.\n"
    "Stop this process before the tests end, or start it outside them."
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
            stack.enter_context(as_the_fallback(ParentSession()))
            _joined[process] = stack


class ChildMiss(CassetteMiss):
    """A miss in a child. A pool that sends it to the parent raises the parent's own kind there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_raised_here, (str(self),)


def _as_raised_here(message: str) -> CassetteMiss:
    session = next(reversed(active.sessions), None)
    return session.settings.miss_type(message) if session else ChildMiss(message)


class ParentSession(ModelCallBarrier):
    """The session that is on in the parent. Once the parent has gone, it refuses model calls."""

    def __init__(self) -> None:
        super().__init__(Settings(), _GONE)
        self._misses = MissLog(self._report, self._scrubber.secrets)
        self._began = real_seconds()

    @property
    def settings(self) -> Settings:
        """Of the parent's settings, only the mode and `mcp` matter here."""
        if joining.link is None:
            return replace(self._settings, mode=Mode.LIVE)
        mode = _ask("mode", default=Mode.REPLAY)
        # Most children have no MCP client, and are spared the question.
        records_mcp = "mcp" in sys.modules and _ask("records_mcp", default=False)
        return replace(self._settings, mode=mode, mcp=records_mcp)

    def ignores(self, host: str, port: int | None) -> bool:
        return bool(_ask("ignores", host, port, default=True))

    def may_answer(self, head: RequestHead) -> bool:
        if joining.link is None:
            return False
        return bool(_ask("may_answer", head, default=super().may_answer(head)))

    def answer(
        self, head: RequestHead, content: bytes, caller: Caller | None, *, sync: bool
    ) -> Answer | None:
        try:
            connection = _open("answer", head, content, self._origin(sync), sync)
            taken = _value_of(*connection.recv())
        except BROKEN:
            return super().answer(head, content, caller, sync=sync)
        if taken is False:
            connection.close()
            return None
        line = _Line(connection, sync=sync)
        return _ParentCapture(line) if taken is True else _ParentPlayback(line, *taken)

    def open_socket(self, head: RequestHead, caller: Caller | None, *, sync: bool) -> None:
        """Refuse a WebSocket that the cassette would hold, since its messages aren't forwarded."""
        is_remote = not is_on_loopback(head.url)
        is_wanted = is_remote or is_a_model_socket(head)
        if is_wanted and self.settings.mode is not Mode.LIVE and self.may_answer(head):
            raise self._misses.add(
                f"A WebSocket to {self._matcher.shown_url(head.url)} was refused: one in a child "
                "process can't be recorded in its parent's cassette.\nHave the child open "
                "use_cassette itself, or add the host to llm_ignore_hosts to let it out."
            )

    def _origin(self, sync: bool) -> Origin:
        age = 0.0
        if sync and threading.current_thread() is threading.main_thread():
            age = real_seconds() - self._began
        return Origin((os.getpid(), new_waiter(sync=sync).runner), age)

    def _report(self, message: str) -> CassetteMiss:
        """Tell the parent of a refusal that was decided here, such as the safety net's."""
        _ask("note_miss", message, default=None)
        return ChildMiss(message)


def _open(name: str, *arguments: Any) -> Connection:
    if joining.link is None:
        raise ConnectionError
    connection = channel.connect(joining.link)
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


class _Line:
    """The connection over which the steps of one call are taken."""

    def __init__(self, connection: Connection, *, sync: bool) -> None:
        self._connection = connection
        self._sync = sync
        self._waiter = new_waiter(sync=sync)
        self._awaits_a_reply = False
        self.closed = False

    async def step(self, *message: Any, at_once: bool = False) -> tuple[str, Any]:
        """Send a step and return the reply. With `at_once`, a task doesn't yield to others."""
        blocks = self._sync or at_once
        if not blocks:
            await self._waiter.let_others_run()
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
            if self.closed:
                return "value", b""
            raise ChildMiss(f"The rest of an answer was not given: {_GONE}") from None
        self._awaits_a_reply = False
        return reply

    def close(self, *message: Any) -> None:
        """Send the last message of the call."""
        if self.closed:
            return
        self.closed = True
        with contextlib.suppress(*BROKEN):
            self._connection.send(message or ("close", is_being_cancelled()))
        # Another thread may be waiting on the connection, which is then left to be collected.
        if not self._awaits_a_reply:
            self._connection.close()


class _ParentPlayback(Playback):
    """A playback in the parent. None of the base class's state is kept on this side."""

    def __init__(self, line: _Line, status: int | None, headers: Headers) -> None:
        self.response = Response(status)
        self._line = line
        self._given_headers = headers

    @property
    def headers(self) -> Headers:
        return self._given_headers

    async def start(self, as_error: ErrorMaker) -> None:
        self._as_error = as_error
        try:
            await self._take("start")
        except BaseException:
            self.close()
            raise

    async def read(self) -> bytes:
        if self._line.closed:
            return b""
        chunk: bytes = await self._take("read")
        if not chunk:
            self.close()
        return chunk

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: run_sync(self.read()), b"")

    def close(self) -> None:
        self._line.close()

    async def _take(self, step: str) -> Any:
        kind, value = await self._line.step(step)
        if kind == "failure":
            raise self._as_error(value)
        return _value_of(kind, value)


class _ParentCapture(Capture):
    """A capture in the parent, which gets the live answer from this process."""

    def __init__(self, line: _Line) -> None:
        self._line = line

    def start(self, status: int, headers: Headers, pull: Pull) -> None:
        self._head, self._pull = (status, headers), pull

    async def give_head(self) -> None:
        _value_of(*await self._line.step("give_head", *self._head))

    async def fail_before_the_head(self, error: BaseException) -> None:
        raised = Raised.of(error)
        if raised.is_a_cancellation:
            self._line.close("cancel", raised)
        else:
            await self._line.step("fail_before_the_head", raised)
            self.close()

    async def read(self) -> bytes:
        if self._line.closed:
            return b""
        kind, value = await self._line.step("read")
        if kind == "pull":
            kind, value = await self._pass_on_live_bytes()
        chunk: bytes = _value_of(kind, value) or b""
        if not chunk:
            self.close()
        return chunk

    async def _pass_on_live_bytes(self) -> tuple[str, Any]:
        assert self._pull
        try:
            chunk = await self._pull()
        except BaseException as error:
            await self._line.step("pulled", Raised.of(error), at_once=True)
            raise
        return await self._line.step("pulled", chunk)

    def close(self) -> None:
        self._line.close()
