"""The talk between a Python child and its parent, which owns the cassette.

The child runs the usual adapters, and sends live requests itself, with its own certificates and
proxies. Its handler is `Parent`, which opens a connection for each question or call. Messages are
pickled, so both ends first prove that they know the key in the link.

A connection brings one `Invocation`, which names a member of `Handler`. After `handle`, the steps
`start` and `read` follow on the same connection, and last `close`. Each reply is one of these:

- `("value", value)`: what the handler or the answer returned.
- `("miss", message)`, `("error", message)`: it raised `CassetteMiss`, or any other error.
- `("failure", failure)`: the recorded call broke here.
- `("raise", None)`: a capture has noted the child's own exception, which the child now raises.

Before it replies, the parent may call back for what only the child can do: `("body", None)` for the
request's body, `("send", body)` to send the request, and `("pull", None)` for the next live bytes.
The child returns the result, or its exception as `Raised`.
"""

import contextlib
import functools
import itertools
import os
import queue
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from pytest_cassette_llm._errors import CassetteError, CassetteMiss
from pytest_cassette_llm._real import real_seconds
from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import as_the_fallback
from pytest_cassette_llm.intercept.remote import joining
from pytest_cassette_llm.intercept.remote.listener import (
    HOST,
    OwnSocket,
    close_in_a_fork,
    start_thread,
    unpatched,
)
from pytest_cassette_llm.recorder.answers import LiveAnswer, is_being_cancelled
from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.clock import new_waiter, run_sync
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Handler,
    Headers,
    Outgoing,
    RequestHead,
    Send,
)
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Settings
from pytest_cassette_llm.wire.socket_frames import is_socket_url

BROKEN = (OSError, EOFError, AuthenticationError)  # The other end has gone, or is a stranger.

_PATIENCE = 60.0  # Whatever says nothing for this many seconds is not the parent.


class Invocation(NamedTuple):
    """The first message on a connection. `name` is a member of `Handler`."""

    name: str
    arguments: tuple[Any, ...]
    ticket: int | None


class Origin(NamedTuple):
    """The thread or the task of a child from which a call comes."""

    identity: tuple[int, ...]
    age: float  # Seconds for which it has been running, as far as is known.


class Raised(NamedTuple):
    """An exception in a child, whose class the parent need not have."""

    name: str
    message: str
    is_a_cancellation: bool

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        return cls(type(error).__name__, str(error), not isinstance(error, Exception))


def greet(sock: OwnSocket, key: str) -> Connection:
    """Check that a child knows the key, show that we do, and return the connection to it."""
    connection = _as_connection(sock)
    deliver_challenge(connection, key.encode())
    answer_challenge(connection, key.encode())
    return connection


def connect(address: str) -> Connection:
    """Return a connection to the parent, or raise one of `BROKEN`."""
    port, key, _ = address.split(":", 2)
    with contextlib.closing(OwnSocket(socket.AF_INET, socket.SOCK_STREAM)) as sock:
        sock.settimeout(_PATIENCE)
        sock.connect((HOST, int(port)))
        connection = _as_connection(sock)
    if not connection.poll(_PATIENCE):
        raise TimeoutError
    answer_challenge(connection, key.encode())
    deliver_challenge(connection, key.encode())
    return connection


def _as_connection(sock: OwnSocket) -> Connection:
    sock.setblocking(True)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection: Connection = Connection(sock.detach())
    close_in_a_fork(connection)
    return connection


# The parent's end.

# A thread that has ended gives up its turn at once, but the child still has to act on its step. So
# the thread that took the steps of a call stays for this many seconds more.
_LINGER = 0.1

_tickets: dict[int, Handler] = {}
_ticket_numbers = itertools.count()
_callers: weakref.WeakKeyDictionary[Session, dict[tuple[int, ...], Caller]]
_callers = weakref.WeakKeyDictionary()


def issue_ticket(handler: Handler) -> int:
    """Return the number by which a process pool's job asks for the session that queued it."""
    number = next(_ticket_numbers)
    _tickets[number] = handler
    return number


def withdraw_ticket(number: int) -> None:
    _tickets.pop(number, None)


def serve(child: OwnSocket, key: str, is_left_over: bool) -> None:
    """Start to answer one connection."""
    with contextlib.suppress(RuntimeError):  # Python starts no thread once it is shutting down.
        start_thread(functools.partial(_serve, child, key, is_left_over))


def _serve(child: OwnSocket, key: str, is_left_over: bool) -> None:
    with contextlib.suppress(*BROKEN, RuntimeError), greet(child, key) as connection:
        name, arguments, ticket = connection.recv()
        active.context_scope.set(active.Scope(started_under=_tickets.get(ticket), is_job=True))
        handler = active.current()
        if handler is None and is_left_over:
            handler = next(reversed(active.for_leftovers), None)
        if handler is None:  # With no cassette on, the child is left alone.
            connection.send(("value", name == "ignores" or None))
        elif name == "handle":
            _Call(connection, handler).serve(*arguments)
        else:
            connection.send(_outcome(_QUESTIONS[name], handler, *arguments))


_QUESTIONS: dict[str, Callable[..., object]] = {
    "is_offline": lambda handler: handler.is_offline,
    "records_mcp": lambda handler: handler.records_mcp,
    "ignores": lambda handler, host, port: handler.ignores(host, port),
    "miss": lambda handler, message: str(handler.miss(message)),
}


def _caller_for(session: Session, origin: Origin) -> Caller:
    known = _callers.setdefault(session, {})
    if origin.identity not in known:
        parent = session.timeline.start_caller(None, "child process", on_a_thread=False)
        known[origin.identity] = _ChildCaller(parent, origin.age)
    return known[origin.identity]


