"""In a child process, this module waits for the first request, and then joins the parent's session.

Every Python child loads it, and most never make a request. So it imports next to nothing, not even
`typing`, and only watches the class that each HTTP library builds before it sends anything.
"""

from __future__ import annotations

import importlib
import os
import sys

from pytest_cassette_llm.intercept.import_watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import ModuleType
    from typing import Any

BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")
_VARIABLE = "LLM_CASSETTE_PARENT"
_BUILT_BEFORE_A_REQUEST = {
    "httpx": "Request",
    "httpx2": "Request",
    "aiohttp": "ClientSession",
    "http.client": "HTTPConnection",  # urllib3 builds one too.
}
_JOINED_AT_IMPORT = ("grpc", "mcp", "websockets.asyncio.client", "websockets.sync.client")
_WATCHED = (*_BUILT_BEFORE_A_REQUEST, *_JOINED_AT_IMPORT, "subprocess")
_PLACE_OF_ENV = 10
"""`env` is this positional argument of `Popen`."""

link: str | None = None
"""This is the port and the key with which to reach the parent. Only a child has one."""
ticket: int | None = None
"""The parent knows the job that this process is running for a pool by this number."""
_watcher: Watcher | None = None


def prepare(new_link: str) -> None:
    """Make this process, and those that it starts, ask the parent about their requests."""
    global link, _watcher
    link = new_link
    os.environ.update(linked(os.environ, link))
    if _watcher is None:
        _watcher = Watcher(_WATCHED, _watch)
        sys.meta_path.insert(0, _watcher)
        for name in _WATCHED:
            if name in sys.modules:
                _watch(name, sys.modules[name])


def leave() -> None:
    """Stop asking the parent, as a child must that turns out to be a pytest run of its own."""
    global link
    if link:
        link = None
        os.environ.pop(_VARIABLE, None)


def run_job(
    job_link: str, number: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Run a process pool's job, whose requests belong to the session that queued it."""
    global ticket
    if link != job_link:  # The worker was started while no cassette was on.
        prepare(job_link)
    ticket = number
    try:
        return function(*args, **kwargs)
    finally:
        ticket = None


def linked(environment: Mapping[Any, Any], to: str) -> dict[str, str]:
    """Return a copy of an environment, in which a Python process joins the parent at `to`."""
    copy = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    search_path = copy.get("PYTHONPATH")
    folders = search_path.split(os.pathsep) if search_path else []
    others = [folder for folder in folders if folder != BOOTSTRAP]
    copy["PYTHONPATH"] = os.pathsep.join([BOOTSTRAP, *others])
    copy[_VARIABLE] = to
    return copy


def popen_linked(to: str | None, start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Call `Popen.__init__`, with the link in whichever environment the process is to get."""
    # The first of `args` is the `Popen` itself.
    if to and len(args) <= _PLACE_OF_ENV + 1:
        environment = kwargs.get("env")
        kwargs["env"] = linked(os.environ if environment is None else environment, to)
    start(*args, **kwargs)


def _watch(name: str, module: ModuleType) -> None:
    if name in _JOINED_AT_IMPORT:
        _join()
    elif name == "subprocess":
        _wrap_init(module.Popen, _start_a_process)
    elif hasattr(module, _BUILT_BEFORE_A_REQUEST[name]):
        _wrap_init(getattr(module, _BUILT_BEFORE_A_REQUEST[name]), _join_first)


def _wrap_init(owner: Any, wrapper: Callable[..., None]) -> None:
    original = owner.__init__

    def init(*args: Any, **kwargs: Any) -> None:
        wrapper(original, *args, **kwargs)

    vars(init)["__wrapped__"] = original  # `inspect.signature` follows this.
    if isinstance(owner, type):  # A forked test may have put a mock in its place.
        setattr(owner, "__init__", init)  # noqa: B010


def _start_a_process(start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    # A cassette that this process has opened itself has put its own link there.
    has_a_link = _VARIABLE in (kwargs.get("env") or ())
    popen_linked(None if has_a_link else link, start, *args, **kwargs)


def _join_first(build: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    _join()
    build(*args, **kwargs)


def _join() -> None:
    if link is None:
        return
    try:
        # That module imports this one, and is the slow part that is put off until now.
        stand_ins = importlib.import_module(f"{__package__}.stand_ins")
    except ImportError:  # This environment sees the package, but lacks what the package needs.
        leave()
    else:
        stand_ins.join()
