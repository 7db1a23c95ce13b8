"""A history that was compacted or pruned is one that its provider takes.

Each `check_*` function holds the rules that a provider documents, or enforces with an error 400.
They read the provider's own shape, and share no code with the package.
"""

import copy
import itertools
import random

import pytest

from pytest_cassette_llm.tokens import Conversation, prunable_indices
from tests.support.histories import assistant, said, tool_use, turn, user, words

_IDS = map(str, itertools.count())


def chat_step(text, calls, thinks):
    made = [{"id": id, "type": "function", "function": {"name": "f"}} for id, _, _ in calls]
    reply = {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})
    return [reply], [{"role": "tool", "tool_call_id": id, "content": out} for id, out, _ in calls]


def responses_step(text, calls, thinks):
    reply = [{"type": "reasoning", "id": next(_IDS), "encrypted_content": "x" * 900}] * thinks
    if text:
        reply.append({"type": "message", "role": "assistant", "content": text})
    results = []
    for id, out, is_odd in calls:
        kind = "shell_call" if is_odd else "function_call"
        reply.append({"type": kind, "call_id": id, "name": "f"})
        output = [{"stdout": out}] if is_odd else out
        results.append({"type": f"{kind}_output", "call_id": id, "output": output})
    # The API knows which reasoning item each item of a reply came with.
    return [item | {"status": reply[0].get("id")} for item in reply], results


def anthropic_step(text, calls, thinks):
    blocks = [{"type": "thinking", "thinking": words(9), "signature": "s"}] * thinks
    blocks += [{"type": "text", "text": text}] * bool(text)
    blocks += [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id, _, _ in calls]
    results = [
        {"type": "tool_result", "tool_use_id": id, "content": out, "is_error": failed}
        for id, out, failed in calls
    ]
    return [assistant(blocks)], [user(results)] * bool(calls)


def gemini_step(text, calls, thinks):
    parts = [{"text": text}] * bool(text)
    parts += [{"functionCall": {"name": id, "args": {}}} for id, _, _ in calls]
    results = [{"functionResponse": {"name": id, "response": {"out": out}}} for id, out, _ in calls]
    return [{"role": "model", "parts": parts}], [{"role": "user", "parts": results}] * bool(calls)


def bedrock_step(text, calls, thinks):
    blocks = [{"reasoningContent": {"reasoningText": {"text": words(9)}}}] * thinks
    blocks += [{"text": text}] * bool(text)
    blocks += [{"toolUse": {"toolUseId": id, "name": "f", "input": {}}} for id, _, _ in calls]
    results = [
        {"toolUseId": id, "content": [{"text": out}], "status": "error" if failed else "success"}
        for id, out, failed in calls
    ]
    return [assistant(blocks)], [user([{"toolResult": one} for one in results])] * bool(calls)


def pydantic_ai_step(text, calls, thinks):
    parts = [{"part_kind": "thinking", "content": words(9)}] * thinks
    parts += [{"part_kind": "text", "content": text}] * bool(text)
    parts += [
        {"part_kind": "tool-call", "tool_name": "f", "tool_call_id": id} for id, _, _ in calls
    ]
    results = [
        {"tool_name": "f", "tool_call_id": id, "content": out}
        | {"part_kind": "retry-prompt" if failed else "tool-return"}
        for id, out, failed in calls
    ]
    return [{"kind": "response", "parts": parts}], [request(*results)] * bool(calls)


def request(*parts):
    return {"kind": "request", "parts": list(parts)}


def question(form, text):
    if form == "pydantic-ai":
        return request({"part_kind": "user-prompt", "content": text})
    return said(form, "user", text)


def check_answered(calls_and_results):
    """Each message answers exactly the calls of the one before it."""
    calls = []
    for new_calls, results in calls_and_results:
        assert results == calls
        calls = new_calls


def check_chat(history):
    awaited = []
    spoken = [message for message in history if message["role"] != "system"]
    assert spoken[0]["role"] == "user"  # as the templates of open models want
    for message in spoken:
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
        else:
            assert not awaited
            awaited = [call["id"] for call in message.get("tool_calls", [])]


def check_responses(history):
    awaited = set()
    for before, item in itertools.pairwise([{}, *history]):
        kind = item.get("type", "")
        if kind.endswith("_call"):
            awaited.add(item["call_id"])
        elif kind.endswith("_output"):
            awaited.remove(item["call_id"])
            assert isinstance(item["output"], list if kind == "shell_call_output" else str)
        elif item.get("role") == "user":
            assert not awaited
        if item.get("status") and kind != "reasoning":
            assert before.get("status") == item["status"], "an item without its reasoning"
    assert history[-1].get("type") != "reasoning"


def blocks_of(message, kind):
    content = message["content"]
    return [block for block in content if block["type"] == kind] if type(content) is list else []


