import sys

import pytest

from pytest_cassette_llm import CassetteError
from pytest_cassette_llm.cassette.billing import entry_of
from pytest_cassette_llm.checks.prices import Prices, how_to_price, usd
from tests.support.calls import CHAT, MESSAGES, chat, exchange

pytest.importorskip("genai_prices")
MILLION = 1_000_000
GATEWAY = "https://gateway.example/v1/chat/completions"


def cost_of(call, lines=()):
    return Prices(lines).cost(entry_of(call)).usd


def used(model, url=CHAT, answered=None, at=None, cached=0, tokens=MILLION):
    usage = {"prompt_tokens": tokens, "completion_tokens": tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return exchange(chat(model=model), {"model": answered or model, "usage": usage}, url=url, at=at)


@pytest.mark.parametrize(
    ("call", "cost"),
    [
        (used("gpt-4o-mini"), 0.15 + 0.60),
        (used("gpt-4o-mini", cached=MILLION), 0.075 + 0.60),
        (used("gpt-4o-mini", GATEWAY), 0.75),
        (used("openai/gpt-4o-mini", GATEWAY), 0.75),
        (used("my-deployment", answered="gpt-4o-mini-2024-07-18"), 0.75),
        (used("gpt-4o-mini", at="yesterday"), 0.75),
        (used("o3", at="2025-05-01T00:00:00Z"), 10 + 40),
        (used("o3", at="2025-07-01T00:00:00Z"), 2 + 8),
    ],
)
def test_listed_prices_are_those_of_the_recording_date(call, cost):
    assert cost_of(call) == pytest.approx(cost)


@pytest.mark.parametrize(
    "call",
    [
        used("smollm2"),
        used("smollm2", GATEWAY),
        used("text-moderation-latest"),
        exchange(
            chat(), {"usage": {"prompt_tokens": 5, "prompt_tokens_details": {"audio_tokens": 9}}}
        ),
        exchange(chat(stream=True)),
        exchange(chat(model="deepseek-r1"), {"prompt_eval_count": 5}, url="http://host/api/chat"),
    ],
)
def test_what_is_not_known_is_never_zero(call):
    assert cost_of(call) is None


@pytest.mark.parametrize(
    ("lines", "cost"),
    [
        (["llama3:8b: 1, 2"], 3),
        ([" 'LLAMA3:8B' :$1,$2 "], 3),
        (["llama*: 5, 5", "llama3:8b: 1, 2"], 3),
        (["llama*: 1, 2, 0.5"], 2.75),
        (["*: 0, 0"], 0),
    ],
)
def test_given_prices(lines, cost):
    assert cost_of(used("llama3:8b", cached=MILLION // 2), lines) == pytest.approx(cost)


def test_a_given_price_beats_the_list_and_may_price_cache_writes():
    usage = {"input_tokens": 10, "output_tokens": 1, "cache_creation_input_tokens": 100}
    call = exchange(chat(model="claude-sonnet-4-5"), {"usage": usage}, url=MESSAGES)
    assert cost_of(call, ["claude-*: 1, 2, 3, 4"]) == pytest.approx(412 / MILLION)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("gpt 1, 2", "not a price"),
        ("gpt: 1", "not a price"),
        ("gpt: 1, 2, 3, 4, 5", "not a price"),
        ("gpt: 0,15, 0,60", "ambiguous"),
        ("gpt: -1, 2", "not an amount"),
        ("gpt: nan, 2", "not an amount"),
    ],
)
def test_a_bad_price_is_refused(line, problem):
    with pytest.raises(CassetteError, match=problem):
        Prices([line])


def test_without_the_extra_the_cost_is_unknown(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert cost_of(used("gpt-4o-mini")) is None
    assert "[cost]" in how_to_price()


def test_a_small_cost_shows_its_digits():
    amounts = 0, 1234.5, 0.5, 0.0234, 0.00000888
    assert list(map(usd, amounts)) == ["$0.00", "$1,234.50", "$0.50", "$0.023", "$0.0000089"]
