import agents
import openai
import pytest

MODELS = {
    "openai-chat": agents.OpenAIChatCompletionsModel,
    "openai-responses": agents.OpenAIResponsesModel,
}
pytestmark = pytest.mark.parametrize("protocol", MODELS)


@pytest.fixture
def agent(protocol):
    model = MODELS[protocol]("gpt-4o-mini", openai.AsyncOpenAI())
    return agents.Agent("a", model=model, model_settings=agents.ModelSettings(include_usage=True))


def test_plain(check, agent, protocol):
    check(agents.Runner.run_sync(agent, "Hi").final_output, protocol)


async def test_async(check, agent, protocol):
    check((await agents.Runner.run(agent, "Hi")).final_output, protocol)


async def test_async_stream(check, agent, protocol):
    result = agents.Runner.run_streamed(agent, "Hi")
    assert [event async for event in result.stream_events()]
    check(result.final_output, protocol)
