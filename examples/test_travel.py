"""Plain chat, streaming and a tool loop, replayed through the real SDKs."""

import travel


def test_chat(llm_cassette):
    assert "Paris" in travel.answer("What is the capital of France?")
    assert llm_cassette.usage.input_tokens == 33


def test_streaming(llm_cassette):
    pieces = list(travel.stream_answer("What is the capital of Japan?"))
    [call] = llm_cassette.calls
    assert len(pieces) > 1
    assert "Tokyo" in call.text == "".join(pieces)


def test_anthropic_sdk(llm_cassette):
    assert "Rome" in travel.answer_with_anthropic_sdk("What is the capital of Italy?")
    assert llm_cassette.calls[0].protocol == "anthropic"


async def test_tool_loop(llm_cassette):
    question = "Call get_weather for Lisbon."
    assert "18" in await travel.answer_with_tools(question)
    first, second = llm_cassette.calls
    assert [(call.name, call.arguments) for call in first.tool_calls] == [
        ("get_weather", {"city": "Lisbon"})
    ]
    assert second.usage.input_tokens > first.usage.input_tokens
