"""Labels for the threads, tasks and executor jobs that the app starts.

A label names the caller, which `recorder/ordering.py` needs in order to tell equal requests apart.
It also names the session that was on, so that late work can't go live or into another cassette.
The app's functions are never wrapped or replaced, since other tools look at them.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec.structs import replace

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import hold_the_patches
from pytest_cassette_llm.intercept.active import Scope
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.ordering import Caller, Timeline
from pytest_cassette_llm.recorder.session import Session

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future
    from concurrent.futures.thread import _WorkItem
    from contextvars import Context

P = ParamSpec("P")
R = TypeVar("R")


class _Job(NamedTuple):
    label: Scope
    timeline: Timeline | None
    release_the_patches: Callable[[], None]


_jobs: weakref.WeakKeyDictionary[Future[object], _Job] = weakref.WeakKeyDictionary()
"""The executor jobs that have not finished."""


def current() -> Caller | None:
    """Return the running task, job or thread, or `None` if it was started with no cassette on."""
    caller, thread = active.scope().caller, active.running_thread()
    if caller and thread is not None and _is_lent_to_tasks(thread):
        caller.borrow(threading.get_ident())
    return caller


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the functions with which `module` starts new work."""
    match module.__name__:
        case "threading":
            patches.wrap(module.Thread, "start", _start_thread)
        case "concurrent.futures":
            patches.wrap(module.Future, "cancel", _cancel_job)
            patches.wrap(module.Future, "result", _wait_for_job)
        case "concurrent.futures.thread":
            patches.wrap(module._WorkItem, "__init__", _queue_job)
            patches.wrap(module._WorkItem, "run", _run_job)
        case "asyncio":
            patches.wrap(module.BaseEventLoop, "create_task", _create_task)
        case "uvloop":
            patches.wrap(module.Loop, "create_task", _create_task)
        case "trio":
            patches.wrap(module.Nursery, "start_soon", _start_soon)


def _start_thread(start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    if thread not in active.labels and not _is_lent_to_tasks(thread):
        label = _new_label(_target_of(thread))
        if _module_of(thread) == "multiprocessing.pool":
            label = replace(label, caller=None)  # Which of its threads takes a job is chance.
        active.labels[thread] = label
    start(thread)


def _is_lent_to_tasks(thread: threading.Thread) -> bool:
    """Return whether a thread only runs functions that a task awaits, in that task's context."""
    return _module_of(thread) in ("anyio._backends._asyncio", "trio._core._thread_cache")


def _target_of(thread: threading.Thread) -> object:
    target = vars(thread).get("_target")
    return type(thread) if target is None else target


def _module_of(thread: threading.Thread) -> object:
    return getattr(_target_of(thread), "__module__", None)


def _queue_job(
    init: Callable[Concatenate[_WorkItem[object], P], None],
    item: _WorkItem[object],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    init(item, *args, **kwargs)
    if item.future in _jobs:  # Another tool has put our patch back beneath a newer one.
        return
    # Since Python 3.14, the function is the first of a tuple.
    function = vars(item).get("task", vars(item).get("fn"))
    label = _new_label(function[0] if isinstance(function, tuple) else function)
    # asyncio looks a name up in a job, which is part of the sending of the request that needs it.
    running = active.scope()
    label = replace(label, is_job=bool(active.sessions) or running.is_job, let_out=running.let_out)
    _jobs[item.future] = _Job(label, _timeline(), hold_the_patches())


def _run_job(
    run: Callable[Concatenate[_WorkItem[object], P], None],
    item: _WorkItem[object],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    job = _jobs.get(item.future)
    try:
        with active.labelled(job.label if job else Scope()):
            run(item, *args, **kwargs)
    finally:
        if job:
            _jobs.pop(item.future, None)
            job.release_the_patches()
            if job.timeline:
                job.timeline.job_finished()


def _cancel_job(cancel: Callable[[Future[object]], bool], future: Future[object]) -> bool:
    cancelled = cancel(future)
    if not cancelled:
        _note_giving_up(future)
    elif job := _jobs.pop(future, None):
        job.release_the_patches()  # It may never be taken from the queue.
    return cancelled


def _wait_for_job(
    result: Callable[[Future[object], float | None], object],
    future: Future[object],
    timeout: float | None = None,
) -> object:
    __tracebackhide__ = True
    try:
        return result(future, timeout)
    except TimeoutError:
        _note_giving_up(future)
        raise
    finally:
        del future  # Its exception holds this frame, so that would be a cycle.


def _note_giving_up(future: Future[object]) -> None:
    job = _jobs.get(future)
    if job and job.timeline and job.label.caller and future.running():
        job.timeline.give_up_on(job.label.caller)


def _create_task(
    create: Callable[..., R], loop: AbstractEventLoop, /, coro: object, **options: object
) -> R:
    context: Context | None = options.get("context")  # type: ignore[assignment]
    if context is None:
        return _start_soon(create, loop, coro, **options)
    with contextlib.suppress(RuntimeError):  # It is the context of the task that is running.
        context.run(_hand_down, active.scope().started_under)
    # The task with which a runner enters its loop stands for the code that called the runner.
    if loop.is_running() and (timeline := _timeline()):
        running = active.scope()
        caller = timeline.start_caller(running.caller, _name_of(coro), on_a_thread=False)
        with contextlib.suppress(RuntimeError):  # It is the context of the task that is running.
            block = context.run(active.scope).block
            context.run(active.context_scope.set, replace(running, caller=caller, block=block))
    return create(loop, coro, **options)


def _start_soon(start: Callable[..., R], owner: object, /, *args: object, **options: object) -> R:
    _hand_down(active.scope().started_under)
    timeline = _timeline()
    if timeline is None or not args:
        return start(owner, *args, **options)
    running = active.scope()
    caller = timeline.start_caller(running.caller, _name_of(args[0]), on_a_thread=False)
    # The new task takes a copy of the context as it is now.
    token = active.context_scope.set(replace(running, caller=caller))
    try:
        return start(owner, *args, **options)
    finally:
        active.context_scope.reset(token)


def _hand_down(started_under: Handler | None) -> None:
    """Put a thread's session in the context, which is all that a thread lent to a task has."""
    found = active.context_scope.get()
    if found.started_under is not started_under:
        active.context_scope.set(replace(found, started_under=started_under))


def _new_label(function: object) -> Scope:
    """Return the label for a thread or a job that the running code starts."""
    running, timeline = active.scope(), _timeline()
    if timeline is None:
        return Scope(started_under=running.started_under)
    caller = timeline.start_caller(running.caller, _name_of(function), on_a_thread=True)
    started_under = active.current() if active.sessions else running.started_under
    return Scope(caller, started_under, active.left_by())


def _timeline() -> Timeline | None:
    session = active.current()
    return session.timeline if isinstance(session, Session) else None


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    with contextlib.suppress(Exception):  # A proxy may give or raise anything for any attribute.
        if isinstance(name := getattr(function, "__qualname__", ""), str):
            return name
    return ""
