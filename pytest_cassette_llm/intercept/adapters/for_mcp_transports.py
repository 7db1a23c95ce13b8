"""This adapter keeps the MCP client's transports out of a cassette that records MCP calls.

`for_mcp.py` stores each request above the transport. While recording, the transport's own HTTP
traffic therefore passes through. In a replay nothing is written to a transport, but two of them do
something when they are opened: stdio starts the server, and SSE connects. Both get a stand-in.
"""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import anyio

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require

_OLDEST = "1.30 or 2.4"
_SENDERS = (
    "_handle_post_request",
    "_handle_resumption_request",
    "handle_get_stream",
    "terminate_session",
)
# It ends at the first byte, so a request that does reach it fails, and doesn't wait for ever.
_IDLE_PROCESS = ["-I", "-S", "-c", "import sys; sys.stdin.buffer.read(1)"]


def install(module: ModuleType, patches: Patches) -> None:
    """Patch the module of one transport, if a session records MCP calls."""
    if not active.any_records_mcp():
        return

    def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        path = name if owner is module else f"{owner.__name__}.{name}"
        require(module, [path], _OLDEST)
        patches.wrap(owner, name, wrapper)

    match module.__name__.rpartition(".")[2]:
        case "stdio":
            wrap(module, "_create_platform_compatible_process", _start_process)
        case "sse":
            wrap(module, "sse_within_origin", _open_events)
            wrap(module, "request_within_origin", _send_unrecorded)
        case "streamable_http":
            require(module, ["StreamableHTTPTransport"], _OLDEST)
            for name in _SENDERS:
                wrap(module.StreamableHTTPTransport, name, _send_unrecorded)


def _is_replayed() -> bool:
    handler = active.current()
    return handler is not None and handler.records_mcp and handler.is_offline


def _unrecorded() -> contextlib.AbstractContextManager[None]:
    """Let the block's HTTP requests pass. In a replay they are left to miss, and are not sent."""
    handler = active.current()
    if handler is None or not handler.records_mcp or handler.is_offline:
        return contextlib.nullcontext()
    return active.sending(captured=True, leaves_the_machine=True)


async def _send_unrecorded(send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _unrecorded():
        return await send(*args, **kwargs)


async def _start_process(start: Callable[..., Any], **arguments: Any) -> Any:
    if _is_replayed():
        arguments |= {"command": sys.executable, "args": _IDLE_PROCESS, "cwd": None}
    return await start(**arguments)


@contextlib.asynccontextmanager
async def _open_events(
    connect: Callable[..., Any], client: Any, url: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    if _is_replayed():
        yield _IdleEvents(str(url))
        return
    async with contextlib.AsyncExitStack() as stack:
        # The app's own code runs while the stream is open, so only the opening is marked.
        with _unrecorded():
            events = await stack.enter_async_context(connect(client, url, *args, **kwargs))
        yield events


class _IdleEvents:
    """An event stream that says where to post, as a server's must, and then stays silent."""

    response = SimpleNamespace(raise_for_status=lambda: None)

    def __init__(self, url: str) -> None:
        self._url = url

    async def __aiter__(self) -> AsyncIterator[Any]:
        yield SimpleNamespace(event="endpoint", data=self._url)
        await anyio.sleep_forever()

    aiter_sse = __aiter__  # Release 1 of the client reads the stream under this name.
