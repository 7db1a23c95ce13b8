"""An agent with an MCP tool: on its recorded path, a malformed tool call and a dropped stream."""

import forecast
import pytest

pytestmark = [pytest.mark.llm_cassette(mcp=True), pytest.mark.exploratory]
QUESTION = "What is the weather in Paris?"


def tool_runs(cassette):
    return [call for call in cassette.calls if call.request.url.endswith("/tools/call")]


async def test_the_answer_has_the_tools_result(llm_cassette):
    answer = await forecast.answer(QUESTION)
    [run] = tool_runs(llm_cassette)
    assert run.request.json["arguments"] == {"city": "Paris"}
    # The tool's temperature is random, so this holds in a replay only if the tool is replayed too.
    degrees = llm_cassette.calls[-1].request.json["messages"][-1]["content"].split()[0]
    assert degrees in answer


async def test_a_malformed_tool_call_is_sent_back_to_the_model(llm_cassette):
    llm_cassette.reply(tool_calls=[("get_weather", '{"city": "Par')])
    llm_cassette.reply("Sorry, I can't look that up.")
    assert await forecast.answer(QUESTION) == "Sorry, I can't look that up."
    assert "not JSON" in llm_cassette.calls[-1].request.json["messages"][-1]["content"]
    assert not tool_runs(llm_cassette)


async def test_a_dropped_stream_is_asked_for_again(llm_cassette):
    llm_cassette.fail("disconnect", after_frames=3)  # The calls after this one are recorded.
    assert "Paris" in await forecast.answer(QUESTION)
    assert len(tool_runs(llm_cassette)) == 1
