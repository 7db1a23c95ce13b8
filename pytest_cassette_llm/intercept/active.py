"""Who is running, and which session their requests belong to.

A request belongs to the innermost session that is on, whichever thread makes it. There are three
exceptions:

- `use_cassette` blocks may run side by side, and each keeps the requests that are made inside it.
- A job on an executor stays with the session that queued it, and is refused once that has ended.
- While no session is on, a fallback may take the request.

All that is known of the running code is its `Scope`. A task or a block keeps its scope in the
context. A thread or a job can't, since frameworks run those in a copy of the context that started
them. So it is given a label, which overrules a scope that was set anywhere else.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar

import msgspec
from msgspec.structs import replace

from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.session import Session


class Scope(msgspec.Struct, frozen=True, eq=False):
    """What is known of the code that is running."""

    caller: Caller | None = None
    """The task, job or thread, if it was started while a cassette was on."""
    started_under: Handler | None = None
    """The session that was on when the thread was started, or the job queued."""
    left_by: Handler | None = None
    """The ended session whose thread started this thread, or queued this job."""
    is_job: bool = False
    block: Session | None = None
    """The session of the innermost `use_cassette` block."""
    captured: bool = False
    """A captured request is being sent, so a transport further down must leave it alone."""
    let_out: bool = False
    """A request is being let out of the machine on purpose."""
    label: "Scope | None" = None
    """The label of the thread or job on which this scope was set."""


sessions: list[Session] = []
"""The sessions that are on, outermost first."""
fallbacks: list[Handler] = []
"""The last one takes the requests that are made while no session is on."""
for_leftovers: list[Handler] = []
"""Failing those, the last one takes the requests of threads whose session has ended."""
context_scope: ContextVar[Scope] = ContextVar("llm_cassette_scope", default=Scope())  # noqa: B039
labels: weakref.WeakKeyDictionary[threading.Thread, Scope] = weakref.WeakKeyDictionary()

_blocks: set[Session] = set()
_ended: weakref.WeakKeyDictionary[Handler, Handler | None] = weakref.WeakKeyDictionary()
"""Each session that has ended, with the one that refuses its late jobs once that is needed."""


def scope() -> Scope:
    """Return the scope of the running code."""
    found, thread = context_scope.get(), running_thread()
    label = labels.get(thread) if thread is not None else None
    if label is None or found.label is label:
        return found
    let_out = found.let_out or label.let_out
    return replace(label, block=found.block, captured=found.captured, let_out=let_out, label=label)


def running_thread() -> threading.Thread | None:
    """Return the running thread, unless something other than `threading` started it."""
    # `current_thread` would make one up for it, which then stays in `threading.enumerate`.
    threads: dict[int, threading.Thread] = vars(threading)["_active"]
    return threads.get(threading.get_ident())


def current() -> Handler | None:
    """Return the session that a request made here and now belongs to."""
    running = scope()
    if running.captured:
        return None
    switched_on = sessions[:]
    own: Handler | None = running.block
    if own not in switched_on:
        own = running.started_under if running.is_job else None
        if own is not None and has_ended(own):
            return _refusal_after(own)
    if not switched_on:
        is_left_over = running.started_under is not None and has_ended(running.started_under)
        return next(reversed(fallbacks or (for_leftovers if is_left_over else [])), None)
    innermost = switched_on[-1]
    if innermost in _blocks and own in switched_on:
        return own
    return innermost


def innermost() -> Handler | None:
    """Return the handler for a request whose thread is unknown, such as another process's."""
    return next(reversed([*fallbacks, *sessions]), None)


def any_records_mcp() -> bool:
    return any(handler.records_mcp for handler in [*sessions, *fallbacks])


def end(session: Session) -> None:
    """Refuse, from now on, the requests of the jobs that were queued under `session`."""
    _ended.setdefault(session, None)


def has_ended(session: Handler) -> bool:
    return session in _ended


def left_by() -> Handler | None:
    """Return the ended session that left the running code behind, if one did."""
    running = scope()
    starter = running.started_under
    return starter if starter and has_ended(starter) else running.left_by


def left_running() -> bool:
    """Return whether a thread is alive that was started under a session that has ended."""
    found = filter(None, map(labels.get, threading.enumerate()))
    return any(label.started_under and has_ended(label.started_under) for label in found)


def forget_every_session() -> None:
    """Switch all sessions off without saving them, as a forked process must."""
    sessions.clear()
    fallbacks.clear()
    for_leftovers.clear()
    labels.clear()
    context_scope.set(replace(context_scope.get(), started_under=None, is_job=False))


@contextlib.contextmanager
def block(session: Session) -> Iterator[None]:
    """Keep the block's requests with `session`, whatever other blocks are opened beside it."""
    outer = scope()
    context_scope.set(replace(outer, block=session))
    _blocks.add(session)
    try:
        yield
    finally:
        _blocks.remove(session)
        # A fixture may leave the block in another context, where a token would not be valid.
        context_scope.set(replace(scope(), block=outer.block))


@contextlib.contextmanager
def sending(*, captured: bool, leaves_the_machine: bool) -> Iterator[None]:
    """Mark the block as the sending of a request that a session has let through."""
    outer = scope()
    let_out = leaves_the_machine or outer.let_out
    token = context_scope.set(replace(outer, captured=captured, let_out=let_out))
    try:
        yield
    finally:
        context_scope.reset(token)


@contextlib.contextmanager
def labelled(label: Scope) -> Iterator[None]:
    """Give the running thread another label for the length of the block."""
    thread = threading.current_thread()
    before = labels.get(thread)
    labels[thread] = label
    try:
        yield
    finally:
        if before is None:
            labels.pop(thread, None)
        else:
            labels[thread] = before


def _refusal_after(session: Handler) -> Handler:
    if not isinstance(session, Session):
        return session
    closed = _ended[session]
    if closed is None:
        reason = (
            f"its job was queued while {session.path.name} was in use, and ran after that had "
            "ended.\nWait for the job, or cancel it, before the test ends."
        )
        closed = _ended[session] = Barrier(session.settings, reason)
        _ended[closed] = None  # A job that a late job queues is late too.
    return closed
