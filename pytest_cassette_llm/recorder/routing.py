"""Which requests belong in a cassette.

Everything that leaves the machine does, unless its host is ignored. On loopback only a model API
does, so that the user's own servers run for real.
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
from pytest_cassette_llm.wire.protocols import find_protocol

_MODEL_PATH = re.compile(
    r"/chat/completions/?$|:(stream)?[gG]enerateContent$|:(countTokens|embedContent)$"
    r"|^/model/.+/invoke[\w-]*$|/model/(.+/converse|.*anthropic\..+/invoke)[\w-]*$"
    r"|:(streamR|r)awPredict$|/deployments/[^/]+/(embeddings|completions)$"
    r"|^(/openai)?/v1/(messages|responses|embeddings|completions|models|files|audio|images"
    r"|moderations|batches|realtime|rerank|uploads)(/|$)"
)
_VERSIONED_PATH = re.compile(r"/v\d")
_MODEL_FIELD = re.compile(rb'"model"(\s*:|\r\n)')
_SDK_AGENT = re.compile("openai|anthropic|google-genai|groq|cohere|mistral|ollama|litellm", re.I)
_SDK_HEADERS = ("anthropic-version", "x-goog-api-key")


class Router:
    def __init__(self, ignore_hosts: tuple[str, ...], recorded: Iterable[Exchange]) -> None:
        self._ignored = ignore_hosts
        self._known_paths = {urlsplit(e.request.url).path for e in recorded if not e.protocol}

    def ignores(self, host: str, port: int | None) -> bool:
        names = host.lower(), f"{host.lower()}:{port}"
        return any(fnmatch.fnmatchcase(name, glob) for glob in self._ignored for name in names)

    def may_want(self, method: str, url: str, headers: Headers) -> bool:
        """Decided without the body, so that a request that passes through is left unread."""
        if self._ignored and self.ignores((parts := urlsplit(url)).hostname or "", port_of(parts)):
            return False
        if side_traffic.is_download(url):
            return False
        return self._is_sure(url, headers) or _is_likely(method, url) or side_traffic.is_likely(url)

    def wants(self, method: str, url: str, headers: Headers, content: bytes) -> bool:
        return self._is_sure(url, headers) or (
            _is_likely(method, url) and bool(_MODEL_FIELD.search(content))
        )

    def follow(self, url: str, headers: Headers) -> None:
        """Where a model API points the client belongs to it as well."""
        for name, value in headers:
            if name.lower() in ("location", "operation-location", "x-goog-upload-url"):
                self._known_paths.add(urlsplit(urljoin(url, value)).path)

    def _is_sure(self, url: str, headers: Headers) -> bool:
        return (
            _is_remote_or_a_model(url)
            or urlsplit(url).path in self._known_paths
            or any(_is_from_an_sdk(name.lower(), value) for name, value in headers)
        )


@functools.lru_cache(maxsize=256)
def _is_remote_or_a_model(url: str) -> bool:
    parts = urlsplit(url)
    return not is_loopback(parts.hostname or "") or bool(_MODEL_PATH.search(unquote(parts.path)))


def _is_likely(method: str, url: str) -> bool:
    versioned = method == "POST" and _VERSIONED_PATH.search(urlsplit(url).path)
    return bool(versioned or find_protocol(method, url))


def _is_from_an_sdk(name: str, value: str) -> bool:
    return name in _SDK_HEADERS or (name == "user-agent" and bool(_SDK_AGENT.search(value)))
