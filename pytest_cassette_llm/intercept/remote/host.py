"""In the parent, this module answers its children from whichever session is on.

A connection brings one `Invocation`. If that is for an answer, the steps of the call follow on the
same connection, as `(name, *arguments)`. Each reply is one of these pairs:

- `("value", value)`: what the session, the playback or the capture returned.
- `("miss", message)`, `("error", message)`: it raised `CassetteMiss`, or any other error.
- `("failure", failure)`: the recorded call broke here.
- `("pull", None)`: the capture wants the next live bytes, which the child sends as `pulled`.
- `("again", None)`: the capture has noted the child's own exception, which the child now raises.
"""

import contextlib
import functools
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.remote.channel import BROKEN, Listener, Origin, Raised
from pytest_cassette_llm.recorder.answers import Capture, Playback
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Headers, RequestHead
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode

THREAD_NAME = "llm-cassette-children"
_LINGER = 0.1
"""A thread that has ended frees the turnstile at once, but the child still has to act on its step.
So the thread that took the steps of a call stays for this many seconds more."""
_ACCEPT_AGAIN = 0.05

_tickets: dict[int, Session] = {}
_ticket_numbers = itertools.count()
_callers: weakref.WeakKeyDictionary[Session, dict[tuple[int, ...], Caller]]
_callers = weakref.WeakKeyDictionary()


def link() -> str:
    """Return the link to this process, which listens from the first time that this is asked."""
    return _listener(os.getpid()).link


def issue_ticket(session: Session) -> int:
    """Return the number by which a process pool's job asks for the session that queued it."""
    number = next(_ticket_numbers)
    _tickets[number] = session
    return number


def withdraw_ticket(number: int) -> None:
    """Forget a job that is done."""
    _tickets.pop(number, None)


@functools.cache
def _listener(process: int) -> Listener:
    """Start listening. A forked process has another id, and so gets a listener of its own."""
    listener = Listener()

    def accept_for_ever() -> None:
        while True:
            try:
                _start_thread(functools.partial(_serve, listener, listener.accept()))
            except OSError:  # The child has hung up, or this process is out of descriptors.
                threading.Event().wait(_ACCEPT_AGAIN)

    _start_thread(accept_for_ever)
    return listener


def _start_thread(run: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(name=THREAD_NAME, daemon=True)
    # A thread with a `run` of its own isn't counted among those that the app starts.
    vars(thread)["run"] = run
    with contextlib.suppress(RuntimeError):  # Python starts no thread once it is shutting down.
        thread.start()
    return thread


def _serve(listener: Listener, connection: Connection) -> None:
    with connection, contextlib.suppress(*BROKEN):
        listener.greet(connection)
        name, arguments, ticket = connection.recv()
        with active.running_a_job(_tickets.get(ticket)):
            conversation = _Conversation(active.current())
        reply = _outcome(getattr(conversation, name), *arguments)
        if conversation.taken is None:
            connection.send(reply)
        else:
            _Call(connection, conversation.taken).serve(reply)


class _Conversation:
    """The questions that a child may ask. With no session on, the child is left alone."""

    def __init__(self, session: Session | None) -> None:
        self._session = session
        self.taken: Playback | Capture | None = None

    def records_mcp(self) -> bool:
        return self._session is not None and self._session.settings.mcp

    def mode(self) -> Mode:
        return self._session.settings.mode if self._session else Mode.LIVE

    def ignores(self, host: str, port: int | None) -> bool:
        return self._session is None or self._session.ignores(host, port)

    def note_miss(self, message: str) -> None:
        if self._session:
            self._session.misses.add(message)

    def may_answer(self, head: RequestHead) -> bool:
        return self._session is not None and self._session.may_answer(head)

    def answer(
        self, head: RequestHead, content: bytes, origin: Origin, sync: bool
    ) -> tuple[int | None, Headers] | bool:
        """Return the head of a playback, true for a capture, or false if the request passes."""
        if self._session is None:
            return False
        caller = _caller_for(self._session, origin)
        self.taken = self._session.answer(head, content, caller, sync=sync)
        if isinstance(self.taken, Playback):
            return self.taken.response.status, self.taken.headers
        return self.taken is not None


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
    """This carries a recorded failure to the child, which makes its library's error of it."""


class _FromTheChild(BaseException):
    """The exceptions that stand for a child's derive from this."""


class _Call:
    """The steps of one call.

    A step may wait, and closing the call is what ends that wait. So one thread reads the child's
    messages, and another takes the steps.
    """

    def __init__(self, connection: Connection, answer: Playback | Capture) -> None:
        self._connection = connection
        self._answer = answer
        self._inbox: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._steps_are_over = threading.Event()

    def serve(self, first_reply: tuple[str, Any]) -> None:
        """Return when the child has closed the call, or has gone."""
        stepper = _start_thread(self._take_steps)
        try:
            self._connection.send(first_reply)
            message = self._connection.recv()
            while message[0] not in ("close", "cancel"):
                self._inbox.put(message)
                message = self._connection.recv()
            _outcome(getattr(self, message[0]), *message[1:])
        finally:
            self._answer.close()
            self._inbox.put(None)
            if stepper.is_alive():
                self._steps_are_over.wait()

    def _take_steps(self) -> None:
        try:
            with contextlib.suppress(*BROKEN):
                for name, *arguments in iter(self._inbox.get, None):
                    self._connection.send(_outcome(getattr(self, name), *arguments))
        finally:
            self._steps_are_over.set()
        threading.Event().wait(_LINGER)

    def start(self) -> None:
        assert isinstance(self._answer, Playback)
        run_sync(self._answer.start(_RecordedFailure))

    def give_head(self, status: int, headers: Headers) -> None:
        assert isinstance(self._answer, Capture)
        self._answer.start(status, headers, self._pull)
        run_sync(self._answer.give_head())

    def fail_before_the_head(self, raised: Raised) -> None:
        assert isinstance(self._answer, Capture)
        run_sync(self._answer.fail_before_the_head(_rebuilt(raised)))

    cancel = fail_before_the_head

    def read(self) -> bytes:
        return run_sync(self._answer.read())

    def close(self, is_cancelled: bool) -> None:
        if not is_cancelled:
            return
        try:
            raise _FromTheChild
        except _FromTheChild:  # A capture looks at the exception that is being handled.
            self._answer.close()

    async def _pull(self) -> bytes:
        self._connection.send(("pull", None))
        message = self._inbox.get()
        if message is None:
            self._inbox.put(None)
            raise _FromTheChild
        chunk: bytes | Raised = message[1]
        if isinstance(chunk, Raised):
            raise _rebuilt(chunk)
        return chunk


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
        return "again", None
    except _RecordedFailure as error:
        failure: Failure = error.args[0]
        return "failure", failure
    except Exception as error:
        return "error", str(error)
