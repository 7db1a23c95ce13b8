"""Giving the link to every process that the app starts, and the proxy to native code.

While a handler is on, the link is exported with `putenv`. So it is inherited however a process is
started, and `os.environ` stays the user's. A process that is given an environment of its own gets
the link merged in, and one of `multiprocessing` gets it with the data that prepares it. A fork has
a copy of the sessions, which it drops for the link.

In a replay, the placeholder takes the place of every provider's credential in the same way. A call
that gets past all else is then turned down by its provider, and isn't billed.
"""

import atexit
import functools
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from types import ModuleType

from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.intercept import activation, active
from pytest_cassette_llm.intercept.patches import Function, Patches
from pytest_cassette_llm.intercept.remote import joining, server
from pytest_cassette_llm.intercept.remote.listener import Listener, OwnSocket
from pytest_cassette_llm.intercept.remote.proxy import NETWORK_VARIABLES, Owner
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.session import Session

Link = Mapping[str, str]
Environment = Mapping[str, str] | Mapping[bytes, bytes]

_POOL_METHODS = (
    "apply_async",
    "imap",
    "imap_unordered",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
)
_FOLLOWED = PROVIDER_CREDENTIALS.union(NETWORK_VARIABLES, joining.EXTENDED_VARIABLES)

_own: dict[str, str] = {}
"""While we export, the user's values of the variables that we replace."""
_to_export: dict[object, dict[str, str]] = {}
"""The variables for each kind of handler, kept since a run changes handlers twice for each test."""
_lock = threading.RLock()
_forking = threading.local()


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the functions with which `module` starts a process, or gives one a job."""
    match module.__name__:
        case "os":
            _watch_the_process()
            for name in "putenv", "unsetenv":
                patches.wrap(module, name, _set_variable)
            for name in "execve", "posix_spawn", "posix_spawnp":
                if hasattr(module, name):
                    patches.wrap(module, name, _execute)
        case "subprocess":
            if isinstance(module.Popen, type):  # A test may have put a mock in its place.
                patches.wrap(module.Popen, "__init__", joining.popen_with, _environment_for)
        case "uvloop":
            for name in "subprocess_exec", "subprocess_shell":
                patches.wrap(module.Loop, name, _start_on_a_loop)
        case "concurrent.futures.process":
            patches.wrap(module.ProcessPoolExecutor, "submit", _submit)
        case "multiprocessing.pool":
            for name in _POOL_METHODS:
                patches.wrap(module.Pool, name, _give_to_a_pool, module.ThreadPool)
        case _:
            patches.wrap(module, "get_preparation_data", _preparation_data)


def proxy_variables(handler: Handler, environment: Mapping[str, str]) -> Mapping[str, str]:
    """Return the variables that lead to the proxy that serves a handler, if there is one."""
    if not isinstance(handler, Owner):  # It is this process's parent.
        return joining.link or {}
    # A process that is ending can start no thread to serve on.
    if not (handler.settings.proxy and threading.main_thread().is_alive()):
        return {}
    return server.the_proxy().variables(environment, is_left_over=handler in active.for_leftovers)


def own_variable(name: str, default: str) -> str:
    """Return the value that native code would find for a CA or proxy variable without us."""
    return (_own if joining.has_a_handler else os.environ).get(name, default)


def _link(handler: Handler | None, environment: Mapping[str, str]) -> Link | None:
    if not isinstance(handler, Owner):
        return joining.link
    if not handler.settings.subprocesses:
        return None
    address = _address(os.getpid(), is_left_over=handler in active.for_leftovers)
    return {joining.PARENT_VARIABLE: address, **proxy_variables(handler, environment)}


@functools.cache
def _address(process: int, *, is_left_over: bool) -> str:
    """Start listening for children.

    A fork has another id, and so gets a port of its own. So do the children of a finished test's
    threads, which are refused what those threads are.
    """
    key = secrets.token_hex(16)

    def serve(child: OwnSocket) -> None:
        from pytest_cassette_llm.intercept.remote import children

        children.serve(child, key, is_left_over)

    return f"{Listener(serve).port}:{key}:{joining.BOOTSTRAP}"


def _variables(handler: Handler | None, own: Mapping[str, str]) -> dict[str, str]:
    """Return what to lay over the user's environment for a child."""
    link = _link(handler, own)
    return {**joining.link_variables(own, link), **_hidden_keys(handler, own)} if link else {}


def _hides_keys(handler: Handler | None) -> bool:
    # A process that is started outside a cassette may go on to serve live tests.
    if not isinstance(handler, Session):
        return False
    return handler.is_offline and bool(handler.settings.placeholder_keys)


def _hidden_keys(handler: Handler | None, own: Mapping[str, str]) -> dict[str, str]:
    if not _hides_keys(handler):
        return {}
    names = PROVIDER_CREDENTIALS.intersection(own)
    return {name: PLACEHOLDER for name in names if own[name] not in ("", PLACEHOLDER)}


def handlers_will_change() -> None:
    server.settle()


