"""This module knows which session a request belongs to, and whether it is already being sent."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from pytest_cassette_llm.recorder.session import Session

sessions: list[Session] = []
"""These are switched on, outermost first. It is global, since threads inherit no context."""
blocks: set[Session] = set()
"""These were opened by `use_cassette`, which tasks and threads may do side by side."""
block: ContextVar[Session | None] = ContextVar("llm_cassette_block", default=None)
"""This is the session of the innermost `use_cassette` block around the running code."""
capturing: ContextVar[bool] = ContextVar("llm_cassette_capturing", default=False)
"""This is set while a captured request is sent, so that a transport below leaves it alone."""
passing: list[None] = []
"""This has an item for each request that is being let out of the machine on purpose."""


def current() -> Session | None:
    """Return the session that a request made here and now belongs to."""
    switched_on = sessions[:]
    if not switched_on or capturing.get():
        return None
    innermost, own = switched_on[-1], block.get()
    if innermost in blocks and own in switched_on:
        return own
    return innermost


@contextlib.contextmanager
def sending(*, captured: bool, leaves_the_machine: bool) -> Iterator[None]:
    """Mark the block as the sending of a request that a session has let through."""
    token = capturing.set(captured)
    if leaves_the_machine:
        passing.append(None)
    try:
        yield
    finally:
        capturing.reset(token)
        if leaves_the_machine:
            passing.pop()
