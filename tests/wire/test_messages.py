"""The typed model of a prompt, and the immutable parts under it."""

import gc
import itertools
import json
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_cassette_llm.wire.message_reader import read_message, without_results
from pytest_cassette_llm.wire.messages import ToolResult, ToolUse
from pytest_cassette_llm.wire.parts import Body, PartCache
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt
from tests.support.values import json_values

URL = "https://a.test/v1/chat/completions"
CITY = {"city": "Paris"}
AS_TEXT = {"name": "sky", "arguments": json.dumps(CITY)}


@pytest.mark.parametrize(
    "source",
    [
        {"role": "assistant", "tool_calls": [{"function": AS_TEXT}]},
        {"type": "function_call", **AS_TEXT},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "sky", "input": CITY}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "sky", "input": CITY}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "sky", "args": CITY}}]},
    ],
)
def test_a_tool_call_reads_alike_in_every_shape(source):
    message = read_message(source)
    [call] = message.blocks
    assert (type(call), call.name, call.parsed_arguments) == (ToolUse, "sky", CITY)
    assert message.is_answer
    assert message.source == source


@pytest.mark.parametrize(
    "source",
    [
        {"role": "tool", "content": "Blue"},
        {"type": "function_call_output", "output": "Blue"},
        {"role": "user", "content": [{"type": "tool_result", "content": "Blue"}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"text": "Blue"}]}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"sky": "Blue"}}}]},
    ],
)
def test_a_tool_result_opens_no_turn_and_can_be_emptied(source):
    message, emptied = read_message(source), without_results(source)
    assert [type(block) for block in message.blocks] == [ToolResult]
    assert (message.holds_results, message.opens_turn) == (True, False)
    assert "Blue" not in str(emptied)
    assert read_message(emptied).holds_results


def test_equal_messages_are_one_object_however_they_came():
    source = {"role": "user", "content": "Ça va"}
    sent = Body.decode(json.dumps({"messages": [source]}, indent=2).encode())
    [message] = read_prompt(find_protocol("POST", URL), URL, sent).history
    assert message is read_message(source)
    source["content"] = "Changed"
    assert message.source["content"] == "Ça va"
    assert read_message(source).digest != message.digest


def test_bytes_are_not_taken_for_their_base64():
    as_text = read_message({"images": ["YWJj"]})
    assert read_message({"images": [b"abc"]}).extras[0].source == [b"abc"]
    assert as_text.extras[0].source == ["YWJj"]


def test_a_part_is_worked_on_once_and_freed_with_its_last_user():
    seen = []
    cache = PartCache(lambda name, part: seen.append(part.value))
    first = Body.decode(b'{"messages": ["only here", 1]}')
    cache.results(first)
    cache.results(Body.of({"messages": ["only here", 1, True]}))
    assert json.dumps(seen) == '["only here", 1, true]'
    part = weakref.ref(first.items("messages")[0])
    del first, cache
    Body.decode(b'{"messages": []}')  # The latest list of each field is remembered.
    gc.collect()
    assert part() is None


@given(
    st.lists(json_values, max_size=5),
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5), st.sampled_from([None, 0, 2]))),
)
def test_a_list_is_read_alike_whichever_was_read_before(items, turns):
    for start, end, indent in turns:
        body = {"messages": items[start:end], "tools": items[:end]}
        read = Body.decode(json.dumps(body, indent=indent).encode())
        assert json.dumps(read.value) == json.dumps(body)


def test_a_list_that_only_begins_with_the_same_text_is_read_afresh():
    lists = [1], [12], [1, 2], [[1]], [[1], 2], [[1, 2]], ["a"], ["a,", "b"], ["a]"], []
    for earlier, later in itertools.product(lists, repeat=2):
        Body.decode(json.dumps({"input": earlier}).encode())
        assert Body.decode(json.dumps({"input": later}).encode()).get("input") == later


@given(json_values)
def test_any_value_is_read_without_an_error_and_kept_whole(value):
    source = {"role": "user", "content": [value, {"type": "tool_result", "content": value}]}
    assert read_message(source).source == source
    assert Body.decode(json.dumps(value).encode()).value == Body.of(value).copy_value() == value
