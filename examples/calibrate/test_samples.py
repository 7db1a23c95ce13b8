"""Varied calls for `llm-cassette calibrate` to learn the local model from."""

import json

import openai
import pytest
import travel

TRAINS = [{"to": city, "at": f"{7 + n}:15"} for n, city in enumerate(["Bern", "Lyon", "Turin"])]
QUESTIONS = {
    "short": "Is Oslo cold?",
    "prose": "We are two adults and a child, and we have a week in late spring. We like walking, "
    "old towns and quiet beaches, and we would rather take trains than drive. Where should we go?",
    "numbers": "A room costs 129.50 a night from 2031-04-17 to 2031-04-29. What do 12 nights cost?",
    "json": f"Which train leaves first? {json.dumps(TRAINS)}",
    "list": "Pick one:\n- a museum in Vienna\n- a hike near Innsbruck\n- a concert in Salzburg",
}


@pytest.mark.llm_cassette
@pytest.mark.parametrize("topic", QUESTIONS)
@pytest.mark.parametrize("system", [travel.SYSTEM, None], ids=["system", "bare"])
def test_two_turns(topic, system):
    messages = [{"role": "system", "content": system}] if system else []
    with openai.OpenAI(base_url=f"{travel.SERVER}/v1") as client:
        for question in QUESTIONS[topic], "Why do you say so?":
            messages.append({"role": "user", "content": question})
            reply = client.chat.completions.create(
                model=travel.MODEL, messages=messages, temperature=0, max_tokens=40
            )
            assert reply.usage.prompt_tokens > 0
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})


@pytest.mark.llm_cassette
@pytest.mark.parametrize("city", ["Cape Town", "New York", "San Diego", "Hong Kong", "Mexico City"])
async def test_a_tool(city):
    assert await travel.answer_with_tools(f"What is the weather like in {city} today?")
