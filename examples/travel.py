"""A small travel assistant. It knows nothing of cassettes."""

import json
import os

import anthropic
import openai

SERVER = os.environ.get("TRAVEL_SERVER", "http://127.0.0.1:8080")
MODEL = "smollm2"
SYSTEM = "You are a travel assistant. Answer in one short sentence."
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


def _chat(question, **more):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 60, **more}


def answer(question):
    with openai.OpenAI(base_url=f"{SERVER}/v1") as client:
        return client.chat.completions.create(**_chat(question)).choices[0].message.content


def stream_answer(question):
    request = _chat(question, stream=True, stream_options={"include_usage": True})
    with openai.OpenAI(base_url=f"{SERVER}/v1") as client:
        for chunk in client.chat.completions.create(**request):
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content


def answer_with_anthropic_sdk(question):
    messages = [{"role": "user", "content": question}]
    with (
        anthropic.Anthropic(base_url=SERVER) as client,
        client.messages.stream(model=MODEL, system=SYSTEM, messages=messages, max_tokens=60) as s,
    ):
        return s.get_final_text()


def get_weather(city):
    return {"city": city, "temperature_c": 18, "sky": "sunny"}


async def answer_with_tools(question, most_turns=4):
    request = _chat(question, tools=[WEATHER_TOOL])
    async with openai.AsyncOpenAI(base_url=f"{SERVER}/v1") as client:
        for _ in range(most_turns):
            message = (await client.chat.completions.create(**request)).choices[0].message
            if not message.tool_calls:
                return message.content
            request["messages"].append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = json.dumps(get_weather(**json.loads(call.function.arguments)))
                request["messages"].append(
                    {"role": "tool", "tool_call_id": call.id, "content": result}
                )
    raise RuntimeError("the model kept calling tools")


def count_tokens(prompt):
    """What the app bills by: a token for every four characters."""
    return sum(len(message["content"]) for message in prompt.messages) // 4
