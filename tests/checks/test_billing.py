"""What is counted, what is free and what is unknown, and what each costs."""

import base64
import json
from dataclasses import replace

import pytest

from pytest_cassette_llm import Cassette, Usage
from pytest_cassette_llm.cassette.billing import entries, entry_of, total_usage
from pytest_cassette_llm.cassette.model import Failure, Response
from pytest_cassette_llm.checks.budget import check_budget
from pytest_cassette_llm.checks.prices import Prices
from pytest_cassette_llm.report.schema import totals_of
from tests.support import replies
from tests.support.calls import CHAT, MESSAGES, exchange, measured, row, save
from tests.support.more_replies import aws_message

OPENAI = "https://api.openai.com/v1"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
GATEWAY = "https://gateway.example/v1"
COHERE = "https://api.cohere.com/v2"
MISTRAL = "https://api.mistral.ai/v1"
LOTS = 100_000


def post(url, answer, **body):
    return exchange(body, answer, url=url)


def get(url, answer):
    return exchange({}, answer, url=url, method="GET")


def stream(*documents):
    return replies.Reply(replies.frames(documents), headers=replies.SSE)


def lines(*documents):
    content = "".join(json.dumps(each) + "\n" for each in documents).encode()
    return replies.Reply(content, headers={"content-type": "application/binary"})


def gpt(model="gpt-4o", url=CHAT, asked=None, tier=None, **usage):
    answer = {"model": model, "service_tier": tier, "usage": {"prompt_tokens": LOTS, **usage}}
    return post(url, answer, model=asked or model)


def claude(model="claude-sonnet-4-5", url=MESSAGES, **usage):
    answer = {"type": "message", "model": model, "usage": {"input_tokens": LOTS, **usage}}
    return post(url, answer, **({"model": model} if url == MESSAGES else {}))


def tokens(sent, generated, **more):
    return {"input_tokens": sent, "output_tokens": generated, **more}


def verdict(*calls, **budget):
    return check_budget(measured(*calls), budget, Prices(["gpt-4o-mini: 1, 1"]))


COUNT_HEADERS = {"x-amzn-bedrock-input-token-count": "9", "x-amzn-bedrock-output-token-count": "4"}
METRICS = b'{"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 4}}'
NINE_AND_FOUR = {"prompt_tokens": 9, "completion_tokens": 4}
FINISHED = {"choices": [{"finish_reason": "stop"}]}
COUNTED = {
    "a choice": post(CHAT, stream(FINISHED, {"choices": [{"usage": NINE_AND_FOUR}]})),
    "other names": post(CHAT, {"usage": tokens(9, 4)}),
    "timings": post(CHAT, stream(FINISHED, {"timings": {"prompt_n": 9, "predicted_n": 4}})),
    "zeros last": post(
        CHAT, stream(FINISHED, {"usage": NINE_AND_FOUR}, {"usage": {"prompt_tokens": 0}})
    ),
    "thinking": gpt(prompt_tokens=9, completion_tokens=1, total_tokens=13),
    "audio": gpt(prompt_tokens=2, completion_tokens=4, total_tokens=13, prompt_audio_seconds=1),
    "only a total": post(
        f"{GOOGLE}/models/m:generateContent",
        {"usageMetadata": {"candidatesTokenCount": 4, "totalTokenCount": 13}},
    ),
    "claude by ARN": claude(url=f"{BEDROCK}/model/arn%3Aaws%2Fx/invoke", **tokens(9, 4)),
    "nova": post(f"{BEDROCK}/model/m/invoke", {"usage": {"inputTokens": 9, "outputTokens": 4}}),
    "titan": post(
        f"{BEDROCK}/model/m/invoke", {"inputTextTokenCount": 9, "results": [{"tokenCount": 4}]}
    ),
    "headers": post(f"{BEDROCK}/model/m/invoke", replies.Reply(b"{}", headers=COUNT_HEADERS)),
    "metrics": post(
        f"{BEDROCK}/model/m/invoke-with-response-stream",
        replies.Reply(
            [aws_message("chunk", {"bytes": base64.b64encode(METRICS).decode()})],
            headers={"content-type": "application/vnd.amazon.eventstream"},
        ),
    ),
    "interaction": post(
        f"{GOOGLE}/interactions",
        {"usage": {"total_input_tokens": 9, "total_output_tokens": 1, "total_thought_tokens": 3}},
        model="m",
    ),
    "image": post(f"{OPENAI}/images/generations", {"usage": tokens(9, 4)}, model="m"),
    "transcript": post(f"{OPENAI}/audio/transcriptions", {"usage": tokens(9, 4)}, model="m"),
    "agent": post(f"{MISTRAL}/agents/completions", {"usage": NINE_AND_FOUR}),
    "conversation": post(f"{MISTRAL}/conversations", {"usage": NINE_AND_FOUR}, inputs="Hi"),
    "cohere v1": post(f"{GATEWAY}/chat", {"meta": {"billed_units": tokens(9, 4)}}, model="m"),
}


