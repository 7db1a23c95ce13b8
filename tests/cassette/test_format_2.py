"""What format 2 stores, how its diffs and merges come out, and what it refuses."""

import difflib
import json
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import Cassette, CassetteError
from pytest_cassette_llm.cassette.formats import digest, reader, writer
from pytest_cassette_llm.cassette.formats.writer import digest_of, dumps
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response, Timing
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.json_values import whole_numbers
from tests.support.calls import chat, exchange, save, system, user
from tests.support.every_field import AWS, EXCHANGES, JSON, PROMPT, SSE, values
from tests.support.platforms import needs_git

FROZEN = Path(__file__).parents[1] / "frozen"
SEEDED = settings(max_examples=100, derandomize=True, deadline=None)


def text_of(*exchanges):
    return dumps(Contents(list(exchanges))).decode()


def loaded(text):
    return reader.load(text.encode()).exchanges


def answer(headers, *chunks):
    return Exchange(Request("GET", "http://a.test/"), Response(200, headers, chunks))


def stored_response(call):
    """Check that the call comes back as it is, and return how its response was stored."""
    text = text_of(call)
    [back] = loaded(text)
    assert values(back) == values(call)
    assert back.digest == digest_of(back)
    assert text_of(back) == text
    return json.loads(text)["calls"][0]["response"]


def changed_lines(before, after):
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0)
    return [line[1:].strip() for line in list(lines)[2:] if line.startswith("+")]


def test_every_field_comes_back():
    assert list(map(values, loaded(text_of(*EXCHANGES)))) == list(map(values, EXCHANGES))


_TRICKY = ["<text>", "<<text>", '{"<text>":["a"]}', "\\u0041", "\\", "</b> & é 😀", PROMPT]
_texts = st.lists(st.sampled_from(_TRICKY) | st.text(max_size=5), max_size=3).map("".join)
_values = st.recursive(
    _texts | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_texts, inner, max_size=3),
    max_leaves=6,
)


@SEEDED
@given(_values, st.sampled_from([None, 2, 4, "\t"]), st.booleans(), st.sampled_from(["", "\n"]))
def test_any_json_comes_back_byte_for_byte(value, indent, ascii_only, end):
    content = (json.dumps(value, indent=indent, ensure_ascii=ascii_only) + end).encode()
    request = Request("POST", "http://a.test/", "json", value)
    stored_response(Exchange(request, Response(200, JSON, (content,))))


_SPELLINGS = [b'"a"', b'"\\u00e9"', b'"\\""', b"1", b"-0", b"1.50", b"9" * 30, b'"', b"\xff", b""]
_payloads = st.builds(
    lambda form, value, spaces: form % (value, b" " * spaces),
    st.sampled_from([b'data: {"a":%s%s}\n\n'] * 4 + [b'{"bytes":"e30=","p":%s%s}', b"%s%s\n"]),
    st.sampled_from(_SPELLINGS[:7]) | st.sampled_from(_SPELLINGS),
    st.sampled_from([0, 0, 1, 7, 300]),
)


@SEEDED
@given(st.lists(_payloads, max_size=12), st.booleans())
def test_any_stream_comes_back_frame_for_frame(payloads, is_aws):
    if is_aws:
        payloads = [eventstream.encode({":z": "1", ":a": "2"}, each) for each in payloads]
    stored_response(answer(AWS if is_aws else SSE, *payloads))


@pytest.mark.parametrize(
    ("content", "style"),
    [
        (b'{"a":[1.0,"\xc3\xa9"]}', None),
        (b'{"a": "\\ud83d\\ude00"}', {"indent": 0, "ascii": True}),
        (b'{\n  "a": "\\u003cb\\u003e"\n}\n', {"indent": 2, "escaped": "<>", "after": "\n"}),
        (b'\n   \n{"a":1}', {"before": "\n   \n"}),
        (json.dumps({"v": [[0.25] * 2000] * 2}, indent=2).encode(), {"indent": 2}),
    ],
    ids=["compact", "python", "go", "keep-alive", "vectors"],
)
def test_the_usual_spacings_stay_readable(content, style):
    response = stored_response(answer(JSON, content))
    assert (response["json"], response.get("style")) == (json.loads(content), style)


