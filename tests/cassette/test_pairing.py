"""Which recording a changed request came from, and when its answer is stale."""

import datetime
import random
from dataclasses import replace

import pytest

from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.pairing import Pairing, is_edit
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.matching.staleness import Essentials, why_stale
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


def paired(recorded, sent, callers=None, **how):
    """The index of the recording that each request gets in turn, or `None`."""
    recorded = [old if isinstance(old, Exchange) else recording(old) for old in recorded]
    pairing, taken = Pairing(recorded, matcher(), **how), []
    for new, caller in zip(sent, callers or ["main"] * len(sent), strict=True):
        new = new if isinstance(new, Request) else request(new)
        taken.append(pairing.find(new, caller, taken).recording)
    return [old and recorded.index(old) for old in taken]


def test_an_edited_question_finds_its_conversation_in_any_order():
    assert paired(["Spell cat", "Spell dog"], ["Now spell dog", "Now spell cat"]) == [1, 0]
    assert paired(["翻译:猫", "翻译:狗"], ["请翻译:狗", "请翻译:猫"]) == [1, 0]


def test_a_replaced_question_gets_no_answer():
    assert paired(["Spell cat", "Spell dog"], ["Spell hen", "Spell fox"]) == [None, None]
    assert paired(["capital of France"], ["speed of light"]) == [None]
    assert paired(["What is 2+2?"], ["What is the speed of light?"]) == [None]


TEMPLATE = "You are a careful tutor. Answer in one short sentence, for a child.\nQuestion: {}"
FRANCE = "What is the capital of France?"


@pytest.mark.parametrize(
    ("new", "others", "expected"),
    [
        (TEMPLATE.format(FRANCE).replace("careful", "kind"), [], True),
        (TEMPLATE.format(FRANCE) + "\nThink it over first, and give your sources.", [], True),
        (TEMPLATE.format("Tell me the capital of France."), [], True),
        (TEMPLATE.format(FRANCE).replace("You are a careful tutor. ", ""), [], True),
        (TEMPLATE.format("What is the speed of light?"), [], False),
        (TEMPLATE.format("Why?"), [], False),
        (TEMPLATE.format("What is the capital of Spain?"), [], False),
        (TEMPLATE.format(FRANCE).replace("one", "2"), [], True),
        (TEMPLATE.format("What?"), [], False),
        ("Be brief and use no hard words. Q: " + FRANCE, ["Who wrote Emma?"], True),
        (TEMPLATE.format("What is the capital of Spain?"), ["What is the capital of Peru?"], False),
        (TEMPLATE.format("What is the capital of Peru?"), ["What is the capital of Peru?"], False),
    ],
)
def test_what_is_an_edit(new, others, expected):
    assert is_edit(TEMPLATE.format(FRANCE), new, list(map(TEMPLATE.format, others))) is expected


def test_a_common_word_may_be_all_that_tells_two_questions_apart():
    others = ["spell the word dog", "feed my cat", "draw my cat", "feed my dog", "draw my dog"]
    assert not is_edit("spell the word cat", "now spell the word dog", others)
    assert is_edit("spell the word cat", "now spell the word cat", others)


def test_an_edit_is_known_after_the_neighbours_have_been_accepted():
    edited = TEMPLATE.replace("careful", "kind").replace("short", "long").replace("child", "cook")
    others = [edited.format("What is the capital of Peru?")]
    assert is_edit(TEMPLATE.format(FRANCE), edited.format(FRANCE), others)


def test_a_turn_never_takes_a_more_similar_turns_answer():
    def turns(*fruits):
        history = [user("Pick two.")]
        yield history
        for fruit in fruits:
            history = [*history, called("c")[0], {"role": "tool", "content": fruit}]
            yield history

    recorded = list(turns("a small sour plum", "a ripe mango"))
    assert paired(recorded, list(turns("a ripe mango", "a fig"))) == [0, 1, 2]
    assert paired(recorded[:2], list(turns("a fig", "a fig"))[2:]) == [None]


def test_agents_with_one_question_are_told_apart_by_their_instructions():
    writer, judge = "You write short poems.", "You grade the work of others."
    recorded = [[system(text), user("Rain")] for text in (writer, judge)]
    sent = [[system(f"{text} Be kind."), user("Rain")] for text in (judge, writer)]
    assert paired(recorded, sent) == [1, 0]


def test_another_picture_is_another_question():
    def look(url, words="What is this?"):
        return [user([{"type": "text", "text": words}, {"type": "image_url", "image_url": url}])]

    cat, dog = ({"url": f"https://pictures.example/{name}.png"} for name in ("cat", "dog"))
    assert paired([look(cat)], [look(dog), look(cat, "And what is this?")]) == [None, 0]


