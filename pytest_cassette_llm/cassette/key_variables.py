"""The environment variables in which SDKs look for each provider's credentials.

An app often picks its provider by which of them are set. So a cassette notes the names of those
that were, and a replay sets the same ones.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER


class _Provider(NamedTuple):
    url: str  # A pattern for its URLs, from the host on.
    protocol: str  # The start of the names of the protocols that it speaks.
    keys: tuple[str, ...]  # The names under which SDKs look for its API key, the usual one first.
    tokens: tuple[str, ...] = ()  # Its other credentials, which no SDK insists on.


_OPENAI = _Provider(
    r"[\w.]*api\.openai\.com/", "openai", ("OPENAI_API_KEY",), ("OPENAI_ADMIN_KEY",)
)
_AZURE = _Provider(
    r"[^/]+/openai/deployments/|[^/]+\.azure\.(com|us|cn)/(?!anthropic/)",
    "openai",
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    ("AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN", "AZURE_AI_API_KEY"),
)
_ANTHROPIC = _Provider(
    r"api\.anthropic\.com/",
    "anthropic",
    ("ANTHROPIC_API_KEY",),
    ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
)
_GEMINI = _Provider(
    r"generativelanguage\.googleapis\.com/|aiplatform\.googleapis\.com/\w+/publishers/",
    "gemini",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ("GOOGLE_GENERATIVE_AI_API_KEY",),
)
_BEDROCK = _Provider(
    r"bedrock[\w.-]+\.aws|[^/]+/model/", "bedrock", (), ("AWS_BEARER_TOKEN_BEDROCK",)
)
# The first to speak a protocol is the one that an unknown host is taken for.
_PROVIDERS = (
    _OPENAI,
    _AZURE,
    _ANTHROPIC,
    _GEMINI,
    _BEDROCK,
    _Provider(r"[^/]+/\w+/projects/[^/]+/locations/", "gemini", ()),  # Vertex AI takes a sign-in.
    _Provider(r"[^/]+\.azure\.com/anthropic/", "anthropic", ("ANTHROPIC_FOUNDRY_API_KEY",)),
    _Provider(r"api\.cerebras\.ai/", "openai", ("CEREBRAS_API_KEY",)),
    _Provider(r"api\.cohere\.(com|ai)/", "cohere", ("CO_API_KEY", "COHERE_API_KEY")),
    _Provider(r"api\.deepseek\.com/", "openai", ("DEEPSEEK_API_KEY",)),
    _Provider(r"api\.fireworks\.ai/", "openai", ("FIREWORKS_API_KEY",), ("FIREWORKS_AI_API_KEY",)),
    _Provider(r"api\.groq\.com/", "openai", ("GROQ_API_KEY",)),
    _Provider(r"\w+\.mistral\.ai/", "openai", ("MISTRAL_API_KEY",)),
    _Provider(r"ollama\.com/", "ollama", (), ("OLLAMA_API_KEY",)),
    _Provider(r"openrouter\.ai/", "openai", ("OPENROUTER_API_KEY",)),
    _Provider(
        r"api\.perplexity\.ai/", "openai", ("PERPLEXITY_API_KEY",), ("PERPLEXITYAI_API_KEY",)
    ),
    _Provider(
        r"api\.together\.(xyz|ai)/", "openai", ("TOGETHER_API_KEY",), ("TOGETHERAI_API_KEY",)
    ),
    _Provider(r"api\.voyageai\.com/", "openai", ("VOYAGE_API_KEY",)),
    _Provider(r"api\.x\.ai/", "openai", ("XAI_API_KEY",)),
    _Provider(r"ai-gateway\.vercel\.sh/", "openai", (), ("AI_GATEWAY_API_KEY",)),
)

PROVIDER_CREDENTIALS = frozenset(
    name for provider in _PROVIDERS for name in (*provider.keys, *provider.tokens)
)
"""The variables that are good for nothing but a model provider, so a replay may take them away."""
AWS_KEYS = frozenset({"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"})
SHARED_CREDENTIALS = AWS_KEYS | {"HF_TOKEN"}
"""The variables that also open buckets and downloads, which a replay may let through."""


def common_keys(environment: Mapping[str, str]) -> set[str]:
    """Return the key variables of OpenAI, Anthropic and Gemini, for those that have none set."""
    return _lacking((_OPENAI, _AZURE, _ANTHROPIC, _GEMINI), environment)


def usual_keys(environment: Mapping[str, str]) -> set[str]:
    """Return the key variables of each provider that has none set."""
    return _lacking(_PROVIDERS, environment)


def _lacking(providers: Iterable[_Provider], environment: Mapping[str, str]) -> set[str]:
    # OpenAI's module-level client refuses to choose between OpenAI's credentials and Azure's.
    azure = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", *_AZURE.keys, *_AZURE.tokens)
    is_for_azure = any(map(environment.get, azure)) and not environment.get("OPENAI_API_KEY")
    rival = _OPENAI if is_for_azure else _AZURE
    names: set[str] = set()
    for provider in providers:
        values = {environment.get(name, "") for name in provider.keys + provider.tokens}
        if provider is not rival and values <= {"", PLACEHOLDER}:
            names.update(provider.keys)
    return names


def guess_keys(calls: Iterable[Exchange]) -> tuple[set[str], set[str]] | None:
    """Return the variables that some calls will have needed, and all that they may have used.

    An unknown host, such as a gateway, may take the key of any provider that speaks its protocol.
    Without a call to any provider, there is no guess.
    """
    likely: set[_Provider] = set()
    possible: set[_Provider] = set()
    for call in {call.request.url: call for call in calls}.values():
        url, protocol = call.request.url.partition("://")[2], call.protocol
        providers = [provider for provider in _PROVIDERS if re.match(provider.url, url)]
        if protocol and not providers:
            providers = [known for known in _PROVIDERS if protocol.name.startswith(known.protocol)]
        likely.update(providers[:1])
        possible.update(providers)
    if not likely:
        return None
    needed = {name for provider in likely for name in provider.keys}
    return needed, {name for provider in possible for name in provider.keys + provider.tokens}


def shared_keys_for(calls: Iterable[Exchange]) -> set[str]:
    """Return those of `SHARED_CREDENTIALS` whose services were called."""
    names: set[str] = set()
    for url in {call.request.url.partition("://")[2] for call in calls}:
        if re.match(rf"[^/]+\.amazonaws\.com/|{_BEDROCK.url}", url):
            names |= AWS_KEYS
        elif re.match(r"[^/]*huggingface\.(co|cloud)/", url):
            names.add("HF_TOKEN")
    return names
