"""The file, as a reviewer reads it and as editors save it."""

import base64
import codecs
import difflib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import Cassette, CassetteError, CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.formats.writer import digest_of, dumps
from pytest_cassette_llm.cassette.model import Contents, Exchange, Failure, Request, Response
from pytest_cassette_llm.cassette.storage import read_file, write_file
from pytest_cassette_llm.wire.json_values import encode
from tests.support import replies
from tests.support.stacks import chat, send
from tests.support.values import json_objects, json_values

SYSTEM = "You are a careful assistant who answers briefly and cites a source for each claim."


def conversation(url, turns, system=SYSTEM):
    messages = [{"role": "system", "content": system}]
    for turn in range(turns):
        messages.append({"role": "user", "content": f"Question {turn}, with a few more words."})
        answer = send(url, {"model": "m", "messages": messages}).text
        messages.append({"role": "assistant", "content": answer})
    return messages


def test_a_file_grows_with_the_conversation_and_not_with_its_square(tape):
    sizes = []
    for turns in 10, 40:
        with use_cassette(tape.path, "all"):
            messages = conversation(tape.url, turns)
        sizes.append(len(tape.text))
    assert sizes[1] < 4.2 * sizes[0]
    assert Cassette.load(tape.path).calls[-1].request.json["messages"] == messages[:-1]


def test_an_edited_system_prompt_appears_once_in_the_diff(tape):
    texts = []
    for system in SYSTEM, SYSTEM.replace("careful", "cheerful"):
        with use_cassette(tape.path, "all"):
            conversation(tape.url, 4, system)
        texts.append(tape.text.splitlines())
    assert sum("cheerful" in line for line in difflib.unified_diff(*texts)) == 1


def test_a_vector_is_one_line(tape):
    vector = [number / 7 for number in range(300)]
    tape.server.will(replies.as_json({"data": [{"embedding": vector}]}))
    with tape.record():
        send(f"{tape.server.url}/v1/embeddings", {"model": "m", "input": "Hi"})
    lines = [line.strip() for line in tape.text.splitlines()]
    assert f'"embedding": {json.dumps(vector)}' in lines


def test_json_replays_with_its_key_order_and_numbers(tape):
    content = b'{"z":1.0,"a":1e-7,"m":[0.10,12345678901234567890123,-0.0],"\xc3\xa9":"\\n"}'
    tape.server.will(replies.Reply(content))
    assert tape.same(lambda: send(tape.url).content) == content


def test_large_media_is_kept_as_type_size_and_digest(tape):
    def with_image(data):
        url = "data:image/png;base64," + base64.b64encode(data).decode()
        return chat([{"type": "image_url", "image_url": {"url": url}}])

    image = bytes(range(256)) * 400
    assert tape.same(lambda: send(tape.url, with_image(image)).status) == 200
    assert "<media image/png 102400 bytes sha256:" in tape.text
    assert len(tape.text) < 2000
    with pytest.raises(CassetteMiss, match=r"image_url\.url"), tape.replay():
        send(tape.url, with_image(image[:-1] + b"x"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    ],
    ids=["crlf", "bom", "re-indented", "one line"],
)
def test_a_file_saved_another_way_replays_and_counts_as_unedited(tape, save):
    with tape.record():
        live = conversation(tape.url, 3), send(tape.url, chat("Grüße", stream=True)).content
    tape.path.write_bytes(save(tape.text))
    with tape.replay():
        assert live == (
            conversation(tape.url, 3),
            send(tape.url, chat("Grüße", stream=True)).content,
        )
    assert all(each.digest == digest_of(each) for each in read_file(tape.path).exchanges)


def test_an_edited_answer_replays_and_stays_marked_after_another_call_is_added(tape):
    with tape.record():
        send(tape.url)
    tape.path.write_text(tape.text.replace("Answer 1", "Edited"))
    with tape.record():
        assert send(tape.url).text == "Edited to: Hi"
        send(tape.url, chat("Ho"))
    unedited = [each.digest == digest_of(each) for each in read_file(tape.path).exchanges]
    assert unedited == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"status": 200', '"status": "200"', r"\$\.calls\[0\]\.response\.status"),
        ('"status": 200', '"staus": 200', "unknown field `staus`"),
        ('"status": 200,', "", "call 1: the response has neither a status nor an error"),
        ('"status": 200,', '"status": 200,,', r"not valid JSON.*line \d+, column \d+"),
        ("of call 1>", "of call 7>", "call 2: messages has .*which no earlier call holds"),
        ("<items 1-2 of", "<items 1-9 of", "which no earlier call holds"),
        ("//127.0.0.1/", "//127.0.0.1:port/", "call 1: Port"),
        ('"version": 3', '"version": 0', "no format version 0"),
    ],
)
def test_a_slip_in_an_edit_is_named_with_its_place(tape, old, new, message):
    with tape.record():
        conversation(tape.url, 2)
    tape.path.write_text(tape.text.replace(old, new, 1))
    with pytest.raises(CassetteError, match=message):
        _ = Cassette.load(tape.path).calls[0].estimate


def test_utf_16_is_named_as_the_cause(tape):
    tape.path.write_text('{"version": 1, "rates": 1, "calls": []}', encoding="utf-16")
    with pytest.raises(CassetteError, match="Save it as UTF-8"):
        Cassette.load(tape.path)


_SHARED = [{"role": "user", "content": f"{letter} " * 40} for letter in "abc"]
_LIKE_A_REFERENCE = ["<same as call 1>", "<<same as call 1>", "<items 1-1 of call 1>"]
_pieces = st.sampled_from(_SHARED + _LIKE_A_REFERENCE) | json_values
_bodies = st.one_of(
    st.tuples(st.none(), st.none()),
    st.tuples(st.just("text"), st.text(min_size=1)),
    st.tuples(st.just("json"), json_values),
    st.tuples(
        st.just("json"),
        st.dictionaries(st.sampled_from("ab"), _pieces | st.lists(_pieces, max_size=5)),
    ),
)
_frames = st.lists(st.binary(max_size=9).map(lambda data: b"data: " + data + b"\n\n"), max_size=3)
_responses = st.builds(
    lambda status, body, end: Response(status, {"content-type": body[0]}, tuple(body[1]), *end),
    st.integers(100, 599),
    st.one_of(
        st.tuples(st.just("application/json"), json_objects.map(lambda value: [encode(value)])),
        st.tuples(st.just("audio/mpeg"), st.lists(st.binary(min_size=1), max_size=1)),
        st.tuples(st.just("text/event-stream"), _frames),
    ),
    st.sampled_from([(), (True,), (False, Failure("ReadError", "reset"))]),
)
_exchanges = st.builds(
    lambda body, response: Exchange(Request("POST", "http://a.test/x", *body), response),
    _bodies,
    _responses,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_exchanges, max_size=5))
def test_save_then_load_is_the_identity(tmp_path, exchanges):
    def values(each):
        return each.request.kind, json.dumps(each.request.body), each.response

    write_file(path := tmp_path / "it.llm.json", Contents(exchanges))
    loaded = read_file(path)
    assert list(map(values, loaded.exchanges)) == list(map(values, exchanges))
    assert all(each.digest == digest_of(each) for each in loaded.exchanges)
    assert dumps(loaded) == path.read_bytes()
