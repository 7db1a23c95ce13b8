"""Keeping a replay's placeholder out of the logins that SDKs save, and supplying one.

An SDK that renews a token writes it to the developer's disk. In a replay that token is the
placeholder, so the write is left out. If an SDK has moved the method that writes, the run stops,
since a real login could be lost.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, TypeVar

from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, UnsupportedLibrary

R = TypeVar("R")


class _Writer(NamedTuple):
    owner: str  # The class, by its public name.
    method: str
    sign: str | None = None  # A release that lacks this public name saves no login.


_WRITERS = {
    "anthropic": _Writer("CredentialsFile", "_atomic_write_credentials", sign="TokenCache"),
    "botocore.credentials": _Writer("JSONFileCache", "__setitem__"),
    "msal_extensions": _Writer("PersistedTokenCache", "modify"),
}
_HUGGING_FACE = "huggingface_hub.inference._providers._common"

MODULES = (*_WRITERS, _HUGGING_FACE)


def install(module: ModuleType, patches: Patches) -> None:
    """Patch one of `MODULES`."""
    if module.__name__ == _HUGGING_FACE:
        # HF_TOKEN is left unset, since it would be sent with every download from the hub too.
        # If this name moves, the client itself says that it has no key.
        if hasattr(module, "get_token"):
            patches.wrap(module, "get_token", _token_or_placeholder)
        return
    owner, method, sign = _WRITERS[module.__name__]
    if sign and not (hasattr(module, sign) or hasattr(module, owner)):
        return
    writer = getattr(module, owner, None)
    if hasattr(writer, method):
        patches.wrap(writer, method, _write_unless_placeholder)
    elif any(session.is_offline for session in active.sessions):
        library = module.__name__.partition(".")[0]
        raise UnsupportedLibrary(
            f"pytest-cassette-llm can't replay with this release of {library}, which has no "
            f"{owner}.{method}. That is where a replay keeps its placeholder from being saved "
            f"over your real login. Upgrade pytest-cassette-llm, or go back to the {library} that "
            "you had before."
        )


def _token_or_placeholder(get_token: Callable[[], str | None]) -> str | None:
    token = get_token()
    replays = [session for session in active.sessions if session.is_offline]
    if not token and any(session.settings.placeholder_keys for session in replays):
        return PLACEHOLDER
    return token


def _write_unless_placeholder(write: Callable[..., R], *args: object, **kwargs: object) -> R | None:
    if _holds_the_placeholder([*args, *kwargs.values()]):
        return None
    return write(*args, **kwargs)


def _holds_the_placeholder(value: object) -> bool:
    if hasattr(value, "get_secret_value"):  # The Anthropic SDK wraps its tokens.
        value = value.get_secret_value()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_holds_the_placeholder, value))
    return isinstance(value, str) and PLACEHOLDER in value
