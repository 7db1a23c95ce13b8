"""The URLs that `llm_server` gives out, and the environment that leads SDKs to them.

An address is `http://127.0.0.1:PORT/llm-cassette-TOKEN/NUMBER/PATH`. The token is new for each
server, and the number names an origin in a list that no request can add to. So the server relays
for nobody who wasn't given an address, and to no host that it wasn't told of.
"""

import os
import re
import secrets
import threading
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS, usual_keys
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.urls import checked_url
from pytest_cassette_llm.intercept.remote.joining import ANY_VERTEX_HOST, with_node_script
from pytest_cassette_llm.recorder.handler import RequestHead, header
from pytest_cassette_llm.recorder.routing import SERVER_PATH

# What follows the number can only be a path or a query, and so can't change the host.
_TARGET = re.compile(r"(?P<prefix>/[^/]+)/(?P<number>\d{1,6})(?P<rest>(?:[/?].*)?)")


class Destination(NamedTuple):
    """A URL for which an address stands."""

    url: str
    gets_credentials: bool = True  # A client withholds them after a redirect to another origin.


class Addresses:
    """The addresses of one server. Any thread may call its methods."""

    def __init__(self, port: int) -> None:
        self._prefix = SERVER_PATH + secrets.token_hex(16)
        self._root = f"http://127.0.0.1:{port}{self._prefix}/"
        self._origins: list[Destination] = []
        self._lock = threading.Lock()

    def url_for(self, base_url: str) -> str:
        """Return the address that stands for a base URL."""
        base_url = str(base_url).strip()  # An SDK's `base_url` is an object of its own.
        if base_url.startswith(self._root):
            return base_url
        if not _is_a_web_url(base_url):
            raise CassetteError(
                "A base URL must begin with http:// or https:// and a host, as "
                "https://api.openai.com/v1 does."
            )
        return self._address_of(Destination(base_url))

    def url_for_link(self, link: str, source: Destination) -> str:
        """Return the address for a URL in a header of the answer from `source`."""
        url = urljoin(source.url, link)
        if not _is_a_web_url(url):
            return link
        same_origin = _split(url)[0] == _split(source.url)[0]
        return self._address_of(Destination(url, same_origin and source.gets_credentials))

    def resolve(self, target: str) -> Destination | None:
        """Return what the target of a request stands for, or `None` if it is no address of ours."""
        found = _TARGET.fullmatch(target)
        if not found or not secrets.compare_digest(found["prefix"], self._prefix):
            return None
        number = int(found["number"])
        if number >= len(self._origins):
            return None
        origin = self._origins[number]
        return origin._replace(url=_as_the_provider_has_it(origin.url + found["rest"]))

    def _address_of(self, destination: Destination) -> str:
        # The path stays in the address, since some SDKs look at how their base URL ends.
        origin_url, rest = _split(destination.url)
        origin = destination._replace(url=origin_url)
        with self._lock:
            if origin not in self._origins:
                self._origins.append(origin)
            return f"{self._root}{self._origins.index(origin)}{rest}"


def _split(url: str) -> tuple[str, str]:
    """Return the scheme and the host of a URL, and all that follows them."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    return origin, url[len(origin) :]


def _is_a_web_url(url: str) -> bool:
    try:
        parts = urlsplit(checked_url(url))
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


# Vertex AI has a host for each location, which a request's path names. Google's SDK for Python
# builds that path only if the base URL ends as Google's own do.
_VERTEX = "https://aiplatform.googleapis.com" + ANY_VERTEX_HOST
_LOCATION = re.compile(r"/\w+/projects/[^/]+/locations/([a-z0-9-]+)")
# Vercel's provider takes a base URL to end in /v1, and Anthropic's own SDKs take it not to.
_WITHOUT_ANTHROPICS_VERSION = re.compile(
    r"^(https://api\.anthropic\.com)(?=/(messages|files|skills)\b)"
)
_OPENAI = "https://api.openai.com/v1"
# Each usual base URL, with the variables from which SDKs read another.
_PROVIDERS = {
    _OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.anthropic.com": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "https://generativelanguage.googleapis.com": ("GOOGLE_GEMINI_BASE_URL",),
    _VERTEX: ("GOOGLE_VERTEX_BASE_URL",),
    f"{_VERTEX}/v1": ("ANTHROPIC_VERTEX_BASE_URL",),
    "https://api.groq.com": ("GROQ_BASE_URL", "GROQ_API_BASE"),
}
_WITH_NO_USUAL_URL = (
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
    "AZURE_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def is_meant_for_azure(head: RequestHead) -> bool:
    """Return whether a client of Azure has taken OpenAI's base URL for its own. See `azure.cjs`."""
    path, _, query = head.url.partition("?")
    is_azures = "/deployments/" in path or bool(header(head.headers, "api-key"))
    return path.startswith(f"{_OPENAI}/") and "api-version=" in query and is_azures


def _as_the_provider_has_it(url: str) -> str:
    """Undo what one base URL for many SDKs, or for many hosts, did to a URL."""
    if not url.startswith(_VERTEX):
        return _WITHOUT_ANTHROPICS_VERSION.sub(r"\1/v1", url)
    path = url.removeprefix(_VERTEX)
    location = found[1] if (found := _LOCATION.match(path)) else "global"
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = hosts.get(location, f"{location}-aiplatform")
    return f"https://{host}.googleapis.com{path if path[:1] in '/?' else f'/{path}'}"


def served_environment(
    url_for: Callable[[str], str], *, hide_keys: bool, fill_keys: bool
) -> dict[str, str]:
    """Return a copy of the environment whose base URLs are addresses of the server."""
    environment = dict(os.environ)
    if hide_keys:
        names = {name for name in PROVIDER_CREDENTIALS if environment.get(name)}
        names |= usual_keys(environment) if fill_keys else set()
        environment.update(dict.fromkeys(names, PLACEHOLDER))
    base_urls = _base_urls(environment)
    if "OPENAI_BASE_URL" in base_urls and not environment.get("OPENAI_BASE_URL", "").strip():
        environment["NODE_OPTIONS"] = with_node_script(environment, "azure.cjs")
    for name, base_url in base_urls.items():
        try:
            environment[name] = url_for(base_url)
        except CassetteError as error:
            raise CassetteError(f"The variable {name} can't be used. {error}") from None
    _bypass_the_proxy(environment)
    return environment


def _base_urls(environment: dict[str, str]) -> dict[str, str]:
    """Return the variables to point at the server, each with the URL that it is to stand for."""

    def chosen(names: tuple[str, ...]) -> dict[str, str]:
        return {name: environment[name] for name in names if environment.get(name, "").strip()}

    base_urls = chosen(_WITH_NO_USUAL_URL)
    for usual_url, names in _PROVIDERS.items():
        # SDKs prefer the first variable to the others, so setting it would override a choice.
        base_urls.update(chosen(names) or {names[0]: usual_url})
    return base_urls


def _bypass_the_proxy(environment: dict[str, str]) -> None:
    """Keep a program from asking its proxy for the server, which the proxy can't reach."""
    if not any(name.lower() in _PROXY_VARIABLES for name in environment):
        return
    names = [name for name in environment if name.lower() == "no_proxy"]
    for name in names or ["NO_PROXY"]:
        hosts = environment.get(name, "")
        if hosts != "*":
            environment[name] = f"{hosts},127.0.0.1".lstrip(",")
