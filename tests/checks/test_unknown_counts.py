"""A count that is missing or has no price is unknown: never zero, and never the plain price."""

import json
import sys
from types import SimpleNamespace

import pytest

from pytest_cassette_llm import Usage
from pytest_cassette_llm.cassette.billing import entry_of, total_usage
from pytest_cassette_llm.checks.prices import Prices
from tests.checks.test_billing import BEDROCK, GATEWAY, GOOGLE, OPENAI, claude, gpt, post, stream
from tests.support import replies
from tests.support.calls import CHAT, MESSAGES, exchange


def cost(call, *prices):
    return Prices(prices).cost(entry_of(call))


def responses(**usage):
    answer = {"model": "gpt-4o", "usage": {"input_tokens": 900, "output_tokens": 1, **usage}}
    return post(f"{OPENAI}/responses", answer, model="gpt-4o")


def gemini(parts=(), **counts):
    answer = {"candidates": [{"content": {"parts": list(parts)}}], "usageMetadata": counts}
    return post(f"{GOOGLE}/models/gemini-2.5-flash:generateContent", answer)


def written_for(lifetime):
    lifetimes = {f"ttl_{lifetime}_tokens": 800}
    return responses(
        input_tokens_details={"cache_write_tokens": 800, "cache_write_tokens_details": lifetimes}
    )


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (written_for("12h"), "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens"),
        (gpt(completion_tokens=1, num_sources_used=3), "num_sources_used"),
        (claude(cache_creation={"ephemeral_24h_input_tokens": 5}), "ephemeral_24h_input_tokens"),
        (claude(server_tool_use={"maps_requests": 1}), "server_tool_use.maps_requests"),
        (gemini(promptTokenCount=9, dreamTokenCount=2), "dreamTokenCount"),
        (
            post(
                f"{BEDROCK}/model/amazon.nova-lite-v1:0/converse",
                {"usage": {"inputTokens": 9, "boosts": 1}},
            ),
            "boosts",
        ),
    ],
)
def test_a_count_that_no_reader_knows_has_no_price(call, field):
    usd, reason, *_ = cost(call)
    assert usd is None
    assert field in reason
    assert call.usage.input_tokens


def test_zeros_times_and_the_usual_cache_lifetime_leave_the_price_alone():
    assert cost(gpt(num_sources_used=0, queue_time=0.2, ttft_ms=80)).usd == cost(gpt()).usd > 0
    assert cost(written_for("30m")).usd > 0


def test_a_price_that_the_user_gives_covers_unknown_tokens_and_nothing_else():
    assert cost(written_for("12h"), "gpt-4o: 1000, 0").usd == pytest.approx(0.9)
    assert cost(gpt(num_sources_used=3), "gpt-4o: 1, 1").usd is None


@pytest.mark.parametrize(
    ("call", "count"),
    [
        (gemini([{"text": "A cat."}], candidatesTokenCount=3), "input"),
        (gemini([{"text": "A cat."}], promptTokenCount=8, totalTokenCount=8), "output"),
        (gemini([{"text": "Hm.", "thought": True}], promptTokenCount=8), "output"),
        (post("http://localhost/api/chat", {"eval_count": 4}), "input"),
    ],
)
def test_a_missing_count_is_not_zero(call, count):
    assert call.usage is None
    assert entry_of(call).unknown == f"no usage: the provider reported no {count} tokens"


def test_an_empty_answer_has_no_output():
    assert gemini(promptTokenCount=8).usage == Usage(8, 0)


@pytest.mark.parametrize(
    "answer",
    [
        {"usage": {"prompt_tokens": 9, "completion_tokens": 4, "cached_tokens": 2}},
        {
            "usage": {
                "input_tokens": 9,
                "output_tokens": 4,
                "input_tokens_details": {"cached_tokens": 2},
            }
        },
        {"usage": {"input_tokens": 7, "output_tokens": 4, "cache_read_input_tokens": 2}},
        {"usage": {"inputTokens": 7, "outputTokens": 4, "cacheReadInputTokens": 2}},
        {
            "usageMetadata": {
                "promptTokenCount": 9,
                "candidatesTokenCount": 4,
                "cachedContentTokenCount": 2,
            }
        },
        stream(
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": 7, "cache_read_input_tokens": 2}},
            },
            {"type": "message_delta", "usage": {"output_tokens": 4}},
        ),
    ],
)
def test_usage_is_read_by_its_shape_on_an_unfamiliar_path(answer):
    call = post(f"{OPENAI}/decisions", answer, model="gpt-4o")
    assert (call.usage, call.model, call.protocol) == (Usage(9, 4, 2), "gpt-4o", None)
    assert cost(call).usd > 0


