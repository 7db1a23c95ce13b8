"""This module holds the object that the `llm_server` fixture gives, and the thread that serves.

The server is a thread of the process that owns the cassette. So it ends with that process, however
that ends, and its calls are counted and checked like the process's own. That process is pytest
or `llm-cassette serve`.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_seconds
from pytest_cassette_llm.intercept import active, caller_tracking
from pytest_cassette_llm.intercept.remote.addresses import Addresses, served_environment
from pytest_cassette_llm.intercept.remote.answering import Answering
from pytest_cassette_llm.intercept.remote.connection import Connection

_BACKLOG = 1024


class Server:
    """A server on loopback that answers from the cassette of whichever test is running."""

    def __init__(self, addresses: Addresses, *, hide_keys: bool) -> None:
        self._addresses = addresses
        self._hide_keys = hide_keys

    def __repr__(self) -> str:
        return "<llm_server>"

    def url(self, base_url: str) -> str:
        """Return a loopback URL that stands for `base_url` for the rest of this run."""
        return self._addresses.url_for(base_url)

    def env(self) -> dict[str, str]:
        """Return a copy of the environment in which the SDKs' base URLs lead to this server.

        If a base URL's variable is set already, the server stands for that URL and not for the
        provider's usual one. In a replay, the providers' keys are placeholders.
        """
        return served_environment(self.url, hide_keys=self._hide_keys)


@contextlib.contextmanager
def serving(
    *, hide_keys: bool, port: int = 0, on_miss: Callable[[str], None] = lambda message: None
) -> Iterator[Server]:
    """Serve for the length of the block. With `port` 0, the system picks a free one.

    `hide_keys` has `Server.env` give placeholders for the providers' keys. `on_miss` is called with
    the message of each miss.
    """
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        # Python adds the address to the cause, and our message has it already. `os.strerror`
        # would give the cause alone, but it knows none of the socket codes of Windows.
        cause = str(error.strerror).partition(" (while attempting")[0]
        raise CassetteError(f"The server can't listen on 127.0.0.1:{port}: {cause}.") from None
    addresses = Addresses(listener.getsockname()[1])
    loop, stop = _Loop(), asyncio.Event()

    def run() -> None:
        # This keeps the adapters and the safety net off the server's own tasks and connections,
        # which are no part of the test that is running.
        active.context_scope.set(active.Scope(captured=True))
        with asyncio.Runner(loop_factory=lambda: loop, debug=False) as runner:
            runner.run(_serve(listener, Answering(addresses, on_miss), stop))

    thread = threading.Thread(target=run, name="llm-cassette-server", daemon=True)
    caller_tracking.unlabelled(thread).start()
    try:
        yield Server(addresses, hide_keys=hide_keys)
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that keeps time even if a test has frozen the clock."""

    def time(self) -> float:
        return real_seconds()


async def _serve(listener: socket.socket, answering: Answering, stop: asyncio.Event) -> None:
    """Answer requests until `stop` is set, and then close every connection."""
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(answering.answer), sock=listener, backlog=_BACKLOG
    )
    await stop.wait()
    server.close()
    connections = asyncio.all_tasks() - {asyncio.current_task()}
    for task in connections:
        task.cancel()
    await asyncio.gather(*connections, return_exceptions=True)
    await answering.close()
