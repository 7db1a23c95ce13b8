import pytest
from langchain_openai import ChatOpenAI

pytestmark = pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
one_loop = pytest.mark.asyncio(loop_scope="module")  # LangChain keeps one async client for all


@pytest.fixture
def model(protocol):
    responses = protocol == "openai-responses"
    return ChatOpenAI(model="gpt-4o-mini", stream_usage=True, use_responses_api=responses)


def test_plain(check, model, protocol):
    check(model.invoke("Hi").text, protocol)


def test_stream(check, model, protocol):
    check("".join(chunk.text for chunk in model.stream("Hi")), protocol)


@one_loop
async def test_async(check, model, protocol):
    check((await model.ainvoke("Hi")).text, protocol)


@one_loop
async def test_async_stream(check, model, protocol):
    check("".join([chunk.text async for chunk in model.astream("Hi")]), protocol)
