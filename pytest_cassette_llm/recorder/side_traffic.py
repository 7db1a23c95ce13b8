"""The requests that one machine makes and another doesn't. None of them is stored.

Sign-ins and uploads of telemetry go out while recording, and get a canned answer in a replay.
Public downloads always go out, since no canned answer would do.

A request is side traffic only if its host is known, or if it bears the marks of its protocol. A
path is not enough: a tool's `POST /api/v1/logs` is data, and is recorded like any other request.

The answer to a sign-in has the fields that google-auth, botocore, azure-identity and the Anthropic
SDK read. Its token holds the placeholder and expires almost at once, so a client that outlives the
replay signs in again.
"""

import base64
import datetime
import functools
import re
import socket
import time
from urllib.parse import parse_qs, urlencode, urlsplit

from pytest_cassette_llm.cassette.model import Request, Response
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import is_loopback, port_of
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols import find_protocol

# Each of these is matched against host and path.
_DOWNLOAD = re.compile(
    r"openaipublic\.blob\.core\.windows\.net/|huggingface\.co/.+/resolve(-cache)?/"
    r"|[\w.-]+\.(xethub\.)?hf\.co/(repos|xet-bridge)"
    r"|raw\.githubusercontent\.com/(BerriAI/litellm|pydantic/genai-prices)/"
)
_TELEMETRY_HOST = re.compile(
    r"([\w.-]+\.)?("
    r"smith\.langchain\.com(/api)?(/v1)?/(runs(/batch|/multipart|/[0-9a-f-]{32,36})?|feedback)/?$"
    r"|(smith\.langchain\.com|langfuse\.com|logfire[\w-]*\.pydantic\.dev)(/.*)?"
    r"/v1/(traces|metrics|logs)$"
    r"|langfuse\.com/api/public/ingestion|api\.openai\.com/v1/traces/ingest$"
    r"|posthog\.com/(batch|capture|e|i/v0/\w+)/?$"
    r"|ingest(\.\w+)?\.sentry\.io/|telemetry\.crewai\.com/)"
)
# An uploader asks for the server's limits from a thread of its own, before its first upload.
_BEFORE_AN_UPLOAD = re.compile(
    r"([\w.-]+\.)?(smith\.langchain\.com(/api)?|logfire[\w-]*\.pydantic\.dev)(/v1)?/info$"
)
_METADATA_HOST = re.compile(r"(169\.254\.169\.254|metadata\.google\.internal)/")
_AWS_CONTAINER = re.compile(r"169\.254\.170\.23?/")
_GOOGLE_LOCATIONS = re.compile(r"iamcredentials\.[^/]+/.*/allowedLocations$")

# The marks of protocols, which hold on any host.
_OTLP_PATH = ("/v1/traces", "/v1/metrics", "/v1/logs")
_OTLP_JSON = re.compile(rb'\s*\{\s*"resource_?(spans|metrics|logs)"', re.IGNORECASE)
_PROTOBUF = "application/x-protobuf"
_GRANT = re.compile(rb'(^|&)(grant_type|client_secret)=|"(grant_?[tT]ype|client_secret)"\s*:')
_STS_ACTION = re.compile(rb"(?:^|&)Action=(AssumeRole\w*|GetSessionToken)(&|$)")
_GOOGLE_ACCOUNT = re.compile(
    r".*/computeMetadata/v1/instance/service-accounts/[^/]+/(?P<wanted>token|identity|email|)$"
)
_GOOGLE_IAM = re.compile(r".*/serviceAccounts/[^/]+:generate(?P<wanted>Access|Id)Token$")
_AZURE_IDENTITY = "/metadata/identity/oauth2/token"
_AZURE_DISCOVERY = "/common/discovery/instance"
_AWS_SSO = "/federation/credentials"
_DISCOVERY = "/.well-known/openid-configuration"

