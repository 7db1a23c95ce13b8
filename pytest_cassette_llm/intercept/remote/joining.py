"""The variables that link a child process to its parent, and what a Python child does with them.

A link is a few variables: where the parent listens, and those that lead to its proxy. A Python
child that has this package needs no proxy, since it has the adapters. So it puts the user's own
proxy and CA variables back in `os.environ`, and leaves ours in the C environment beneath, for
native code and for its own children. It joins the parent when it is about to send something.

Every Python child loads this module, and most never make a request. So it imports next to nothing,
not even `typing`.
"""

from __future__ import annotations

import importlib
import os
import sys
from os import putenv, unsetenv

from pytest_cassette_llm.intercept.import_watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import ModuleType
    from typing import Any

    Link = Mapping[str, str]
    Environment = Mapping[str, str] | Mapping[bytes, bytes]

BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")
PARENT_VARIABLE = "LLM_CASSETTE_PARENT"  # port:key:BOOTSTRAP
PROXY_VARIABLE = "LLM_CASSETTE_PROXY"
CA_VARIABLE = "LLM_CASSETTE_CA"
_REPLACED_VARIABLE = "LLM_CASSETTE_REPLACED"  # name|our value|the user's value|name|...
EXTENDED_VARIABLES = ("PYTHONPATH", "NODE_OPTIONS")
ANY_VERTEX_HOST = "/any-location.googleapis.com"
"""The end of the URL that `llm_server.env` makes up for Vertex AI. See `addresses.py`."""
WEB_PORTS = (80, 443, 3128, 8080, 8443)
"""The usual ports of web servers and proxies. Any other may be a database's, and is left alone."""

_BUILT_BEFORE_A_REQUEST = {
    "httpx": "Request",
    "httpx2": "Request",
    "aiohttp": "ClientSession",
    "http.client": "HTTPConnection",  # urllib3 builds one too.
}
_JOINED_AT_IMPORT = ("grpc", "mcp", "uvloop", "websockets.asyncio.client", "websockets.sync.client")
_WATCHED = (*_BUILT_BEFORE_A_REQUEST, *_JOINED_AT_IMPORT, "os", "socket", "subprocess")
_PLACE_OF_ENV = 11  # among the arguments of `Popen.__init__`

link: Link | None = None
"""The link to the parent. Only a child has one."""
ticket: int | None = None
"""The number by which the parent knows the job that this process is running for a pool."""
has_a_handler = False
"""A handler is on in this process, so launching.py decides what its children get."""
_watcher: Watcher | None = None
_has_joined = False
_exported: dict[str, str] = {}


def linked(environment: Environment, to: Link) -> dict[str, str]:
    """Return a copy of an environment, with the link in place of any other."""
    own = unlinked(environment)
    return own | link_variables(own, to)


def link_variables(own: Mapping[str, str], to: Link) -> dict[str, str]:
    """Return the variables to lay over an environment that has no link."""
    folders = own["PYTHONPATH"].split(os.pathsep) if own.get("PYTHONPATH") else []
    search_path = [BOOTSTRAP, *(folder for folder in folders if folder != BOOTSTRAP)]
    fields = [
        field.replace("%", "%25").replace("|", "%7C")
        for name, value in to.items()
        if name != PARENT_VARIABLE
        for field in (name, value, own.get(name, ""))
    ]
    variables = {
        **to,
        "PYTHONPATH": os.pathsep.join(search_path),
        _REPLACED_VARIABLE: "|".join(fields),
    }
    if PROXY_VARIABLE in to:
        variables["NODE_OPTIONS"] = with_node_script(own, "divert.cjs")
    return variables


def with_node_script(environment: Mapping[str, str], name: str) -> str:
    """Return a value of NODE_OPTIONS with which Node first runs a script of ours."""
    path = os.path.join(BOOTSTRAP, name).replace("\\", "\\\\").replace('"', '\\"')
    option, options = f'--require "{path}"', environment.get("NODE_OPTIONS", "")
    return options if option in options else f"{option} {options}".strip()


