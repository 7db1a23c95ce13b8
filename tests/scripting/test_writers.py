"""Reading what a writer wrote gives back what it was given."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.recorder.script import ResponseWriter, fail_step, reply_step
from pytest_cassette_llm.wire.frames import split
from pytest_cassette_llm.wire.protocols import find_protocol

PATHS = [
    ("/v1/chat/completions", False),
    ("/v1/chat/completions", True),
    ("/v1/responses", False),
    ("/v1/responses", True),
    ("/v1/messages", False),
    ("/v1/messages", True),
    ("/model/anthropic.m/invoke-with-response-stream", False),
    ("/v1beta/models/m:generateContent", False),
    ("/v1beta/models/m:streamGenerateContent", False),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", False),
    ("/model/m/converse", False),
    ("/model/m/converse-stream", False),
]
VALUES = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(max_size=9)
ARGUMENTS = st.dictionaries(st.text(max_size=5), VALUES | st.lists(VALUES, max_size=2), max_size=3)
CALLS = st.lists(st.tuples(st.text(min_size=1, max_size=5), ARGUMENTS), max_size=3)


def writers():
    for path, stream in PATHS:
        request = Request("POST", f"https://example.com{path}", "json", {"stream": stream})
        yield request, ResponseWriter(find_protocol("POST", request.url), request, 1)


@settings(max_examples=60)
@given(st.text(), CALLS, st.sampled_from([None, "a_word_of_its_own"]))
def test_writing_then_reading_is_the_identity(text, calls, reason):
    step = reply_step("here", text, calls, reason)
    for request, writer in writers():
        response = writer.reply(step)
        exchange = Exchange(request, response)
        reply = exchange.reply
        assert (reply.text, reply.error, exchange.usage) == (text, None, None)
        assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
        assert len({call.id for call in reply.tool_calls}) == len(calls)
        assert reply.finish_reason
        assert reason in (None, reply.finish_reason)
        assert tuple(split(response.framing, response.content)) == response.chunks


@pytest.mark.parametrize("after_frames", [None, 0, 3])
def test_every_status_is_read_as_an_error(after_frames):
    for request, writer in writers():
        for status in range(400, 600, 7):
            response = writer.failure(fail_step("here", status, after_frames), None)
            error = Exchange(request, response).reply.error
            assert "scripted by the test" in (error if response.framing else str(response.content))
            assert error


def test_the_ids_are_the_same_on_every_run():
    """A recorded request may hold them, so a change here makes users' cassettes miss."""
    _, writer = next(writers())
    answer = json.loads(writer.reply(reply_step("here", "", [("a", {}), ("b", {})], None)).content)
    calls = answer["choices"][0]["message"]["tool_calls"]
    assert [call["id"] for call in calls] == ["call00100", "call00101"]