@pytest.mark.parametrize("content", [b'{"a":1,"a":2}', b'{"a":1, "b":2}', b'"\\ud800"', b"[1,"])
def test_other_json_is_stored_as_text(content):
    assert stored_response(answer(JSON, content))["text"] == content.decode()


def test_a_stream_is_stored_once_and_its_text_can_be_read():
    form = b'event: delta\ndata: {"type":"delta","index":0,"text":"%s"%s}\n\n'
    words = [b"It", b" is", b" warm"] * 70
    call = answer(SSE, *(form % (word, b" " * (n % 9)) for n, word in enumerate(words)))
    assert len(stored_response(call)["frames"]) == 1
    assert '"It"," is"," warm"' in text_of(call)
    assert len(text_of(call)) < len(call.response.content) / 4


def test_new_times_change_one_line():
    call = EXCHANGES[1]
    later = replace(call, timing=Timing(9, 8, (10, 20, 30, 40, 50), 60))
    [line] = changed_lines(text_of(call), text_of(later))
    assert line.startswith('"timing"')


@pytest.mark.parametrize("sentence_end", [".", ""])
def test_an_edited_word_does_not_reflow_its_paragraph(sentence_end):
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(2, 9))) for _ in range(600)]
    for index in range(20, 600, 20):
        words[index - 1] += sentence_end
        words[index] = words[index].title()
    counts = []
    before = text_of(exchange(chat([system(" ".join(words))])))
    for index in range(5, 600, 20):
        edited = " ".join([*words[:index], "unmistakably", *words[index + 1 :]])
        lines = changed_lines(before, text_of(exchange(chat([system(edited)]))))
        assert max(map(len, lines)) < 90
        counts.append(len(lines) - 1)  # One is the digest.
    assert sorted(counts)[len(counts) // 2] == 1
    assert max(counts) <= 5


def test_a_call_of_format_1_keeps_its_digest_and_its_edit_when_rewritten():
    text = (FROZEN / "cassette-1.llm.json").read_text("utf-8").replace("Answer 1", "Edited", 1)
    old = loaded(text)
    new = loaded(text_of(*old))
    assert list(map(values, new)) == list(map(values, old))
    assert [each.digest == digest_of(each) for each in new] == [False] + [True] * (len(old) - 1)


def test_a_digest_covers_counted_headers_and_not_the_notes():
    call = EXCHANGES[2]
    assert digest_of(replace(call, timing=None, test="other", set_aside=True)) == digest_of(call)
    other = replace(call.request, counted_headers={"openai-beta": "assistants=v1"})
    assert digest_of(replace(call, request=other)) != digest_of(call)


def test_a_digest_is_the_same_when_taken_in_pieces(monkeypatch):
    whole = list(map(digest_of, EXCHANGES))
    monkeypatch.setattr(digest._limits, "MB", 0)
    monkeypatch.setattr(digest, "_SMALL_PIECE", 0)
    assert list(map(digest_of, EXCHANGES)) == whole


_EDGES = "0 -0 0.0 -0.0 1.0 2.50 1E2 1e16 1e22 0.0001 0.00009 1e-7 10.00001 null true 1e999"
_numbers = (
    st.sampled_from([*_EDGES.split(), "9" * 30])
    | st.floats(allow_nan=False, allow_infinity=False).map(repr)
    | st.floats(-1, 1, width=32).map("{:.9f}".format)
)


@SEEDED
@given(st.lists(_numbers, max_size=8))
def test_a_vector_is_digested_as_the_standard_library_writes_it(numbers):
    text = msgspec.Raw(f"[{' , '.join(numbers)}]")
    assert list(digest._canonical(text, 0)) == [json.dumps(whole_numbers(text))]


def test_sorted_keys_change_no_frame_and_no_digest():
    calls = loaded(json.dumps(json.loads(text_of(*EXCHANGES)), sort_keys=True, indent=3))
    assert all(each.digest == digest_of(each) for each in calls)
    for call, original in zip(calls, EXCHANGES, strict=True):
        assert call.request.body == original.request.body
        assert call.response == original.response or call.response.headers == JSON


def shared(**turns):
    calls = []
    for test, count in turns.items():
        for turn in range(count):
            messages = [system(PROMPT), *(user(f"{test} {n}") for n in range(turn + 1))]
            calls.append(replace(exchange(chat(messages)), test=test))
    return text_of(*calls)


@needs_git
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [({"b": 3}, {"d": 1}), ({"a": 2}, {"c": 2}), ({"c": 1}, {"e": 2}), ({"d": 3}, {"e": 1})],
)
def test_git_merges_branches_that_record_other_tests(tmp_path, ours, theirs):
    base = {"d": 2, "b": 2}
    for name, turns in ("ours", base | ours), ("base", base), ("theirs", base | theirs):
        (tmp_path / name).write_bytes(shared(**turns).encode())
    subprocess.run(["git", "merge-file", "ours", "base", "theirs"], cwd=tmp_path, check=True)
    assert (tmp_path / "ours").read_text("utf-8") == shared(**base | ours | theirs)