def handlers_changed() -> None:
    """Export the variables for the handler that is now innermost, or take ours back."""
    handler = active.innermost()
    with _lock:
        if not joining.has_a_handler:
            _own.clear()
            _own.update(os.environ)
            _to_export.clear()
        joining.has_a_handler = handler is not None
        kind = _kind_of(handler)
        if kind not in _to_export:
            _to_export[kind] = _variables(handler, _own)
        joining.export(_to_export[kind], _own)
    server.review_tunnels()


def _kind_of(handler: Handler | None) -> object:
    """Return all that `_variables` asks of a handler and of this process."""
    if not isinstance(handler, Owner):
        return tuple((joining.link or {}).items())
    settings, is_ending = handler.settings, not threading.main_thread().is_alive()
    return settings.subprocesses, settings.proxy, _hides_keys(handler), is_ending, os.getpid()


def _set_variable(set_variable: Function, name: str | bytes, *value: str | bytes) -> None:
    """Keep ours on top of a variable that the app sets or unsets, as `os.environ` does here."""
    set_variable(name, *value)
    name = os.fsdecode(name)
    if value:  # A credential may be unset again before the next request.
        for session in active.sessions[-1:]:
            session.matcher.scrubber.secrets.learn_environment({name: os.fsdecode(value[0])})
    if joining.has_a_handler and name in _FOLLOWED:
        with _lock:
            if value:
                _own[name] = os.fsdecode(value[0])
            else:
                _own.pop(name, None)
            _to_export.clear()
            joining.note_overwritten(name)
            handlers_changed()


def _environment_for(given: Environment | None) -> Environment | None:
    """Return the environment for a process that is started here and now. `None` inherits."""
    if active.scope().captured:  # It is part of a call that is being recorded, such as an MCP one.
        return os.environ if given is None else given
    server.renew_bundles()
    handler = active.current()
    if given is None and handler in active.for_leftovers:  # Nothing is exported for one thread.
        given = os.environ
    if given is None or handler is None:
        return given
    own = joining.unlinked(given)
    if isinstance(handler, Session):
        handler.matcher.scrubber.secrets.learn_environment(own)
    variables = _variables(handler, own)
    return own | variables if variables else given


def _execute(
    execute: Function, path: object, argv: object, env: Environment | None, **kwargs: object
) -> object:
    return execute(path, argv, _environment_for(env), **kwargs)


def _start_on_a_loop(
    start: Function, /, *args: object, env: Environment | None = None, **kwargs: object
) -> object:
    return start(*args, env=_environment_for(env), **kwargs)


def _current_link() -> Link | None:
    handler = active.current()
    return _link(handler, os.environ) if handler else None


def _preparation_data(
    prepare: Callable[..., dict[str, object]], *args: object, **kwargs: object
) -> dict[str, object]:
    data, link = prepare(*args, **kwargs), _current_link()
    if link:
        data["llm_cassette"] = _Bootstrap(link)
    return data


class _Bootstrap:
    """Unpickling this runs the bootstrap, before the new process imports any of the app.

    The environment would not do, since a fork server keeps the one that it was started with.
    """

    def __init__(self, link: Link) -> None:
        self._link = link

    def __reduce__(self) -> tuple[Function, tuple[object, ...]]:
        import runpy

        path = os.path.join(joining.BOOTSTRAP, "sitecustomize.py")
        return runpy.run_path, (path, {"LINK": self._link})


def _submit(
    submit: Callable[..., Future[object]],
    executor: Executor,
    function: Function,
    /,
    *args: object,
    **kwargs: object,
) -> Future[object]:
    handler, link = active.current(), _current_link()
    if handler is None or link is None or link == joining.link:
        return submit(executor, function, *args, **kwargs)
    from pytest_cassette_llm.intercept.remote import children

    ticket = children.issue_ticket(handler)
    future = submit(executor, joining.run_job, link, ticket, function, *args, **kwargs)
    future.add_done_callback(lambda _: children.withdraw_ticket(ticket))
    return future


def _give_to_a_pool(
    thread_pool: type, give: Function, pool: object, func: Function, *args: object, **kwargs: object
) -> object:
    from pytest_cassette_llm.intercept.remote.children import run_for_a_pool

    link = None if isinstance(pool, thread_pool) else _current_link()
    return give(pool, functools.partial(run_for_a_pool, link, func), *args, **kwargs)


@functools.cache
def _watch_the_process() -> None:
    atexit.register(handlers_changed)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_a_fork, after_in_child=_in_a_fork)


def _before_a_fork() -> None:
    _forking.link = _current_link()
    _forking.keys = _hidden_keys(active.current(), os.environ)


def _in_a_fork() -> None:
    global _lock
    _lock, joining.has_a_handler = threading.RLock(), False
    activation.renew_the_lock()
    if not getattr(_forking, "link", None):
        return
    # The copies can save nothing, and their locks may be held by threads that weren't copied.
    active.forget_every_session()
    os.environ.update(_forking.keys)
    joining.prepare(_forking.link, joins_now=True)
