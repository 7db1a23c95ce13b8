"""The conftest.py of each suite. A test makes one call, and hands `check` the text that it got."""

import os

import pytest


@pytest.fixture
def url():
    return os.environ["STAND_IN"]


@pytest.fixture
def ask():
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def check(llm_cassette):
    def check(text, protocol="openai-chat"):
        [call] = llm_cassette.calls
        assert text.endswith(" to: Hi")
        assert (call.protocol, call.text) == (protocol, text)
        assert (call.usage.input_tokens, call.usage.output_tokens) == (31, 7)

    return check
