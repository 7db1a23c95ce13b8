"""Where the order of a list does not count in the fingerprint, and where it does."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm.wire import ordering
from pytest_cassette_llm.wire.parts import Body
from tests.cassette.test_fingerprint import key

RESULTS = {
    "chat": lambda id, text: {"role": "tool", "tool_call_id": id, "content": text},
    "responses": lambda id, text: {"type": "function_call_output", "call_id": id, "output": text},
    "anthropic": lambda id, text: {"type": "tool_result", "tool_use_id": id, "content": text},
    "bedrock": lambda id, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
    "gemini": lambda id, text: {"functionResponse": {"id": id, "response": {"output": text}}},
}
PLACES = {
    "items": lambda results: {"messages": results},
    "blocks": lambda results: {"messages": [{"role": "user", "content": results}]},
    "parts": lambda results: {"contents": [{"role": "user", "parts": results}]},
    "a message each": lambda results: {"contents": [{"parts": [each]} for each in results]},
}


def key_of(body):
    return key(json.dumps(body))


@settings(max_examples=100, derandomize=True)
@given(st.sampled_from(list(RESULTS)), st.sampled_from(list(PLACES)), st.permutations("abcd"))
def test_adjacent_results_count_by_their_ids_and_not_by_their_order(protocol, place, order):
    def key_for(ids, texts):
        return key_of(PLACES[place](list(map(RESULTS[protocol], ids, texts))))

    assert key_for(order, order) == key_for("abcd", "abcd")
    assert (key_for(order, "abcd") == key_for("abcd", "abcd")) == (order == list("abcd"))


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(
    "items",
    [
        [{"functionResponse": {"name": name, "response": {}}} for name in "ab"],
        [{"role": "tool", "content": text} for text in "ab"],
        [RESULTS["chat"]("same", text) for text in "ab"],
        [RESULTS["anthropic"]("a", ""), {"text": "And"}, RESULTS["anthropic"]("b", "")],
        [{"type": "function_call", "call_id": id} for id in "ab"],
    ],
    ids=["gemini without ids", "chat without ids", "equal ids", "not adjacent", "calls"],
)
def test_other_items_keep_their_order(place, items):
    assert key_of(place(items)) != key_of(place(items[::-1]))


@pytest.mark.parametrize(
    ("holder", "order_counts"),
    [
        (lambda names: {"type": "object", "required": names}, False),
        (lambda names: {"properties": {"default": {"items": {"required": names}}}}, False),
        (lambda names: {"type": "OBJECT", "anyOf": [{"required": names}]}, False),
        (lambda names: {"required": names}, True),
        (lambda names: {"type": "object", "default": {"required": names}}, True),
        (lambda names: {"type": "object", "properties": {"required": {"enum": names}}}, True),
    ],
)
def test_required_has_no_order_in_a_schema_alone(holder, order_counts):
    one, other, fewer = (key_of({"tools": [holder(list(names))]}) for names in ("ab", "ba", "a"))
    assert (one != other) == order_counts
    assert one != fewer


def test_a_turn_looks_only_inside_what_it_adds(monkeypatch):
    looked_at = []
    monkeypatch.setattr(ordering, "_ordered_part", lambda part: looked_at.append(part) or part)
    order, messages = ordering.Ordering(), []
    for turn in range(20):
        messages.append(RESULTS["chat"](str(turn), ""))
        order.apply(Body.of({"messages": messages}))
    assert len(looked_at) == 20
