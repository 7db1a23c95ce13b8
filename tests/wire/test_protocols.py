"""What each protocol's replies mean, plain and streamed."""

import itertools
import json

import pytest

from pytest_cassette_llm import Usage
from pytest_cassette_llm.wire.events import End, Error, ToolCall, total
from pytest_cassette_llm.wire.frames import framing_of
from pytest_cassette_llm.wire.protocols import PROTOCOLS
from pytest_cassette_llm.wire.reply_reader import is_last_frame, read_bill, read_reply
from tests.support import more_replies, replies
from tests.support.more_replies import aws_message

BY_NAME = {protocol.name: protocol for protocol in PROTOCOLS}
TEXT = "Ça va très bien"
ARGUMENTS, HALVES = {"city": "Paris"}, ('{"city":', ' "Paris"}')
WHOLE = "".join(HALVES)


def read(name, chunks, framing=None, failure=None):
    """Also holds what is true of every reply."""
    reply = read_reply(BY_NAME[name], framing, chunks, failure)
    bill = read_bill(BY_NAME[name], framing, chunks)
    assert (bill and bill.usage) == reply.usage
    *before, last = reply.events
    kinds = [event.type for event in before]
    usage, has_output = reply.usage, reply.text or reply.tool_calls
    if usage and (not usage.input_tokens or (has_output and not usage.output_tokens)):
        usage = None
    assert last == (Error(reply.error) if reply.error else End(reply.finish_reason, usage))
    assert kinds[:1] == ["start"] or (reply.error and not kinds)
    assert set(kinds[1:]) <= {"text", "reasoning", "tool_call"}
    return reply


def plain(name, document):
    return read(name, [json.dumps(document).encode()])


def streamed(name, documents):
    if name == "bedrock-converse":
        return read(name, [aws_message(*next(iter(each.items()))) for each in documents], "aws")
    if name == "ollama":
        return read(name, [json.dumps(each).encode() + b"\n" for each in documents], "lines")
    return read(name, replies.frames(documents), "sse")


def either(name, reply):
    return streamed(name, reply) if isinstance(reply, list) else plain(name, reply)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    ("name", "path", "streamed_path", "reason"),
    [
        ("openai-chat", "/chat/completions", None, "stop"),
        ("openai-responses", "/responses", None, "completed"),
        ("openai-completions", "/v1/completions", None, "stop"),
        ("anthropic", "/messages", None, "end_turn"),
        ("anthropic", "/invoke", "/invoke-with-response-stream", "end_turn"),
        ("gemini", ":generateContent", ":streamGenerateContent", "STOP"),
        ("bedrock-converse", "/converse", "/converse-stream", "end_turn"),
        ("cohere", "/v2/chat", None, "COMPLETE"),
        ("ollama", "/api/chat", None, "stop"),
    ],
)
def test_text(name, path, streamed_path, reason, stream):
    body = {"model": "m", "messages": [], "stream": stream, "stream_options": {"include_usage": 1}}
    answer = (replies.BY_PATH | more_replies.BY_PATH)[(stream and streamed_path) or path]
    sent = answer(body, TEXT, 31)
    reply = read(
        name, sent.body if stream else [sent.body], framing_of(sent.headers["content-type"])
    )
    assert (reply.text, reply.finish_reason) == (TEXT, reason)
    assert (reply.usage, reply.tool_calls, reply.error) == (Usage(31, 7), [], None)
    assert len(reply.events) == 2 + (4 if stream else 1)


def chat(**message):
    return {"choices": [{"index": 0, "message": message}]}


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def function(id=None, name=None, arguments=None, **more):
    return {"id": id, "function": {"name": name, "arguments": arguments}, **more}


def claude(kind, index, **fields):
    return {"type": f"content_block_{kind}", "index": index, **fields}


def responses(kind, **fields):
    return {"type": f"response.{kind}", "output_index": 1, **fields}


def converse(event, index, **fields):
    return {f"contentBlock{event.title()}": {"contentBlockIndex": index, event: fields}}


def gemini(*parts, **more):
    return {"candidates": [{"content": {"parts": list(parts)}}], **more}


