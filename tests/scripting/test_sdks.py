"""Each SDK's own parser and stream accumulator accepts every scripted form. Nothing listens."""

import json
import time
from collections import namedtuple

import anthropic
import botocore.config
import botocore.exceptions
import botocore.session
import httpx
import httpx2
import openai
import pytest
import urllib3
from google import genai

from pytest_cassette_llm import Usage, use_cassette
from tests.support.stacks import NO_CERTIFICATES

NOWHERE = "http://127.0.0.1:9"
HI = [{"role": "user", "content": "Hi"}]
Got = namedtuple("Got", "text calls reason")


@pytest.fixture
def cassette(tmp_path):
    with use_cassette(tmp_path / "it.llm.json") as cassette:
        yield cassette


def client_of(sdk, **options):
    """With strict validation, the SDK checks each answer and event against its own types."""
    http = httpx2.Client(verify=NO_CERTIFICATES)
    options = {"max_retries": 0, "_strict_response_validation": True, **options}
    return sdk(base_url=NOWHERE, http_client=http, **options)


def chat(stream, **options):
    completions = client_of(openai.OpenAI, **options).chat.completions
    if stream:
        usage = {"include_usage": True}
        with completions.stream(model="m", messages=HI, stream_options=usage) as events:
            [choice] = events.until_done().current_completion_snapshot.choices
    else:
        [choice] = completions.create(model="m", messages=HI).choices
    calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
    return Got(choice.message.content or choice.message.refusal or "", calls, choice.finish_reason)


def responses(stream, **options):
    api = client_of(openai.OpenAI, **options).responses
    if stream:
        with api.stream(model="m", input="Hi") as events:
            response = list(events)[-1].response
    else:
        response = api.create(model="m", input="Hi")
    calls = [(c.name, c.arguments) for c in response.output if c.type == "function_call"]
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    text = "".join(part.refusal if part.type == "refusal" else part.text for part in parts)
    details = response.incomplete_details
    return Got(text, calls, details.reason if details else response.status)


def messages(stream, sdk=anthropic.Anthropic, **options):
    api, asked = client_of(sdk, **options).messages, {"messages": HI, "max_tokens": 9}
    if stream:
        with api.stream(model="anthropic.m", **asked) as events:
            message = events.get_final_message()
    else:
        message = api.create(model="anthropic.m", **asked)
    calls = [(c.name, json.dumps(c.input)) for c in message.content if c.type == "tool_use"]
    text = "".join(block.text for block in message.content if block.type == "text")
    return Got(text, calls, message.stop_reason)


def on_vertex(stream, **options):
    place = {"region": "r", "project_id": "p", "access_token": "t"}
    return messages(stream, anthropic.AnthropicVertex, **place, **options)


def on_bedrock(stream, **options):
    return messages(stream, anthropic.AnthropicBedrock, aws_region="r", api_key="k", **options)


def gemini(stream, max_retries=0):
    settings = {"verify": NO_CERTIFICATES}
    options = {"client_args": settings, "async_client_args": {**settings, "ssl": NO_CERTIFICATES}}
    retries = {"attempts": max_retries + 1}
    with genai.Client(http_options={"base_url": NOWHERE, "retry_options": retries, **options}) as c:
        if stream:
            answers = list(c.models.generate_content_stream(model="m", contents="Hi"))
        else:
            answers = [c.models.generate_content(model="m", contents="Hi")]
    parts = [part for answer in answers for part in answer.parts]
    calls = [part.function_call for part in parts if part.function_call]
    text = "".join(part.text or "" for part in parts)
    reason = answers[-1].candidates[0].finish_reason.value
    return Got(text, [(call.name, json.dumps(call.args)) for call in calls], reason)


_AWS = botocore.session.get_session()


