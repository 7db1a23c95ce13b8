"""This module decides which requests belong in a cassette.

Everything that leaves the machine does, unless its host is ignored. On loopback only a model call
does, so that the user's own servers run for real. A request is a model call if one of these holds:

- Its path is one that only a model API has, or a provider's SDK sent it.
- Its body has a `model` at the top level, and beside it something for the model to work on.
- Its body has a `model` at the top level, and its path ends as that of a model API does.

A model that is named deeper in the body, as in a trace, counts for nothing.
"""

import fnmatch
import functools
import re
from collections.abc import Container, Iterable
from urllib.parse import urljoin, urlsplit

import msgspec

from pytest_cassette_llm._limits import BODY_BYTES
from pytest_cassette_llm.cassette.model import MCP_METHOD, Exchange
from pytest_cassette_llm.cassette.urls import is_on_loopback, port_of
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.handler import Headers, RequestHead, header
from pytest_cassette_llm.wire.frames import media_type
from pytest_cassette_llm.wire.protocols import find_protocol, find_socket_protocol, is_unmistakable
from pytest_cassette_llm.wire.protocols.protocol import path_of

# These endpoints of OpenAI's API speak no protocol that we read, and are the provider's too.
_OTHER_OPENAI_PATH = re.compile(
    r"^(/openai)?/v1/(models|files|audio|images|moderations|batches|realtime|rerank|uploads)(/|$)"
)
_MEDIA_PATH = re.compile(r"/(audio|images)/\w+/?$|/videos/?$")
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


class Router:
    """Decides for one use of a cassette, and remembers the paths that a model API pointed to."""

    def __init__(
        self,
        ignore_hosts: tuple[str, ...],
        recorded: Iterable[Exchange],
        record_hosts: tuple[str, ...] = (),
    ) -> None:
        self._ignored = ignore_hosts
        self._recorded_hosts = record_hosts
        # A path that was recorded is replayed, even if only a redirect once led to it.
        others = [each for each in recorded if not (each.protocol or each.is_mcp)]
        self._known_paths = {urlsplit(each.request.url).path for each in others}

    def ignores(self, host: str, port: int | None) -> bool:
        """Return whether the user has listed this host as one to leave alone."""
        return _is_listed(host, port, self._ignored)

    def may_want(self, method: str, url: str, headers: Headers) -> bool:
        """Return whether the body is worth reading. One that passes through is left unread."""
        if method == MCP_METHOD:
            return True  # Its host is a server's name for itself, and no address.
        if _SERVER_URL.match(url):
            return False  # The server takes it to the cassette, under the URL that it stands for.
        if _has_a_listed_host(url, self._ignored) or side_traffic.is_download(url):
            return False
        if self._wants_any_body(url):
            return True
        return may_be_a_model_call(method, url, headers) or side_traffic.is_likely(url)

    def wants(self, method: str, url: str, headers: Headers, content: bytes) -> bool:
        """Return whether a request that `may_want` accepted belongs in the cassette."""
        if method == MCP_METHOD or self._wants_any_body(url):
            return True
        return is_a_model_call(method, url, headers, content)

    def follow(self, url: str, headers: Headers) -> None:
        """Note the paths that a model API's response points to, which belong to it as well."""
        for name, value in headers:
            if name.lower() in LINK_HEADERS:
                self._known_paths.add(urlsplit(urljoin(url, value)).path)

    def _wants_any_body(self, url: str) -> bool:
        """Return whether a request to this URL belongs in the cassette, model call or not."""
        return (
            not is_on_loopback(url)
            or urlsplit(url).path in self._known_paths
            or _has_a_listed_host(url, self._recorded_hosts)
        )


def may_be_a_model_call(method: str, url: str, headers: Headers) -> bool:
    """Return whether `is_a_model_call` could hold for a request with this head."""
    if _head_shows_a_model_api(url, headers):
        return True
    return method == "POST" and (_ends_like_a_model_api(url) or _may_hold_json(headers))


def is_a_model_call(method: str, url: str, headers: Headers, content: bytes) -> bool:
    """Return whether a request is a model call, whatever its host."""
    if _head_shows_a_model_api(url, headers):
        return True
    if method != "POST":
        return False
    fields = _top_level_fields(content)
    if _ends_like_a_model_api(url):
        return "model" in fields or _MODEL_IN_A_FORM in content
    return "model" in fields and any(name in fields for name in _PROMPT_FIELDS)


def is_a_model_socket(head: RequestHead) -> bool:
    """Return whether the handshake of a WebSocket leads to a model, whatever its host."""
    return bool(find_socket_protocol(head.url)) or is_a_model_call(*head, b"")


def _head_shows_a_model_api(url: str, headers: Headers) -> bool:
    if _is_a_path_of_a_model_api(url):
        return True
    return any(_is_from_an_sdk(name.lower(), value) for name, value in headers)


@functools.lru_cache(maxsize=256)
def _is_a_path_of_a_model_api(url: str) -> bool:
    return is_unmistakable(url) or _OTHER_OPENAI_PATH.search(path_of(url)) is not None


def _is_from_an_sdk(name: str, value: str) -> bool:
    return name in _SDK_HEADERS or (name == "user-agent" and bool(_SDK_AGENT.search(value)))


def _ends_like_a_model_api(url: str) -> bool:
    return bool(find_protocol("POST", url) or _MEDIA_PATH.search(urlsplit(url).path))


def _may_hold_json(headers: Headers) -> bool:
    """Return whether a body may be JSON. Any other upload is left to stream as it would."""
    kind = media_type(header(headers, "content-type"))
    length = header(headers, "content-length")
    if length.isdecimal() and int(length) > BODY_BYTES:
        return False
    if kind.endswith(("/json", "+json")):
        return True
    return kind in _UNDECLARED_TYPES and not header(headers, "transfer-encoding")


def _top_level_fields(content: bytes) -> Container[str]:
    """Return the names in a JSON object, without building its values."""
    if b'"model"' not in content:
        return ()
    try:
        return msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return ()


def _has_a_listed_host(url: str, globs: tuple[str, ...]) -> bool:
    if not globs:
        return False
    parts = urlsplit(url)
    return _is_listed(parts.hostname or "", port_of(parts), globs)


def _is_listed(host: str, port: int | None, globs: tuple[str, ...]) -> bool:
    names = host.lower(), f"{host.lower()}:{port}"
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs for name in names)
