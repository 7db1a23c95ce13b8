"""`completion` and `acompletion` only. LiteLLM's Anthropic Messages API sends from Rust."""

import litellm
import pytest

STREAM = {"stream": True, "stream_options": {"include_usage": True}}
# A protocol: LiteLLM's model, and the path that it wants on the base URL.
ROUTES = {
    "openai-chat": ("openai/gpt-4o-mini", "/v1"),
    "anthropic": ("anthropic/claude-haiku-4-5", ""),
    "gemini": ("gemini/gemini-2.5-flash", "/v1beta"),
}
pytestmark = pytest.mark.parametrize("protocol", ROUTES)


@pytest.fixture
def ask(ask, url, protocol):
    model, path = ROUTES[protocol]
    return {**ask, "model": model, "api_base": url + path}


def test_plain(check, ask, protocol):
    check(litellm.completion(**ask).choices[0].message.content, protocol)


def test_stream(check, ask, protocol):
    chunks = litellm.completion(**ask, **STREAM)
    check("".join(c.delta.content or "" for chunk in chunks for c in chunk.choices), protocol)


async def test_async(check, ask, protocol):
    check((await litellm.acompletion(**ask)).choices[0].message.content, protocol)


async def test_async_stream(check, ask, protocol):
    chunks = await litellm.acompletion(**ask, **STREAM)
    text = "".join([c.delta.content or "" async for chunk in chunks for c in chunk.choices])
    check(text, protocol)