def converse(stream, max_retries=0, mode="legacy"):
    config = botocore.config.Config(retries={"max_attempts": max_retries, "mode": mode})
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    client = _AWS.create_client("bedrock-runtime", "r", endpoint_url=NOWHERE, config=config, **keys)
    asked = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    if not stream:
        answer = client.converse(**asked)
        blocks = answer["output"]["message"]["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        calls = [(use["name"], json.dumps(use["input"])) for use in uses]
        return Got("".join(block.get("text", "") for block in blocks), calls, answer["stopReason"])
    text, calls, reason = "", {}, None
    shapes = client.meta.service_model.shape_for("ConverseStreamOutput").members
    for event in client.converse_stream(**asked)["stream"]:
        [(name, fields)] = event.items()
        assert set(shapes[name].required_members) <= set(fields)
        index, delta = fields.get("contentBlockIndex"), fields.get("delta", {})
        text += delta.get("text", "")
        reason = fields.get("stopReason", reason)
        if name == "contentBlockStart":
            calls[index] = (fields["start"]["toolUse"]["name"], "")
        elif "toolUse" in delta:
            calls[index] = (calls[index][0], calls[index][1] + delta["toolUse"]["input"])
    return Got(text, list(calls.values()), reason)


# What each calls the end of a text, of a tool call, of the token limit and of a refusal.
_OF_ANTHROPIC = ["end_turn", "tool_use", "max_tokens", "refusal"]
REASONS = {
    chat: ["stop", "tool_calls", "length", "stop"],
    responses: ["completed", "completed", "max_output_tokens", "completed"],
    messages: _OF_ANTHROPIC,
    on_vertex: _OF_ANTHROPIC,
    on_bedrock: _OF_ANTHROPIC,
    gemini: ["STOP", "STOP", "MAX_TOKENS", "SAFETY"],
    converse: ["end_turn", "tool_use", "max_tokens", "content_filtered"],
}
each_sdk = pytest.mark.parametrize("ask", REASONS)
each_form = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@each_sdk
@each_form
def test_replies(cassette, ask, stream):
    stop, tools, length, refusal = REASONS[ask]
    text = "Grüße,\n\n  world 🌍 "
    given = [("weather", {"city": "Oslo", "days": [1, 2]}), ("now", "{}")]
    seen = [("weather", '{"city": "Oslo", "days": [1, 2]}'), ("now", "{}")]
    cassette.reply(text)
    cassette.reply()
    cassette.reply(tool_calls=given)
    cassette.reply(text, tool_calls=given)
    cassette.reply("Once upon", finish_reason="length")
    cassette.reply("I can't.", finish_reason="refusal")
    assert [ask(stream) for _ in range(6)] == [
        (text, [], stop),
        ("", [], stop),
        ("", seen, tools),
        (text, seen, tools),
        ("Once upon", [], length),
        ("I can't.", [], refusal),
    ]


@each_form
def test_a_malformed_tool_call(cassette, stream):
    broken = '{"city": "Os'
    for _ in range(5):
        cassette.reply(tool_calls=[("weather", broken)])
    assert chat(stream).calls == responses(stream).calls == [("weather", broken)]
    assert gemini(stream) == ("", [], "MALFORMED_FUNCTION_CALL")
    assert converse(stream).calls == [("weather", broken if stream else json.dumps(broken))]
    # Anthropic's accumulator keeps as much of the arguments as it can parse.
    got = messages(stream, _strict_response_validation=False)
    assert got.calls == [("weather", "{}" if stream else json.dumps(broken))]


@pytest.mark.parametrize(
    ("ask", "status", "error", "words"),
    [
        (chat, 429, openai.RateLimitError, "rate_limit_exceeded"),
        (responses, 503, openai.InternalServerError, "server_error"),
        (messages, 529, anthropic.APIStatusError, "overloaded_error"),
        (on_bedrock, 429, anthropic.RateLimitError, "Too Many Requests"),
        (gemini, 429, genai.errors.ClientError, "RESOURCE_EXHAUSTED"),
        (converse, 429, botocore.exceptions.ClientError, "ThrottlingException"),
    ],
)
def test_a_status_has_the_providers_own_body(cassette, ask, status, error, words):
    cassette.fail(status)
    with pytest.raises(error, match="scripted by the test") as raised:
        ask(stream=False)
    assert words in f"{raised.value} {getattr(raised.value, 'body', '')}"


@pytest.mark.parametrize(
    ("ask", "error"),
    [
        (chat, openai.APIError),
        (responses, openai.APIError),
        (messages, anthropic.APIStatusError),
        (gemini, genai.errors.ServerError),
        (converse, botocore.exceptions.EventStreamError),
    ],
)
def test_a_status_in_mid_stream_is_an_error_event(cassette, ask, error):
    cassette.fail(500, after_frames=5)
    with pytest.raises(error, match="Internal Server Error"):
        ask(stream=True)
    [call] = cassette.calls
    assert (len(call.frames), call.events[-1].type) == (6, "error")


@each_sdk
@each_form
def test_usage_is_written_as_each_provider_counts_it(cassette, ask, stream):
    usage = {"input_tokens": 9510, "output_tokens": 120, "cache_read_tokens": 9000}
    if ask is not gemini:
        usage["cache_write_tokens"] = 500
    if ask is not converse:
        usage["reasoning_tokens"] = 100
    cassette.reply("Hi", usage=usage)
    assert ask(stream).text == "Hi"
    [call] = cassette.calls
    assert call._exchange.reply.bill.usage == Usage(**usage)
    assert (call.usage, cassette.usage) == (None, None)  # Nothing was billed.


@each_sdk
@pytest.mark.parametrize("after_frames", [None, 2])
def test_an_errors_code_and_words(cassette, ask, after_frames):
    cassette.fail(400, code="too_long", message="Send fewer tokens.", after_frames=after_frames)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        ask(stream=after_frames is not None)
    error = raised.value
    headers = getattr(getattr(error, "response", None), "headers", "")
    told = f"{error} {getattr(error, 'body', '')} {headers}"
    assert "Send fewer tokens." in told
    assert "too_long" in told


def test_mistral_gets_a_streamed_tool_call_whole(cassette):
    mistral = pytest.importorskip("mistralai.client")
    cassette.reply(tool_calls=[("weather", {"city": "Oslo"})], usage={"input_tokens": 7})
    with httpx2.Client(verify=NO_CERTIFICATES) as http:
        client = mistral.Mistral(server_url=NOWHERE, api_key="k", client=http)
        chunks = [event.data for event in client.chat.stream(model="m", messages=HI)]
    [call] = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')
    assert chunks[-1].usage.prompt_tokens == 7


@each_sdk
def test_a_stream_that_breaks(cassette, ask):
    cassette.fail("disconnect", after_frames=5)
    errors = (httpx.RemoteProtocolError, httpx2.RemoteProtocolError, urllib3.exceptions.HTTPError)
    with pytest.raises((*errors, openai.APIConnectionError, anthropic.APIConnectionError)):
        ask(stream=True)
    assert cassette.calls[0].text.startswith("scripted")


@pytest.mark.parametrize(
    ("ask", "options"),
    [(chat, {}), (messages, {}), (gemini, {}), (converse, {}), (converse, {"mode": "standard"})],
)
def test_the_retry_meets_the_next_answer(cassette, monkeypatch, ask, options):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    faults = [429, 500] if ask is gemini else [429, 500, "timeout", "disconnect"]
    for how in faults:
        cassette.fail(how)
    cassette.reply("At last")
    assert ask(stream=False, max_retries=4, **options).text == "At last"


@pytest.mark.parametrize("ask", [chat, messages])
def test_a_scripted_status_asks_for_no_pause(cassette, monkeypatch, ask):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    cassette.fail(429)
    cassette.fail(500)
    cassette.reply("At last")
    assert ask(stream=False, max_retries=2).text == "At last"
    assert sum(slept) < 0.01
