import pytest
from pydantic_ai import Agent

MODELS = {
    "openai-chat": "openai-chat:gpt-4o-mini",
    "openai-responses": "openai-responses:gpt-4o-mini",
    "anthropic": "anthropic:claude-haiku-4-5",
}
pytestmark = pytest.mark.parametrize("protocol", MODELS)


def test_plain(check, protocol):
    check(Agent(MODELS[protocol]).run_sync("Hi").output, protocol)


def test_stream(check, protocol):
    check(Agent(MODELS[protocol]).run_stream_sync("Hi").get_output(), protocol)


async def test_async(check, protocol):
    check((await Agent(MODELS[protocol]).run("Hi")).output, protocol)


async def test_async_stream(check, protocol):
    async with Agent(MODELS[protocol]).run_stream("Hi") as result:
        text = await result.get_output()
    check(text, protocol)