_LIFETIME = 1
# botocore refuses credentials that have expired, and renews any that last under 15 minutes.
_AWS_LIFETIME = 120
_ACCOUNT_EMAIL = "llm-cassette@example.com"
# Bun and Deno are missing, since they announce themselves alike when they fetch for a program.
_PACKAGE_MANAGER = re.compile(
    r"(git|git-lfs|pip|uv|poetry|pdm|conda|(lib|micro)?mamba|pixi|npm|pnpm|yarn|cargo|rustup"
    r"|gocommand|bundler|(ruby, )?rubygems|composer|homebrew|(debian|ubuntu) apt-(http|curl))/"
    r"|cargo \d",
    re.I,
)


@functools.lru_cache(maxsize=256)
def _place(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}{parts.path or '/'}"


@functools.lru_cache(maxsize=256)
def is_download(url: str) -> bool:
    """Return whether a URL is that of a public file that SDKs fetch, such as a vocabulary."""
    return bool(_DOWNLOAD.match(_place(url)))


def is_from_a_package_manager(headers: Headers) -> bool:
    """Return whether a request is that of git or of a package manager, whatever its host."""
    return bool(_PACKAGE_MANAGER.match(header(headers, "user-agent")))


def canned_answer(head: RequestHead, content: bytes) -> Response | None:
    """Return the answer for a replay, or `None` if the request is no sign-in and no telemetry."""
    if find_protocol(head.method, head.url):
        return None
    place = _place(head.url)
    if _is_telemetry(head, place, content):
        return _json_response({})
    return _sign_in_answer(head, place, content)


def is_side_traffic(request: Request) -> bool:
    """Return whether a request that another recorder stored is side traffic."""
    value = request.parts.value
    text = urlencode(value) if request.kind == "form" else value
    content = text.encode(errors="replace") if isinstance(text, str) else encode(value)
    # Its headers are gone, but what is neither JSON nor a form at an OTLP path is protobuf.
    headers = [("content-type", _PROTOBUF)] if request.kind in ("binary", "text") else []
    head = RequestHead(request.method, request.url, headers)
    return is_download(request.url) or canned_answer(head, content) is not None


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


def _is_telemetry(head: RequestHead, place: str, content: bytes) -> bool:
    if head.method not in ("POST", "PUT", "PATCH"):
        return bool(_BEFORE_AN_UPLOAD.match(place))
    if _TELEMETRY_HOST.match(place):
        return True
    if place.endswith(_OTLP_PATH):
        return (
            header(head.headers, "content-type") == _PROTOBUF
            or "otlp" in header(head.headers, "user-agent").lower()
            or bool(_OTLP_JSON.match(content))
        )
    if place.endswith("/traces/ingest"):
        return header(head.headers, "openai-beta").startswith("traces=")
    if place.endswith("/api/public/ingestion"):
        return any(
            name.lower().startswith(("x-langfuse-", "x_langfuse_")) for name, _ in head.headers
        )
    return place.endswith("/envelope/") and bool(header(head.headers, "x-sentry-auth"))


def _sign_in_answer(head: RequestHead, place: str, content: bytes) -> Response | None:
    url = head.url
    if account := _GOOGLE_ACCOUNT.match(place):
        return _google_account(account["wanted"], url)
    if iam := _GOOGLE_IAM.match(place):
        is_for_access = iam["wanted"] == "Access"
        return _token(url, content) if is_for_access else _json_response({"token": _id_token()})
    if place.endswith(_AZURE_IDENTITY) or _asks_for_a_token(head, place, content):
        return _token(url, content)
    if _GOOGLE_LOCATIONS.match(place):
        return _json_response({"locations": [], "encodedLocations": "0x0"})
    if _METADATA_HOST.match(place):
        return Response(404)
    return _aws(url, place, content) or _discovery(url, place)


def _asks_for_a_token(head: RequestHead, place: str, content: bytes) -> bool:
    """Return whether a request to a token URL names an OAuth grant or client, or is Azure's."""
    if not place.lower().rstrip("/").endswith("token"):
        return False
    if header(head.headers, "metadata") == "true" or header(head.headers, "x-identity-header"):
        return True
    return bool(_GRANT.search(content) or _GRANT.search(urlsplit(head.url).query.encode()))


