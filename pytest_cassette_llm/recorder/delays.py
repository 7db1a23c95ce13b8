"""This module shortens the pauses that a server asks for, where the client really sat them out.

A client that is told to wait an hour gives up, and one that is told to wait a millisecond tries
again. So a delay is shortened only if the recording shows that the client waited and came back.
"""

import contextlib
from collections.abc import Mapping

from pytest_cassette_llm.cassette.model import Response

_RETRIED_STATUSES = (408, 409, 429)
_POLL_HEADER = "openai-poll-after-ms"
_SECONDS_PER_UNIT = {"retry-after-ms": 0.001, _POLL_HEADER: 0.001, "retry-after": 1.0}
_USUAL_BACKOFF = 0.25
"""The SDKs wait a little longer than this before a retry when the server names no delay."""

LONGEST_OBEYED = 120.0
"""The SDKs don't retry when they are asked to wait for more seconds than this."""


def asked_delay(response: Response) -> float | None:
    """Return the seconds that a client waits before it asks again, or `None` if it has no cause."""
    for name, unit in _SECONDS_PER_UNIT.items():
        with contextlib.suppress(KeyError, ValueError):
            return float(response.headers[name]) * unit
    status = response.status or 0
    if status in _RETRIED_STATUSES or status >= 500:
        return _USUAL_BACKOFF
    return None


def without_delay(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with a delay of one millisecond."""
    if _POLL_HEADER in headers:
        return {**headers, _POLL_HEADER: "1"}
    # SDKs prefer this header to Retry-After, which stays for the app to see.
    return {**headers, "retry-after-ms": "1"}