ITEM = {"type": "function_call", "call_id": "1", "name": "sky"}
USE = {"toolUseId": "1", "name": "sky"}
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
# Each thinks "Hm" and calls sky(city="Paris").
TOOL_REPLIES = {
    "openai-chat": chat(reasoning_content="Hm", tool_calls=[function("1", "sky", WHOLE)]),
    "openai-chat streamed": [
        delta(reasoning="Hm", tool_calls=[function("1", "sky", "", index=0)]),
        *(delta(tool_calls=[function(arguments=half, index=0)]) for half in HALVES),
    ],
    "openai-chat repeating the name": [
        delta(content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}]),
        *(delta(tool_calls=[function("1", "sky", half, index=0)]) for half in HALVES),
    ],
    "openai-responses": {
        "output": [
            {"type": "reasoning", "summary": [{"text": "Hm"}]},
            {"type": "web_search_call"},
            {**ITEM, "arguments": WHOLE},
        ]
    },
    "openai-responses streamed": [
        responses("reasoning_summary_text.delta", delta="Hm"),
        responses("output_item.added", item=ITEM),
        *(responses("function_call_arguments.delta", delta=half) for half in HALVES),
        responses("output_item.done", item={**ITEM, "arguments": WHOLE}),
    ],
    "openai-responses without argument deltas": [
        responses("reasoning_text.delta", delta="Hm"),
        responses("output_item.added", item=ITEM),
        responses("output_item.done", item={**ITEM, "arguments": WHOLE}),
    ],
    "anthropic": {
        "content": [
            {"type": "thinking", "thinking": "Hm"},
            {"type": "server_tool_use", "id": "0", "name": "web_search", "input": {"q": "x"}},
            {"type": "tool_use", "id": "1", "name": "sky", "input": ARGUMENTS},
        ]
    },
    "anthropic streamed": [
        claude("delta", 0, delta={"thinking": "Hm"}),
        claude("start", 1, content_block={"type": "server_tool_use", "name": "web_search"}),
        claude("delta", 1, delta={"partial_json": "{}"}),
        claude(
            "start", 2, content_block={"type": "tool_use", "id": "1", "name": "sky", "input": {}}
        ),
        *(claude("delta", 2, delta={"partial_json": half}) for half in HALVES),
    ],
    "gemini": gemini(
        {"text": "Hm", "thought": True},
        {"functionCall": {"id": "1", "name": "sky", "args": ARGUMENTS}},
    ),
    "gemini streamed": [
        gemini({"text": "Hm", "thought": True}),
        gemini({"functionCall": {"id": "1", "name": "sky", "args": ARGUMENTS}}),
    ],
    "bedrock-converse": {
        "output": {"message": {"content": [THOUGHT, {"toolUse": {**USE, "input": ARGUMENTS}}]}}
    },
    "bedrock-converse streamed": [
        converse("delta", 0, reasoningContent={"text": "Hm"}),
        converse("start", 1, toolUse=USE),
        *(converse("delta", 1, toolUse={"input": half}) for half in HALVES),
    ],
    "cohere": {"message": {"tool_plan": "Hm", "tool_calls": [function("1", "sky", WHOLE)]}},
    "cohere streamed": [
        {"delta": {"message": {"tool_plan": "Hm"}}},
        {"index": 0, "delta": {"message": {"tool_calls": function("1", "sky", "")}}},
        *(
            {"index": 0, "delta": {"message": {"tool_calls": function(arguments=h)}}}
            for h in HALVES
        ),
    ],
    "ollama": {"message": {"thinking": "Hm", "tool_calls": [function("1", "sky", ARGUMENTS)]}},
    "ollama streamed": [
        {"message": {"thinking": "Hm"}},
        {"message": {"tool_calls": [function("1", "sky", ARGUMENTS)]}},
    ],
}


@pytest.mark.parametrize("case", TOOL_REPLIES)
def test_reasoning_and_a_tool_call(case):
    reply = either(case.split()[0], TOOL_REPLIES[case])
    assert (reply.text, reply.reasoning, reply.usage) == ("", "Hm", None)
    assert reply.tool_calls == [ToolCall("1", "sky", ARGUMENTS)]


@pytest.mark.parametrize(
    "calls",
    [
        [
            function("1", "a", "[", index=0),
            function("2", "b", index=1),
            function(None, None, "]", index=0),
        ],
        [function("1", "a", "[]", index=0), function("2", "b", index=0)],
        [function("1", "a", "[]"), function("2", "b")],
    ],
    ids=["interleaved", "one index", "no index"],
)
def test_parallel_tool_calls_stay_apart(calls):
    reply = streamed("openai-chat", [delta(tool_calls=[call]) for call in calls])
    assert reply.tool_calls == [ToolCall("1", "a", []), ToolCall("2", "b", {})]
    assert [event.index for event in reply.events[1:3]] == [0, 1]


def test_arguments_that_are_no_json_stay_text():
    reply = plain("openai-chat", chat(function_call={"name": "sky", "arguments": '{"ci'}))
    assert reply.tool_calls == [ToolCall(None, "sky", '{"ci')]


