"""Tell which part of a URL says where a request goes, and which part is chance."""

import functools
import ipaddress
from urllib.parse import SplitResult, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


@functools.lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    """Return whether `host` names this machine, without looking the name up."""
    host = host.lower().rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


@functools.lru_cache(maxsize=256)
def is_on_loopback(url: str) -> bool:
    """Return whether the host of `url` names this machine."""
    return is_loopback(urlsplit(url).hostname or "")


def port_of(parts: SplitResult) -> int:
    """Return a URL's port, or else the default one for its scheme."""
    return parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)


@functools.lru_cache(maxsize=256)
def stable_url(url: str) -> str:
    """Return `url` without a default port, or the port that a local server happened to get."""
    parts = urlsplit(url)
    host = parts.netloc.lower()
    default = parts.port == _DEFAULT_PORTS.get(parts.scheme)
    if parts.port is not None and (default or is_loopback(parts.hostname or "")):
        host = host.rpartition(":")[0]
    return parts._replace(netloc=host, path=parts.path or "/").geturl()


def checked_url(url: str) -> str:
    """Return `url`. Raise `ValueError` at once if matching it would raise that later."""
    _ = urlsplit(url).port
    return url


def is_an_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def authority_of(host: str, port: int) -> str:
    """Return a host and a port as a URL has them."""
    name = f"[{host}]" if ":" in host else host.encode("idna").decode()
    return f"{name}:{port}"
