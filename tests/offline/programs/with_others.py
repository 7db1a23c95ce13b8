import asyncio
import json
import os
import subprocess
import sys

import pytest

BASE = "https://api.provider.test"
URL = f"{BASE}/v1/chat/completions"
PROMPT = os.environ["PROMPT"]
MESSAGES = [{"role": "user", "content": PROMPT}]
COMMANDS = {
    "curl": lambda body: ["curl", "-sS", "-H", "content-type: application/json", URL, "-d", body],
    "go": lambda body: ["./ask", URL, body],
}
DSPY = f"""
import dspy, os
model = dspy.LM("openai/gpt-4o-mini", api_base="{BASE}/v1", model_type="chat", cache=False)
print(*model(os.environ["PROMPT"]))
"""


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("program", COMMANDS)
def test_program(llm_cassette, program, stream):
    body = json.dumps({"model": "gpt-4o-mini", "messages": MESSAGES, "stream": stream})
    output = subprocess.check_output(COMMANDS[program](body))
    [call] = llm_cassette.calls
    assert output == call.response.content
    assert call.text.endswith(" to: Hi")


@pytest.mark.parametrize("way", ["plain", "async", "uvloop", "stream"])
def test_dspy(llm_cassette, way):
    import dspy
    import uvloop

    model = dspy.LM("openai/gpt-4o-mini", api_base=f"{BASE}/v1", model_type="chat", cache=False)

    async def streamed():
        program = dspy.streamify(lambda: dspy.Prediction(text=model(PROMPT)[0]))
        return [[piece async for piece in program()][-1].text]

    [text] = {
        "plain": lambda: model(PROMPT),
        "async": lambda: asyncio.run(model.acall(PROMPT)),
        "uvloop": lambda: uvloop.run(model.acall(PROMPT)),
        "stream": lambda: asyncio.run(streamed()),
    }[way]()
    [call] = llm_cassette.calls
    assert call.text == text
    assert bool(call.request.json.get("stream")) == (way == "stream")


def test_dspy_in_a_child(llm_cassette):
    text = subprocess.check_output([sys.executable, "-I", "-c", DSPY], text=True)
    assert [call.text for call in llm_cassette.calls] == [text.strip()]


@pytest.mark.parametrize("stream", [False, True])
def test_litellm_in_rust(llm_cassette, stream):
    import litellm

    async def ask():
        answer = await litellm.anthropic.messages.acreate(
            model="anthropic/claude-haiku-4-5",
            max_tokens=50,
            messages=MESSAGES,
            stream=stream,
            api_base=BASE,
        )
        return b"".join([chunk async for chunk in answer]).decode() if stream else str(answer)

    assert "Answer" in asyncio.run(ask())
    [call] = llm_cassette.calls
    assert (call.protocol, call.usage.input_tokens) == ("anthropic", 31)