def test_two_sections_for_one_test_both_count():
    calls = loaded(shared(a=2, b=1).replace('"test": "b"', '"test": "a"'))
    assert [each.test for each in calls] == ["a"] * 3
    assert list(map(values, loaded(text_of(*calls)))) == list(map(values, calls))


def test_two_sections_that_were_merged_into_one_are_refused():
    with pytest.raises(CassetteError, match=r"section 1 .*`test` is there twice"):
        loaded(shared(a=1, b=1).replace('\n    },\n    {\n      "test"', ',"test"'))


def test_only_a_changed_section_is_parsed_or_laid_out_again(monkeypatch):
    text = shared(one=1, two=2, three=1)
    text_of(*loaded(text))
    work = []
    for module, name in (reader, "_exchange"), (writer, "_call"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real: work.append(1) or real(*args))
    edited = text.replace("three 0", "another process wrote this")
    assert text_of(*loaded(edited)) == edited
    assert len(work) == 2


def test_a_change_to_a_shared_call_reaches_no_other_reader(tmp_path):
    path = save(tmp_path / "it.llm.json", replace(exchange(), test="a"))
    Cassette.load(path).calls[0].request.json.clear()
    assert Cassette.load(path).calls[0].request.json == chat()


def template(*parts):
    return {"frames": [{"template": list(parts)}]}


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (template("x" * 100_000, [1] * 100_000), "limit of 128 MB"),
        (template(*[""] * 20_000, [1] * 20_000), "limit of 128 MB"),
        ({"json": json.loads("[" * 99 + "1," * 400_000 + "1" + "]" * 99), "style": {"indent": 8}},
         "limit of 128 MB"),
        ({"json": json.loads("[" * 200 + "]" * 200)}, "nested deeper"),
        (template([1, 2], ",", [1]), "have 1 and 2 values"),
        (template("a", []), "is empty"),
        ({"frames": [{}]}, "either a template or base64"),
        ({"frames": [{"template": ["a"], "unwrapped": True}]}, "lacks its <base64>"),
        ({"frames": [{"template": ["a"], "headers": [["a", "b" * 70_000]]}]}, "call 1"),
        ({"json": {"<text>": ["a", 1]}}, "list strings"),
        ({"json": 1, "text": "a"}, "two bodies"),
        ({"json": 1, "style": {"escaped": "1"}}, r"style\.escaped"),
    ],
)  # fmt: skip
def test_damage_and_bombs_are_refused(tmp_path, response, message):
    request = {"method": "GET", "url": "http://a.test/"}
    calls = [{"request": request, "response": {"status": 200, **response}}]
    path = tmp_path / "it.llm.json"
    path.write_text(json.dumps({"version": 2, "rates": 1, "calls": calls}))
    with pytest.raises(CassetteError, match=message):
        read_file(path)


def test_the_answers_of_all_sections_count_towards_one_limit(monkeypatch):
    calls = [replace(answer({}, b"x" * 600), test=test) for test in "ab"]
    text = text_of(*calls)
    monkeypatch.setattr(reader._limits, "CASSETTE_BYTES", 1000)
    with pytest.raises(CassetteError, match="together larger"):
        loaded(text)
    with pytest.raises(CassetteError, match="together larger"):
        text_of(*calls)