def test_a_free_endpoint_that_repeats_a_count_stays_free():
    call = post(f"{OPENAI}/chat/completions/c1", {"usage": {"prompt_tokens": 9}})
    assert entry_of(call).is_free


def test_cached_tokens_that_the_prompts_count_leaves_out_are_input():
    cached = {"prompt_tokens_details": {"cached_tokens": 150}}
    call = gpt(prompt_tokens=8, completion_tokens=2, total_tokens=10, **cached)
    assert (call.usage, call.prompt_tokens) == (Usage(158, 2, 150), 8)


@pytest.mark.parametrize(("model", "factor"), [("gpt-4o", 1), ("gpt-5-mini", 1), ("gpt-5.4", 1.1)])
def test_openais_regional_hosts(model, factor):
    regional = gpt(model, CHAT.replace("api.", "eu.api."))
    assert cost(regional).usd == pytest.approx(cost(gpt(model)).usd * factor)


def test_claude_in_a_region_of_vertex_costs_a_tenth_more():
    def at(host):
        path = "v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-5:rawPredict"
        return cost(claude(url=f"https://{host}.googleapis.com/{path}")).usd

    assert at("us-east5-aiplatform") == pytest.approx(at("aiplatform") * 1.1)


def test_a_regional_host_whose_rate_is_not_known():
    call = gpt("mistral-small-latest", "https://api.eu.mistral.ai/v1/chat/completions")
    assert "regional host api.eu.mistral.ai" in cost(call).unknown


def test_an_embedding_model_has_its_makers_price_on_a_gateway():
    def at(base):
        answer = {"usage": {"prompt_tokens": 1000}}
        return cost(post(f"{base}/embeddings", answer, model="text-embedding-3-small")).usd

    assert at(GATEWAY) == at(OPENAI) > 0


def test_an_error_in_groqs_own_field():
    call = post(CHAT, stream({"choices": [], "x_groq": {"error": "over_capacity"}}))
    assert call.reply.error == "over_capacity"


def test_a_price_list_that_is_too_old_counts_as_absent_and_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", SimpleNamespace(__version__="0.1.9"))
    assert "genai-prices is older than 0.4. Install" in cost(gpt()).unknown
    assert cost(gpt(), "gpt-4o: 10, 0").usd == 1


def test_a_sum_with_an_unknown_part_is_unknown():
    counted = exchange(tokens=10)
    assert total_usage([counted, exchange(answer=replies.error(429))]) == counted.usage
    assert total_usage([counted, exchange(answer={"choices": []})]) is None


START = {"type": "message_start", "message": {"usage": {"input_tokens": 90, "output_tokens": 1}}}
TEXT = {"type": "content_block_delta", "index": 0, "delta": {"text": "A long answer."}}
FINISH = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}


@pytest.mark.parametrize(
    ("end", "why"),
    [([], "ended early"), ([FINISH, {"type": "message_stop"}], "no output tokens")],
)
def test_the_count_with_which_a_stream_starts_is_not_its_last(end, why):
    frames = [f"data: {json.dumps(event)}\n\n".encode() for event in [START, TEXT, *end]]
    answer = replies.Reply(frames, headers={"content-type": "text/event-stream"})
    assert why in entry_of(exchange(answer=answer, url=MESSAGES)).unknown


def test_tokens_that_are_both_written_and_read_are_in_the_prompt_once():
    details = {"cached_tokens": 90, "cache_write_tokens": 90}
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": details}
    assert exchange(answer={"usage": usage}).usage.input_tokens == 100


def test_a_service_whose_path_looks_free_is_billed_if_it_reports_usage():
    url = "https://llm.example.com/agents/support"
    usage = {"prompt_tokens": 100, "completion_tokens": 1}
    assert entry_of(exchange(answer={"usage": usage}, url=url)).usage == Usage(100, 1)
    assert entry_of(exchange(answer={"id": "agent_1"}, url=url)).is_free
