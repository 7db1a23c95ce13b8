"""Decide which requests belong in a cassette.

Everything that leaves the machine does, unless its host is ignored. On loopback only a model API
does, so that the user's own servers run for real. Each protocol says which of its paths prove that.
"""

import fnmatch
import functools
import re
from collections.abc import Iterable
from urllib.parse import unquote, urljoin, urlsplit

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.urls import is_loopback, port_of
from pytest_cassette_llm.recorder import side_traffic
from pytest_cassette_llm.recorder.outgoing import Headers
from pytest_cassette_llm.wire.json_values import parse
from pytest_cassette_llm.wire.protocols import find_protocol, is_unmistakable

# These endpoints of OpenAI's API speak no protocol that we read, and are the provider's too.
_OTHER_OPENAI_PATH = re.compile(
    r"^(/openai)?/v1/(models|files|audio|images|moderations|batches|realtime|rerank|uploads)(/|$)"
)
_VERSIONED_PATH = re.compile(r"/v\d")
# This finds the field in JSON and in a multipart form.
_MODEL_FIELD = re.compile(rb'"model"(\s*:|\r\n)')
_SDK_AGENT = re.compile("openai|anthropic|google-genai|groq|cohere|mistral|ollama|litellm", re.I)
_SDK_HEADERS = ("anthropic-version", "x-goog-api-key")

LINK_HEADERS = ("location", "operation-location", "x-goog-upload-url")
"""With these headers, an answer points its client to another URL."""
SERVER_PATH = "/llm-cassette-"
"""The path of each of `llm_server`'s URLs begins with this and a token."""
_SERVER_URL = re.compile(rf"http://127\.0\.0\.1:\d+{SERVER_PATH}[0-9a-f]{{32}}/")


class Router:
    """Decides for one use of a cassette, and remembers the paths that a model API pointed to."""

    def __init__(self, ignore_hosts: tuple[str, ...], recorded: Iterable[Exchange]) -> None:
        self._ignored = ignore_hosts
        # A path that was recorded is replayed, even if only a redirect once led to it.
        self._known_paths = {urlsplit(e.request.url).path for e in recorded if not e.protocol}

    def ignores(self, host: str, port: int | None) -> bool:
        """Return whether the user has listed this host as one to leave alone."""
        names = host.lower(), f"{host.lower()}:{port}"
        return any(fnmatch.fnmatchcase(name, glob) for glob in self._ignored for name in names)

    def may_want(self, method: str, url: str, headers: Headers) -> bool:
        """Return whether the body is worth reading. One that passes through is left unread."""
        if _SERVER_URL.match(url):
            return False  # The server takes it to the cassette, under the URL that it stands for.
        if self._ignored:
            parts = urlsplit(url)
            if self.ignores(parts.hostname or "", port_of(parts)):
                return False
        if side_traffic.is_download(url):
            return False
        return self._is_sure(url, headers) or _is_likely(method, url) or side_traffic.is_likely(url)

    def wants(self, method: str, url: str, headers: Headers, content: bytes) -> bool:
        """Return whether a request that `may_want` accepted belongs in the cassette."""
        if self._is_sure(url, headers):
            return True
        return _is_likely(method, url) and _names_a_model(content)

    def follow(self, url: str, headers: Headers) -> None:
        """Note the paths that a model API's response points to, which belong to it as well."""
        for name, value in headers:
            if name.lower() in LINK_HEADERS:
                self._known_paths.add(urlsplit(urljoin(url, value)).path)

    def _is_sure(self, url: str, headers: Headers) -> bool:
        """Return whether the request belongs in the cassette, whatever its body."""
        return (
            _is_remote_or_a_model(url)
            or urlsplit(url).path in self._known_paths
            or any(_is_from_an_sdk(name.lower(), value) for name, value in headers)
        )


@functools.lru_cache(maxsize=256)
def _is_remote_or_a_model(url: str) -> bool:
    parts = urlsplit(url)
    if not is_loopback(parts.hostname or ""):
        return True
    return is_unmistakable(url) or _OTHER_OPENAI_PATH.search(unquote(parts.path)) is not None


def _is_likely(method: str, url: str) -> bool:
    """Return whether the request is a model call, provided that its body names a model."""
    versioned = method == "POST" and _VERSIONED_PATH.search(urlsplit(url).path)
    return bool(versioned or find_protocol(method, url))


def _names_a_model(content: bytes) -> bool:
    """Return whether a body has a `model` field of its own, unlike a trace of a model call."""
    if not _MODEL_FIELD.search(content):
        return False
    value = parse(content)
    return value is None or (isinstance(value, dict) and "model" in value)


def _is_from_an_sdk(name: str, value: str) -> bool:
    return name in _SDK_HEADERS or (name == "user-agent" and bool(_SDK_AGENT.search(value)))
