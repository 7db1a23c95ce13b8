"""Made-up conversations in each provider's shape, and the prompts that carry them."""

import itertools
import json
import sys

import yaml
from hypothesis import strategies as st

from pytest_cassette_llm.tokens import UsageRecord
from pytest_cassette_llm.tokens._estimators import load_estimator
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/gemini-2.5-flash:generateContent",
    "bedrock": "/model/anthropic.claude-sonnet-4-5/converse",
    "embeddings": "/v1/embeddings",
    "ollama": "/api/generate",
}
SHAPES = ("chat", "responses", "anthropic", "gemini", "bedrock")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Get the weather in a city.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}


def words(count):
    return " ".join(["plain"] * count)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def said(shape, role, text):
    if shape == "gemini":
        return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}
    return {"role": role, "content": [{"text": text}] if shape == "bedrock" else text}


def tool_use(shape, result):
    """A call and its result."""
    name, arguments = {"name": "weather"}, {"city": "Paris"}
    spelled = {**name, "arguments": json.dumps(arguments)}
    response = {**name, "response": {"sky": result} if result else {}}
    return {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "1", "function": spelled}]},
            {"role": "tool", "tool_call_id": "1", "content": result},
        ],
        "responses": [
            {"type": "function_call", "call_id": "1", **spelled},
            {"type": "function_call_output", "call_id": "1", "output": result},
        ],
        "anthropic": [
            assistant([{"type": "tool_use", "id": "1", **name, "input": arguments}]),
            user([{"type": "tool_result", "tool_use_id": "1", "content": result}]),
        ],
        "gemini": [
            {"role": "model", "parts": [{"functionCall": {**name, "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": response}]},
        ],
        "bedrock": [
            assistant([{"toolUse": {"toolUseId": "1", **name, "input": arguments}}]),
            user([{"toolResult": {"content": [{"text": result}]}}]),
        ],
    }[shape]


def turn(shape, result=None, question="How is it in Paris?", answer="Sunny."):
    middle = [] if result is None else tool_use(shape, result)
    return [said(shape, "user", question), *middle, said(shape, "assistant", answer)]


def prompt(messages, model="gpt-4o", path="chat", **more):
    field = {"responses": "input", "embeddings": "input", "gemini": "contents"}.get(path)
    return prompt_of({"model": model, field or "messages": messages, **more}, path)


def prompt_of(body, path):
    url = "http://localhost" + PATHS[path]
    return read_prompt(find_protocol("POST", url), url, body)


def estimator(name="usage-history", rates=None):
    return load_estimator(name, rates)()


def first_estimate(*args, **more):
    return estimator().estimate(prompt(*args, **more))


_NUMBERS = itertools.count(1_000_000)


def unseen(text):
    """Return the text with a number that makes it new, since the size of a text is remembered."""
    return f"{text} {next(_NUMBERS)}"


def steps(work):
    """How many calls `work` makes, to Python and to C: its cost, without a clock."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


TEXTS = st.text(max_size=30) | st.integers(1, 200).map(words)


@st.composite
def histories(draw):
    shape = st.just(draw(st.sampled_from(SHAPES)))
    turns = st.lists(st.builds(turn, shape, st.none() | TEXTS, TEXTS, TEXTS), max_size=4)
    opening = draw(st.sampled_from([[], [{"role": "system", "content": words(9)}]]))
    return opening + [message for messages in draw(turns) for message in messages]


@st.composite
def with_records(draw, rising=True):
    """A history, and records that rise, or else any: unsorted, repeated, falling, too long."""
    history = draw(histories())
    lengths = st.integers(0, len(history) + (0 if rising else 3))
    lengths = draw(st.lists(lengths, max_size=5, unique=rising))
    counts = [draw(st.integers(0, 3000)) for _ in lengths]
    if rising:
        lengths, counts = sorted(lengths), sorted(counts)
    return history, list(map(UsageRecord, lengths, counts))


def write_cassette(path, calls):
    """A vcrpy cassette of chat calls, each given as its body and its input tokens."""

    def interaction(body, tokens):
        request = {"method": "POST", "uri": "http://localhost" + PATHS["chat"], "headers": {}}
        reply = {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}
        response = {"status": {"code": 200}, "headers": {"content-type": ["application/json"]}}
        return {
            "request": request | {"body": json.dumps(body)},
            "response": response | {"body": {"string": json.dumps(reply)}},
        }

    interactions = [interaction(*call) for call in calls]
    path.write_text(yaml.safe_dump({"interactions": interactions, "version": 1}))