def unlinked(environment: Environment) -> dict[str, str]:
    """Return a copy of an environment, with the user's own proxy and CA variables."""
    copy = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    for name, ours, theirs in _replaced(copy):
        if copy.get(name) == ours:  # A shell on the way may have set it anew.
            del copy[name]
            copy.update({name: theirs} if theirs else {})
    return copy


def _replaced(environment: Mapping[str, str]) -> list[tuple[str, str, str]]:
    text = environment.get(_REPLACED_VARIABLE, "")
    fields = [field.replace("%7C", "|").replace("%25", "%") for field in text.split("|")]
    return list(zip(fields[::3], fields[1::3], fields[2::3], strict=False))


def export(variables: Mapping[str, str], own: Mapping[str, str]) -> None:
    """Set variables where native code and children see them, and `os.environ` doesn't.

    Those of the last call get their values from `own` again.
    """
    if variables == _exported:
        return
    for name in _exported.keys() - variables.keys():
        if name in own:
            putenv(name, own[name])
        else:
            unsetenv(name)
    for name, value in variables.items() - _exported.items():
        putenv(name, value)
    _exported.clear()
    _exported.update(variables)


def is_exported(name: str) -> bool:
    """Return whether native code sees our value of a variable, and not the user's."""
    return name in _exported


def note_overwritten(name: str) -> None:
    """Note that the app has set or unset a variable, so that the next export sets it again."""
    _exported.pop(name, None)


def _export_afresh(variables: Mapping[str, str]) -> None:
    for name in variables:
        note_overwritten(name)
    export(variables, os.environ)


def start() -> None:
    """Take up the link that this process was started with, if it has one."""
    parent = os.environ.get(PARENT_VARIABLE)
    if parent and link is None:
        proxy = {name: ours for name, ours, _ in _replaced(os.environ)}
        prepare({PARENT_VARIABLE: parent, **proxy})


def prepare(new_link: Link, *, joins_now: bool = False) -> None:
    """Make this process, and those that it starts, ask the parent about their requests."""
    global link, _watcher
    # Another installed copy may be of another release, whose messages differ. It has the proxy.
    parents_copy = new_link[PARENT_VARIABLE].split(":", 2)[-1]
    if os.path.realpath(parents_copy) != os.path.realpath(BOOTSTRAP):
        return
    link = new_link
    _restore_os_environ()
    # Given any base URL, Google's SDK doesn't look its project up. Here it needs none.
    if os.environ.get("GOOGLE_VERTEX_BASE_URL", "").endswith(ANY_VERTEX_HOST):
        del os.environ["GOOGLE_VERTEX_BASE_URL"]
    variables = link_variables(os.environ, link)
    # With these, a Python grandchild finds the rest, whichever way it is given `os.environ`.
    for name in PARENT_VARIABLE, _REPLACED_VARIABLE, "PYTHONPATH":
        os.environ[name] = variables[name]
    _export_afresh(variables)
    if joins_now:
        join()
    elif _watcher is None and not _has_joined:
        _watcher = Watcher(_WATCHED, _watch)
        sys.meta_path.insert(0, _watcher)
        for name in _WATCHED:
            if name in sys.modules:
                _watch(name, sys.modules[name])


def leave() -> None:
    """Drop the link, as a child must that turns out to be a pytest run of its own."""
    global link
    if PARENT_VARIABLE in os.environ:
        link = None
        _restore_os_environ()
        for name in PARENT_VARIABLE, _REPLACED_VARIABLE:
            os.environ.pop(name, None)
        export({}, os.environ)


def _restore_os_environ() -> None:
    own = unlinked(os.environ)
    for name, _, _ in _replaced(own):
        if name in own:
            os.environ[name] = own[name]
        else:
            os.environ.pop(name, None)


