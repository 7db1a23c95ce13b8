"""Name an MCP server by how it is reached, and keep the transports out of the cassette.

`for_mcp.py` stores each request above the transport. While recording, a transport's own HTTP
traffic therefore passes through. In a replay no transport is opened at all, so no server is started
or contacted.

A server's address is stored with each call, so it leaves out what differs between machines and
runs: the folder of a command, the project's root, a temporary folder, a port that the system chose,
and whatever may be a credential.
"""

import contextlib
import functools
import inspect
import os
import re
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from types import CellType, ModuleType
from typing import Any
from urllib.parse import urlsplit

import anyio

from pytest_cassette_llm.cassette.urls import is_on_loopback, stable_url
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, UnsupportedLibrary, require
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.session import Session

OLDEST = "1.30 or 2.4"
_SENDERS = (
    "_handle_post_request",
    "_handle_resumption_request",
    "handle_get_stream",
    "terminate_session",
)
_FIRST_EPHEMERAL_PORT = 32_768
_PROJECT_FILES = ("pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "tox.ini")
_PYTHON = re.compile(r"^(python[\d.]*|py)$")
_SCRIPT_SUFFIX = re.compile(r"\.(exe|cmd|bat)$")
_TEMPORARY_FOLDER = re.compile(r"^(pytest-of-[^/]+/pytest-\d+/(popen-gw\d+/)?)?[^/]+")
_MAYBE_A_CREDENTIAL = re.compile(
    r"(?P<name>(?:--?|[?&])[\w-]*(?:key|token|secret|password)[= ]|://(?=[^\s/]*@))[^\s&@]+"
    r"|\b(?=[\w+-]*\d)[\w+-]{20,}",
    re.IGNORECASE,
)

addresses: dict[int, str] = {}
"""The address of each open transport, by the id of its write stream."""


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the module of one transport, if a session records MCP calls."""
    if not active.any_records_mcp():
        return
    kind = module.__name__.rpartition(".")[2]
    opener = f"{kind}_client"
    require(module, [opener], OLDEST)
    patches.wrap(_generator_of(getattr(module, opener)), "function", _open, kind)
    if kind == "sse":
        require(module, ["request_within_origin"], OLDEST)
        patches.wrap(module, "request_within_origin", _send_unrecorded)
    elif kind == "streamable_http":
        require(module, [f"StreamableHTTPTransport.{name}" for name in _SENDERS], OLDEST)
        for name in _SENDERS:
            patches.wrap(module.StreamableHTTPTransport, name, _send_unrecorded)


class _Generator:
    """The generator function inside a context manager, as an attribute that can be patched.

    Apps import a transport by name before any cassette is on, so patching its module won't do.
    """

    def __init__(self, cell: CellType) -> None:
        vars(self).update(cell=cell, function=cell.cell_contents)

    def __setattr__(self, name: str, function: object) -> None:
        vars(self)["cell"].cell_contents = vars(self)[name] = function


@functools.cache
def _generator_of(opener: Callable[..., object]) -> _Generator:
    def is_innermost(function: Any) -> bool:
        return inspect.isasyncgenfunction(function.__wrapped__)

    manager = inspect.unwrap(opener, stop=is_innermost)
    for cell in getattr(manager, "__closure__", None) or ():
        if inspect.isasyncgenfunction(inspect.unwrap(cell.cell_contents)):
            return _Generator(cell)
    raise UnsupportedLibrary(
        f"pytest-cassette-llm can't record MCP calls, since {opener!r} is no context manager that "
        f"it knows. It works with mcp {OLDEST}."
    )


async def _open(
    kind: str, generator: Callable[..., AsyncGenerator[Any, None]], *args: Any, **kwargs: Any
) -> AsyncIterator[tuple[object, ...]]:
    handler = active.current()
    transport = contextlib.asynccontextmanager(generator)
    if handler is None or not handler.records_mcp:
        async with transport(*args, **kwargs) as streams:
            yield streams
        return
    arguments = inspect.signature(generator).bind(*args, **kwargs).arguments
    if isinstance(handler, Session):
        _learn_credentials(handler, arguments)
    async with contextlib.AsyncExitStack() as stack:
        # Opening a streamable HTTP transport sends nothing, and the others start or connect.
        if handler.is_offline and kind != "streamable_http":
            streams = stack.enter_context(_dead_streams())
        else:
            # The app's own code runs while the transport is open, so only the opening is marked.
            with _unrecorded() if kind == "sse" else contextlib.nullcontext():
                streams = await stack.enter_async_context(transport(*args, **kwargs))
        addresses[id(streams[1])] = _address(arguments, _project_of(handler))
        stack.callback(addresses.pop, id(streams[1]))
        yield streams


@contextlib.contextmanager
def _dead_streams() -> Iterator[tuple[object, object]]:
    """Give a read stream that stays silent, and a write stream that fails and doesn't hang."""
    to_client, read = anyio.create_memory_object_stream[object]()
    write, from_client = anyio.create_memory_object_stream[object]()
    from_client.close()
    with to_client, read, write:
        yield read, write


def _unrecorded() -> contextlib.AbstractContextManager[object]:
    """Let the block's HTTP requests pass. In a replay they are left to miss, and are not sent."""
    handler = active.current()
    if handler is None or not handler.records_mcp or handler.is_offline:
        return contextlib.nullcontext()
    return active.sending(captured=True, leaves_the_machine=True)


async def _send_unrecorded(
    send: Callable[..., Awaitable[object]], *args: object, **kwargs: object
) -> object:
    with _unrecorded():
        return await send(*args, **kwargs)


def _learn_credentials(session: Session, arguments: dict[str, Any]) -> None:
    """Learn what a server is given, since its results may repeat that."""
    secrets = session.matcher.scrubber.secrets
    if "server" in arguments:
        secrets.learn_environment(arguments["server"].env or {})
    else:
        headers = arguments.get("headers") or getattr(arguments.get("http_client"), "headers", {})
        secrets.learn_sent(
            str(arguments["url"]), [(name, str(value)) for name, value in headers.items()]
        )


def _address(arguments: dict[str, Any], root: Path) -> str:
    if "server" in arguments:
        server = arguments["server"]
        address = _command_address(server.command, server.args, server.cwd, root)
    else:
        address = _url_address(str(arguments["url"]))
    return _MAYBE_A_CREDENTIAL.sub(lambda found: f"{found['name'] or ''}*", address)


def _url_address(url: str) -> str:
    """Return a URL in a stable form. A fixed port tells local servers apart, and so is kept."""
    port = urlsplit(url).port
    has_a_fixed_port = is_on_loopback(url) and port and port < _FIRST_EPHEMERAL_PORT
    return url if has_a_fixed_port else stable_url(url)


def _command_address(command: str, args: list[str], cwd: str | Path | None, root: Path) -> str:
    """Return a command line in a form that is the same on every machine."""
    program = _PYTHON.sub("python", _SCRIPT_SUFFIX.sub("", Path(command).name.lower()))
    words = [program]
    for argument in args:
        flag, equals, value = argument.rpartition("=")
        words.append(flag + equals + _portable(value, root))
    folder = _portable(os.path.abspath(cwd), root) if cwd else "."
    return " ".join(words) + ("" if folder == "." else f" (in {folder})")


def _portable(word: str, root: Path) -> str:
    if not os.path.isabs(word):
        return word
    path = Path(os.path.realpath(word))
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    if path.is_relative_to(temporary := Path(tempfile.gettempdir()).resolve()):
        return _TEMPORARY_FOLDER.sub("<tmp>", path.relative_to(temporary).as_posix())
    return Path(word).name


def _project_of(handler: Handler) -> Path:
    """Return the project's folder. The cassette's comes first, since pytest may be run from any."""
    here = Path.cwd().resolve()
    around_the_cassette = handler.path.resolve().parents if isinstance(handler, Session) else ()
    for folder in *around_the_cassette, here, *here.parents:
        if any((folder / name).exists() for name in _PROJECT_FILES):
            return folder
    return here
