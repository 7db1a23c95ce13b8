"""Embeddings are matched text by text. A made-up vector holds its text, and a letter is a token."""

import difflib
import json
import random

import httpx
import openai
import pytest

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from tests.support import replies


def vector(text):
    return [float(code) for code in (text.encode() if isinstance(text, str) else text)]


def tokens(texts):
    return sum(map(len, texts))


def like_openai(body):
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    data = [{"index": index, "embedding": vector(text)} for index, text in enumerate(texts)]
    return {"data": data[::-1], "model": "m", "usage": {"prompt_tokens": tokens(texts)}}


def like_cohere(body):
    vectors = [vector(text) for text in body["texts"]]
    meta = {"billed_units": {"input_tokens": tokens(body["texts"])}}
    return {"embeddings": {"float": vectors, "int8": vectors}, "texts": body["texts"], "meta": meta}


def like_gemini(body):
    texts = [request["content"]["parts"][0]["text"] for request in body["requests"]]
    vectors = [{"values": vector(text)} for text in texts]
    return {"embeddings": vectors, "usageMetadata": {"promptTokenCount": tokens(texts)}}


def like_vertex(body):
    texts = [instance["content"] for instance in body["instances"]]
    found = [{"values": vector(text), "statistics": {"token_count": len(text)}} for text in texts]
    return {"predictions": [{"embeddings": embedding} for embedding in found]}


def like_ollama(body):
    texts = body["input"]
    return {"embeddings": [vector(text) for text in texts], "prompt_eval_count": tokens(texts)}


# The path, the request for some texts, the provider, and the vectors of its reply.
PROTOCOLS = {
    "openai": (
        "/v1/embeddings",
        lambda texts: {"model": "m", "input": texts},
        like_openai,
        lambda reply: [
            row["embedding"] for row in sorted(reply["data"], key=lambda row: row["index"])
        ],
    ),
    "cohere": (
        "/v2/embed",
        lambda texts: {"model": "m", "texts": texts, "input_type": "search_document"},
        like_cohere,
        lambda reply: reply["embeddings"]["int8"],
    ),
    "gemini": (
        "/v1beta/models/m:batchEmbedContents",
        lambda texts: {"requests": [{"content": {"parts": [{"text": text}]}} for text in texts]},
        like_gemini,
        lambda reply: [row["values"] for row in reply["embeddings"]],
    ),
    "vertex": (
        "/v1/publishers/google/models/m:predict",
        lambda texts: {"instances": [{"content": text} for text in texts]},
        like_vertex,
        lambda reply: [row["embeddings"]["values"] for row in reply["predictions"]],
    ),
    "ollama": (
        "/api/embed",
        lambda texts: {"model": "m", "input": texts},
        like_ollama,
        lambda reply: reply["embeddings"],
    ),
}


@pytest.fixture
def embed(request, server):
    """Embeds batches of texts, and checks that each text gets its own vector."""
    path, body_for, provider, vectors_of = PROTOCOLS[getattr(request, "param", "openai")]
    server.usual = lambda seen: replies.as_json(provider(seen.json))

    with httpx.Client(base_url=server.url, headers={"x-goog-api-key": "test"}) as client:

        def embed(*batches, **more):
            for texts in batches:
                reply = client.post(path, json=body_for(texts) | more).raise_for_status().json()
                assert vectors_of(reply) == [vector(text) for text in texts]

        yield embed


@pytest.mark.parametrize("embed", PROTOCOLS, indirect=True)
def test_only_a_new_text_is_sent_and_any_batches_replay(tape, server, embed):
    with tape.record():
        embed(["a", "bb"], ["ccc"])
    with tape.record() as recording:
        embed(["ccc", "dddd", "a"], ["bb"])
    assert len(server.seen) == 3
    assert b"dddd" in server.seen[2].content
    assert b"ccc" not in server.seen[2].content
    with tape.replay() as replay:
        embed(["bb", "dddd", "ccc", "a"])
    assert (len(recording.calls), len(replay.calls)) == (2, 1)
    for cassette in recording, replay, Cassette.load(tape.path):
        assert cassette.usage.input_tokens == 10


def test_a_new_text_only_adds_to_the_file(tape, embed):
    texts = [f"document {number}" for number in range(20)]
    with tape.record():
        embed(texts)
    before = tape.text.splitlines()
    with tape.record():
        embed([*texts[:7], "a newcomer", *texts[7:]])
    changes = [line for line in difflib.ndiff(before, tape.text.splitlines()) if line[0] in "+-"]
    assert all(line[0] == "+" and "document" not in line for line in changes)
    assert sum('"embedding"' in line for line in changes) == 1


def test_random_edits_never_give_a_text_another_vector_or_pay_twice(tape, server, embed):
    chance, texts = random.Random(0), []
    for number in range(12):
        texts.insert(chance.randint(0, len(texts)), "x" * number + "y")
        chance.shuffle(texts)
        size = chance.randint(1, 5)
        batches = [texts[start : start + size] for start in range(0, len(texts), size)]
        for mode in "record", "replay":
            with use_cassette(tape.path, mode) as cassette:
                embed(*batches)
            assert cassette.usage.input_tokens == tokens(texts)
    assert sum(len(seen.json["input"]) for seen in server.seen) == 12


