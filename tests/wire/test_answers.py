"""The whole answer, in order: refusals, providers' own tools, and errors inside a stream."""

import pytest

from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.report.transcript import transcripts
from pytest_cassette_llm.wire.events import ToolCall
from pytest_cassette_llm.wire.protocols import PROTOCOLS
from pytest_cassette_llm.wire.reply_reader import read_reply
from tests.support import replies
from tests.support.calls import MESSAGES, assistant, chat, exchange, user
from tests.wire.test_protocols import either, streamed


def shown(*exchanges):
    found = transcripts(exchanges, Scrubber(Secrets()))
    return [
        [[(b["kind"], b["name"], b["text"]) for b in each[side]] for side in ("sent", "answer")]
        for each in found
    ]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("openai-chat", {"choices": [{"message": {"refusal": "No."}}]}),
        ("openai-chat", [{"choices": [{"delta": {"audio": {"transcript": "No."}}}]}]),
        ("openai-completions", {"choices": [{"message": {"content": "No."}}]}),
        ("openai-responses", {"output": [{"type": "message", "content": [{"refusal": "No."}]}]}),
        ("openai-responses", [{"type": "response.refusal.delta", "delta": "No."}]),
        (
            "bedrock-converse",
            {
                "output": {
                    "message": {"content": [{"citationsContent": {"content": [{"text": "No."}]}}]}
                }
            },
        ),
        ("bedrock-invoke", {"generation": "No."}),
        (
            "gemini-interactions",
            {"steps": [{"type": "model_output", "content": [{"text": "No."}]}]},
        ),
        (
            "gemini-interactions",
            [{"event_type": "step.delta", "delta": {"type": "text", "text": "No."}}],
        ),
        ("mistral-conversations", {"outputs": [{"type": "message.output", "content": "No."}]}),
    ],
)
def test_text_wherever_it_is(name, reply):
    assert either(name, reply).text == "No."


@pytest.mark.parametrize("stream", [False, True])
def test_only_the_built_in_tools_that_the_app_runs_are_tool_calls(stream):
    hosted = {"type": "container_reference"}
    items = [
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}},
        {"type": "shell_call", "call_id": "b", "action": {}, "environment": hosted},
        {"type": "web_search_call", "action": {"type": "search"}},
        {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "x"}},
        {"type": "computer_call", "call_id": "d", "actions": [{"type": "wait"}]},
    ]
    frames = [{"type": "response.output_item.done", "item": item} for item in items]
    reply = either("openai-responses", frames if stream else {"output": items})
    assert reply.tool_calls == [
        ToolCall("a", "shell", {"commands": ["ls"]}),
        ToolCall("c", "apply_patch", {"path": "x"}),
        ToolCall("d", "computer", [{"type": "wait"}]),
    ]
    assert len(reply.parts) == len(items)


@pytest.mark.parametrize("ending", [[{}], []], ids=["closed", "cut"])
def test_geminis_streamed_arguments(ending):
    pieces = [
        {"jsonPath": "$.city", "stringValue": "Li"},
        {"jsonPath": "$.city", "stringValue": "ma"},
        {"jsonPath": "$.days[0].n", "numberValue": 0},
        {"jsonPath": "$.days[1]", "boolValue": False},
        {"jsonPath": "$['a.b']", "nullValue": None},
    ]
    calls = [{"name": "weather", "willContinue": True}]
    calls += [{"partialArgs": [piece], "willContinue": True} for piece in pieces] + ending
    frames = [{"candidates": [{"content": {"parts": [{"functionCall": c}]}}]} for c in calls]
    [call] = streamed("gemini", frames).tool_calls
    assert call.arguments == {"city": "Lima", "days": [{"n": 0}, False], "a.b": None}


@pytest.mark.parametrize(
    "frame",
    [
        b'data: {"error": {"message": "Busy"}}\n\n',
        b'event: error\ndata: {"message": "Busy"}\n\n',
        b"event: error\ndata: Busy\n\n",
        b'error: {"message": "Busy"}\n\n',
        b'{\n  "error": {"message": "Busy"}\n}\n',
    ],
)
def test_an_error_inside_a_stream_of_any_protocol(frame):
    errors = {read_reply(each, "sse", [b"data: {}\n\n", frame]).error for each in PROTOCOLS}
    assert errors == {"Busy"}


def test_an_error_inside_a_choice():
    assert streamed("openai-chat", [{"choices": [{"error": {"message": "Busy"}}]}]).error == "Busy"


def test_a_providers_tool_is_shown_in_order_and_once():
    use = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    page = {"url": "u", "title": "t", "encrypted_content": "AAAA"}
    result = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [page]}
    before, *after = ({"type": "text", "text": text} for text in ("Let me see.", "It ", "rains."))
    frames = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate([before, use, result, *after])
    ]
    frames.insert(
        2, {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"q": 1}'}}
    )
    answer = replies.Reply(replies.frames(frames), headers=replies.SSE)
    # An SDK sends the result back with a field more.
    result = {**result, "content": [{"page_age": None, **page}]}
    history = [
        user("Hi"),
        assistant([before, {**use, "input": {"q": 1}}, result, *after]),
        user("So?"),
    ]
    first, second = shown(
        exchange(chat(), answer, url=MESSAGES), exchange(chat(history), {}, url=MESSAGES)
    )
    assert first[1] == [
        ("text", "", "Let me see."),
        ("tool call", "web_search", '{"q": 1}'),
        ("tool result", "web_search", '[{"title": "t", "url": "u"}]'),
        ("text", "", "It rains."),
    ]
    assert second[0] == [("text", "", "So?")]


def test_a_result_names_its_tool_though_the_provider_keeps_the_call():
    url = "https://api.openai.com/v1/responses"
    call = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c1", "output": "Rain"}
    _, second = shown(
        exchange({"input": "Hi"}, {"output": [call]}, url=url),
        exchange({"input": [result], "previous_response_id": "r"}, {}, url=url),
    )
    assert second[0] == [("tool result", "weather", "Rain")]


@pytest.mark.parametrize(("kind", "is_stored"), [("continue", True), ("create", False)])
def test_a_thread_that_is_continued_is_stored_state(kind, is_stored):
    options = exchange(chat(thread={"type": kind}), {}, url=MESSAGES).prompt.options
    assert (bool(options.unseen), options.continues_stored_history) == (is_stored, is_stored)
