"""Which headers of a response are stored.

All are, except credentials, the ids of the user's account, and what only describes the transport.
A cookie keeps its name, since a client may look for it, and gets the placeholder for its value.
"""

import re
from collections.abc import Iterable, Mapping

from pytest_cassette_llm.cassette.redaction.credentials import (
    PLACEHOLDER,
    is_account_header,
    is_secret_header,
)

_TRANSPORT = re.compile(
    r"connection|keep-alive|transfer-encoding|trailer|upgrade|date|age|expires|pragma|server|via"
    r"|vary|alt-svc|cache-control|accept-ch|nel|report-to|reporting-endpoints|server-timing"
    r"|strict-transport-security|content-security-policy(?:-report-only)?|referrer-policy"
    r"|permissions-policy|timing-allow-origin|(?:access-control|cross-origin|cf|x-envoy|x-amz-cf)-.+"
    r"|x-(?:content-type-options|frame-options|xss-protection|robots-tag|powered-by|cache|served-by)"
)
# An expiry would make a client drop the cookie once the cassette is old enough.
_COOKIE_EXPIRY = re.compile(r";\s*expires=[^;]*", re.IGNORECASE)
_COOKIE_VALUE = re.compile(r"^([^=;]*=)[^;]+")
_COOKIE = "set-cookie"


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the headers to store, by lower-case name. Cookies are one to a line."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        name = name.lower()
        if name == _COOKIE:
            values.setdefault(name, []).extend(map(_redacted_cookie, value.split("\n")))
        elif _is_kept(name):
            values.setdefault(name, []).append(value)
    return {name: ("\n" if name == _COOKIE else ", ").join(values[name]) for name in sorted(values)}


def as_pairs(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return stored headers as a server sends them, with one for each cookie."""
    return [(name, line) for name, value in headers.items() for line in value.split("\n")]


def _is_kept(name: str) -> bool:
    return not (_TRANSPORT.fullmatch(name) or is_account_header(name) or is_secret_header(name))


def _redacted_cookie(cookie: str) -> str:
    return _COOKIE_VALUE.sub(rf"\g<1>{PLACEHOLDER}", _COOKIE_EXPIRY.sub("", cookie))
