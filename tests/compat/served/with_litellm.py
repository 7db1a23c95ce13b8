"""LiteLLM's Anthropic Messages API sends from Rust, where no adapter can see it."""

import os

import litellm
import pytest


@pytest.mark.parametrize("stream", [False, True])
async def test_it(llm_server, llm_cassette, url, stream):
    answer = await litellm.anthropic.messages.acreate(
        model="anthropic/claude-haiku-4-5",
        max_tokens=50,
        messages=[{"role": "user", "content": os.environ["PROMPT"]}],
        stream=stream,
        api_base=llm_server.url(url),
    )
    if stream:
        assert b"message_stop" in b"".join([chunk async for chunk in answer])
    [call] = llm_cassette.calls
    assert (call.protocol, call.usage.input_tokens) == ("anthropic", 31)
    assert call.text.endswith(" to: Hi")
    if not stream:
        assert answer["content"][0]["text"] == call.text
