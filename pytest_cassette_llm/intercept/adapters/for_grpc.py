"""In a replay, refuse a gRPC channel to a model provider.

gRPC sends from native code, so its calls can be neither recorded nor seen by the safety net. A
channel to any other host, such as a database, is left alone.
"""

import re
from collections.abc import Callable
from types import ModuleType

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches

# A target is a host with an optional port, and may begin with a resolver, as in `dns:///`.
_PROVIDER = re.compile(
    r"(?:^|[/:])(?P<host>"
    r"(?:generativelanguage|(?:[\w-]+-)?aiplatform)(?:\.[\w.-]+)?\.googleapis\.com"
    r"|(?:[\w-]+\.)?api\.x\.ai|grpc\.nvcf\.nvidia\.com"
    r")\.?(?::(?P<port>\d+))?$"
)


def install(grpc: ModuleType, patches: Patches) -> None:
    """Patch the functions that open a channel, sync and async."""
    for module in grpc, getattr(grpc, "aio", None):
        for name in "secure_channel", "insecure_channel":
            if hasattr(module, name):
                patches.wrap(module, name, _open)


def _open(
    open_channel: Callable[..., object], target: object, *args: object, **kwargs: object
) -> object:
    handler, provider = active.current(), _PROVIDER.search(str(target).lower())
    if handler and provider and handler.is_offline:
        host, port = provider["host"], int(provider["port"] or 443)
        if not handler.ignores(host, port):
            raise handler.miss(
                f"A gRPC channel to {host}:{port} was refused: this is a replay, and gRPC calls "
                "can't be recorded.\nNothing was sent. Have the client use HTTP, as Google's do "
                'with transport="rest", or add the host to llm_ignore_hosts to let it out.'
            )
    return open_channel(target, *args, **kwargs)
