"""Classify a request: is it a model call, other traffic for the cassette, or none of ours?

Everything that leaves the machine belongs in the cassette, unless its host is ignored or it is side
traffic. On this machine only a model call does, so that the user's own servers run for real.

The method, the URL and the headers decide, and so does the body if it is in memory. A streamed body
is never read here, since the request may pass through. A request is a model call if:

- A provider's SDK sent it.
- It carries a provider's key to a path of a model API, or opens a WebSocket at such a path.
- It posts a `model` with something to work on, or either one to a path that only model APIs have.
- It posts a `model` to a path that ends as that of a model API does.
- It posts anything for completions, or a stream or damaged JSON to a path where models are asked.

Only the top level of a body counts, so a trace that names a model is no model call.
"""

import codecs
import contextlib
import enum
import fnmatch
import functools
import os
import re
from collections.abc import Container, Iterable
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import msgspec

from pytest_cassette_llm._limits import BODY_BYTES
from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS
from pytest_cassette_llm.cassette.model import MCP_METHOD, Exchange, Response
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import is_on_loopback, port_of, stable_url
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.handler import Headers, Outgoing, RequestHead, header
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.protocols import (
    find_protocol,
    find_socket_protocol,
    is_unmistakable,
    requested_model,
)
from pytest_cassette_llm.wire.protocols.protocol import path_of
from pytest_cassette_llm.wire.socket_frames import is_socket_url

# These endpoints of OpenAI's API speak no protocol that we read, and are the provider's too.
_OTHER_OPENAI_PATH = re.compile(
    r"^(/openai)?/v1/(models|files|audio|images|moderations|batches|realtime|rerank|uploads)(/|$)"
)
_MEDIA_PATH = re.compile(r"/(audio|images)/\w+/?$|/videos/?$")
_MODEL_UPLOAD_PATH = re.compile(
    r"/(audio/(transcriptions|translations)|images/(edits|variations))/?$"
)
_MODEL_IN_A_FORM = b'name="model"\r\n'
_PROMPT_FIELDS = ("messages", "input", "inputs", "prompt", "contents", "texts", "documents")
# A body that the app has serialized itself is sent with one of these types, or with none.
_UNDECLARED_TYPES = ("", "text/plain", "application/octet-stream")
_SDK_AGENT = re.compile("openai|anthropic|google-genai|groq|cohere|mistral|ollama|litellm", re.I)
_SDK_HEADERS = ("anthropic-version", "x-goog-api-key")

LINK_HEADERS = ("location", "operation-location", "x-goog-upload-url")
"""With these headers, an answer points its client to another URL."""
SERVER_PATH = "/llm-cassette-"
"""The path of each of `llm_server`'s URLs begins with this and a token."""
_SERVER_URL = re.compile(rf"http://127\.0\.0\.1:\d+{SERVER_PATH}[0-9a-f]{{32}}/")


class Kind(enum.Enum):
    """What a request is to a cassette."""

    MODEL_CALL = enum.auto()
    OTHER_CALL = enum.auto()  # Stored too, such as a tool's request to a web service.
    SIDE_TRAFFIC = enum.auto()  # A sign-in or telemetry.
    NOT_OURS = enum.auto()  # For the user's own server or an ignored host, or a public download.


class Route(NamedTuple):
    """A request's kind, and for side traffic the answer that a replay gives."""

    kind: Kind
    canned_answer: Response | None = None

    @property
    def is_stored(self) -> bool:
        return self.kind in (Kind.MODEL_CALL, Kind.OTHER_CALL)


class Router:
    """Classifies the requests of one use of a cassette."""

    def __init__(
        self,
        ignore_hosts: tuple[str, ...],
        recorded: Iterable[Exchange] = (),
        record_hosts: tuple[str, ...] = (),
    ) -> None:
        self._ignored = ignore_hosts
        self._recorded_hosts = record_hosts
        self._model_servers: set[str] = set()  # The hosts and ports that have had a model call.
        # What was recorded is replayed, even if only a redirect once led to it. A model call needs
        # no such help, and the user's own server may have its path on another port.
        self._known_endpoints = {
            _endpoint(exchange.request.url)
            for exchange in recorded
            if is_on_loopback(exchange.request.url) and "model" not in exchange.request.parts.fields
        }

    def ignores(self, host: str, port: int | None) -> bool:
        """Return whether the user has listed this host as one to leave alone."""
        return _is_listed(host, port, self._ignored)

    async def classify(self, request: Outgoing) -> Route:
        """Return what a request is, without using up its body."""
        head, url = request.head, request.head.url
        if head.method == MCP_METHOD:
            return Route(Kind.OTHER_CALL)
        # Our server takes a request to the cassette itself, under the URL that it stands for.
        is_served = _SERVER_URL.match(url)
        if is_served or _has_a_listed_host(url, self._ignored) or side_traffic.is_download(url):
            return Route(Kind.NOT_OURS)
        if side_traffic.is_from_a_package_manager(head.headers):
            return Route(Kind.NOT_OURS)
        is_legible = request.in_memory and _may_have_fields(head.headers)
        content = await request.read() if is_legible else None
        if canned := side_traffic.canned_answer(head, content or b""):
            return Route(Kind.SIDE_TRAFFIC, canned)
        is_remote = leaves_the_machine(request)
        if _is_a_model_call(head, content, is_remote=is_remote):
            self._model_servers.add(urlsplit(url).netloc)
            return Route(Kind.MODEL_CALL)
        if (
            is_remote
            or self._belongs_with_a_call(url)
            or _has_a_listed_host(url, self._recorded_hosts)
        ):
            return Route(Kind.OTHER_CALL)
        return Route(Kind.NOT_OURS)

    def follow(self, url: str, headers: Headers) -> None:
        """Note the URLs that a stored call's response points to, which belong with it."""
        for name, value in headers:
            if name.lower() in LINK_HEADERS:
                with contextlib.suppress(ValueError):  # The link is no URL.
                    self._known_endpoints.add(_endpoint(urljoin(url, value)))

    def _belongs_with_a_call(self, url: str) -> bool:
        """Return whether a request follows a link, or uses more of a local model server's API."""
        if _endpoint(url) in self._known_endpoints:
            return True
        return urlsplit(url).netloc in self._model_servers and _is_a_path_of_a_model_api(url)