def check_anthropic(history):
    assert history[0]["role"] == "user"
    check_answered(
        (
            [call["id"] for call in blocks_of(message, "tool_use")],
            [result["tool_use_id"] for result in blocks_of(message, "tool_result")],
        )
        for message in history
    )
    results = [result for message in history for result in blocks_of(message, "tool_result")]
    assert all(result["content"] for result in results if result["is_error"])


def fields_of(blocks, name):
    return [block[name] for block in blocks if name in block]


def check_gemini(history):
    for before, message in itertools.pairwise([{"role": None}, *history]):
        assert before["role"] == "user" or not fields_of(message["parts"], "functionCall")
    check_answered(
        [
            [field["name"] for field in fields_of(message["parts"], name)]
            for name in ("functionCall", "functionResponse")
        ]
        for message in history
    )


def check_bedrock(history):
    roles = itertools.cycle(["user", "assistant"])
    assert all(message["role"] == next(roles) for message in history)
    check_answered(
        [
            [field["toolUseId"] for field in fields_of(message["content"], name)]
            for name in ("toolUse", "toolResult")
        ]
        for message in history
    )
    for message in history:
        for result in fields_of(message["content"], "toolResult"):
            assert result["content"]
            assert result["status"] != "error" or result["content"][0]["text"]


def check_pydantic_ai(history):
    def ids(message, *kinds):
        return [part["tool_call_id"] for part in message["parts"] if part["part_kind"] in kinds]

    assert history[0]["parts"][0] == {"part_kind": "system-prompt", "content": "Be brief."}
    assert str(history).count("Be brief.") == 1
    first_reply = next((n for n, one in enumerate(history) if one["kind"] == "response"), None)
    assert "user-prompt" in str(history[:first_reply])
    check_answered(
        (ids(message, "tool-call"), ids(message, "tool-return", "retry-prompt"))
        for message in history
    )


FORMS = {
    "chat": (chat_step, check_chat),
    "responses": (responses_step, check_responses),
    "anthropic": (anthropic_step, check_anthropic),
    "gemini": (gemini_step, check_gemini),
    "bedrock": (bedrock_step, check_bedrock),
    "pydantic-ai": (pydantic_ai_step, check_pydantic_ai),
}