@pytest.mark.parametrize("call", COUNTED.values(), ids=COUNTED)
def test_usage_is_read_wherever_it_is(call):
    assert (call.usage.input_tokens, call.usage.output_tokens) == (9, 4)
    assert verdict(call, input_tokens=9, output_tokens=4) is None
    assert "exceeded" in verdict(call, input_tokens=8)


@pytest.mark.parametrize(
    "call",
    [
        post(f"{GOOGLE}/models/m:embedContent", {"usageMetadata": {"promptTokenCount": 9}}),
        post(
            f"{GATEWAY}/publishers/google/models/m:predict",
            {"predictions": [{"embeddings": {"statistics": {"token_count": n}}} for n in (4, 5)]},
        ),
        post(f"{COHERE}/embed", {"meta": {"billed_units": {"input_tokens": 9.0}}}, model="m"),
        post(f"{GATEWAY}/rerank", {"usage": {"total_tokens": 9}}, model="m"),
    ],
)
def test_embeddings_and_rerank(call):
    assert call.usage == Usage(9)


@pytest.mark.parametrize(("kind", "seen"), [("compaction", 5000), ("advisor_message", 200)])
def test_every_pass_is_billed_and_one_saw_the_request(kind, seen):
    passes = [tokens(5000, 90, type=kind), tokens(200, 10, type="message")]
    call = claude(**tokens(200, 10), iterations=passes)
    assert (call.usage, call.prompt_tokens) == (Usage(5200, 100), seen)


def ended(status=None, **how):
    return replace(exchange(), response=Response(status, **how))


@pytest.mark.parametrize(
    "call",
    [
        get(f"{OPENAI}/models", {}),
        get(f"{OPENAI}/files/file-1/content", lines({"usage": NINE_AND_FOUR})),
        post(f"{OPENAI}/files", {}),
        post(f"{OPENAI}/conversations", {}, items=[]),
        post(f"{OPENAI}/assistants", {}, model="m"),
        post(f"{OPENAI}/threads/t/messages", {}),
        post(f"{OPENAI}/responses/input_tokens", tokens(9, 0), model="m"),
        post(f"{GATEWAY}/publishers/anthropic/models/count-tokens:rawPredict", {}, model="m"),
        post(f"{BEDROCK}/model/m/count-tokens", {}),
        post(f"{GOOGLE}/models/m:countTokens", {}),
        post("https://parcels.example/v1/batches", {"id": "b"}, parcels=[]),
        post("https://crm.example/v1/interactions", {}, note="Called"),
        ended(429),
        ended(307),
        ended(failure=Failure("ConnectError")),
    ],
    ids=lambda call: call.request.url,
)
def test_what_is_free(call):
    assert verdict(exchange(), call, input_tokens=31, usd=1) is None
    totals = totals_of(row("test", exchange(), call)["calls"])
    assert (totals["calls_free"], totals["calls_without_usage"]) == (1, 0)


STARTED = {"type": "message_start", "message": {"usage": tokens(9, 1)}}
CUT = post(MESSAGES, stream(STARTED))


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (post(f"{OPENAI}/something/new", {}), "not a known"),
        (post(f"{GATEWAY}/threads/t/runs", {}, assistant_id="a"), "not a known"),
        (post(f"{GOOGLE}/models/veo:predictLongRunning", {}), "not a known"),
        (post(f"{BEDROCK}/model/m/invoke", {}), "reported none"),
        (claude(**tokens(0, 0)), "reported none"),
        (claude(**tokens(0, 5)), "no input tokens"),
        (post(f"{OPENAI}/audio/speech", lines(), model="m", input="Hi"), "not billed in tokens"),
        (post(f"{OPENAI}/batches", {"id": "b"}, input_file_id="f"), "in the background"),
        (ended(cut=True), "cancelled"),
        (ended(failure=Failure("ReadTimeout")), "failed"),
        (replace(CUT, response=replace(CUT.response, cut=True)), "ended early"),
        (post(MESSAGES, stream(STARTED, {"type": "error", "error": "Busy"})), "ended early"),
    ],
)
def test_what_is_unknown_fails_a_limit_and_says_why(call, why):
    assert why in verdict(exchange(), call, input_tokens=999, output_tokens=999)
    assert "only some of" in verdict(exchange(), call, usd=999)