def test_a_part_of_a_batch_reports_no_less_than_it_was_billed(tape, embed):
    with tape.record():
        embed(["a", "bbbbbbbb"])
    with tape.replay() as cassette:
        embed(["a"], ["bbbbbbbb"])
    assert [call.usage.input_tokens for call in cassette.calls] == [9, 9]
    assert cassette.usage.input_tokens == 9


@pytest.mark.parametrize(
    ("batches", "more"),
    [
        ([["a", "new"]], {}),
        ([["bb", "a"]], {"dimensions": 8}),
        ([["bb", "a"]], {"model": "other"}),
        ([["a"], ["a"]], {}),
        ([["a", "bb"], ["a"]], {}),
    ],
)
@pytest.mark.parametrize("match", ["exact", "sequence"])
def test_what_was_not_recorded_is_a_miss(tape, embed, batches, more, match):
    with tape.record():
        embed(["a", "bb"])
    with pytest.raises(CassetteMiss), use_cassette(tape.path, match=match):
        embed(*batches, **more)


def test_a_miss_names_the_new_texts_alone(tape, embed):
    with tape.record():
        embed(["a", "bb"])
    with pytest.raises(CassetteMiss, match='no vector for 1 text:\n  "new"\n'), tape.replay():
        embed(["new", "a", "bb"])


MUSEUM, TRAIN, DOGS = "The museum opens at nine.", "A ticket costs five euros.", "Dogs are welcome."


@pytest.mark.parametrize("embed", PROTOCOLS, indirect=True)
@pytest.mark.parametrize("texts", [["The museum opens at ten."], ["Swim here.", "Lunch is free."]])
def test_a_miss_shows_no_unrelated_text(tape, embed, texts):
    with tape.record():
        embed([TRAIN, MUSEUM], [DOGS])
    with pytest.raises(CassetteMiss, match="new texts to embed") as raised, tape.replay():
        embed(texts)
    assert all(text in str(raised.value) for text in texts)
    assert TRAIN not in str(raised.value)
    assert DOGS not in str(raised.value)


@pytest.mark.parametrize("embed", PROTOCOLS, indirect=True)
def test_a_miss_shows_an_edit_beside_the_text_that_it_came_from(tape, embed):
    with tape.record():
        embed([DOGS], [MUSEUM])
    with pytest.raises(CassetteMiss, match=r"recorded .*nine.*\n.*sent .*ten"), tape.replay():
        embed([DOGS], ["The museum opens at ten."])


def test_a_miss_shows_a_changed_setting_whatever_the_order_of_the_texts(tape, embed):
    with tape.record():
        embed([MUSEUM, DOGS])
    with pytest.raises(CassetteMiss, match=r"dimensions\n.*\n.*sent +8"), tape.replay():
        embed([DOGS, MUSEUM], dimensions=8)


def test_texts_that_are_embedded_together_are_matched_together(tape, embed):
    with tape.record():
        embed(["a", "bb"], late_chunking=True)
    with pytest.raises(CassetteMiss), tape.replay():
        embed(["bb", "a"], late_chunking=True)


def test_the_sdk_retries_a_smaller_batch_of_token_ids(tape, server, embed):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="test")

    def app(*texts):
        data = client.embeddings.create(model="m", input=list(texts)).data
        return {row.index: row.embedding for row in data}

    with tape.record():
        app([1, 2], [3])
    server.will(replies.Reply(b"{}", 429, {"retry-after-ms": "1"}))
    assert tape.same(lambda: app([3], [4], [1, 2])) == {0: [3], 1: [4], 2: [1, 2]}
    assert [json.loads(seen.content)["input"] for seen in server.seen[1:]] == [[[4]], [[4]]]


def test_an_error_for_a_new_text_replays(tape, server, embed):
    def app():
        with pytest.raises(httpx.HTTPStatusError) as raised:
            embed(["a", "too long"])
        return raised.value.response.status_code

    with tape.record():
        embed(["a"])
    server.will(replies.Reply(b"{}", 400))
    assert tape.same(app) == 400


def test_an_unreadable_answer_for_the_new_texts_is_not_given_for_the_whole_batch(
    tape, server, embed
):
    with tape.record():
        embed(["a"])
    server.will(replies.as_json({"data": [{"embedding": vector("bb")}]}))
    with pytest.raises(CassetteMiss, match="a vector for each"), tape.record():
        embed(["a", "bb"])


def test_batches_follow_a_renamed_test_and_the_run_says_what_it_sent(project, server, embed):
    def write(name, texts):
        project.tests(
            f"""
            import httpx

            @pytest.mark.llm_budget(calls=2, input_tokens=7)
            def {name}():
                httpx.post("{server.url}/v1/embeddings", json={{"model": "m", "input": "q"}})
                body = {{"model": "m", "input": {texts}}}
                data = httpx.post("{server.url}/v1/embeddings", json=body).json()["data"]
                assert {{row["index"]: len(row["embedding"]) for row in data}} == dict(
                    enumerate(map(len, {texts}))
                )
            """
        )

    write("test_index", ["a", "bb"])
    project.record().assert_outcomes(passed=1)
    write("test_index", ["ccc", "a", "bb"])
    project.record().stdout.fnmatch_lines(["*spent now: * on 1 call; 3 *"])
    write("test_library", ["bb", "ccc", "a"])
    project.run("--llm-accept").assert_outcomes(passed=1)
    project.run("--llm-unused=fail").assert_outcomes(passed=1)
    assert [path.name for path in project.path.rglob("*.llm.json")] == ["test_library.llm.json"]
    assert len(server.seen) == 3