class _ChildCaller(Caller):
    """A thread or a task of a child."""

    def __init__(self, parent: Caller, age: float) -> None:
        super().__init__(parent, started=max(parent.started - int(age * 1000), 0))
        # Which worker of a pool takes a job is chance, so their names must not tell them apart.
        self.name = self.sure_name = "child"

    def as_run_by(self, runner: int, now: int) -> Caller:
        """Return this caller, whichever of the parent's threads is serving it."""
        return self


class _RecordedFailure(Exception):
    """Carries a recorded failure to the child, which makes its library's error of it."""


class _FromTheChild(BaseException):
    """The base of the exceptions that stand for a child's."""


class _Call:
    """The steps of one call.

    A step may wait, and closing the call is what ends that wait. So one thread reads the child's
    messages, and another takes the steps.
    """

    def __init__(self, connection: Connection, handler: Handler) -> None:
        self._connection = connection
        self._handler = handler
        self._answer: Answer | None = None
        new_queue = unpatched("queue", "SimpleQueue")  # gevent's can't pass between threads.
        self._inbox: queue.SimpleQueue[tuple[Any, ...] | None] = new_queue()
        self._steps_are_over: queue.SimpleQueue[bool] = new_queue()

    def serve(
        self, head: RequestHead, facts: dict[str, Any], origin: Origin, environment: dict[str, str]
    ) -> None:
        """Return when the child has closed the call, or has gone."""
        request = Outgoing(head, self._read_body, _RecordedFailure, **facts)
        if isinstance(self._handler, Session):
            request.caller = _caller_for(self._handler, origin)
            # A shell, a `.env` file or another child may have given it credentials.
            self._handler.matcher.scrubber.secrets.learn_environment(environment)
        self._inbox.put(("handle", request))
        start_thread(self._take_steps)
        is_cancelled = False
        try:
            while (message := self._connection.recv())[0] != "close":
                self._inbox.put(message)
            is_cancelled = message[1]
        finally:
            self._close(is_cancelled)
            self._inbox.put(None)
            self._steps_are_over.get()

    def _take_steps(self) -> None:
        try:
            with contextlib.suppress(*BROKEN):
                for name, *arguments in iter(self._inbox.get, None):
                    self._connection.send(_outcome(getattr(self, name), *arguments))
        finally:
            self._close(is_cancelled=False)  # The child may have gone before there was an answer.
            self._steps_are_over.put(True)
        if self._answer:
            unpatched("time", "sleep")(_LINGER)

    def handle(self, request: Outgoing) -> bool:
        self._answer = run_sync(self._handler.handle(request, self._send))
        return self._answer is not None

    def start(self) -> tuple[int, Headers]:
        assert self._answer
        run_sync(self._answer.start())
        return self._answer.status, self._answer.headers

    def read(self) -> bytes:
        assert self._answer
        return run_sync(self._answer.read())

    def _close(self, is_cancelled: bool) -> None:
        if self._answer is None:
            return
        try:
            if is_cancelled:
                raise _FromTheChild
            run_sync(self._answer.close())
        except _FromTheChild:  # A capture looks at the exception that is being handled.
            run_sync(self._answer.close())

    async def _read_body(self) -> bytes:
        content: bytes = self._call_back("body")
        return content

    async def _send(self, body: bytes | None) -> Answer:
        status, headers = self._call_back("send", body)
        return LiveAnswer(status, headers, self._pull)

    async def _pull(self) -> bytes:
        piece: bytes = self._call_back("pull")
        return piece

    def _call_back(self, name: str, argument: bytes | None = None) -> Any:
        self._connection.send((name, argument))
        message = self._inbox.get()
        if message is None:
            self._inbox.put(None)
            raise _FromTheChild
        if isinstance(message[1], Raised):
            raise _rebuilt(message[1])
        return message[1]


def _rebuilt(raised: Raised) -> BaseException:
    """Return an exception with the name and the message of the child's, which is what is stored."""
    bases = (_FromTheChild,) if raised.is_a_cancellation else (_FromTheChild, Exception)
    error: BaseException = type(raised.name, bases, {})(raised.message)
    return error


def _outcome(function: Callable[..., Any], *arguments: Any) -> tuple[str, Any]:
    """Call `function`, and return the reply that tells the child what came of it."""
    try:
        return "value", function(*arguments)
    except CassetteMiss as miss:
        return "miss", str(miss)
    except _FromTheChild:
        return "raise", None
    except _RecordedFailure as error:
        failure: Failure = error.args[0]
        return "failure", failure
    except Exception as error:
        return "error", str(error)


# The child's end.

_GONE = (
    "the process whose cassette this one was using has ended.\n"
    "Stop this process before the tests end, or start it outside them."
)
_NO_SOCKETS = (
    "a WebSocket in a child process can't be recorded in its parent's cassette.\n"
    "Have the child open use_cassette itself."
)
_QUICK_REPLY = 0.002  # Seconds for which a task may block its loop. Nearly every reply is in time.
_LOOK_INTERVAL = 0.005

# By process id, so that a forked process starts afresh.
_locks: dict[int, threading.RLock] = {}
_joined: dict[int, contextlib.ExitStack] = {}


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
        is_a_handshake = is_socket_url(request.head.url)
        facts = {
            "sync": request.sync,
            "in_memory": request.in_memory,
            "unix_socket": request.unix_socket,
            "unrecordable": _NO_SOCKETS if is_a_handshake else request.unrecordable,
        }
        try:
            origin = self._origin(request.sync)
            connection = _open("handle", request.head, facts, origin, dict(os.environ))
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
    connection = connect(joining.link[joining.PARENT_VARIABLE])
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