QUEUED = {"id": "resp_1", "status": "queued"}
DONE = {"id": "resp_1", "status": "completed", "usage": tokens(18, 8)}
BATCH = {"id": "b1", "status": "completed", "output_file_id": "file-1"}
RESULT = {"custom_id": "a", "response": {"body": {"model": "gpt-4o", "usage": NINE_AND_FOUR}}}
RESULTS = get(f"{OPENAI}/files/file-1/content", lines(RESULT, {"custom_id": "b"}, RESULT))
BEGIN = post(f"{OPENAI}/batches", {"id": "b1", "status": "validating"}, input_file_id="f")
MESSAGE = {"custom_id": "a", "result": {"message": {"type": "message", "usage": tokens(9, 4)}}}
INLINE = {"response": {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 4}}}
WORK = {
    "background": [
        post(f"{OPENAI}/responses", QUEUED),
        get(f"{OPENAI}/responses/resp_1", QUEUED),
        get(f"{OPENAI}/responses/resp_1", DONE),
    ],
    "stored": [post(f"{OPENAI}/responses", DONE), get(f"{OPENAI}/responses/resp_1", DONE)],
    "batch results": [BEGIN, get(f"{OPENAI}/batches/b1", BATCH), RESULTS],
    "batch sum": [BEGIN, get(f"{OPENAI}/batches/b1", BATCH | {"usage": tokens(18, 8)}), RESULTS],
    "anthropic": [
        post(f"{MESSAGES}/batches", {"id": "m1"}, requests=[]),
        get(f"{MESSAGES}/batches/m1/results", lines(MESSAGE, MESSAGE)),
    ],
    "gemini": [
        post(f"{GOOGLE}/models/m:batchGenerateContent", {"name": "batches/g1"}, batch={}),
        get(
            f"{GOOGLE}/batches/g1",
            {
                "name": "batches/g1",
                "response": {"inlinedResponses": {"inlinedResponses": [INLINE] * 2}},
            },
        ),
    ],
}


@pytest.mark.parametrize("calls", WORK.values(), ids=WORK)
def test_work_counts_once_however_often_it_is_polled(calls, tmp_path):
    calls = [*calls, *map(replace, calls[1:])]
    assert Cassette.load(save(tmp_path / "a.llm.json", *calls)).usage == Usage(18, 8)
    assert verdict(*calls, input_tokens=18) is None
    assert "exceeded" in verdict(*calls, input_tokens=17)
    totals = totals_of(row("test", *calls)["calls"])
    assert (totals["input_tokens"], totals["calls_without_usage"]) == (18, 0)


def test_two_calls_count_twice_though_a_server_gives_them_one_id():
    assert total_usage([WORK["stored"][0]] * 2) == Usage(36, 16)


def test_a_batch_is_priced_at_the_batch_rate():
    pytest.importorskip("genai_prices")
    costs = [Prices().cost(entry).usd for entry in entries(WORK["batch results"])]
    assert costs == [0, 0, pytest.approx((18 * 2.5 + 8 * 10) / 2 / 1e6)]


def test_max_cost_lets_polls_through_and_holds_other_calls_until_the_work_is_counted(project):
    done = DONE | {"model": "gpt-4o-mini"}
    project.server.will(*map(replies.as_json, [QUEUED, done, done, QUEUED]))
    project.tests(f"""
        import httpx
        URL = "{project.server.url}/v1/responses"
        def test_it(llm_cassette):
            httpx.post(URL, json={{"input": "a"}}, verify=False)
            httpx.get(URL + "/resp_1", verify=False)
            httpx.get(URL + "/resp_1", verify=False)
            assert llm_cassette.usage.input_tokens == 18
            httpx.post(URL, json={{"input": "b"}}, verify=False)
            httpx.post(URL, json={{"input": "c"}}, verify=False)
    """)
    result = project.record("--llm-max-cost=0.03", "-o", "llm_prices=*: 1000, 1000")
    result.stdout.fnmatch_lines(["*can't be held*in the background*"])
    assert len(project.server.seen) == 4


def gemini(model, candidate=None, **usage):
    answer = {"modelVersion": model, "candidates": [candidate], "usageMetadata": usage}
    return post(f"{GOOGLE}/models/{model}:generateContent", answer)


def responses(*output):
    answer = {"output": output, "usage": tokens(LOTS, 0)}
    return post(f"{OPENAI}/responses", answer, model="gpt-5")


