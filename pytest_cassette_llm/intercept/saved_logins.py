"""This module keeps a replay's placeholder out of the logins that SDKs save, and supplies one.

An SDK that renews a token writes it to the developer's disk. In a replay that token is a stand-in,
so the write is left out. Each patch is skipped for a version of an SDK that lacks its target.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches

_WRITERS = {
    "anthropic.lib.credentials._providers": ("CredentialsFile", "_atomic_write_credentials"),
    "botocore.utils": ("JSONFileCache", "__setitem__"),
    "msal_extensions.token_cache": ("PersistedTokenCache", "modify"),
}
_HUGGING_FACE = "huggingface_hub.inference._providers._common"

MODULES = (*_WRITERS, _HUGGING_FACE)


def install(module: ModuleType, patches: Patches) -> None:
    """Patch one of `MODULES`."""
    if module.__name__ == _HUGGING_FACE:
        # HF_TOKEN is left unset, since it would be sent with every download from the hub too.
        if hasattr(module, "get_token"):
            patches.wrap(module, "get_token", _token_or_placeholder)
        return
    class_name, method = _WRITERS[module.__name__]
    writer = getattr(module, class_name, None)
    if hasattr(writer, method):
        patches.wrap(writer, method, _write_unless_placeholder)


def _token_or_placeholder(get_token: Callable[[], str | None]) -> str | None:
    token = get_token()
    choices = [session.settings for session in active.sessions]
    if not token and any(not each.mode.sends and each.placeholder_keys for each in choices):
        return PLACEHOLDER
    return token


def _write_unless_placeholder(write: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if _holds_the_placeholder([*args, *kwargs.values()]):
        return None
    return write(*args, **kwargs)


def _holds_the_placeholder(value: Any) -> bool:
    if hasattr(value, "get_secret_value"):  # The Anthropic SDK wraps its tokens.
        value = value.get_secret_value()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_holds_the_placeholder, value))
    return isinstance(value, str) and PLACEHOLDER in value