def generated(form, draw):
    """Return a history that stops anywhere, its latest question, and what else must stay."""

    def text():
        return f"{words(draw.choice([1, 5, 40, 200]))} <{next(_IDS)}>"

    history = [{"role": "system", "content": "Be brief."}] if form in ("chat", "responses") else []
    ends = []
    for _ in range(draw.randint(1, 4)):
        asked = text()
        history.append(question(form, asked))
        ends.append((len(history), asked, []))
        first_reply = []
        for remaining in reversed(range(draw.randint(1, 5))):
            calls = [(next(_IDS), text(), draw.random() < 0.3) for _ in range(draw.randint(1, 3))]
            calls = calls if remaining else []
            spoken = text() if not calls or draw.random() < 0.5 else ""
            thinks = draw.random() < 0.4
            reply, results = FORMS[form][0](spoken, calls, thinks)
            # Claude refuses to go on with a turn that no longer opens with its thinking.
            first_reply = first_reply or [reply[0] if thinks else None]
            opening = list(filter(None, first_reply)) if form in ("anthropic", "bedrock") else []
            history += reply
            for result in [None, *results]:
                history += [result] if result else []
                ends.append((len(history), asked, opening + reply))
    if form == "pydantic-ai":
        history[0]["parts"].insert(0, {"part_kind": "system-prompt", "content": "Be brief."})
    length, asked, staying = draw.choice(ends[len(ends) // 2 :])
    return history[:length], asked, staying


@pytest.mark.parametrize("form", FORMS)
def test_any_edits_leave_a_valid_history_with_the_question_and_the_last_calls(form):
    check = FORMS[form][1]
    shortened = 0
    for seed in range(60):
        draw = random.Random(seed)
        history, asked, staying = generated(form, draw)
        check(history)
        untouched = copy.deepcopy(history)
        records = [(n, 90 * n + 30) for n in range(1, len(history) + 1) if draw.random() < 0.3]
        chat = Conversation(history, records, model=draw.choice([None, "claude-opus-4-6"]))
        for _ in range(3):
            before = chat.total_tokens().tokens
            if draw.random() < 0.3:
                saved = chat.prune(draw.randint(0, 2))
                assert chat.total_tokens().tokens <= before - saved + 1, seed
            else:
                summary = draw.choice([None, question(form, "Earlier, we talked.")])
                saved = chat.compact(draw.choice([0, 50, 200, 600, 2000]), summary)
                assert chat.total_tokens().tokens == pytest.approx(before - saved, abs=15), seed
            check(chat.history)
            assert asked in str(chat.history), seed
            assert all(message in chat.history for message in staying), seed
        assert history == untouched
        shortened += len(chat.history) < len(history)
    assert shortened > 30


def agent_loop(shape, steps):
    return [said(shape, "user", "Find it."), *tool_use(shape, words(200)) * steps]


@pytest.mark.parametrize("shape", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_one_long_turn_keeps_its_question_and_as_many_steps_as_fit(shape):
    chat = Conversation(turn(shape) + agent_loop(shape, 10))
    assert chat.compact(800) > 1400
    assert chat.history == agent_loop(shape, 3)
    assert chat.split_for_retained(800).index == 0

    chat.compact(100)
    assert chat.history == agent_loop(shape, 1)
    assert chat.split_for_retained(100).index > 0


def test_a_call_that_awaits_its_result_stays_though_the_user_has_spoken_since():
    call, _ = tool_use("responses", "Sunny.")
    history = [user(words(200)), call, user("Are you there?")]
    chat = Conversation(turn("responses") + history)
    chat.compact(0)
    assert chat.history == history


def test_a_question_stays_with_the_user_messages_after_it():
    question = [user(words(200)), {"role": "system", "content": "Be brief."}, user("Hurry!")]
    chat = Conversation(turn("responses") + question)
    chat.compact(50)
    assert chat.history == question


def test_a_question_beside_a_result_stays():
    history = agent_loop("anthropic", 5)
    history[6] = user([*history[6]["content"], {"type": "text", "text": "Try the attic."}])
    chat = Conversation(history)
    chat.compact(0)
    assert chat.history == [history[0], *history[5:]]


def test_a_result_that_loads_a_tool_is_not_emptied():
    history = turn("anthropic", [{"type": "tool_reference", "tool_name": "weather"}])
    chat = Conversation(history)
    assert (chat.prune(0), chat.history) == (0, history)


def test_a_bedrock_result_in_json_is_emptied():
    history = agent_loop("bedrock", 1)
    history[2]["content"][0]["toolResult"]["content"] = [{"json": {"sky": words(50)}}]
    chat = Conversation(history)
    assert chat.prune(0) > 40
    assert chat.history[2]["content"][0]["toolResult"]["content"] == [{"text": ""}]


def test_an_error_from_langchain_is_not_emptied():
    result = {"type": "tool", "tool_call_id": "1", "content": words(50)}
    assert prunable_indices([result | {"status": "error"}, result | {"status": "success"}], 0) == [
        1
    ]


@pytest.mark.parametrize("link", ["result", "caller"])
def test_a_server_tool_stays_with_the_later_steps_that_name_it(link):
    history = agent_loop("anthropic", 3)
    call = {"type": "server_tool_use", "id": "srv", "name": "code_execution"}
    history[3] = assistant([call, *history[3]["content"]])
    last = history[5]["content"][-1]
    result = {"type": "code_execution_tool_result", "tool_use_id": "srv"}
    blocks = [result, last] if link == "result" else [last | {"caller": {"tool_id": "srv"}}]
    history[5] = assistant(blocks)
    chat = Conversation(history)
    chat.compact(0)
    assert chat.history == [history[0], *history[3:]]


def test_an_approval_stays_with_its_request():
    asked = {"type": "mcp_approval_request", "id": "r"}
    approval = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}
    history = [user(words(200)), asked, user("Go on."), approval]
    chat = Conversation(turn("responses") + history)
    chat.compact(0)
    assert chat.history == history


def test_a_screenshot_after_a_result_is_not_the_question():
    screenshot = user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])
    asked, step = user("Book the flight."), [*tool_use("chat", words(200)), screenshot]
    chat = Conversation([asked, *step * 3])
    assert chat.prune(1) == 0
    chat.compact(0)
    assert chat.history == [asked, *step]


@pytest.mark.parametrize("kind", ["retry-prompt", "retry-feedback"])
def test_pydantic_ais_feedback_is_not_the_question(kind):
    asked = [question("pydantic-ai", words(200)), *pydantic_ai_step("Bad.", [], False)[0]]
    history = [*asked, request({"part_kind": kind, "content": "Try again."})]
    chat = Conversation(asked + history)
    chat.compact(0)
    assert chat.history == history


@pytest.mark.parametrize("form", ["gemini", "bedrock", "pydantic-ai"])
def test_a_plain_summary_takes_the_historys_form(form):
    history = [
        question(form, words(200)),
        *FORMS[form][0]("No.", [], False)[0],
        question(form, "?"),
    ]
    plain, own = Conversation(history), Conversation(history)
    assert plain.compact(0, user("We talked.")) == own.compact(0, question(form, "We talked."))
    assert plain.history == own.history


def test_the_tools_that_dropped_messages_had_loaded_count_as_saved():
    tool = {"name": "weather", "description": words(300), "defer_loading": True}
    loading = turn("anthropic", [{"type": "tool_reference", "tool_name": "weather"}])
    chat = Conversation([*loading, user("Thanks.")], tools=[tool])
    assert chat.compact(10) > 300