SONNET = "claude-sonnet-4-5-20250929"
HOUR = {"cache_creation_input_tokens": LOTS, "cache_creation": {"ephemeral_1h_input_tokens": LOTS}}
ADVICE = [tokens(LOTS, 0), tokens(LOTS, 0, type="advisor_message", model="claude-opus-4-5")]
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
IMAGE = [{"modality": "IMAGE", "tokenCount": 1000}]
AUDIO = {"completion_tokens": 1000, "completion_tokens_details": {"audio_tokens": 1000}}
PRICED = {
    "priority": (gpt("gpt-5", tier="priority"), 0.25),
    "flex": (gpt("gpt-5", tier="flex"), 0.0625),
    "an hour's cache": (claude(input_tokens=0, **HOUR), 0.6),
    "advisor": (claude(iterations=ADVICE), 0.3 + 0.5),
    "claude's searches": (claude(server_tool_use={"web_search_requests": 2}), 0.32),
    "searches": (responses(SEARCH, SEARCH | {"action": {"type": "open_page"}}), 0.135),
    "grounding": (
        gemini(
            "gemini-2.5-flash",
            {"groundingMetadata": {"webSearchQueries": ["a", "b"]}},
            promptTokenCount=LOTS,
        ),
        0.03 + 0.035,
    ),
    "image": (
        gemini(
            "gemini-2.5-flash-image",
            promptTokenCount=LOTS,
            candidatesTokenCount=1000,
            candidatesTokensDetails=IMAGE,
        ),
        0.03 + 0.03,
    ),
    "audio": (gpt("gpt-audio", **AUDIO), 0.25 + 0.064),
    "fallback": (gpt(url=f"{GATEWAY}/chat/completions", asked="gpt-4o-mini"), 0.25),
    "global": (claude(SONNET, f"{BEDROCK}/model/global.anthropic.{SONNET}-v1:0/invoke"), 0.3),
    "regional": (claude(SONNET, f"{BEDROCK}/model/eu.anthropic.{SONNET}-v1:0/invoke"), 0.33),
    "seconds": (
        post(f"{OPENAI}/audio/transcriptions", {"usage": {"seconds": 60}}, model="whisper-1"),
        0.006,
    ),
    "characters": (post(f"{OPENAI}/audio/speech", lines(), model="tts-1", input="a" * 1000), 0.015),
    "pages": (
        post(f"{MISTRAL}/ocr", {"usage_info": {"pages_processed": 3}}, model="mistral-ocr-2505"),
        0.003,
    ),
    "stated": (gpt(cost=0.4), 0.4),
    "own key": (gpt(cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.2}), 0.21),
    "ticks": (gpt(cost_in_usd_ticks=10**9), 0.1),
}
UNPRICED = {
    "service_tier=scale": gpt(tier="scale"),
    "service_tier=flex": replace(gpt("gpt-5", tier="flex"), recorded_at="2025-09-01T00:00:00Z"),
    "speed=fast": claude(speed="fast"),
    "inference_geo=us": claude(inference_geo="us"),
    "output audio tokens": gpt(**AUDIO),
    "code executions": responses({"type": "code_interpreter_call"}),
    "x search calls": responses({"type": "x_search_call"}),
    "homemade": gpt("homemade", f"{GATEWAY}/chat/completions", asked="gpt-4o-mini"),
}


@pytest.mark.parametrize(("call", "cost"), PRICED.values(), ids=PRICED)
def test_prices(call, cost):
    pytest.importorskip("genai_prices")
    call = replace(call, recorded_at="2026-12-01T00:00:00Z")
    assert Prices().cost(entry_of(call)) == (pytest.approx(cost), None)


@pytest.mark.parametrize(("part", "call"), UNPRICED.items(), ids=UNPRICED)
def test_a_part_with_no_price_makes_the_cost_unknown(part, call):
    pytest.importorskip("genai_prices")
    cost = Prices().cost(entry_of(call))
    assert cost.usd is None
    assert part in cost.unknown


def test_a_given_price_is_for_tokens_of_the_model_that_answered():
    prices = Prices(["gpt-4o-mini: 1, 1", "gpt-*: 2, 2", "gpt-4o: 10, 10"])
    assert prices.cost(entry_of(gpt(asked="gpt-4o-mini", tier="scale", cost=5))).usd == 1
    assert "web searches" in prices.cost(entry_of(responses(SEARCH))).unknown


def test_azures_path_names_no_model():
    url = "https://x.services.ai.azure.com/models/chat/completions"
    assert exchange({"messages": []}, {"model": "gpt-4o"}, url=url).model == "gpt-4o"


def test_calls_that_cost_nothing_do_not_make_an_unknown_cost_zero():
    [priced], [unpriced] = (row("test", exchange())["calls"] for _ in range(2))
    priced["cost_usd"], unpriced["cost_usd"] = 0.0, None
    assert totals_of([priced])["cost_usd"] == 0
    assert totals_of([priced, unpriced])["cost_usd"] is None
