"""The token API and the drift gate give the same estimate when they know the same."""

import random

import pytest

from pytest_cassette_llm.tokens import Conversation, EstimateSource, savings_for_drop, total_tokens
from tests.support.histories import (
    FUNCTION,
    SHAPES,
    assistant,
    estimator,
    prompt,
    said,
    tool_use,
    user,
    words,
)

CLAUDE = "claude-sonnet-4-5"
MODELS = ["gpt-4o", "gpt-5", CLAUDE, "claude-opus-4-6", "gemini-3-flash", "qwen3", "unheard-of"]


def thinking_tool_use(shape, length, result):
    """Return a tool call with thinking before it, and its result."""
    call, answer = tool_use(shape, result)
    text = words(length)
    if shape == "responses":
        return [{"type": "reasoning", "encrypted_content": "g" * 9 * length}, call, answer]
    if shape == "chat":
        call["reasoning_content"] = text
    elif shape == "anthropic":
        call["content"].insert(0, {"type": "thinking", "thinking": text})
    elif shape == "gemini":
        call["parts"][0]["thoughtSignature"] = "E" * 9 * length
    else:
        call["content"].insert(0, {"reasoningContent": {"reasoningText": {"text": text}}})
    return [call, answer]


LOOP = [user("How is it in Paris?"), *thinking_tool_use("anthropic", 1000, "Sun")]
NEXT_TURN = [*LOOP, assistant("Sunny."), user("Thanks")]


def test_thinking_is_dropped_from_the_total_when_the_user_speaks_again():
    gate = estimator()
    gate.learn(prompt(LOOP, CLAUDE, "anthropic"), 1200)
    expected = gate.estimate(prompt(NEXT_TURN, CLAUDE, "anthropic")).tokens
    assert expected < 250
    total = total_tokens(NEXT_TURN, [(3, 1200)], model=CLAUDE)
    assert total == (expected, EstimateSource.EXTRAPOLATED)


def test_dropped_thinking_is_not_saved_a_second_time():
    saved = savings_for_drop(NEXT_TURN, [(1, 14), (3, 1200)], range(1, 3), model=CLAUDE)
    total = total_tokens(NEXT_TURN, [(1, 14), (3, 1200)], model=CLAUDE).tokens
    assert total < 250
    # All that stays is the question, the answer and the thanks.
    assert saved == (pytest.approx(total - 14 - 13, abs=5), EstimateSource.INTERPOLATED)


@pytest.mark.parametrize("records", [[(1, 14), (3, 1200)], [(1, 14), (3, 1200), (5, 80)]])
@pytest.mark.parametrize("retained", [0, 10, 70])
def test_compacting_after_dropped_thinking_saves_what_it_says(records, retained):
    chat = Conversation(NEXT_TURN, records, model=CLAUDE)
    before = chat.total_tokens().tokens
    saved = chat.compact(retained)
    assert 0 < saved < before < 250
    assert chat.total_tokens().tokens == before - saved


def test_a_record_from_before_a_servers_summary_is_not_added_to_it():
    history = [user(words(900)), {"type": "compaction", "encrypted_content": "g"}, user("Hi")]
    assert total_tokens(history, [(1, 910)]).tokens < 20


def draw_calls(draw, shape):
    """Return a history, and the lengths at which an agent would have sent it."""
    history = [{"role": "system", "content": words(30)}] * draw.randint(0, 1)
    lengths = []
    for _ in range(draw.randint(1, 4)):
        history.append(said(shape, "user", words(draw.randint(1, 200))))
        if draw.random() < 0.15:
            history.append(user([{"type": "image_url", "image_url": {"url": "a.png"}}]))
        lengths.append(len(history))
        for _ in range(draw.randint(0, 2)):
            result = words(draw.randint(1, 200))
            if draw.random() < 0.5:
                history += thinking_tool_use(shape, draw.randint(1, 400), result)
            else:
                history += tool_use(shape, result)
            lengths.append(len(history))
        history.append(said(shape, "assistant", words(draw.randint(1, 50))))
    return history, lengths


@pytest.mark.parametrize("shape", SHAPES)
def test_they_agree_on_every_call_of_any_conversation(shape):
    draw = random.Random(shape)
    # The token API is not told the protocol, so the gate is given the one that it infers.
    path = "responses" if shape == "responses" else "chat"
    for _ in range(25):
        history, lengths = draw_calls(draw, shape)
        model = draw.choice(MODELS)
        tools = [{"type": "function", **FUNCTION} if shape == "responses" else FUNCTION]
        gate, records = estimator(), []
        dearness = draw.uniform(0.7, 1.6)
        for length in lengths:
            sent = prompt(history[:length], model, path, tools=tools)
            total = total_tokens(history[:length], records, model=model, tools=tools)
            assert total.tokens == gate.estimate(sent).tokens
            if draw.random() < 0.8:
                counted = round(estimator().estimate(sent).tokens * dearness)
                gate.learn(sent, counted)
                records.append((length, counted))
