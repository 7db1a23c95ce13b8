"""The two ports that serve other programs: `llm_server`'s, and the proxy's.

Each is served by a thread of the process that owns the cassette, which is pytest or
`llm-cassette serve`. So it ends with that process, however that ends, and its calls are counted and
checked like the process's own. The event loop is loaded and started for the first connection.
"""

from __future__ import annotations

import contextlib
import os
import ssl
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pytest_cassette_llm._real import real_module
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.remote.addresses import Addresses, served_environment
from pytest_cassette_llm.intercept.remote.listener import Listener, OwnSocket
from pytest_cassette_llm.intercept.remote.proxy import Proxy, TlsClient

if TYPE_CHECKING:
    from pytest_cassette_llm.intercept.remote.answering import Service
    from pytest_cassette_llm.intercept.remote.streams import Loop
    from pytest_cassette_llm.intercept.remote.tunnels import ProxyService


class Server:
    """A server on loopback that answers from the cassette of whichever test is running.

    Most programs need none of this, since their calls reach the cassette through the proxy. It is
    for those that ignore proxies, and for a model server on this machine.
    """

    def __init__(self, addresses: Addresses, *, hide_keys: bool) -> None:
        self._addresses = addresses
        self._hide_keys = hide_keys

    def __repr__(self) -> str:
        return "<llm_server>"

    def url(self, base_url: str) -> str:
        """Return a loopback URL that stands for `base_url` for the rest of this run.

            def test_agent(llm_server):
                base_url = llm_server.url("http://localhost:11434/v1")
                subprocess.run(["java", "-jar", "agent.jar", base_url], check=True)

        The cassette holds the URL that a request stands for, and never the server's.
        """
        return self._addresses.url_for(base_url)

    def env(self) -> dict[str, str]:
        """Return a copy of the environment in which the SDKs' base URLs lead to this server.

            def test_agent(llm_server):
                subprocess.run(["java", "-jar", "agent.jar"], env=llm_server.env(), check=True)

        If a base URL's variable is set already, the server stands for that URL and not for the
        provider's usual one. In a replay, the providers' credentials are placeholders.
        """
        # A cassette with calls has set the keys that they had. A fixture's backend may need any.
        has_calls = any(session.expected_calls for session in active.sessions[-1:])
        return served_environment(self.url, hide_keys=self._hide_keys, fill_keys=not has_calls)


@contextlib.contextmanager
def serving(
    *, hide_keys: bool, port: int = 0, on_miss: Callable[[str], None] = lambda message: None
) -> Iterator[Server]:
    """Serve for the length of the block. With `port` 0, the system picks a free one.

    `hide_keys` has `Server.env` give placeholders for the providers' keys. `on_miss` is called with
    the message of each miss.
    """

    def new_service() -> Service:
        from pytest_cassette_llm.intercept.remote.answering import AddressService

        return AddressService(addresses, on_miss)

    with contextlib.closing(_Port(new_service, port)) as served:
        addresses = Addresses(served.number)
        yield Server(addresses, hide_keys=hide_keys)


class _Port:
    def __init__(self, new_service: Callable[[], Service], number: int = 0) -> None:
        if real_module("gevent.monkey"):
            # Importing it may start a process, which gevent allows only on the main thread.
            import pytest_cassette_llm.intercept.remote.upstream  # noqa: F401
        self._new_service = new_service
        self.running: tuple[Loop, Service] | None = None
        self._listener = Listener(self._serve, number)
        self.number = self._listener.port

    def close(self) -> None:
        self._listener.close()
        if self.running:
            loop, service = self.running
            loop.shut_down(service.close)

    def _serve(self, client: OwnSocket) -> None:
        try:
            if self.running is None:
                from pytest_cassette_llm.intercept.remote.streams import Loop

                self.running = Loop(), self._new_service()
        except Exception as error:  # A tool such as pytest-socket has taken sockets away.
            for session in active.sessions[-1:]:
                session.miss(f"A connection was refused, since the server can't start: {error!r}")
            client.close()
            return
        loop, service = self.running
        loop.serve(client, service.serve)


class _ProxyPort(_Port):
    def __init__(self) -> None:
        self.service: ProxyService | None = None
        super().__init__(self._start)
        self.proxy = Proxy(self.number)

    def _start(self) -> Service:
        from pytest_cassette_llm.intercept.remote.tunnels import ProxyService

        self.service = ProxyService(self.proxy)
        return self.service


_proxies: dict[int, _ProxyPort] = {}  # By process, since a fork has no use for its parent's.
_starting: dict[int, threading.RLock] = {}


def the_proxy() -> Proxy:
    """Return this process's proxy, which listens from now until the process ends."""
    process = os.getpid()
    if process not in _proxies:
        with _starting.setdefault(process, threading.RLock()):
            if process not in _proxies:
                _proxies[process] = _ProxyPort()
    return _proxies[process].proxy


def renew_bundles() -> None:
    """Have a child that is about to start trust what the user's CA files hold now."""
    if port := _proxies.get(os.getpid()):
        port.proxy.authority.renew_bundles()


def note_context(client: TlsClient, context: ssl.SSLContext) -> None:
    """Have the proxy check a server as a diverted socket of this process would have."""
    if port := _proxies.get(os.getpid()):
        port.proxy.note_context(client, context)


def review_tunnels() -> None:
    """Close the tunnels through which a client could get past a cassette that has come on."""
    port = _proxies.get(os.getpid())
    if port and port.running and port.service and port.service.has_tunnels:
        port.running[0].call_soon_threadsafe(port.service.review_tunnels)
        port.running[0].catch_up()


def settle() -> None:
    """Wait until the proxy has heard from any client that has rejected its certificate.

    That client doesn't wait for a reply, so its test could end before the miss is noted.
    """
    port = _proxies.get(os.getpid())
    if port and port.running and port.service and port.service.handshakes:
        port.running[0].catch_up()
