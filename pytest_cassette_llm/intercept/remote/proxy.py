"""Who may use the run's proxy, how they find it, and how it reaches the world on their behalf.

A client's proxy and CA variables are replaced with ours. What they said before is its `Network`,
which the proxy follows for whatever it sends on. The address that a client gets is
`http://NUMBER:PASSWORD@127.0.0.1:PORT`, where the number names that network. The password is new
for each run, and is found only in the environment of the run's processes.
"""

import base64
import contextlib
import ipaddress
import itertools
import os
import secrets
import ssl
import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from pytest_cassette_llm.cassette.urls import is_loopback, port_of
from pytest_cassette_llm.intercept.remote.certificates import TRUST_VARIABLES, Authority
from pytest_cassette_llm.intercept.remote.joining import CA_VARIABLE, PROXY_VARIABLE
from pytest_cassette_llm.intercept.remote.listener import HOST
from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.handler import Handler
from pytest_cassette_llm.recorder.session import Session

Owner = Session | Barrier
"""A handler of this process's own, as opposed to its parent's."""
TlsClient = ssl.SSLSocket | ssl.SSLObject
DIVERTED = "llm-cassette-diverted"
"""A header of a CONNECT that we sent ourselves, ahead of a client's bytes. It gets no reply."""

# Not every client reads a range, so the usual address stands on its own too.
_LOOPBACK = "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
NETWORK_VARIABLES = (*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES), *TRUST_VARIABLES)


class Diverted(NamedTuple):
    """What is known of a socket of this process, and can't be seen from the proxy's thread."""

    handler: Owner
    started_under: Handler | None  # The session that was on when its thread was started.


class Network(NamedTuple):
    """How a client would reach the world without us."""

    variables: tuple[tuple[str, str], ...]
    context: ssl.SSLContext | None = None  # The client's own, if it is in this process.
    connection: object = None  # Set with `context`, which may be of use to one connection alone.
    chosen_proxy: str | None = None  # The one that the client connected to.
    proxy_authorization: str = ""  # What the client sent to that.
    is_left_over: bool = False  # It is a finished test's thread, or was started by one.

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Network":
        values = zip(NETWORK_VARIABLES, map(environment.get, NETWORK_VARIABLES), strict=True)
        return cls(tuple((name, value) for name, value in values if value))

    def proxy_for(self, scheme: str, host: str, port: int) -> str | None:
        """Return the URL of the user's proxy for a destination, unless it is reached directly."""
        if self.chosen_proxy:
            return self.chosen_proxy
        proxies = self._proxies()
        url = proxies.get(scheme) or proxies.get("all")
        if not url or is_loopback(host) or _is_exempt(host, port, proxies.get("no", "")):
            return None
        return _with_a_scheme(url)

    def has_proxy_at(self, host: str, port: int) -> bool:
        for scheme, url in self._proxies().items():
            with contextlib.suppress(ValueError):  # The variable holds no URL.
                proxy = urlsplit(_with_a_scheme(url))
                if scheme != "no" and port_of(proxy) == port and _is_at(proxy, host):
                    return True
        return False

    def _proxies(self) -> dict[str, str]:
        # Lower case comes first among the variables, and wins.
        return {
            name.lower().removesuffix("_proxy"): value.strip()
            for name, value in reversed(self.variables)
            if name.lower() in _PROXY_VARIABLES
        }


def _with_a_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _is_at(proxy: SplitResult, host: str) -> bool:
    name = proxy.hostname or ""
    return name == host.lower() or (is_loopback(name) and is_loopback(host))


def _is_exempt(host: str, port: int, no_proxy: str) -> bool:
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if entry == "*" or f".{host}".endswith(f".{name}"):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False


def basic(credentials: str) -> str:
    """Return the value of an authorization header for `user:password`."""
    return "Basic " + base64.b64encode(credentials.encode()).decode()


class Proxy:
    """What the proxy shares with the code that sends clients to it. Any thread may use it."""

    def __init__(self, port: int) -> None:
        self.authority = Authority()
        self._port = port
        self._password = secrets.token_hex(16)
        self._networks: dict[str, Network] = {}  # by the header that authorizes each
        self._variables: dict[Network, dict[str, str]] = {}
        self._diverted: dict[str, Diverted] = {}
        self._contexts: weakref.WeakKeyDictionary[TlsClient, ssl.SSLContext] = (
            weakref.WeakKeyDictionary()
        )
        self._numbers = itertools.count()
        self._lock = threading.RLock()

    def variables(
        self, environment: Mapping[str, str], *, is_left_over: bool = False
    ) -> dict[str, str]:
        """Return the variables that send the clients in an environment here."""
        network = Network.of(environment)._replace(is_left_over=is_left_over)
        with self._lock:
            if network not in self._variables:
                self._variables[network] = self._admit(network)
            return self._variables[network]

    def network_of(self, authorization: str) -> Network | None:
        """Return the network of the client that sent this header, or `None` for a stranger."""
        sent = authorization.rpartition(" ")[2].encode()
        for token, network in list(self._networks.items()):
            if secrets.compare_digest(sent, token.removeprefix("Basic ").encode()):
                return network
        return None

    def note_diversion(self, diverted: Diverted) -> str:
        """Return a value for `DIVERTED` by which the proxy finds a socket's handler."""
        number = str(next(self._numbers))
        self._diverted[number] = diverted
        return number

    def claim_diversion(self, number: str) -> Diverted | None:
        return self._diverted.pop(number, None)

    def note_context(self, client: TlsClient, context: ssl.SSLContext) -> None:
        """Note the context with which a socket of this process begins TLS."""
        with contextlib.suppress(TypeError):  # A test's fake socket may take no weak reference.
            self._contexts[client] = context

    def claim_context(self, binding: bytes | None) -> ssl.SSLContext | None:
        """Return the context of the client whose handshake has this channel binding.

        Neither the host nor the order would tell a strict client from a lax one beside it.
        """
        for reference in reversed(self._contexts.keyrefs()):
            with contextlib.suppress(Exception):  # Its own thread may be closing it.
                if binding and (client := reference()) and client.get_channel_binding() == binding:
                    return self._contexts.pop(client)
        return None

    def _admit(self, network: Network) -> dict[str, str]:
        credentials = f"{len(self._networks)}:{self._password}"
        self._networks[basic(credentials)] = network
        url = f"http://{credentials}@{HOST}:{self._port}"
        # The user's own NO_PROXY would be a way past the cassette, so it is applied upstream.
        proxies = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _LOOPBACK}
        if os.name != "nt":  # There, names have no case.
            proxies |= {name.lower(): value for name, value in proxies.items()}
        trust = self.authority.variables(dict(network.variables))
        return {**proxies, **trust, PROXY_VARIABLE: url, CA_VARIABLE: self.authority.bundle()}
