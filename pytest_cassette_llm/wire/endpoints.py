"""Say whether a request may be billed, from the request alone.

A request to a model provider is billed unless it is known to be free, so that an endpoint which is
new to us is never taken as free.
"""

import functools
import re
from collections.abc import Container
from urllib.parse import urlsplit

from pytest_cassette_llm.wire.protocols import (
    find_poll,
    find_protocol,
    find_socket_protocol,
    is_unmistakable,
)
from pytest_cassette_llm.wire.protocols.protocol import path_of
from pytest_cassette_llm.wire.socket_frames import is_socket_url

# These methods read, list or remove what is there.
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
# These patterns are slow to compile, and most runs need none of them.
_FREE_PATH = (
    # Counting tokens, and moderation.
    r"(?i:count[_-]?tokens|computeTokens|input_tokens|tokenize|moderations)(:rawPredict)?$"
    r"|/(tokenize-text|estimate-token-count|apply-template)$"
    # Asking after work, or ending it.
    r"|[/:](cancel|archive|pause|hangup|reject|fetchPredictOperation)$"
    # Managing files, and what is stored for later calls.
    r"|/(files|uploads|vector_stores|skills|vaults|memory_stores|datasets)(/[^:]*|:register)?$"
    r"|/chat/completions/[^/]+$|/(organization|organizations|webhooks|webhook_endpoints)(/.*)?$"
    # Getting a key for a later session, and managing Ollama's models.
    r"|/(client_secrets|auth_tokens|realtime/(transcription_)?sessions)$"
    r"|/api/(show|pull|push|create|copy|blobs/.*)$"
)
# A provider manages these for free, but a team's own service may call a model at such a path.
_MANAGING_PATH = (
    r"/(assistants|agents|conversations|environments|evals|fileSearchStores|libraries)(/[^/:]+)?$"
    r"|/threads(/(?!runs$)[^/]+(/messages(/[^/]+)?)?)?$|/conversations/[^/]+/items$"
)
_PROVIDER_HOST = (
    r"api\.(openai\.com|anthropic\.com|mistral\.ai|cohere\.(com|ai)|groq\.com|x\.ai|deepseek\.com"
    r"|together\.(xyz|ai)|fireworks\.ai|perplexity\.ai|cerebras\.ai|voyageai\.com|jina\.ai|z\.ai"
    r"|moonshot\.(ai|cn)|minimax\.io|deepinfra\.com|sambanova\.ai|replicate\.com|elevenlabs\.io"
    r"|deepgram\.com|assemblyai\.com|stability\.ai|writer\.com)"
    r"|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com"
    r"|.+\.(openai|services\.ai|models\.ai)\.azure\.com"
    r"|(bedrock[\w-]*|runtime\.sagemaker)\.[\w-]+\.(amazonaws\.com|api\.aws)"
    r"|openrouter\.ai|ai-gateway\.vercel\.sh|(router|api-inference)\.huggingface\.co"
    r"|dashscope[\w-]*\.aliyuncs\.com|(queue\.)?fal\.run"
)
# These billed endpoints may name no model, and are a provider's behind any gateway.
_PROVIDER_PATH = (
    r"/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?$|/evals/[^/]+/runs$|/fine_tuning/jobs$"
    r"|/videos/video_[^/]+/remix$|/sessions/ses[^/]+/events$|/realtime/calls$"
    r"|/models/[^/]+:\w+$|/(batchPredictionJobs|tuningJobs)$|:(uploadToFileSearchStore|importFile)$"
    r"|/(async-invoke|model-invocation-job|retrieveAndGenerate\w*)$|/guardrail/.+/apply$"
    r"|/agentAliases/.+/text$|/endpoints/[^/]+/invocations[\w-]*$"
)


def may_be_billed(method: str, url: str, fields: Container[str]) -> bool:
    """Return whether a provider may charge for a request, whose body has these fields."""
    if find_protocol(method, url, fields) or find_socket_protocol(url):
        return True
    if is_known_free(method, url) or re.search(_MANAGING_PATH, path_of(url).rstrip("/")):
        return False
    return "model" in fields or is_a_providers(url)


@functools.lru_cache(maxsize=256)
def is_known_free(method: str, url: str) -> bool:
    """Return whether a request that speaks none of our protocols is free, whatever its reply."""
    # A WebSocket is opened with a GET, and what is said over it is billed.
    if method in _FREE_METHODS and not is_socket_url(url):
        return True
    return bool(find_poll(method, url) or re.search(_FREE_PATH, path_of(url).rstrip("/")))


@functools.lru_cache(maxsize=256)
def is_a_providers(url: str) -> bool:
    """Return whether the host or the path of a URL is that of a model provider."""
    if re.fullmatch(_PROVIDER_HOST, urlsplit(url).hostname or ""):
        return True
    return is_unmistakable(url) or re.search(_PROVIDER_PATH, path_of(url)) is not None
