"""An agent that streams its answers, and whose tools are an MCP server's."""

import json
import sys
from pathlib import Path

import mcp
import openai
from travel import SERVER, SYSTEM

MODEL = "stand-in"
WEATHER = mcp.StdioServerParameters(
    command=sys.executable, args=[str(Path(__file__).with_name("weather_server.py"))]
)


async def answer(question, most_turns=4):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    async with mcp.Client(WEATHER) as weather, openai.AsyncOpenAI(base_url=f"{SERVER}/v1") as model:
        tools = [_as_function(tool) for tool in (await weather.list_tools()).tools]
        for _ in range(most_turns):
            try:
                message = await _next_message(model, messages, tools)
            except openai.APIConnectionError:
                continue  # The SDK doesn't retry a stream that has begun.
            if not message.tool_calls:
                return message.content
            calls = [_as_sent(call) for call in message.tool_calls]
            messages.append({"role": "assistant", "tool_calls": calls})
            for call in message.tool_calls:
                result = await _run(weather, call.function)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError("the model gave no answer")


async def _next_message(model, messages, tools):
    settings = {"temperature": 0, "max_tokens": 60, "stream_options": {"include_usage": True}}
    request = model.chat.completions.stream(model=MODEL, messages=messages, tools=tools, **settings)
    async with request as stream:
        return (await stream.get_final_completion()).choices[0].message


async def _run(weather, function):
    try:
        arguments = json.loads(function.arguments)
    except ValueError:
        return "The arguments are not JSON. Try again."
    return (await weather.call_tool(function.name, arguments)).content[0].text


def _as_function(tool):
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": fields}


def _as_sent(call):
    function = {"name": call.function.name, "arguments": call.function.arguments}
    return {"id": call.id, "type": "function", "function": function}
