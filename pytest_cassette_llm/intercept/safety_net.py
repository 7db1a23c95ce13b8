"""In a replay, this module refuses a web connection that no adapter saw.

Only the usual ports of web servers and proxies are watched, so databases are left alone.
"""

import socket
from collections.abc import Callable
from typing import Any

from pytest_cassette_llm.cassette.urls import is_loopback
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches

_WEB_PORTS = {"http": 80, "https": 443} | {str(port): port for port in (80, 443, 3128, 8080, 8443)}

_names: dict[str, str] = {}
"""This gives the name from which an address was resolved, since it is names that users list."""


def install(module: Any, patches: Patches) -> None:
    """Watch look-ups as well as connections, so that not even a DNS query leaves."""
    patches.wrap(module, "getaddrinfo", _resolve)
    patches.wrap(module.socket, "connect", _connect)
    patches.wrap(module.socket, "connect_ex", _connect)


def _resolve(resolve: Callable[..., Any], host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    _check(host, port)
    found = resolve(host, port, *args, **kwargs)
    for *_, (address, *_) in found:
        if address != _text(host):
            _names[address] = _text(host)
    return found


def _connect(connect: Callable[..., Any], sock: Any, address: Any) -> Any:
    # Connecting a datagram socket sends nothing, and is how programs find their own address.
    if isinstance(address, tuple) and sock.type == socket.SOCK_STREAM:
        _check(*address[:2])
    return connect(sock, address)


def _check(host: Any, port: Any) -> None:
    address, web_port = _text(host), _WEB_PORTS.get(_text(port))
    if not (web_port and host) or active.scope().let_out or is_loopback(address):
        return
    session = active.current()
    if session is None or not session.is_offline:
        return
    name = _names.get(address, address)
    if session.ignores(address, web_port) or session.ignores(name, web_port):
        return
    raise session.miss(
        f"A connection to {name}:{web_port} was refused: this is a replay, and it was made with "
        "none of the libraries that a cassette covers (httpx, httpx2, urllib3 2, requests, "
        "aiohttp).\nNothing was sent. To let it out, add the host to llm_ignore_hosts."
    )


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
