"""Refuses any name or address but loopback, before a packet leaves.

The suite runs it at the start, and puts its folder on PYTHONPATH for every Python that it starts.
"""

import functools
import ipaddress
import socket
import sys


class LeftLoopback(OSError):
    pass


def _check(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        address = None
    if not (address and (address.is_loopback or address.is_unspecified)):
        raise LeftLoopback(f"the test suite stays on loopback, and refused {host}")


def _guard(owner, name, host_of):
    original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(*args, **kwargs):
        _check(host_of(*args, **kwargs))
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


for _name in "getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr":
    _guard(socket, _name, lambda host, *_, **__: host)
for _name in "connect", "connect_ex", "sendto":
    _guard(socket.socket, _name, lambda *args: args[-1][0] if type(args[-1]) is tuple else None)

if sys.platform == "win32":
    # asyncio's loop on Windows connects and sends without those methods of a socket.
    from asyncio.windows_events import IocpProactor

    _guard(IocpProactor, "connect", lambda _, sock, address: address[0])
    _guard(IocpProactor, "sendto", lambda _, sock, data, flags=0, addr=None: addr and addr[0])
