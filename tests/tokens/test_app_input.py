"""The token API reads LangChain's and the SDKs' objects, and refuses what it can't read."""

import json
from types import SimpleNamespace

import pytest

from pytest_cassette_llm.tokens import (
    Conversation,
    apply_prune,
    prunable_indices,
    savings_for_prune,
    split_for_retained,
    total_tokens,
)
from tests.support.histories import FUNCTION, TOOL, assistant, turn, user, words

LONG = words(200)
ARGUMENTS = {"city": "Paris"}


def chat_history(result):
    return [{"role": "system", "content": "Be brief."}, *turn("chat", result), user("More")]


def langchain_history(result):
    messages = pytest.importorskip("langchain_core.messages")
    return [
        messages.SystemMessage("Be brief."),
        messages.HumanMessage("How is it in Paris?"),
        messages.AIMessage("", tool_calls=[{"id": "1", "name": "weather", "args": ARGUMENTS}]),
        messages.ToolMessage(result, tool_call_id="1", name="weather", artifact=[LONG]),
        messages.AIMessageChunk("Sunny.", response_metadata={"note": LONG}),
        messages.ChatMessage("More", role="user"),
    ]


def langchain_dumps(result):
    return [message.model_dump() | {"id": None} for message in langchain_history(result)]


def openai_history(result):
    types = pytest.importorskip("openai.types.chat")
    history = chat_history(result)
    calls = [history[2]["tool_calls"][0] | {"type": "function"}]
    history[2] = types.ChatCompletionMessage(role="assistant", tool_calls=calls)
    return history


def anthropic_history(result):
    types = pytest.importorskip("anthropic.types")
    history = turn("anthropic", result)
    history[1] = assistant((types.ToolUseBlock(**history[1]["content"][0]),))
    return history


def gemini_history(result):
    types = pytest.importorskip("google.genai.types")
    return [types.Content.model_validate(message) for message in turn("gemini", result)]


def gemini_parts(result):
    return [{"role": message.role, "parts": message.parts} for message in gemini_history(result)]


def answers(history):
    chat = Conversation(history, [(len(history), 400)], model="gpt-4o")
    saved = chat.prune(0), chat.compact(30)
    restored = Conversation.from_dict(json.loads(json.dumps(chat.to_dict())))
    return [
        total_tokens(history, [], model="gpt-4o"),
        [split_for_retained(history, [], retained) for retained in range(0, 300, 10)],
        [prunable_indices(history, turns) for turns in range(3)],
        savings_for_prune(history, [], range(9)),
        (saved, len(chat.history), restored.total_tokens()),
    ]


@pytest.mark.parametrize(
    ("make", "same"),
    [
        (langchain_history, chat_history(LONG)),
        (langchain_dumps, chat_history(LONG)),
        (openai_history, chat_history(LONG)),
        (anthropic_history, turn("anthropic", LONG)),
        (gemini_history, turn("gemini", LONG)),
        (gemini_parts, turn("gemini", LONG)),
    ],
)
def test_objects_give_the_answers_of_their_dicts_and_stay_objects(make, same):
    history = make(LONG)
    assert answers(history) == answers(same)
    assert apply_prune(history, range(9)) == make("")
    assert history == make(LONG)


@pytest.mark.parametrize("kind", ["tool_use", "tool_call", "function_call"])
def test_a_call_that_langchain_repeats_in_the_content_counts_once(kind):
    call = {"id": "1", "name": "weather", "args": {"city": LONG}}
    once = {"type": "ai", "content": [], "tool_calls": [call]}
    twice = once | {"content": [call | {"type": kind}]}
    assert total_tokens([twice], []) == total_tokens([once], [])
    assert total_tokens([once], []).tokens > 200


def test_langchains_reasoning_is_thinking():
    ours = {"type": "ai", "content": [{"type": "reasoning", "reasoning": LONG}]}
    theirs = assistant([{"type": "thinking", "thinking": LONG}])
    model = {"model": "claude-sonnet-4-5"}
    assert total_tokens([ours], [], **model) == total_tokens([theirs], [], **model)


def test_geminis_objects_as_signature_tools_and_system_prompt():
    types = pytest.importorskip("google.genai.types")
    history = turn("gemini", "Sun")[:3]
    history[1]["parts"][0]["thoughtSignature"] = "E" * 2000
    tool = {"functionDeclarations": [FUNCTION]}
    objects = [types.Content.model_validate_json(json.dumps(message)) for message in history]
    system = types.Content(parts=[types.Part(text=LONG)])
    ours = total_tokens(objects, [], model="gemini-3", tools=[types.Tool(**tool)], system=system)
    assert ours == total_tokens(history, [], model="gemini-3", tools=[tool], system=LONG)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (("user", "Hi"), "is a tuple, not a dict"),
        (SimpleNamespace(role="user", content="Hi"), "is a SimpleNamespace, not a dict"),
        (SimpleNamespace(model_dump=lambda **_: {"choices": []}), "which is not a message"),
        (user([SimpleNamespace(text="Hi")]), "holds a SimpleNamespace"),
        ({"role": "assistant", "tool_calls": [SimpleNamespace()]}, "holds a SimpleNamespace"),
        ({"role": "USER", "message": LONG}, "holds text in a shape that can't be read"),
        (user([{"type": "novel", "body": LONG}]), "holds text in a shape that can't be read"),
        ({"type": "human", "data": {"content": "Hi", "additional_kwargs": {}}}, "stored form"),
        ({"lc": 1, "type": "constructor", "kwargs": {"content": "Hi"}}, "stored form"),
        ({"type": "remove", "content": "", "id": "1"}, "RemoveMessage"),
    ],
)
@pytest.mark.parametrize(
    "ask",
    [
        lambda history: total_tokens(history, []),
        lambda history: prunable_indices(history, 0),
        lambda history: apply_prune(history, []),
        lambda history: Conversation(history).prune(0),
    ],
)
def test_a_message_that_cannot_be_read_is_refused(ask, message, fault):
    with pytest.raises(TypeError, match=rf"history\[1\] .*{fault}"):
        ask([user("Hi"), message])


def test_tools_and_a_system_prompt_that_cannot_be_read_are_refused():
    for tool in len, SimpleNamespace(args_schema=None, model_dump=dict):
        with pytest.raises(TypeError, match=r"tools\[1\] is a .*convert_to_openai_tool"):
            total_tokens([], [], tools=[TOOL, tool])
    with pytest.raises(TypeError, match="system holds a SimpleNamespace"):
        total_tokens([], [], system=SimpleNamespace(text="Hi"))
