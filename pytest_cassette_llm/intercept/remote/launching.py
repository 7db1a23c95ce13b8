"""This module gives each process that the app starts the link to the session that is on.

A program gets the link in its environment, and a process of `multiprocessing` with the data that
prepares it. A fork has a copy of the sessions, which it drops for the link. The parent starts to
listen only when the first process is started.
"""

import functools
import os
import threading
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.intercept import activation, active
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.remote import joining
from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.session import Session

_forking = threading.local()


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the functions with which `module` starts a process, or gives one a job."""
    match module.__name__:
        case "os":
            _watch_forks()
            _wrap(patches, module, "system", _system)
            _wrap(patches, module, "posix_spawn", _posix_spawn)
            _wrap(patches, module, "posix_spawnp", _posix_spawn)
        case "subprocess":
            _wrap(patches, module.Popen, "__init__", _popen)
        case "concurrent.futures.process":
            _wrap(patches, module.ProcessPoolExecutor, "submit", _submit)
        case "multiprocessing.pool":
            # A worker hands on only what `except Exception` catches. A miss would end the worker,
            # and the pool would wait for its result for ever.
            patches.replace(module, "Exception", (Exception, CassetteMiss))
        case _:
            _wrap(patches, module, "get_preparation_data", _preparation_data)


def _wrap(patches: Patches, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Patch a function, unless this platform lacks it or a test has put a mock in its place."""
    if isinstance(vars(owner).get(name), FunctionType | BuiltinFunctionType):
        patches.wrap(owner, name, wrapper)


def _link() -> str | None:
    """Return the link for a process that is started here and now, if it is to have one."""
    session = active.current()
    if session is None:
        return None
    # These are slow to import, and most runs start no process.
    from pytest_cassette_llm.intercept.remote import host

    if not isinstance(session, Session | Barrier):  # It is this process's parent.
        return joining.link
    return host.link() if session.settings.subprocesses else None


def _popen(start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    joining.popen_linked(_link(), start, *args, **kwargs)


def _posix_spawn(spawn: Callable[..., int], path: Any, argv: Any, env: Any, **kwargs: Any) -> int:
    link = _link()
    if link:
        env = joining.linked(os.environ if env is None else env, link)
    return spawn(path, argv, env, **kwargs)


def _system(system: Callable[..., int], command: Any) -> int:
    link = _link()
    if link is None:
        return system(command)
    linked = joining.linked(os.environ, link)
    changed = [name for name, value in linked.items() if os.environ.get(name) != value]
    try:
        for name in changed:
            os.putenv(name, linked[name])  # The shell sees this, and `os.environ` doesn't.
        return system(command)
    finally:
        for name in changed:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


def _preparation_data(prepare: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
    data, link = prepare(*args, **kwargs), _link()
    if link:
        data["llm_cassette"] = _Bootstrap(link)
    return data


class _Bootstrap:
    """Unpickling this runs the bootstrap, before the new process imports any of the app.

    The environment would not do, since a fork server keeps the one that it was started with.
    """

    def __init__(self, link: str) -> None:
        self._link = link

    def __reduce__(self) -> tuple[Any, ...]:
        import runpy

        path = os.path.join(joining.BOOTSTRAP, "sitecustomize.py")
        return runpy.run_path, (path, {"LINK": self._link})


def _submit(
    submit: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    session, link = active.current(), _link()
    if session is None or link is None or link == joining.link:
        return submit(executor, function, *args, **kwargs)
    from pytest_cassette_llm.intercept.remote import host

    ticket = host.issue_ticket(session)
    future = submit(executor, joining.run_job, link, ticket, function, *args, **kwargs)
    future.add_done_callback(lambda _: host.withdraw_ticket(ticket))
    return future


@functools.cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_a_fork, after_in_child=_in_a_fork)


def _before_a_fork() -> None:
    _forking.link = _link()
    if _forking.link is None:
        return
    from pytest_cassette_llm.intercept.remote.host import THREAD_NAME

    # Python warns of a fork among threads. The host's hold nothing that the fork will use.
    if sum(thread.name != THREAD_NAME for thread in threading.enumerate()) == 1:
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def _in_a_fork() -> None:
    activation.renew_the_lock()
    link = getattr(_forking, "link", None)
    if link is None:
        return
    from pytest_cassette_llm.intercept.remote import stand_ins

    # The copies can save nothing, and their locks may be held by threads that weren't copied.
    active.forget_every_session()
    joining.prepare(link)
    stand_ins.join()
