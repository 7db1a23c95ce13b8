"""What the estimator takes from the host and from replies, other than a call's own count."""

import pytest

from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.tokens._estimators import load_estimator
from tests.support import calls
from tests.support.histories import TOOL, assistant, tool_use, turn, user, words

AZURE = "https://mine.openai.azure.com/openai/deployments/prod/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
GEMINI = "/v1beta/models/gemini-2.5-flash:generateContent"


def measured(*exchanges):
    """Return the last call as the gate sees it."""
    return stored_calls(exchanges, load_estimator("usage-history"))[-1]


def chat_reply(model, tokens=20):
    return {"model": model, "choices": [], "usage": {"prompt_tokens": tokens}}


def test_vertex_bills_less_for_tools_than_google_ai():
    body = {"contents": [user("Hi")], "tools": [{"functionDeclarations": [TOOL["function"]]}]}

    def estimate(host):
        return measured(calls.exchange(body, {}, url=host + GEMINI))._estimate.tokens

    hosts = (
        "https://us-east5-aiplatform.googleapis.com",
        "https://generativelanguage.googleapis.com",
    )
    assert estimate(hosts[0]) < estimate(hosts[1]) * 0.7


@pytest.mark.parametrize("asked", ["prod", "gpt-4"])
def test_a_deployment_takes_its_model_from_earlier_replies(asked):
    def call(text, model=asked, answering="gpt-4o-2024-08-06", **more):
        body = calls.chat(text, model=model, **more)
        return calls.exchange(body, chat_reply(answering), url=AZURE)

    def second(**more):
        return call("नमस्ते, आप कैसे हैं? " * 9, tools=[TOOL], **more)

    as_gpt_4o = measured(second(model="gpt-4o"))._estimate.tokens
    assert measured(call("Hi"), second())._estimate.tokens == as_gpt_4o
    alone = measured(second())._estimate.tokens
    assert alone != as_gpt_4o
    assert measured(second(answering="claude-opus-4-8"))._estimate.tokens == alone


def stored_call(reply_id, text, tokens, **more):
    usage = {"input_tokens": tokens, "output_tokens": 300}
    usage["output_tokens_details"] = {"reasoning_tokens": 200}
    reply = {"id": reply_id, "object": "response", "status": "completed", "usage": usage}
    return calls.exchange({"model": "gpt-5", "input": text, **more}, reply, url=RESPONSES)


def test_previous_response_id_is_followed_within_a_cassette():
    first = stored_call("resp_1", words(1000), 1000)
    second = stored_call("resp_2", "Why?", 1110, previous_response_id="resp_1")
    third = stored_call("resp_3", "Why?", 1220, previous_response_id="resp_2")
    for chain in ([first, second], [first, second, third]):
        call = measured(*chain)
        assert call._unchecked is None
        assert call._estimate.tokens == pytest.approx(call._reported, abs=4)
    assert measured(first, third)._estimate.lower_bound == "stored state"


def test_a_tool_result_keeps_the_stored_thinking():
    result = [{"type": "function_call_output", "call_id": "a", "output": "Done"}]
    second = stored_call("resp_2", result, 1310, previous_response_id="resp_1")
    call = measured(stored_call("resp_1", words(1000), 1000), second)
    assert call._estimate.tokens == pytest.approx(1310, abs=10)


def test_a_server_tool_is_gated_if_it_did_not_run():
    def call(block, kind="web_search_20250305"):
        tools = [{"type": kind, "name": "web_search"}]
        body = {"model": "claude-sonnet-4-5", "messages": [user("Hi")], "tools": tools}
        reply = {"type": "message", "content": [block], "usage": {"input_tokens": 9000}}
        return measured(calls.exchange(body, reply, url=calls.MESSAGES))

    text = {"type": "text", "text": 'It says {"type": "server_tool_use"}'}
    unused, used = call(text), call({"type": "server_tool_use", "name": "web_search"})
    assert unused._unchecked is None
    assert used._unchecked == "the estimate is a lower bound: server tools"
    assert used._estimate.tokens == unused._estimate.tokens > 2000
    assert call(text, "web_search_20990101")._estimate.lower_bound == "server tools"


def test_geminis_text_is_gated_apart_from_media_that_cannot_be_sized():
    def call(mime_type="video/mp4", **shares):
        video = {"fileData": {"fileUri": "gs://bucket/a.mp4", "mimeType": mime_type}}
        body = {"contents": [{"role": "user", "parts": [{"text": words(100)}, video]}]}
        details = [{"modality": name, "tokenCount": count} for name, count in shares.items()]
        reply = {"usageMetadata": {"promptTokenCount": 5200, "promptTokensDetails": details}}
        return measured(calls.exchange(body, reply, url="http://x" + GEMINI))

    apart = call(TEXT=200, VIDEO=5000)
    assert (apart._unchecked, apart._reported) == (None, 200)
    assert apart._estimate.source.endswith("text only")
    assert apart.drift == (apart._estimate.tokens - 200) / 200
    of_text = call(mime_type="text/plain", TEXT=200, IMAGE=5000)
    for whole in (call(), call(TEXT=5200), of_text):
        assert (whole._estimate.lower_bound, whole._reported) == ("media", 5200)


