"""This module takes the pause out of an SDK's retry after a scripted failure.

A status can ask for a short pause in a header, but a timeout or a disconnect has no headers, and
some SDKs read none. So the function that works out the pause is patched. Each patch is skipped for
a version that lacks its target, whose retry is then merely slow.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches

_OF_STAINLESS = ("BaseClient", "_calculate_retry_timeout")
_PAUSES = {
    "openai._base_client": _OF_STAINLESS,
    "anthropic._base_client": _OF_STAINLESS,
    "groq._base_client": _OF_STAINLESS,
    "botocore.retryhandler": ("RetryHandler", "__call__"),
    "botocore.retries.standard": ("RetryPolicy", "compute_retry_delay"),
    "tenacity.wait": ("wait_exponential_jitter", "__call__"),  # google-genai waits with this.
}

MODULES = tuple(_PAUSES)


def install(module: ModuleType, patches: Patches) -> None:
    """Patch one of `MODULES`."""
    class_name, method = _PAUSES[module.__name__]
    owner = getattr(module, class_name, None)
    if owner is not None and method in vars(owner):
        patches.wrap(owner, method, _pause)


def _pause(work_out: Callable[..., float | None], *args: Any, **kwargs: Any) -> float | None:
    """Return the seconds to wait. `None` is botocore's word for not trying again."""
    seconds = work_out(*args, **kwargs)
    session = active.current()
    if seconds and hasattr(session, "script") and session.script.has_just_failed:
        return 0.0
    return seconds
