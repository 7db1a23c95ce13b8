"""Python's own connections to the web that no adapter saw, such as urllib's.

Such a connection is diverted to the proxy: the socket connects there, and its first bytes say where
it was meant to go. So is one to the user's own proxy. With no proxy of ours, a replay refuses it.

A replay looks up no name. It gives out an address from a reserved range, which stands for the name
when the socket connects.
"""

import contextlib
import ipaddress
import itertools
import os
import socket
import ssl
import weakref
from collections.abc import Awaitable, Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pytest_cassette_llm._real import real_files
from pytest_cassette_llm.cassette.urls import authority_of, is_an_address, is_loopback
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Function, Patches
from pytest_cassette_llm.intercept.remote import server
from pytest_cassette_llm.intercept.remote.joining import CA_VARIABLE, PROXY_VARIABLE, WEB_PORTS
from pytest_cassette_llm.intercept.remote.launching import proxy_variables
from pytest_cassette_llm.intercept.remote.listener import HOST, OwnSocket
from pytest_cassette_llm.intercept.remote.proxy import DIVERTED, Diverted, Network, Owner, basic
from pytest_cassette_llm.recorder.barrier import Barrier
from pytest_cassette_llm.recorder.handler import Handler

_AddressInfo = tuple[socket.AddressFamily, socket.SocketKind, int, str, tuple[Any, ...]]

_SERVICES = {"http": "80", "https": "443"}
_RESERVED = ipaddress.IPv4Address("240.0.0.0")

_names: dict[str, str] = {}
"""The name from which each address was resolved."""
_reserved: dict[str, str] = {}
_reserved_numbers = itertools.count(1)
_authority_files: set[str] = set()
"""The certificate of each proxy that a socket has been diverted to."""
_trusting: weakref.WeakKeyDictionary[ssl.SSLContext, set[str]] = weakref.WeakKeyDictionary()


def install(module: ModuleType, patches: Patches) -> None:
    match module.__name__:
        case "socket" | "gevent.socket":
            patches.wrap(module, "getaddrinfo", _resolve)
            patches.wrap(module.socket, "connect", _connect, None)
            patches.wrap(module.socket, "connect_ex", _connect, 0)
        case "ssl":
            patches.wrap(module.SSLContext, "wrap_socket", _begin_tls)
            patches.wrap(module.SSLContext, "wrap_bio", _begin_tls)
        # These two loops connect without Python's sockets.
        case "uvloop":
            patches.wrap(module.Loop, "getaddrinfo", _resolve_on_a_loop)
            patches.wrap(module.Loop, "create_connection", _create_connection)
            patches.wrap(module.Loop, "sock_connect", _connect_on_a_loop)
        case "asyncio.windows_events":
            patches.wrap(module.ProactorEventLoop, "sock_connect", _connect_on_a_loop)


class _Diversion(NamedTuple):
    handler: Handler
    host: str
    port: int
    proxy: Mapping[str, str]


def _diversion(host: object, port: object) -> _Diversion | None:
    """Return where a connection is to be diverted, if it is. One that is refused raises a miss."""
    handler = active.current()
    address, number = _text(host), _SERVICES.get(_text(port), _text(port))
    if handler is None or not (host and number.isdecimal()) or active.scope().let_out:
        return None
    name, port = _names.get(address, address), int(number)
    is_for_the_web = port in WEB_PORTS and not is_loopback(address)
    if not (is_for_the_web or Network.of(os.environ).has_proxy_at(name, port)):
        return None
    proxy = proxy_variables(handler, os.environ)
    # The proxy can tell a model call from the traffic that a barrier must let by, and we can't.
    judge = handler.router if isinstance(handler, Barrier) and proxy else handler
    if is_for_the_web and (judge.ignores(address, port) or judge.ignores(name, port)):
        return None
    if PROXY_VARIABLE in proxy:
        return _Diversion(handler, name, port, proxy)
    if handler.is_offline and is_for_the_web:
        raise handler.miss(
            f"A connection to {name}:{port} was refused: this is a replay, its library has no "
            "adapter, and llm_proxy is off.\n"
            "Nothing was sent. To let it out, add the host to llm_ignore_hosts."
        )
    return None


