"""This module follows the starting of threads, tasks and executor jobs, to know who makes a call.

`recorder.ordering.py` says why that matters. A job also stays with the session under which
it was queued, so that it can't go live, or into another cassette, when its test is over.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import hold_the_patches
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.ordering import Caller
from pytest_cassette_llm.recorder.session import Session

# A thread's caller isn't kept in the context, since frameworks run a job in a copy of the context
# from which it was submitted. For the same reason, a task's caller counts only on its own thread.
_of_thread = threading.local()
_of_task: ContextVar[tuple[Caller, int] | None] = ContextVar("llm_cassette_task", default=None)


def current() -> Caller | None:
    """Return the running task, job or thread, or `None` if it was started with no cassette on."""
    task = _of_task.get()
    if task and task[1] == threading.get_ident():
        return task[0]
    return getattr(_of_thread, "caller", None)


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the one function with which `module` starts new work."""
    match module.__name__:
        case "threading":
            patches.wrap(module.Thread, "start", _start_thread)
        case "concurrent.futures.thread":
            patches.wrap(module.ThreadPoolExecutor, "submit", _submit)
        case "asyncio":
            patches.wrap(module.BaseEventLoop, "create_task", _start_task)
        case "trio":
            patches.wrap(module.Nursery, "start_soon", _start_task)


def _start_thread(start: Callable[..., None], thread: Any) -> None:
    session = active.current()
    if isinstance(session, Session) and "run" not in vars(thread):
        caller = _new_caller(session, getattr(thread, "_target", None) or type(thread))

        def run() -> None:
            del thread.run  # The class's own method is found again, and no cycle is left.
            try:
                with _running_as(caller):
                    thread.run()
            finally:
                session.timeline.thread_finished()

        thread.run = run
    start(thread)


def _submit(
    submit: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    session = active.current()
    # An InterpreterPoolExecutor pickles its jobs, and runs them where no cassette is on.
    if session is None or type(executor).__name__ == "InterpreterPoolExecutor":
        return submit(executor, function, *args, **kwargs)
    caller = _new_caller(session, function) if isinstance(session, Session) else None
    # asyncio looks a name up in a job, which is part of the sending of the request that needs it.
    passing = active.passing.get()
    release = hold_the_patches()

    def job(*args: Any, **kwargs: Any) -> Any:
        was_passing = active.passing.set(passing)
        try:
            with _running_as(caller), active.running_a_job(session):
                return function(*args, **kwargs)
        finally:
            active.passing.reset(was_passing)
            release()

    def when_done(future: Any) -> None:
        release()  # A cancelled job never runs.
        if isinstance(session, Session):
            session.timeline.thread_finished()

    try:
        future = submit(executor, job, *args, **kwargs)
    except BaseException:
        release()
        raise
    future.add_done_callback(when_done)
    return future


def _start_task(start: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = active.current()
    if not isinstance(session, Session):
        return start(owner, *args, **kwargs)
    caller = _new_caller(session, args[0] if args else None, on_a_thread=False)
    # The new task takes a copy of the context as it is now.
    token = _of_task.set((caller, threading.get_ident()))
    try:
        return start(owner, *args, **kwargs)
    finally:
        _of_task.reset(token)


def _new_caller(session: Session, function: Any, *, on_a_thread: bool = True) -> Caller:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", "")
    return session.timeline.start_caller(current(), name, on_a_thread=on_a_thread)


@contextlib.contextmanager
def _running_as(caller: Caller | None) -> Iterator[None]:
    before = getattr(_of_thread, "caller", None)
    _of_thread.caller = caller
    try:
        yield
    finally:
        _of_thread.caller = before
