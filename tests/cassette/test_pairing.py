"""Which recording a changed request came from, and when its answer is stale."""

import datetime
import random
from dataclasses import replace

import pytest

from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.pairing import Pairing
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.matching.staleness import PromptFields, why_stale
from pytest_cassette_llm.cassette.model import Exchange, Request, Response, Timing, timestamp
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from tests.support.calls import CHAT, MESSAGES, assistant, chat, system, user

AZURE = "https://{0}.openai.azure.com/openai/deployments/{0}/chat/completions?api-version={0}"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/{}:{}"


def matcher(**rules):
    return Matcher(Rules(**rules), Scrubber(Secrets()))


def request(body, url=CHAT):
    return Request("POST", url, "json", body if isinstance(body, dict) else chat(body))


def recording(body, url=CHAT, **more):
    return Exchange(request(body, url), Response(200), **more)


def paired(recorded, sent, callers=None):
    """The index of the recording that each request gets in turn, or `None`."""
    recorded = [each if isinstance(each, Exchange) else recording(each) for each in recorded]
    pairing, taken = Pairing(recorded, matcher()), []
    for each, caller in zip(sent, callers or ["main"] * len(sent), strict=True):
        each = each if isinstance(each, Request) else request(each)
        taken.append(pairing.find(each, caller, taken).recording)
    return [each and recorded.index(each) for each in taken]


def test_the_words_count_for_more_than_the_order():
    assert paired(["Spell cat", "Spell dog"], ["Now spell dog", "Now spell cat"]) == [1, 0]
    assert paired(["翻译:猫", "翻译:狗"], ["请翻译:狗", "请翻译:猫"]) == [1, 0]


def test_the_order_decides_where_the_words_do_not():
    assert paired(["Spell cat", "Spell dog"], ["Spell hen", "Spell fox"]) == [0, 1]


def test_settings_tell_equal_prompts_apart():
    recorded = [chat(model="small"), chat(model="large")]
    assert paired(recorded, [chat(model="large", seed=1), chat(model="small", seed=1)]) == [1, 0]


def test_a_request_like_a_taken_recording_does_not_get_the_next():
    assert paired(["Spell cat", "Spell dog"], ["Do spell cat", "Now spell cat"]) == [0, None]


def test_a_short_prompt_does_not_take_the_answer_to_a_longer_one():
    assert paired(["Spell cat in French", "Spell cat"], ["Do spell cat"]) == [None]


def test_concurrent_calls_pair_by_their_caller():
    timings = [Timing(0, 1, (), 2, caller=f"main.{n}") for n in range(2)]
    recorded = [recording(f"Draw {n}", timing=timing) for n, timing in enumerate(timings)]
    assert paired(recorded, ["Draw x", "Draw y"], ["main.1", "main.0"]) == [1, 0]
    assert paired(recorded, ["Draw x"], ["main.7"]) == [None]
    seeded = [recording(chat(seed=n), timing=timing) for n, timing in enumerate(timings)]
    assert paired(seeded, [chat(seed=5)], ["main.7"]) == [None]


def test_a_pair_spans_deployments_but_not_forms_of_answer():
    assert paired([recording("Hi", AZURE.format("us"))], [request("Hi", AZURE.format("eu"))]) == [0]
    assert paired(["Hi"], [chat(stream=True), request("Hi", MESSAGES)]) == [None, None]
    recorded = recording({"contents": []}, GEMINI.format("a", "generateContent"))
    urls = GEMINI.format("a", "streamGenerateContent"), GEMINI.format("b", "generateContent")
    assert paired([recorded], [request({"contents": []}, url) for url in urls]) == [None, 0]


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_conversations_pair_under_a_new_system_prompt(seed):
    rng = random.Random(seed)

    def text():
        return " ".join(f"w{rng.randrange(300)}" for _ in range(rng.randint(1, 30)))

    turns = []
    for _ in range(rng.randint(1, 5)):
        history = [user(text())]
        for turn in range(rng.randint(1, 4)):
            turns.append((turn + rng.random(), history))
            history = [*history, assistant(text()), user(text())]
    order = sorted(range(len(turns)), key=lambda index: turns[index][0])
    old, new = system(text()), system(text())
    recorded = [[old, *history] for _, history in turns]
    assert paired(recorded, [[new, *turns[index][1]] for index in order]) == order


def called(id):
    call = {"id": id, "function": {"name": "f", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id}]


def changes(old, new, **rules):
    old = old if isinstance(old, Exchange) else recording(old)
    new = new if isinstance(new, Request) else request(new)
    return PromptFields(matcher(**rules)).changes(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (chat(max_tokens=5), chat(max_tokens=6, temperature=0, tools=[])),
        (chat(), request(chat(), AZURE.format("eu"))),
        (called("a"), called("b")),
        ("Hi", [{**user([{"type": "text", "text": "Hi"}]), "name": None}]),
        (chat(previous_response_id="a"), chat(previous_response_id="b")),
    ],
)
def test_what_the_provider_does_not_count_makes_nothing_stale(old, new):
    assert changes(old, new) == {}


@pytest.mark.parametrize(
    ("new", "path"),
    [
        (chat("Ho"), "messages[0].content"),
        (chat(model="other"), "model"),
        (chat(tools=[{"type": "function", "function": {"name": "f"}}]), "tools"),
        (chat(response_format={"json_schema": {"schema": {"type": "object"}}}), "response_format"),
    ],
)
def test_another_prompt_is_stale_under_any_matching(new, path):
    assert list(changes(chat(), new)) == list(changes(chat(), new, match="sequence")) == [path]


def test_every_field_of_an_unknown_api_counts():
    url = "https://tools.example/search"
    assert list(changes(recording({"q": "a"}, url), request({"q": "b"}, url))) == ["q"]


def test_accepting_again_and_going_back_stay_truthful():
    call, seen = recording([system("A"), user("B")]), []
    for first, second, more in (
        ("X", "B", {}),
        ("X", "B", {"seed": 1}),
        ("X", "Y", {}),
        ("A", "B", {}),
    ):
        sent = request(chat([system(first), user(second)], **more))
        call = replace(call, request=sent, accepted=changes(call, sent))
        seen.append(list(call.accepted))
    assert seen == [["messages[0].content"], ["messages[0].content"], ["messages"], []]


def test_age():
    now, month = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=30)
    assert why_stale(recording("Hi", recorded_at=timestamp(now - month / 2)), month) is None
    assert "older" in why_stale(recording("Hi", recorded_at=timestamp(now - month * 2)), month)
    assert "no date" in why_stale(recording("Hi"), month)
    assert why_stale(recording("Hi"), None) is None
