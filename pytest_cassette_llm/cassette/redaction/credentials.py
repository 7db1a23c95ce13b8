"""These tables say where credentials are found: in which names, and in keys of which shapes."""

import functools
import re

PLACEHOLDER = "llm-cassette-redacted"
"""Stands for a secret in a cassette, and for an unset key while replaying."""

KEY_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AZURE_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "CEREBRAS_API_KEY",
    "CO_API_KEY",
    "COHERE_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "PERPLEXITY_API_KEY",
    "TOGETHER_API_KEY",
    "VOYAGE_API_KEY",
    "XAI_API_KEY",
)
"""An SDK won't start without these, so they get a placeholder."""

SECRET_VARIABLES = (
    *KEY_VARIABLES,
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_OPENAI_AD_TOKEN",
    "HF_TOKEN",
    "OLLAMA_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
)

KEY_PREFIXES = ("sk-", "xai-", "gsk_", "ek_", "hf_", "org-", "AIza", "AKIA", "ASIA", "ya29.")
KEY_SHAPE = re.compile(
    # Only at the start of a word, since base64 holds these prefixes by chance.
    r"(?:(?<![\w+/-])|(?<=\\[nrt]))"
    r"(?:(?:sk-|xai-)(?=[a-z_-]{0,40}[A-Z0-9])[\w-]{20,}|(?:gsk_|ek_|hf_)[A-Za-z0-9]{30,}"
    r"|(?:org-[A-Za-z0-9]{24}|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16})(?![\w+/-])|ya29\.[\w.-]{20,})",
    re.ASCII,
)

_FIELD = re.compile(
    r"(?:(?:api|access|secret|private|subscription)key|secret|password|authorization|cookie"
    r"|(?:access|refresh|^id|auth|authorization|api|bearer|security|session|subject)token"
    r"|clientassertion|connectionstring)$"
)
_QUERY = re.compile(r"^(?:key|token|auth|jwt|sig)$|(?:signature|credential)$")
_HEADER = re.compile(r"auth|key|token|secret|password|cookie|credential|organi[sz]ation|account")
_PLAIN_HEADER = re.compile(r"idempotency|ratelimit|tokens|tokencount|authority|authenticate|cache")


@functools.lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """`X-Api-Key`, `x_api_key` and `xApiKey` are one name."""
    return name.lower().replace("-", "").replace("_", "")


@functools.lru_cache(maxsize=4096)
def is_secret_field(name: str) -> bool:
    return bool(_FIELD.search(fold(name)))


def is_secret_parameter(name: str) -> bool:
    return is_secret_field(name) or bool(_QUERY.search(fold(name)))


@functools.lru_cache(maxsize=512)
def is_secret_header(name: str) -> bool:
    name = fold(name)
    return name == "openaiproject" or bool(_HEADER.search(name) and not _PLAIN_HEADER.search(name))