def _json_response(value: Object) -> Response:
    return Response(200, {"content-type": "application/json"}, (encode(value),))


def _token(url: str, content: bytes) -> Response:
    """Return a token under OAuth's names, and under those of Google's IAM and AWS's SSO."""
    answer: Object = {
        "access_token": PLACEHOLDER,
        "token_type": "Bearer",
        "expires_in": _LIFETIME,
        "resource": _parameter(url, "resource"),  # Azure's managed identity reads this back.
        "accessToken": PLACEHOLDER,
        "expiresIn": _LIFETIME,
        "expireTime": _after(_LIFETIME),
    }
    # Google trades a signed assertion for an ID token. Microsoft's library would check the claims
    # of one that it got for any other grant.
    if re.search(rb"(^|&)assertion=", content) and b"requested_token_use=" not in content:
        answer["id_token"] = _id_token()
    return _json_response(answer)


def _id_token() -> str:
    """Return a JSON web token that a client can decode. Its signature holds the placeholder."""
    claims = {"exp": int(time.time()) + _LIFETIME, "email": _ACCOUNT_EMAIL}
    segments = [base64.urlsafe_b64encode(encode(part)) for part in ({"alg": "none"}, claims)]
    return b".".join(segments).decode().replace("=", "") + f".{PLACEHOLDER}-id"


def _google_account(wanted: str, url: str) -> Response:
    if wanted == "token":
        return _token(url, b"")
    if not wanted:
        return _json_response({"email": _ACCOUNT_EMAIL, "aliases": ["default"], "scopes": []})
    text = _id_token() if wanted == "identity" else _ACCOUNT_EMAIL
    return Response(200, {"content-type": "text/plain"}, (text.encode(),))


def _aws(url: str, place: str, content: bytes) -> Response | None:
    """Return credentials as AWS's single sign-on, its containers or its STS give them."""
    if place.endswith(_AWS_SSO) and _parameter(url, "role_name"):
        keys = dict.fromkeys(("accessKeyId", "secretAccessKey", "sessionToken"), PLACEHOLDER)
        expiration = (int(time.time()) + _AWS_LIFETIME) * 1000
        return _json_response({"roleCredentials": {**keys, "expiration": expiration}})
    action = _STS_ACTION.search(content) if b"Version=2011-06-15" in content else None
    if not (action or _AWS_CONTAINER.match(place)):
        return None
    values = dict.fromkeys(("AccessKeyId", "SecretAccessKey"), PLACEHOLDER)
    values["Expiration"] = _after(_AWS_LIFETIME)
    if action is None:
        return _json_response({**values, "Token": PLACEHOLDER})
    values["SessionToken"] = PLACEHOLDER
    name = action[1].decode()
    fields = "".join(f"<{field}>{value}</{field}>" for field, value in values.items())
    result = f"<{name}Result><Credentials>{fields}</Credentials></{name}Result>"
    document = f"<{name}Response>{result}</{name}Response>"
    return Response(200, {"content-type": "text/xml"}, (document.encode(),))


def _discovery(url: str, place: str) -> Response | None:
    """Return where to ask for a token, which a client looks up before it signs in."""
    if place.endswith(_AZURE_DISCOVERY) and (asked := _parameter(url, "authorization_endpoint")):
        tenant = asked.partition("/oauth2/")[0]
        links = {"tenant_discovery_endpoint": f"{tenant}/v2.0{_DISCOVERY}"}
        return _json_response({**links, "metadata": []})
    if not place.endswith(_DISCOVERY):
        return None
    issuer = url.partition(_DISCOVERY)[0]
    return _json_response(
        {
            "issuer": issuer,
            "token_endpoint": f"{issuer}/oauth2/token",
            "authorization_endpoint": f"{issuer}/oauth2/authorize",
        }
    )


def _parameter(url: str, name: str) -> str:
    return parse_qs(urlsplit(url).query).get(name, [""])[0]


def _after(seconds: int) -> str:
    moment = datetime.datetime.fromtimestamp(time.time() + seconds, datetime.UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
