"""In the parent, answer its children from whichever handler is on.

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
import queue
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.remote.channel import BROKEN, Origin, Raised, greet
from pytest_cassette_llm.intercept.remote.listener import Socket, start_thread
from pytest_cassette_llm.recorder.answers import LiveAnswer
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Answer, Handler, Headers, Outgoing, RequestHead
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.session import Session

_LINGER = 0.1
"""A thread that has ended frees the turnstile at once, but the child still has to act on its step.
So the thread that took the steps of a call stays for this many seconds more."""

_tickets: dict[int, Handler] = {}
_ticket_numbers = itertools.count()
_callers: weakref.WeakKeyDictionary[Session, dict[tuple[int, ...], Caller]]
_callers = weakref.WeakKeyDictionary()


def issue_ticket(session: Handler) -> int:
    """Return the number by which a process pool's job asks for the session that queued it."""
    number = next(_ticket_numbers)
    _tickets[number] = session
    return number


def withdraw_ticket(number: int) -> None:
    """Forget a job that is done."""
    _tickets.pop(number, None)


def serve(child: Socket, key: str) -> None:
    """Start to answer one connection."""
    with contextlib.suppress(RuntimeError):  # Python starts no thread once it is shutting down.
        start_thread(functools.partial(_serve, child, key))


def _serve(child: Socket, key: str) -> None:
    with contextlib.suppress(*BROKEN, RuntimeError), greet(child, key) as connection:
        name, arguments, ticket = connection.recv()
        active.context_scope.set(active.Scope(started_under=_tickets.get(ticket), is_job=True))
        handler = active.current()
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
        self.name = "child"

    def as_run_by(self, runner: int, now: int) -> Caller:
        """Return this caller, whichever of the host's threads is serving it."""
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
        self._inbox: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._steps_are_over = threading.Event()

    def serve(self, head: RequestHead, facts: dict[str, Any], origin: Origin) -> None:
        """Return when the child has closed the call, or has gone."""
        request = Outgoing(head, self._read_body, _RecordedFailure, **facts)
        if isinstance(self._handler, Session):
            request.caller = _caller_for(self._handler, origin)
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
            self._steps_are_over.wait()

    def _take_steps(self) -> None:
        try:
            with contextlib.suppress(*BROKEN):
                for name, *arguments in iter(self._inbox.get, None):
                    self._connection.send(_outcome(getattr(self, name), *arguments))
        finally:
            self._close(is_cancelled=False)  # The child may have gone before there was an answer.
            self._steps_are_over.set()
        if self._answer:
            threading.Event().wait(_LINGER)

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
