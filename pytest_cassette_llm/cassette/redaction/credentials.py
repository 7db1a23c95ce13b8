"""This module says which names are those of credentials, and which shapes are those of keys.

A name is read as words, so `X-Api-Key`, `x_api_key` and `xApiKey` are one name. Its last words say
what it holds: `x-litellm-key` holds a key, `x-litellm-key-spend` a sum, and `x-portkey` neither.
"""

import functools
import re

PLACEHOLDER = "llm-cassette-redacted"
"""This stands for a secret in a cassette, and for an unset key while replaying."""

KEY_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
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

KEY_VARIABLES_WITHOUT_AWS = tuple(name for name in KEY_VARIABLES if not name.startswith("AWS_"))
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

SHORTEST = 8
"""A shorter value would be found by chance in other text."""
_SHORTEST_WORD = 16

KEY_PREFIXES = ("sk-", "xai-", "gsk_", "ek_", "hf_", "org-", "AIza", "AKIA", "ASIA", "ya29.")
# Few texts have one of the prefixes, so this is not compiled until it is needed.
KEY_SHAPE = (
    # A key begins a word, since base64 holds these prefixes by chance.
    r"(?a)(?:(?<![\w+/-])|(?<=\\[nrt]))(?:"
    # A long run that is no word tells a key from a slug such as sk-learn-pipelines-guide-2024.
    r"(?:sk-|xai-)(?=[\w-]{0,80}?(?=[a-z]{0,40}[A-Z0-9])[A-Za-z0-9]{16})[\w-]{20,}"
    r"|sk-(?:proj|svcacct|admin|ant-[a-z]+\d\d)-[\w-]{20,}"
    r"|(?:gsk_|ek_|hf_)[A-Za-z0-9]{30,}"
    r"|(?:org-[A-Za-z0-9]{24}|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16})(?![\w+/-])"
    r"|ya29\.[\w.-]{20,})"
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_CREDENTIAL = re.compile(
    r"\b(?:password|passwd|passphrase|(?:client ?)?secret|authorization|cookie"
    r"|(?:api|access|secret|private|subscription) ?key|client ?assertion|connection ?string"
    r"|(?:access|refresh|^id|auth|authorization|api|bearer|security|session|subject) ?token)$"
)
# Headers and URLs are where credentials are sent, so vaguer words are enough there.
_IN_A_URL = re.compile(r"^(?:key|token|auth|jwt|sig)$|\b(?:signature|credential)$")
_IN_A_HEADER = re.compile(r"\b(?:key|token|auth|authentication|jwt|signature|credentials?)$")
_NO_CREDENTIAL = re.compile(
    r"\b(?:idempotency|cache|surrogate|partition|routing|public|socket|websocket"
    r"|next|page|continuation|rate ?limit)\b"
)
_ACCOUNT = re.compile(
    r"\b(?:organi[sz]ation|org|account|tenant|subscription)(?: id| name)?$|^openai project$"
)
_MASK = re.compile(r"\W*(?:redacted|filtered|scrubbed|censored|x+)\W*", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12}")


@functools.lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return the words of a name, in lower case and with a space between them."""
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(maxsize=4096)
def is_secret_field(name: str) -> bool:
    """Return whether a name is a credential's wherever it stands."""
    return bool(_CREDENTIAL.search(words(name)))


def is_secret_parameter(name: str) -> bool:
    """Return whether a parameter of a URL holds a credential."""
    return is_secret_field(name) or bool(_IN_A_URL.search(words(name)))


@functools.lru_cache(maxsize=512)
def is_secret_header(name: str) -> bool:
    """Return whether a header of a request or a response holds a credential."""
    if is_secret_field(name):
        return True
    return bool(_IN_A_HEADER.search(words(name))) and not _NO_CREDENTIAL.search(words(name))


@functools.lru_cache(maxsize=512)
def is_account_header(name: str) -> bool:
    """Return whether a header says whose account is used."""
    return bool(_ACCOUNT.search(words(name)))


def is_mask(value: str) -> bool:
    """Return whether a value is what we, or another recorder, store in place of a secret."""
    return PLACEHOLDER in value or bool(_MASK.fullmatch(value))


def is_searchable(value: str) -> bool:
    """Return whether a credential is unlike ordinary text. The key `ollama` is not."""
    if value in PLACEHOLDER or is_mask(value) or _FRACTION.fullmatch(value):
        return False
    is_a_word = value.isalpha() and value.islower()
    return len(value) >= (_SHORTEST_WORD if is_a_word else SHORTEST)


def could_be_generated(value: str) -> bool:
    """Return whether a value is one word of letters and digits, as `YOUR_API_KEY` is not."""
    if len(value) < SHORTEST or len(value.split()) > 1 or value[0] in "<{$":
        return False
    has_digits = any(map(str.isdigit, value))
    if has_digits:
        return any(map(str.isalpha, value))
    return len(value) >= _SHORTEST_WORD and _has_both_cases(value)


def looks_random(value: str) -> bool:
    """Return whether a value is generated, and is no name such as `us-east-1` or `gpt-4o-mini`."""
    if not could_be_generated(value) or not any(map(str.isdigit, value)):
        return False
    return bool(_LONG_RUN.search(value)) or (
        len(value) >= _SHORTEST_WORD and _has_both_cases(value)
    )


def _has_both_cases(value: str) -> bool:
    return value not in (value.lower(), value.upper())