def leaves_the_machine(request: Outgoing) -> bool:
    """Return whether a request is for another machine."""
    return not (request.unix_socket or is_on_loopback(request.head.url))


def _is_a_model_call(head: RequestHead, content: bytes | None, *, is_remote: bool) -> bool:
    """`content` is `None` for a body that we can't look into."""
    return (
        any(_is_from_an_sdk(name.lower(), value) for name, value in head.headers)
        or _asks_a_model(head, content, is_remote=is_remote)
        or (_is_a_path_of_a_model_api(head.url) and _has_a_provider_key(head))
    )


def _asks_a_model(head: RequestHead, content: bytes | None, *, is_remote: bool) -> bool:
    method, url, headers = head
    has_an_api_path = _is_a_path_of_a_model_api(url)
    if is_socket_url(url) or header(headers, "upgrade"):
        speaks_to_a_model = find_socket_protocol(re.sub("^http", "ws", url))
        return bool(speaks_to_a_model) and (has_an_api_path or is_remote)
    if method != "POST":
        return False
    if content is None:
        return is_unmistakable(url) or bool(_MODEL_UPLOAD_PATH.search(path_of(url)))
    fields = _top_level_fields(content)
    # Only a well-formed request can show that it is for the user's own `/v1/messages`.
    is_damaged = not fields and content.lstrip().startswith((b"{", b"["))
    if is_unmistakable(url) and (is_damaged or path_of(url).endswith("/completions")):
        return True
    has_a_prompt = any(name in fields for name in _PROMPT_FIELDS)
    if has_a_prompt and ("model" in fields or has_an_api_path):
        return True
    if requested_model(url, None) and is_unmistakable(url):  # The path names the model.
        return True
    ends_like_an_api = find_protocol(method, url) or _MEDIA_PATH.search(path_of(url))
    names_a_model = "model" in fields or _MODEL_IN_A_FORM in content
    return bool(has_an_api_path or ends_like_an_api) and names_a_model


@functools.lru_cache(maxsize=256)
def _is_a_path_of_a_model_api(url: str) -> bool:
    return is_unmistakable(url) or _OTHER_OPENAI_PATH.search(path_of(url)) is not None


def _is_from_an_sdk(name: str, value: str) -> bool:
    return name in _SDK_HEADERS or (name == "user-agent" and bool(_SDK_AGENT.search(value)))


def _has_a_provider_key(head: RequestHead) -> bool:
    sent = {value.removeprefix("Bearer ") for _, value in head.headers if value}
    return PLACEHOLDER in sent or any(os.environ.get(name) in sent for name in PROVIDER_CREDENTIALS)


def _may_have_fields(headers: Headers) -> bool:
    """Return whether a body may be JSON or a form. Any other says nothing about its request."""
    length = header(headers, "content-length")
    if header(headers, "content-encoding") or (length.isdecimal() and int(length) > BODY_BYTES):
        return False
    kind = media_type(header(headers, "content-type"))
    return "json" in kind or "form" in kind or kind in _UNDECLARED_TYPES


def _top_level_fields(content: bytes) -> Container[str]:
    """Return the names in a JSON object, without building its values."""
    try:
        return msgspec.json.decode(
            content.removeprefix(codecs.BOM_UTF8), type=dict[str, msgspec.Raw]
        )
    except (msgspec.DecodeError, ValueError, RecursionError):
        return ()


def _endpoint(url: str) -> str:
    return stable_url(url).partition("?")[0]


def _has_a_listed_host(url: str, globs: tuple[str, ...]) -> bool:
    if not globs:
        return False
    parts = urlsplit(url)
    return _is_listed(parts.hostname or "", port_of(parts), globs)


def _is_listed(host: str, port: int | None, globs: tuple[str, ...]) -> bool:
    names = host.lower(), f"{host.lower()}:{port}"
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs for name in names)
