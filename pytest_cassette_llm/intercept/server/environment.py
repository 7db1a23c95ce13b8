"""This module builds the environment in which a program's SDKs call the server."""

import os
from collections.abc import Callable

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.redaction.credentials import (
    KEY_VARIABLES_WITHOUT_AWS,
    PLACEHOLDER,
)

# Each provider has its usual base URL, and the variables from which SDKs read another.
_PROVIDERS = {
    "https://api.openai.com/v1": (
        "OPENAI_BASE_URL",
        "OPENAI_API_BASE",
        "AZURE_OPENAI_ENDPOINT",
        "AZURE_API_BASE",
    ),
    "https://api.anthropic.com": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "https://generativelanguage.googleapis.com": (
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL",
    ),
    "https://api.groq.com": ("GROQ_BASE_URL", "GROQ_API_BASE"),
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def served_environment(url_for: Callable[[str], str], *, hide_keys: bool) -> dict[str, str]:
    """Return a copy of the environment whose base URLs are addresses of the server."""
    environment = dict(os.environ)
    for name, base_url in _base_urls(environment).items():
        try:
            environment[name] = url_for(base_url)
        except CassetteError as error:
            raise CassetteError(f"The variable {name} can't be used. {error}") from None
    if hide_keys:
        # A real key is replaced too, so that a call which goes round the server isn't billed.
        # AWS's keys stay, since they are for more than models.
        environment.update(dict.fromkeys(KEY_VARIABLES_WITHOUT_AWS, PLACEHOLDER))
    _bypass_the_proxy(environment)
    return environment


def _base_urls(environment: dict[str, str]) -> dict[str, str]:
    """Return the variables to point at the server, each with the URL that it is to stand for."""
    base_urls = {}
    for usual_url, names in _PROVIDERS.items():
        chosen = {name: environment[name] for name in names if environment.get(name, "").strip()}
        # SDKs prefer the first variable to the others, so setting it would override a choice.
        base_urls.update(chosen or {names[0]: usual_url})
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
