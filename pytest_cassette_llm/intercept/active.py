"""Which session a request belongs to, and whether an adapter is already dealing with it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from pytest_cassette_llm.recorder.session import Session

sessions: list[Session] = []
"""Those that are on, outermost first. It is global, since a test's threads inherit no context."""
blocks: set[Session] = set()
"""Those that `use_cassette` opened, which tasks and threads may do side by side."""
block: ContextVar[Session | None] = ContextVar("llm_cassette_block", default=None)
capturing: ContextVar[bool] = ContextVar("llm_cassette_capturing", default=False)
"""Set while a captured request is sent, so that a transport further down leaves it alone."""
passing: list[None] = []
"""An item for each request that is being let out on purpose."""


def current() -> Session | None:
    on = sessions[:]
    if not on or capturing.get():
        return None
    own = block.get()
    return own if on[-1] in blocks and own in on else on[-1]


@contextlib.contextmanager
def sending(*, captured: bool, leaves_the_machine: bool) -> Iterator[None]:
    token = capturing.set(captured)
    passing.extend([None] * leaves_the_machine)
    try:
        yield
    finally:
        capturing.reset(token)
        if leaves_the_machine:
            passing.pop()