def run_job(
    job_link: Link,
    number: int | None,
    function: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Run a process pool's job, whose requests belong to the session that queued it."""
    global ticket
    if link != job_link:  # The worker was started while no cassette was on.
        prepare(job_link)
    ticket = number
    try:
        return function(*args, **kwargs)
    finally:
        ticket = None


def popen_with(
    change: Callable[[Environment | None], Environment | None],
    popen: Callable[..., None],
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Call `Popen.__init__` with what `change` makes of its `env`."""
    if len(args) > _PLACE_OF_ENV:
        args = (*args[:_PLACE_OF_ENV], change(args[_PLACE_OF_ENV]), *args[_PLACE_OF_ENV + 1 :])
    elif (environment := change(kwargs.get("env"))) is not None:
        kwargs["env"] = environment
    popen(*args, **kwargs)


def _watch(name: str, module: ModuleType) -> None:
    if name in _JOINED_AT_IMPORT:
        join()
    elif name == "subprocess":
        _wrap(module.Popen, "__init__", _start_a_process)
    elif name == "os":
        for function in "putenv", "unsetenv":
            _wrap(module, function, _set_variable)
        for function in "execve", "posix_spawn", "posix_spawnp":
            if hasattr(module, function):
                _wrap(module, function, _execute)
    elif name == "socket":
        _wrap(module, "getaddrinfo", _resolve)
        _wrap(module.socket, "connect", _connect)
    elif hasattr(module, _BUILT_BEFORE_A_REQUEST[name]):
        _wrap(getattr(module, _BUILT_BEFORE_A_REQUEST[name]), "__init__", _join_first)


def _wrap(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    original = getattr(owner, name)

    def wrapped(*args: object, **kwargs: object) -> object:
        if _has_joined or link is None:
            return original(*args, **kwargs)
        return wrapper(original, *args, **kwargs)

    vars(wrapped)["__wrapped__"] = original  # `inspect.signature` follows this.
    if isinstance(owner, type | type(sys)):  # A forked test may have put a mock in its place.
        # `functools.wraps` is slow to import. pickle finds a function by these names.
        wrapped.__name__ = name
        wrapped.__module__, wrapped.__qualname__ = (
            (owner.__module__, f"{owner.__qualname__}.{name}")
            if isinstance(owner, type)
            else (owner.__name__, name)
        )
        setattr(owner, name, wrapped)


def _environment_for(given: Environment | None) -> Environment | None:
    """Return the environment for a process that is started before we join. `None` inherits."""
    return given if given is None or link is None or has_a_handler else linked(given, link)


def _start_a_process(popen: Callable[..., None], /, *args: object, **kwargs: object) -> None:
    popen_with(_environment_for, popen, *args, **kwargs)


def _set_variable(
    set_variable: Callable[..., None], name: str | bytes, *value: str | bytes
) -> None:
    """Keep ours on top of a variable that the app sets or unsets before we join."""
    set_variable(name, *value)
    name = os.fsdecode(name)
    if link and name in _exported and not has_a_handler:
        # `os.environ` notes the change only after this call.
        own = {**os.environ, name: os.fsdecode(value[0]) if value else ""}
        _export_afresh(link_variables(own, link))


def _execute(
    execute: Callable[..., object],
    path: object,
    argv: object,
    env: Environment | None,
    **kwargs: object,
) -> object:
    return execute(path, argv, _environment_for(env), **kwargs)


def _resolve(
    resolve: Callable[..., object], host: object, port: object, *args: object, **kwargs: object
) -> object:
    if _may_be_for_the_web(port) and join():
        resolve = sys.modules["socket"].getaddrinfo  # Now the safety net is in place.
    return resolve(host, port, *args, **kwargs)


def _connect(connect: Callable[..., object], sock: object, address: object) -> object:
    if isinstance(address, tuple) and address[1:] and _may_be_for_the_web(address[1]) and join():
        connect = sys.modules["socket"].socket.connect
    return connect(sock, address)


def _may_be_for_the_web(port: object) -> bool:
    has_a_proxy = any(name.lower().endswith("_proxy") for name in os.environ)
    return has_a_proxy or str(port) in ("http", "https", *map(str, WEB_PORTS))


def _join_first(build: Callable[..., None], /, *args: object, **kwargs: object) -> None:
    join()
    build(*args, **kwargs)


def join() -> bool:
    """Load the adapters, and give their requests to the parent. Return whether that was done."""
    global _has_joined, link
    if link is None:
        return False
    try:
        # That module imports this one, and is the slow part that is put off until now.
        children = importlib.import_module(f"{__package__}.children")
    except ImportError:  # This environment sees the package, but lacks what the package needs.
        os.environ.update(link_variables(os.environ, link))
        link = None
        return False
    children.join()
    _has_joined = True
    return True