def _resolve(
    resolve: Callable[..., list[_AddressInfo]],
    host: object,
    port: object,
    *args: object,
    **kwargs: object,
) -> list[_AddressInfo]:
    diversion, name = _diversion(host, port), _text(host)
    flags = kwargs.get("flags", args[3] if len(args) > 3 else 0)
    only_parses = isinstance(flags, int) and flags & socket.AI_NUMERICHOST
    if diversion is None or only_parses or is_loopback(name) or is_an_address(name):
        found = resolve(host, port, *args, **kwargs)
        _note_names(found, name)
        return found
    if not diversion.handler.is_offline:  # The app may want to look at the real addresses.
        with contextlib.suppress(OSError):
            found = resolve(host, port, *args, **kwargs)
            # Many names may share an address, but it can stand for only one.
            addresses = [info[4][0] for info in found]
            if all(_names.get(one, name) == name and not is_loopback(one) for one in addresses):
                _note_names(found, name)
                return found
    if name not in _reserved:
        _reserved[name] = address = str(_RESERVED + next(_reserved_numbers))
        _names[address] = name
    tcp = socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP
    return [(*tcp, "", (_reserved[name], diversion.port))]


def _note_names(found: list[_AddressInfo], name: str) -> None:
    for *_, (address, *_) in found:
        if address != name and not is_loopback(str(address)):
            _names[address] = name


def _connect(
    success: int | None, connect: Function, sock: socket.socket, address: object
) -> object:
    # Connecting a datagram socket sends nothing, and is how programs find their own address.
    is_tcp = getattr(sock, "type", None) == socket.SOCK_STREAM  # A test's fake may have no type.
    place = address[:2] if isinstance(address, tuple) else ()
    diversion = _diversion(*place) if is_tcp and len(place) == 2 else None
    if diversion is None:
        return connect(sock, address)
    _divert(sock, diversion)
    return success


def _divert(sock: socket.socket, diversion: _Diversion) -> None:
    handler, host, port, proxy = diversion
    url, target = urlsplit(proxy[PROXY_VARIABLE]), authority_of(host, port)
    mark = "child"
    if isinstance(handler, Owner):
        mark = server.the_proxy().note_diversion(Diverted(handler, active.scope().started_under))
    request = (
        f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n"
        f"proxy-authorization: {basic(f'{url.username}:{url.password}')}\r\n"
        f"{DIVERTED}: {mark}\r\n\r\n"
    )
    _authority_files.add(proxy[CA_VARIABLE])
    if isinstance(sock, ssl.SSLSocket):  # It was wrapped before it connected.
        _trust_the_proxy(sock.context)
        server.note_context(sock, sock.context)
    # On loopback neither step waits, so they may block whatever kind of socket this is.
    twin = OwnSocket(sock.family, socket.SOCK_STREAM, 0, sock.fileno())
    try:
        twin.setblocking(True)
        if sock.family == socket.AF_INET6:
            twin.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        twin.connect((f"::ffff:{HOST}" if sock.family == socket.AF_INET6 else HOST, url.port))
        twin.sendall(request.encode())
    finally:
        twin.detach()
        # gevent's socket has a plain one inside, which never blocks.
        plain = getattr(sock, "_sock", sock)
        plain.settimeout(plain.gettimeout())


def _begin_tls(wrap: Function, context: ssl.SSLContext, *args: object, **kwargs: object) -> object:
    if not (_authority_files and active.current()) or active.scope().let_out:
        return wrap(context, *args, **kwargs)
    # anyio alone passes the name by its place.
    host = kwargs.get("server_hostname", args[3] if len(args) > 3 else None)
    if host and isinstance(host, str | bytes) and not is_loopback(_text(host)):
        _trust_the_proxy(context)
    client = wrap(context, *args, **kwargs)
    server.note_context(client, context)
    return client


def _trust_the_proxy(context: ssl.SSLContext) -> None:
    trusted = _trusting.setdefault(context, set())
    for path in _authority_files - trusted:
        with real_files():
            context.load_verify_locations(path)
        trusted.add(path)


async def _resolve_on_a_loop(
    resolve: Callable[..., Awaitable[object]], loop: object, host: Any, port: Any, **kwargs: Any
) -> object:
    if _diversion(host, port):
        return socket.getaddrinfo(host, port, **kwargs)
    return await resolve(loop, host, port, **kwargs)


async def _create_connection(
    create: Callable[..., Awaitable[object]],
    loop: object,
    protocol_factory: object,
    host: object = None,
    port: object = None,
    **kwargs: object,
) -> object:
    diversion = _diversion(host, port)
    if diversion is None:
        return await create(loop, protocol_factory, host, port, **kwargs)
    kwargs["sock"] = sock = socket.socket()
    _divert(sock, diversion)
    if kwargs.get("ssl") and kwargs.get("server_hostname") is None:
        kwargs["server_hostname"] = host
    return await create(loop, protocol_factory, **kwargs)


async def _connect_on_a_loop(
    connect: Callable[..., Awaitable[None]], loop: object, sock: socket.socket, address: object
) -> None:
    diversion = _diversion(*address[:2]) if isinstance(address, tuple) else None
    if diversion and sock.type == socket.SOCK_STREAM:
        _divert(sock, diversion)
    else:
        await connect(loop, sock, address)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