LONG = "The quick brown fox jumps over the lazy dog"


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("path", "field", "old", "new"),
    [
        ("/v1/embeddings", "input", ["a", "ccc"], ["a", "bb", "ccc"]),
        ("/v1/embeddings", "input", LONG, f"{LONG}s"),
        ("/v1/embeddings", "input", [[1, 2]], [[1, 3]]),
        ("/api/embed", "input", [LONG], [f"{LONG}s"]),
        ("/v2/rerank", "documents", ["a", "b"], ["b", "a"]),
        ("/v2/rerank", "query", LONG, f"{LONG}s"),
        ("/v1/moderations", "input", ["a", "b"], ["b", "a"]),
        ("/v1/completions", "prompt", ["a b", "c d"], ["c d", "a b"]),
        ("/v1beta/models/m:batchEmbedContents", "requests", [{"content": "a"}], [{"content": "b"}]),
        ("/own/score", "pairs", ["a", "b"], ["b", "a"]),
    ],
)
def test_an_answer_by_position_is_never_given_to_other_inputs(path, field, old, new, imported):
    url = f"https://api.example{path}"
    recorded = [recording({"model": "m", field: old}, url)]
    sent = [request({"model": "m", field: value, "user": "u"}, url) for value in (new, old)]
    assert paired(recorded, sent, imported=imported) == [None, 0]


def test_an_imported_recording_goes_to_the_next_request_for_its_url():
    assert paired(["Spell cat", "Spell dog"], ["Draw a hen", "Why?"], imported=True) == [0, 1]
    elsewhere = request("Draw a hen", AZURE.format("eu"))
    assert paired(["Spell cat"], [elsewhere], imported=True) == [None]
    accepted = recording("Spell cat", accepted={})
    assert paired([accepted], ["Draw a hen"], imported=True) == [None]


def test_settings_tell_equal_prompts_apart():
    recorded = [chat(model="small"), chat(model="large")]
    assert paired(recorded, [chat(model="large", seed=1), chat(model="small", seed=1)]) == [1, 0]


def test_a_request_like_a_taken_recording_does_not_get_the_next():
    assert paired(["Spell cat", "Spell dog"], ["Do spell cat", "Now spell cat"]) == [0, None]


def test_concurrent_calls_pair_by_their_caller():
    timings = [Timing(0, 1, (), 2, caller=f"main.{n}") for n in range(2)]
    recorded = [recording(chat(seed=n), timing=timing) for n, timing in enumerate(timings)]
    assert paired(recorded, [chat(seed=8), chat(seed=9)], ["main.1", "main.0"]) == [1, 0]
    assert paired(recorded, [chat(seed=5)], ["main.7"]) == [None]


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
    return Essentials(matcher(**rules)).changes(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (chat(user="a"), chat(metadata={"trace": "b"}, tools=[], stream=False, stop=None)),
        (chat(tools=[{"name": "f", "description": ""}]), chat(tools=[{"name": "f"}])),
        (chat(), request(chat(), AZURE.format("eu"))),
        (called("a"), called("b")),
        ("Hi", [{**user([{"type": "text", "text": "Hi"}]), "name": None}]),
        (chat(previous_response_id="a"), chat(previous_response_id="b")),
    ],
)
def test_what_is_known_to_be_harmless_makes_nothing_stale(old, new):
    assert changes(old, new) == {}


@pytest.mark.parametrize(
    ("new", "path"),
    [
        (chat("Ho"), "messages[0].content"),
        (chat(model="other"), "model"),
        (chat(temperature=0), "temperature"),
        (chat(a_field_of_next_year=1), "a_field_of_next_year"),
        (chat(web_search_options={}), "web_search_options"),
        (request(chat(), CHAT + "?tier=fast"), "the URL.tier"),
        (chat(tools=[{"type": "function", "function": {"name": "f"}}]), "tools"),
        (chat(response_format={"json_schema": {"schema": {"type": "object"}}}), "response_format"),
    ],
)
def test_another_prompt_is_stale_under_any_matching(new, path):
    assert list(changes(chat(), new)) == list(changes(chat(), new, match="sequence")) == [path]


def test_an_id_in_a_schema_counts_and_so_does_a_beta():
    old, new = ({"name": "f", "parameters": {"id": {"type": kind}}} for kind in ("string", "null"))
    assert list(changes(chat(tools=[old]), chat(tools=[new]))) == ["tools[0].parameters.id.type"]
    old = Exchange(replace(request("Hi"), counted_headers={"api-version": "1"}), Response(200))
    new = replace(old.request, counted_headers={"api-version": "2", "anthropic-beta": "long"})
    assert list(changes(old, new)) == ["the headers.anthropic-beta"]


def test_every_field_of_an_unknown_api_counts():
    url = "https://tools.example/search"
    assert list(changes(recording({"q": "a"}, url), request({"q": "b"}, url))) == ["q"]


def test_accepting_again_and_going_back_stay_truthful():
    call, seen = recording([system("A"), user("B")]), []
    for first, second, more in (
        ("X", "B", {}),
        ("X", "B", {"user": "u"}),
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
