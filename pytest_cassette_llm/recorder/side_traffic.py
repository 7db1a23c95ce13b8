"""This module knows the requests that one machine makes and another doesn't. None is stored.

Sign-ins and uploads of telemetry go out while recording, and get a stand-in answer in a replay.
Public downloads always go out, since nothing can stand in for them.
"""

import functools
import re
import socket
from urllib.parse import urlencode, urlsplit

from pytest_cassette_llm.cassette.model import Request, Response
from pytest_cassette_llm.cassette.urls import is_loopback, port_of
from pytest_cassette_llm.recorder import sign_ins
from pytest_cassette_llm.wire.json_values import encode
from pytest_cassette_llm.wire.protocols import find_protocol

# Each of these is matched against host and path.
_DOWNLOAD = re.compile(
    r"openaipublic\.blob\.core\.windows\.net/|huggingface\.co/.+/resolve(-cache)?/"
    r"|[\w.-]+\.(xethub\.)?hf\.co/(repos|xet-bridge)"
    r"|raw\.githubusercontent\.com/(BerriAI/litellm|pydantic/genai-prices)/"
)
_UPLOAD = re.compile(
    r"[^/]+(/.*)?/v1/(traces(/ingest)?|metrics|logs)$|[^/]+/api/public/ingestion"
    r"|([\w.-]+\.)?("
    r"smith\.langchain\.com(/api)?(/v1)?/(runs(/batch|/multipart|/[0-9a-f-]{32,36})?|feedback)/?$"
    r"|posthog\.com/(batch|capture|e|i/v0/\w+)/?$"
    r"|ingest(\.\w+)?\.sentry\.io/|telemetry\.crewai\.com/)"
)
# An uploader asks for the server's limits from a thread of its own, before its first upload.
_BEFORE_AN_UPLOAD = re.compile(
    r"([\w.-]+\.)?(smith\.langchain\.com(/api)?|logfire[\w-]*\.pydantic\.dev)(/v1)?/info$"
)


@functools.lru_cache(maxsize=256)
def _place(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}{parts.path or '/'}"


@functools.lru_cache(maxsize=256)
def is_download(url: str) -> bool:
    """Return whether a URL is that of a public file that SDKs fetch, such as a vocabulary."""
    return bool(_DOWNLOAD.match(_place(url)))


def is_likely(url: str) -> bool:
    """Return whether `stand_in` may know a request to this loopback URL."""
    place = _place(url)
    return sign_ins.is_likely(place) or bool(_UPLOAD.match(place))


def stand_in(method: str, url: str, content: bytes) -> Response | None:
    """Return the answer for a replay, or `None` if the request is no side traffic."""
    if find_protocol(method, url):
        return None
    place = _place(url)
    is_an_upload = method in ("POST", "PUT", "PATCH") and _UPLOAD.match(place)
    if is_an_upload or _BEFORE_AN_UPLOAD.match(place):
        return sign_ins.json_response({})
    return sign_ins.stand_in(url, place, content)


def is_side_traffic(request: Request) -> bool:
    """Return whether a request that another recorder stored is side traffic."""
    value = request.parts.value
    body = urlencode(value).encode() if request.kind == "form" else encode(value)
    return is_download(request.url) or stand_in(request.method, request.url, body) is not None


def is_served_here(url: str) -> bool:
    """Return whether a URL is on a running loopback server, whose sign-in must really run."""
    parts = urlsplit(url)
    if not is_loopback(parts.hostname or ""):
        return False
    try:
        socket.create_connection((parts.hostname, port_of(parts)), timeout=1).close()
    except OSError:
        return False
    return True
