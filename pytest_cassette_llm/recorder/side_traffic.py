"""Requests that come with a model call on one machine and not on another, so are never stored.

Sign-ins and telemetry go out while recording and get a stand-in answer while replaying. Public
downloads always go out, since nothing can stand in for them.
"""

import functools
import re
import socket
from urllib.parse import urlencode, urlsplit

from pytest_cassette_llm.cassette.model import Request, Response
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import is_loopback, port_of
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols import find_protocol

# Each of these is matched against host and path.
_DOWNLOAD = re.compile(
    r"openaipublic\.blob\.core\.windows\.net/|huggingface\.co/.+/resolve(-cache)?/"
    r"|[\w.-]+\.(xethub\.)?hf\.co/(repos|xet-bridge)"
    r"|raw\.githubusercontent\.com/(BerriAI/litellm|pydantic/genai-prices)/"
)
_TELEMETRY = re.compile(
    r"[^/]+(/.*)?/v1/(traces(/ingest)?|metrics|logs)$|[^/]+/api/public/ingestion"
    r"|([\w.-]+\.)?(smith\.langchain\.com|posthog\.com|ingest(\.\w+)?\.sentry\.io"
    r"|telemetry\.crewai\.com|logfire[\w-]*\.pydantic\.dev)/"
)
_METADATA = re.compile(r"(169\.254\.169\.254|169\.254\.170\.2|metadata\.google\.internal)/")
_TOKEN_PATH = re.compile(r".*(/oauth2?/(v[\d.]+/)?(access_)?token|:generateAccessToken)/?$")
_MAYBE_TOKEN_PATH = re.compile(r"[^/]+/$|.*token/?$", re.IGNORECASE)
_DISCOVERY = "/.well-known/openid-configuration"
_GRANT = re.compile(rb'(^|&)grant_type=|"grant_?[tT]ype"\s*:')
_STS_ACTION = re.compile(rb"(?:^|&)Action=(AssumeRole\w*|GetSessionToken)(&|$)")

_FAR_OFF = "2999-01-01T00:00:00Z"
_TOKEN = {
    "access_token": PLACEHOLDER,
    "token_type": "Bearer",
    "expires_in": 3600,
    "accessToken": PLACEHOLDER,
    "expireTime": _FAR_OFF,
}


@functools.lru_cache(maxsize=256)
def _place(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}{parts.path or '/'}"


def is_download(url: str) -> bool:
    return bool(_DOWNLOAD.match(_place(url)))


def is_likely(url: str) -> bool:
    """Whether `stand_in` may know a request to this loopback URL."""
    place = _place(url)
    return bool(_MAYBE_TOKEN_PATH.match(place) or _TELEMETRY.match(place))


def stand_in(method: str, url: str, content: bytes) -> Response | None:
    """The answer for a replay, if the request is side traffic."""
    if find_protocol(method, url):
        return None
    place = _place(url)
    if _TOKEN_PATH.match(place) or (_MAYBE_TOKEN_PATH.match(place) and _GRANT.search(content)):
        return _json(_TOKEN)
    if action := _STS_ACTION.search(content):
        return _aws_credentials(action[1].decode())
    if _METADATA.match(place):
        return _json(_TOKEN) if method == "GET" and place.endswith("/token") else Response(404)
    if place.endswith(_DISCOVERY):
        issuer = url.partition(_DISCOVERY)[0]
        links = {"token_endpoint": "/oauth2/token", "authorization_endpoint": "/oauth2/authorize"}
        return _json({"issuer": issuer} | {name: issuer + path for name, path in links.items()})
    return _json({}) if _TELEMETRY.match(place) else None


def is_side_traffic(request: Request) -> bool:
    """For a request that another recorder stored."""
    value = request.parts.value
    body = urlencode(value).encode() if request.kind == "form" else encode(value)
    return is_download(request.url) or stand_in(request.method, request.url, body) is not None


def is_served_here(url: str) -> bool:
    """A loopback server that is up is the user's own, whose sign-in must really run."""
    parts = urlsplit(url)
    if not is_loopback(parts.hostname or ""):
        return False
    try:
        socket.create_connection((parts.hostname, port_of(parts)), timeout=1).close()
    except OSError:
        return False
    return True


def _json(value: Object) -> Response:
    return Response(200, {"content-type": "application/json"}, (encode(value),))


def _aws_credentials(action: str) -> Response:
    values = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "SessionToken"), PLACEHOLDER)
    fields = "".join(f"<{k}>{v}</{k}>" for k, v in {**values, "Expiration": _FAR_OFF}.items())
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    document = f"<{action}Response>{result}</{action}Response>"
    return Response(200, {"content-type": "text/xml"}, (document.encode(),))
