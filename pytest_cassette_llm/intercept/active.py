"""This module knows which session a request belongs to, and whether it is already being sent.

A request belongs to the innermost session that is on, whichever thread makes it. There are three
exceptions:

- `use_cassette` blocks may run side by side, and each keeps the requests that are made inside it.
- A job on an executor stays with the session that queued it, and is refused once that has ended.
- While no session is on, a fallback may take the request.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar

from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.session import Session

sessions: list[Session] = []
"""These are switched on, outermost first. It is global, since threads inherit no context."""
fallbacks: list[Handler] = []
"""The last of these takes the requests that are made while no session is on."""
blocks: set[Session] = set()
"""These were opened by `use_cassette`, which tasks and threads may do side by side."""
block: ContextVar[Session | None] = ContextVar("llm_cassette_block", default=None)
"""This is the session of the innermost `use_cassette` block around the running code."""
capturing: ContextVar[bool] = ContextVar("llm_cassette_capturing", default=False)
"""This is set while a captured request is sent, so that a transport below leaves it alone."""
passing: ContextVar[bool] = ContextVar("llm_cassette_passing", default=False)
"""This is set while a request is being let out of the machine on purpose."""

_job = threading.local()
_ended: weakref.WeakKeyDictionary[Handler, Handler | None] = weakref.WeakKeyDictionary()
"""Each session that has ended maps to the one that refuses its late jobs, once that is needed."""


def current() -> Handler | None:
    """Return the session that a request made here and now belongs to."""
    if capturing.get():
        return None
    switched_on = sessions[:]
    own: Handler | None = block.get()
    queued_by: Handler | None = getattr(_job, "queued_by", None)
    if own not in switched_on:
        if queued_by is not None and queued_by in _ended:
            return _closed(queued_by)
        own = queued_by
    if not switched_on:
        return next(reversed(fallbacks), None)
    innermost = switched_on[-1]
    if innermost in blocks and own in switched_on:
        return own
    return innermost


def any_records_mcp() -> bool:
    """Return whether a session that is on, or a fallback, records MCP calls."""
    return any(handler.records_mcp for handler in [*sessions, *fallbacks])


def end(session: Session) -> None:
    """Refuse, from now on, the requests of the jobs that were queued under `session`."""
    _ended.setdefault(session, None)


def forget_every_session() -> None:
    """Switch all sessions off without saving them, as a forked process must."""
    sessions.clear()
    fallbacks.clear()
    _job.queued_by = None


@contextlib.contextmanager
def running_a_job(queued_by: Handler | None) -> Iterator[None]:
    """Mark the block, on this thread, as a job that was queued under a session."""
    before = getattr(_job, "queued_by", None)
    _job.queued_by = queued_by
    try:
        yield
    finally:
        _job.queued_by = before


@contextlib.contextmanager
def sending(*, captured: bool, leaves_the_machine: bool) -> Iterator[None]:
    """Mark the block as the sending of a request that a session has let through."""
    was_capturing = capturing.set(captured)
    was_passing = passing.set(leaves_the_machine or passing.get())
    try:
        yield
    finally:
        passing.reset(was_passing)
        capturing.reset(was_capturing)


def _closed(session: Handler) -> Handler:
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