def test_only_the_first_of_several_answers_is_read():
    other = {"index": 1, "delta": {"content": "b"}, "content": {"parts": [{"text": "b"}]}}
    assert streamed("openai-chat", [{"choices": [other]}, delta(content="a")]).text == "a"
    assert streamed("gemini", [{"candidates": [other]}, gemini({"text": "a"})]).text == "a"


def started(**usage):
    return {"type": "message_start", "message": {"usage": usage}}


def ended(**usage):
    return {"type": "message_delta", "usage": usage}


def openai_usage(**more):
    return {"usage": {"prompt_tokens": 100, "completion_tokens": 20, **more}}


CACHED = {"input_tokens": 10, "cache_read_input_tokens": 100}
THOUGHTS = {"promptTokenCount": 10, "candidatesTokenCount": 20, "thoughtsTokenCount": 100}
REASONED = {"completion_tokens_details": {"reasoning_tokens": 5}}
USAGES = {
    "anthropic takes the last value, not a sum": (
        [started(**CACHED, output_tokens=1), ended(**CACHED, output_tokens=20)],
        Usage(110, 20, cache_read_tokens=100),
    ),
    "anthropic takes the last value, not the largest": (
        [started(**CACHED, output_tokens=9), ended(input_tokens=4), ended(output_tokens=2)],
        Usage(104, 2, cache_read_tokens=100),
    ),
    "anthropic passes over a null": (
        [started(input_tokens=10), ended(input_tokens=None, output_tokens=2)],
        Usage(10, 2),
    ),
    "anthropic adds the cache": (
        {
            "usage": {
                "input_tokens": 10,
                "cache_read_input_tokens": 9000,
                "cache_creation_input_tokens": 500,
            }
        },
        Usage(9510, 0, 9000, 500),
    ),
    "openai-chat has the cache inside": (
        openai_usage(prompt_tokens_details={"cached_tokens": 90}, total_tokens=120, **REASONED),
        Usage(100, 20, cache_read_tokens=90, reasoning_tokens=5),
    ),
    "openai-chat from xAI": (openai_usage(total_tokens=125, **REASONED), Usage(100, 25, 0, 0, 5)),
    "openai-chat from DeepSeek": (openai_usage(prompt_cache_hit_tokens=64), Usage(100, 20, 64)),
    "openai-chat from Groq": ([{"x_groq": openai_usage()}, {"usage": None}], Usage(100, 20)),
    "openai-chat with running totals": (
        [openai_usage(), openai_usage(completion_tokens=21), {"usage": {}}],
        Usage(100, 21),
    ),
    "openai-chat without include_usage": ([{**delta(content='"usage":{'), "usage": None}], None),
    "openai-chat with counts that are none": ({"usage": {"prompt_tokens": True}}, None),
    "openai-responses": (
        {
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "input_tokens_details": {"cached_tokens": 90},
                "output_tokens_details": {"reasoning_tokens": 5},
            }
        },
        Usage(100, 20, 90, 0, 5),
    ),
    "openai-embeddings": ({"usage": {"prompt_tokens": 8, "total_tokens": 8}}, Usage(8)),
    "openai-embeddings from Voyage": ({"usage": {"total_tokens": 8}}, Usage(8)),
    "gemini adds thoughts": ({"usageMetadata": THOUGHTS}, Usage(10, 120, reasoning_tokens=100)),
    "gemini takes the last frame with counts": (
        [{"usageMetadata": each} for each in ({"promptTokenCount": 9}, THOUGHTS, {"a": 1})],
        Usage(10, 120, reasoning_tokens=100),
    ),
    "bedrock-converse adds the cache": (
        {"usage": {"inputTokens": 1, "cacheReadInputTokens": 20, "cacheWriteInputTokens": 300}},
        Usage(321, 0, 20, 300),
    ),
    "ollama without an input count": ([{"done": True, "eval_count": 7}], Usage(0, 7)),
}


@pytest.mark.parametrize("case", USAGES)
def test_usage(case):
    reply, usage = USAGES[case]
    assert either(case.split()[0], reply).usage == usage


@pytest.mark.parametrize("padding", ["", "a", "aa"])
def test_usage_is_found_at_any_offset_in_bedrock_s_base64(padding):
    sent = more_replies.claude_on_bedrock_stream({"model": padding}, "Hi", 31)
    assert read("anthropic", sent.body, "aws").usage == Usage(31, 7)


