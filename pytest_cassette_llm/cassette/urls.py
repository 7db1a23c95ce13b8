"""What part of a URL says where a request goes."""

import functools
import ipaddress
from urllib.parse import SplitResult, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


@functools.lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    host = host.lower().rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def port_of(parts: SplitResult) -> int:
    return parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)


@functools.lru_cache(maxsize=256)
def stable_url(url: str) -> str:
    """Without a default port, or the port that a local server happened to get."""
    parts = urlsplit(url)
    host = parts.netloc.lower()
    default = parts.port == _DEFAULT_PORTS.get(parts.scheme)
    if parts.port is not None and (default or is_loopback(parts.hostname or "")):
        host = host.rpartition(":")[0]
    return parts._replace(netloc=host, path=parts.path or "/").geturl()
