"""This module knows the requests that one machine makes and another doesn't. None is stored.

Sign-ins and uploads of telemetry go out while recording, and get a stand-in answer in a replay.
Public downloads always go out, since nothing can stand in for them.

This module recognises a request for a token, and writes the answer that a replay gives it.

Each answer has the fields that google-auth, botocore, azure-identity and the Anthropic SDK read.
Its token holds the placeholder and expires almost at once, so a client that outlives the replay
signs in again.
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
from pytest_cassette_llm.wire.json_values import Object, encode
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
    return _may_be_a_sign_in(place) or bool(_UPLOAD.match(place))


def stand_in(method: str, url: str, content: bytes) -> Response | None:
    """Return the answer for a replay, or `None` if the request is no side traffic."""
    if find_protocol(method, url):
        return None
    place = _place(url)
    is_an_upload = method in ("POST", "PUT", "PATCH") and _UPLOAD.match(place)
    if is_an_upload or _BEFORE_AN_UPLOAD.match(place):
        return json_response({})
    return _sign_in_answer(url, place, content)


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


# The patterns for places are matched against a URL's host and path.
_TOKEN_PATH = re.compile(r".*(/oauth2?/(v[\d.]+/)?(access_)?token|:generateAccessToken)/?$")
_MAYBE_TOKEN_PATH = re.compile(r"[^/]+/$|.*token/?$", re.IGNORECASE)
_METADATA_HOST = re.compile(r"(169\.254\.169\.254|metadata\.google\.internal)/")
_AWS_CONTAINER = re.compile(r"169\.254\.170\.23?/")
_GOOGLE_ACCOUNT = re.compile(
    r".*/computeMetadata/v1/instance/service-accounts/[^/]+/(?P<wanted>token|identity|email|)$"
)
_GOOGLE_ID_TOKEN = ":generateIdToken"
_GOOGLE_LOCATIONS = re.compile(r"iamcredentials\.[^/]+/.*/allowedLocations$")
_AWS_SSO = "/federation/credentials"
_AZURE_DISCOVERY = "/common/discovery/instance"
_DISCOVERY = "/.well-known/openid-configuration"
_GRANT = re.compile(rb'(^|&)grant_type=|"grant_?[tT]ype"\s*:')
_STS_ACTION = re.compile(rb"(?:^|&)Action=(AssumeRole\w*|GetSessionToken)(&|$)")

_LIFETIME = 1
_AWS_LIFETIME = 120
"""botocore refuses credentials that have expired, and renews any that last under 15 minutes."""
_ACCOUNT_EMAIL = "llm-cassette@example.com"


def _may_be_a_sign_in(place: str) -> bool:
    """Return whether a request to this host and path may be a sign-in, whatever its body."""
    if place.endswith((_GOOGLE_ID_TOKEN, _AWS_SSO, _DISCOVERY)):
        return True
    return bool(_MAYBE_TOKEN_PATH.match(place) or _GOOGLE_ACCOUNT.match(place))


def _sign_in_answer(url: str, place: str, content: bytes) -> Response | None:
    """Return a replay's answer to a sign-in, or `None` for any other request."""
    account = _GOOGLE_ACCOUNT.match(place)
    if account:
        return _google_account(account["wanted"], url)
    if _TOKEN_PATH.match(place) or (_MAYBE_TOKEN_PATH.match(place) and _GRANT.search(content)):
        return _token(url, content)
    if place.endswith(_GOOGLE_ID_TOKEN):
        return json_response({"token": _id_token()})
    if _GOOGLE_LOCATIONS.match(place):
        return json_response({"locations": [], "encodedLocations": "0x0"})
    if _METADATA_HOST.match(place):
        return Response(404)
    return _aws(place, content) or _discovery(url, place)


def json_response(value: Object) -> Response:
    """Return a successful response with a JSON body."""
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
    return json_response(answer)


def _id_token() -> str:
    """Return a JSON web token that a client can decode. Its signature holds the placeholder."""
    claims = {"exp": int(time.time()) + _LIFETIME, "email": _ACCOUNT_EMAIL}
    segments = [base64.urlsafe_b64encode(encode(each)) for each in ({"alg": "none"}, claims)]
    return b".".join(segments).decode().replace("=", "") + f".{PLACEHOLDER}-id"


def _google_account(wanted: str, url: str) -> Response:
    if wanted == "token":
        return _token(url, b"")
    if not wanted:
        return json_response({"email": _ACCOUNT_EMAIL, "aliases": ["default"], "scopes": []})
    text = _id_token() if wanted == "identity" else _ACCOUNT_EMAIL
    return Response(200, {"content-type": "text/plain"}, (text.encode(),))


def _aws(place: str, content: bytes) -> Response | None:
    """Return credentials as AWS's single sign-on, its containers or its STS give them."""
    if place.endswith(_AWS_SSO):
        keys = dict.fromkeys(("accessKeyId", "secretAccessKey", "sessionToken"), PLACEHOLDER)
        expiration = (int(time.time()) + _AWS_LIFETIME) * 1000
        return json_response({"roleCredentials": {**keys, "expiration": expiration}})
    action = _STS_ACTION.search(content)
    if not (action or _AWS_CONTAINER.match(place)):
        return None
    values = dict.fromkeys(("AccessKeyId", "SecretAccessKey"), PLACEHOLDER)
    values["Expiration"] = _after(_AWS_LIFETIME)
    if action is None:
        return json_response({**values, "Token": PLACEHOLDER})
    values["SessionToken"] = PLACEHOLDER
    name = action[1].decode()
    fields = "".join(f"<{field}>{value}</{field}>" for field, value in values.items())
    result = f"<{name}Result><Credentials>{fields}</Credentials></{name}Result>"
    document = f"<{name}Response>{result}</{name}Response>"
    return Response(200, {"content-type": "text/xml"}, (document.encode(),))


def _discovery(url: str, place: str) -> Response | None:
    """Return where to ask for a token, which a client looks up before it signs in."""
    if place.endswith(_AZURE_DISCOVERY):
        tenant = _parameter(url, "authorization_endpoint").partition("/oauth2/")[0]
        links = {"tenant_discovery_endpoint": f"{tenant}/v2.0{_DISCOVERY}"}
        return json_response({**links, "metadata": []})
    if not place.endswith(_DISCOVERY):
        return None
    issuer = url.partition(_DISCOVERY)[0]
    return json_response(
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