def test_a_total_of_nothing_is_none():
    assert total([None]) is None
    assert total([Usage(1, 2, 3, 4, 5), None, Usage(1)]) == Usage(2, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("openai-chat", {"error": {"message": "busy"}}),
        ("openai-chat", [delta(content="a"), {"error": {"message": "busy"}}]),
        ("openai-responses", [{"type": "error", "message": "busy"}]),
        ("openai-responses", [responses("failed", response={"error": {"message": "busy"}})]),
        ("anthropic", [started(), {"type": "error", "error": {"message": "busy"}}]),
        ("cohere", [{"delta": {"error": "busy"}}]),
        ("ollama", [{"error": "busy"}]),
        ("bedrock-converse", [{"throttlingException": {"message": "busy"}}]),
    ],
)
def test_a_failure_is_an_error_event_in_place_of_the_end(name, reply):
    assert either(name, reply).events[-1] == Error("busy")


def test_a_broken_stream_keeps_what_came():
    reply = read("openai-chat", replies.frames([delta(content="a")]), "sse", "ReadError: gone")
    assert (reply.text, reply.error) == ("a", "ReadError: gone")


def test_the_reason_for_an_incomplete_or_blocked_answer():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    assert plain("openai-responses", cut).finish_reason == "max_output_tokens"
    assert plain("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}).finish_reason == "SAFETY"


PIECES = [gemini({"text": "a"}), gemini({"text": "b"}, usageMetadata={"promptTokenCount": 3})]


@pytest.mark.parametrize(
    ("framing", "chunks"),
    [
        (None, [json.dumps(PIECES).encode()]),
        (None, [b"\xef\xbb\xbf" + json.dumps(PIECES).encode()]),
        (None, [b"".join(replies.frames(PIECES))]),
        (None, ["\r\n".join(map(json.dumps, PIECES)).encode()]),
        ("sse", [b"[\n\n", json.dumps(PIECES).encode()[1:]]),
        ("sse", [b": ping\n\n", b"data: {\n\n", b"data: 1\n\n", *replies.frames(PIECES), b"da"]),
        ("sse", [replies.frames(PIECES)[0], replies.frames(PIECES)[1].rstrip()]),
        ("sse", [b"".join(replies.frames(PIECES)).replace(b"\n\n", b"\r\n")]),
    ],
    ids=[
        "array",
        "BOM",
        "events as JSON",
        "lines as JSON",
        "JSON as events",
        "junk between",
        "no last line end",
        "no blank lines",
    ],
)
def test_a_body_is_read_whatever_its_label(framing, chunks):
    reply = read("gemini", chunks, framing)
    assert (reply.text, reply.usage) == ("ab", Usage(3))


@pytest.mark.parametrize("framing", [None, "sse", "lines", "aws"])
@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", b'{"usage": {"prompt_', b"\xff\xfe", b"null", b'{"a":' * 100_000],
    ids=["empty", "html", "cut", "binary", "null", "deep"],
)
def test_a_malformed_body_has_no_usage(content, framing):
    for name, protocol in BY_NAME.items():
        reply = read(name, [content], framing)
        assert reply.usage is None
        assert reply.error == ("the response is not JSON" if protocol.replies_in_json else None)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


ODD = [None, True, -1, 1.5, 1e300, 10**30, "", "x", [], [None], [[]], {}, {"": 1}]
SAMPLES = [*TOOL_REPLIES.items(), *((case, reply) for case, (reply, _) in USAGES.items())]


@pytest.mark.parametrize(("case", "sample"), SAMPLES, ids=range(len(SAMPLES)))
def test_a_value_of_the_wrong_type_anywhere_is_passed_over(case, sample):
    inside = (path for path in places(sample) if len(path) > isinstance(sample, list))
    for (*parents, key), odd in itertools.product(inside, ODD):
        changed = parent = json.loads(json.dumps(sample))
        for step in parents:
            parent = parent[step]
        parent[key] = odd
        reply = either(case.split()[0], changed)
        assert reply.usage is None or 0 <= reply.usage.input_tokens < 10**6


@pytest.mark.parametrize(
    ("raw", "last"),
    [
        (b"data: [DONE]\n\n", True),
        (b'event: message_stop\ndata: {"type":"message_stop"}\n\n', True),
        (b'data: {"type":"response.completed","response":{}}\n\n', True),
        (b'{"done":true}\n', True),
        (b'data: {"type":"response.completed","resp', False),
        (replies.frames([delta(content='data: [DONE] "done": true')])[0], False),
    ],
)
def test_the_last_frame_is_known(raw, last):
    assert is_last_frame(raw) is last
