"""While replaying, refuse a web connection that no adapter saw. Other ports are left alone."""

from collections.abc import Callable
from typing import Any

from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches

_WEB_PORTS = {"http": 80, "https": 443} | {str(port): port for port in (80, 443, 3128, 8080, 8443)}

_names: dict[str, str] = {}
"""The name from which an address was resolved, since it is names that users list."""


def install(socket: Any, patches: Patches) -> None:
    patches.wrap(socket, "getaddrinfo", _resolve)
    patches.wrap(socket.socket, "connect", _connect)
    patches.wrap(socket.socket, "connect_ex", _connect)


def _resolve(resolve: Callable[..., Any], host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    _check(host, port)
    found = resolve(host, port, *args, **kwargs)
    _names.update({entry[-1][0]: _text(host) for entry in found if entry[-1][0] != _text(host)})
    return found


def _connect(connect: Callable[..., Any], sock: Any, address: Any) -> Any:
    # Connecting a datagram socket sends nothing, and is how programs find their own address.
    if isinstance(address, tuple) and sock.type.name == "SOCK_STREAM":
        _check(*address[:2])
    return connect(sock, address)


def _check(host: Any, port: Any) -> None:
    session, number, name = active.current(), _WEB_PORTS.get(_text(port)), _text(host)
    if not (session and number and host) or session.options.mode != "replay":
        return
    if active.passing or is_loopback(name):
        return
    if any(session.router.ignores(each, number) for each in (name, _names.get(name, name))):
        return
    raise session.refuse(
        f"A connection to {_names.get(name, name)}:{number} was refused: this is a replay, and it "
        "was made with none of the libraries that a cassette covers (httpx, httpx2, urllib3 2, "
        "requests, aiohttp).\nNothing was sent. To let it out, add the host to llm_ignore_hosts."
    )


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
