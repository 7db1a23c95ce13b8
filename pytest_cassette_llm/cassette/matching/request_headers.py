"""This module decides which headers of a request count in its fingerprint.

Those count that change the answer: betas, API versions, guardrails and a gateway's routing. No
other request header is stored.
"""

import functools
import re
from collections.abc import Collection, Iterable

from pytest_cassette_llm.cassette.matching.difference import Difference, differences
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.ignoring import masked
from pytest_cassette_llm.cassette.model import Request

_CHANGES_THE_ANSWER = re.compile(
    r"anthropic-(?:beta|version)|openai-beta|api-version|x-goog-api-version|api-revision"
    r"|x-amzn-bedrock-(?:guardrail(?:identifier|version)|trace|performanceconfig-latency"
    r"|service-tier|accept)"
    r"|x-vertex-ai-llm-(?:shared-)?request-type|azureml-model-deployment|extra-parameters"
    r"|x-ms-model-mesh-model-name|helicone-(?:target-url|target-provider|model-override)"
    r"|x-portkey-(?:provider|config|custom-host|azure-(?:model-name|deployment-id|api-version))"
    r"|x-litellm-tags|x-llm-provider"
)
_LISTS = ("anthropic-beta", "openai-beta", "x-litellm-tags")
"""These hold a set of names, which SDKs often build in no fixed order."""
_SIGN_IN_BETAS = ("oauth-", "oidc-federation-")
"""These say how a client signed in, which differs from one machine to the next."""


def counted_headers(headers: Iterable[tuple[str, str]], more: Collection[str]) -> dict[str, str]:
    """Return the headers that count, by lower-case name. `more` names the user's own."""
    values: dict[str, list[str]] = {}
    for name, value in headers:
        name = name.lower()
        if name in more or _changes_the_answer(name):
            values.setdefault(name, []).append(value.strip())
    counted = {name: ", ".join(values[name]) for name in sorted(values)}
    for name in counted.keys() & _LISTS:
        items = {item.strip() for item in counted.pop(name).split(",")}
        items = {item for item in items if not item.startswith(_SIGN_IN_BETAS)}
        if items:
            counted[name] = ", ".join(sorted(items))
    return dict(sorted(counted.items()))


@functools.lru_cache(maxsize=512)
def _changes_the_answer(name: str) -> bool:
    return _CHANGES_THE_ANSWER.fullmatch(name) is not None


def header_differences(recorded: Request, sent: Request, matcher: Matcher) -> list[Difference]:
    """Return how the headers that count differ. A format 1 call has none to compare."""
    rules = matcher.rules
    if recorded.counted_headers is None or sent.counted_headers is None or rules.match != "exact":
        return []
    if recorded.counted_headers == sent.counted_headers:
        return []

    def view(headers: dict[str, str]) -> object:
        # A name that has since been taken off `llm_match_headers` counts no longer.
        counted = counted_headers(headers.items(), rules.match_headers)
        clean = {name: matcher.scrubber.secrets.text(value) for name, value in counted.items()}
        return masked(clean, rules.ignore_patterns)

    return list(differences(view(recorded.counted_headers), view(sent.counted_headers), "headers"))