def test_settings_that_reword_the_preamble_make_another_prompt():
    def call(**more):
        return calls.exchange(calls.chat([user("Hi"), assistant("Yes")], tools=[TOOL], **more))

    for setting in ({"tool_choice": "none"}, {"parallel_tool_calls": False}):
        assert measured(call(), call(**setting))._estimate.source.endswith("extrapolated")


def first_turn(model, host, **more):
    body = {"model": model, "messages": [user("Hello")], **more}
    return measured(calls.exchange(body, {}, url=f"https://{host}/v1/chat/completions"))._estimate


@pytest.mark.parametrize(
    ("model", "own_host", "more"),
    [
        ("grok-4-1-fast-non-reasoning", "api.x.ai", {}),
        ("llama-4-scout", "api.groq.com", {"tools": [TOOL]}),
    ],
)
def test_a_hosts_own_prompt_is_counted_only_at_that_host(model, own_host, more):
    elsewhere = first_turn(model, "mine.services.ai.azure.com", **more).tokens
    assert elsewhere < (160 if more else 12) < first_turn(model, own_host, **more).tokens


@pytest.mark.parametrize(
    ("model", "preamble"),
    [("deepseek-chat", 220), ("deepseek-v4-pro", 220), ("deepseek/deepseek-chat-v3.1", 101)],
)
def test_deepseeks_tools_come_with_the_preamble_of_its_template(model, preamble):
    added = first_turn(model, "gateway", tools=[TOOL]).tokens - first_turn(model, "gateway").tokens
    the_tool_itself = 52
    assert added - the_tool_itself == pytest.approx(preamble, abs=8)


def test_mistrals_small_model_is_shown_its_settings():
    small, large = (
        first_turn(f"mistral-{size}-latest", "api.mistral.ai") for size in ("small", "large")
    )
    assert (small.tokens, large.tokens) == (16, 4)


def test_a_gateway_that_keeps_geminis_thinking_makes_a_lower_bound():
    model, history = "google/gemini-2.5-flash", turn("chat", "Sunny.")[:3]
    assert first_turn(model, "ai-gateway.vercel.sh").lower_bound is None
    assert first_turn(model, "ai-gateway.vercel.sh", messages=history).lower_bound == "stored state"


@pytest.mark.parametrize(
    ("model", "context", "is_kept"),
    [
        ("gpt-5.5", None, False),
        ("gpt-5.5", "all_turns", True),
        ("gpt-5.6", None, True),
        ("gpt-5.6", "current_turn", False),
    ],
)
def test_the_model_or_the_request_says_whether_old_thinking_is_billed(model, context, is_kept):
    history = [user("Hi"), {"type": "reasoning", "encrypted_content": "x." * 1500}, user("Go on")]
    body = {"model": model, "input": history, "reasoning": {"context": context}}
    assert (measured(calls.exchange(body, {}, url=RESPONSES)).estimate > 300) == is_kept


@pytest.mark.parametrize("summary", ["", "I add them."])
def test_claudes_whole_thinking_is_what_its_output_count_has_beyond_the_answer(summary):
    def call(messages, **usage):
        body = {"model": "claude-opus-4-6", "messages": messages}
        return calls.exchange(body, {"usage": usage}, url=calls.MESSAGES)

    thinking = {"type": "thinking", "thinking": summary, "signature": "s" * 4000}
    answer = assistant([thinking, {"type": "text", "text": words(100)}])
    first = call([user("Sum?")], input_tokens=10, output_tokens=1100)
    second = call([user("Sum?"), answer, user("Why?")], input_tokens=1120, output_tokens=1)
    assert measured(first, second)._estimate.tokens == pytest.approx(1120, abs=10)


@pytest.mark.parametrize(("output", "thinking"), [(610, 600), (586, 630)])
def test_the_output_count_refines_rounded_reasoning_unless_it_is_rounded_too(output, thinking):
    usage = {"input_tokens": 10, "output_tokens": output}
    usage["output_tokens_details"] = {"reasoning_tokens": 576}
    sealed = {"type": "reasoning", "encrypted_content": "g" * 4300}
    histories = [user("Go.")], [user("Go."), sealed, *tool_use("responses", "Sun")]
    made = [
        calls.exchange({"model": "gpt-5", "input": history}, {"usage": usage}, url=RESPONSES)
        for history in histories
    ]
    parts = dict(measured(*made)._estimate.parts)
    assert parts["thinking sent back"] == pytest.approx(thinking, abs=10)


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"tools": [{"name": "f", "input_examples": [{"a": 1}]}]}, "tools[].input_examples"),
        ({"tools": [{"custom": {"name": "f", "format": {"type": "grammar"}}}]}, "tools[].format"),
        ({"tools": [{"description": "Maps", "tools": [{"name": "f"}]}]}, "tools[].description"),
        ({"messages": [user("Hi") | {"context": "More"}]}, "messages[].context"),
        ({"messages": [user("Hi") | {"context": None}], "tools": [TOOL]}, None),
    ],
)
def test_an_unknown_field_of_a_tool_or_a_message_makes_a_lower_bound(more, field):
    estimate = measured(calls.exchange(calls.chat(**more)))._estimate
    assert estimate.lower_bound == (field and f"unknown field {field}")
