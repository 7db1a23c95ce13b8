"""Streams and errors, through every HTTP library."""

import gc
import gzip
import json
import threading
import time
import weakref

import anthropic
import brotli
import httpx
import openai
import pytest
import zstandard

from pytest_cassette_llm import Cassette, CassetteMiss
from tests.support import replies
from tests.support.replies import SSE, Reply
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat

STREAMED = chat(stream=True, stream_options={"include_usage": True})
FRAMES = replies.openai_chat(STREAMED, "Grüße aus 東京 heute", 31).body


def test_a_plain_call(tape, send):
    with tape.record():
        live = send(tape.url)
    with tape.replay() as cassette:
        replayed = send(tape.url)
    assert (replayed.status, replayed.text) == (live.status, live.text) == (200, "Answer 1 to: Hi")
    assert cassette.usage.input_tokens == 31


def test_a_response_that_has_been_read_keeps_no_recording_alive(tape):
    with tape.record():
        STACKS["requests"](tape.url)
    with tape.replay() as cassette, httpx.Client(verify=NO_CERTIFICATES) as client:
        response = client.post(tape.url, json=chat())
        recorded = weakref.ref(cassette.calls[0].response)
    del cassette
    gc.collect()
    assert response.status_code == 200
    assert recorded() is None


def test_a_changed_request_misses(tape, send):
    with tape.record():
        send(tape.url)
    with pytest.raises(CassetteMiss, match=r"changed at messages\[0\].content"), tape.replay():
        send(tape.url, chat("Ho"))


def test_any_library_replays_what_another_recorded(tape, send):
    with tape.record():
        STACKS["requests"](tape.url)
    with tape.replay():
        assert send(tape.url).text == "Answer 1 to: Hi"


def test_a_call_gives_its_frames_and_a_plain_call_none(tape, send):
    tape.server.will(Reply([b": ping\n\nid: 7\nevent: no", b"te\ndata: hi\n\n"], headers=SSE))
    with tape.record():
        send(tape.url, STREAMED)
        send(tape.url)
    streamed, plain = Cassette.load(tape.path).calls
    assert [(frame.raw, frame.data, frame.event, frame.id) for frame in streamed.frames] == [
        (b": ping\n\n", None, None, None),
        (b"id: 7\nevent: note\ndata: hi\n\n", "hi", "note", "7"),
    ]
    assert plain.frames == []


def test_a_frame_arrives_while_the_server_holds_the_next(tape, send):
    seen, in_time = threading.Event(), []
    held = [FRAMES[0], lambda: in_time.append(seen.wait(10)), *FRAMES[1:]]
    tape.server.will(Reply(held, headers=SSE))
    live, replayed = tape.both(lambda: send(tape.url, STREAMED, each=lambda _: seen.set()))
    assert in_time == [True]
    assert live.content == b"".join(FRAMES)
    assert replayed.pieces == FRAMES


def test_bytes_cut_anywhere_replay_as_whole_frames(tape, send):
    content = b"".join(FRAMES)
    tape.server.will(Reply([content[n : n + 7] for n in range(0, len(content), 7)], headers=SSE))
    assert tape.both(lambda: send(tape.url, STREAMED))[1].pieces == FRAMES


def test_closing_at_done_keeps_the_whole_stream(tape, send):
    closed = threading.Event()
    tape.server.will(Reply([*FRAMES, lambda: closed.wait(10)], headers=SSE))
    with tape.record():
        send(tape.url, STREAMED, each=lambda piece: b"[DONE]" in piece)
    closed.set()
    with tape.replay():
        assert send(tape.url, STREAMED).pieces == FRAMES


def test_reading_further_than_was_recorded_is_a_miss(tape, send):
    closed = threading.Event()
    tape.server.will(Reply([FRAMES[0], lambda: closed.wait(10), *FRAMES[1:]], headers=SSE))
    first = tape.same(lambda: send(tape.url, STREAMED, each=lambda _: True).pieces)
    closed.set()
    assert first == FRAMES[:1]
    with pytest.raises(CassetteMiss, match="read further than it was recorded"), tape.replay():
        send(tape.url, STREAMED)


@pytest.mark.parametrize("fault", ["drop", "stall", "no answer", "slow answer"])
def test_a_broken_call_replays_its_frames_then_its_error_then_the_retry(tape, send, fault):
    seen, over = threading.Event(), threading.Event()
    script = {
        "drop": Reply([FRAMES[0], lambda: seen.wait(10)], headers=SSE, drop=True),
        "stall": Reply([FRAMES[0], lambda: over.wait(10)], headers=SSE),
        "no answer": lambda _: None,
        "slow answer": lambda _: over.wait(10) and None,
    }
    tape.server.will(script[fault], Reply(FRAMES, headers=SSE))

    def app():
        timeout = 0.5 if fault in ("stall", "slow answer") else 20
        try:
            send(tape.url, STREAMED, timeout=timeout, each=lambda _: seen.set())
        except Exception as error:
            return error.sending.content, type(error), send(tape.url, STREAMED).content

    before, _, retry = tape.same(app)
    over.set()
    assert before == (FRAMES[0] if fault in ("drop", "stall") else b"")
    assert retry == b"".join(FRAMES)


def test_a_refused_connection_that_the_app_handles_replays(tape, send):
    tape.server.stop()

    def app():
        with pytest.raises(Exception, match=r"(?i)connect") as caught:
            send(tape.url)
        return caught.type

    tape.same(app)
    assert "error" in tape.calls[0]["response"]


@pytest.mark.parametrize(
    ("name", "compress"),
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_a_compressed_answer_is_stored_decoded(tape, send, name, compress):
    plain = replies.openai_chat(chat(), "Squeezed", 31)
    packed = Reply(compress(plain.body), headers={**plain.headers, "content-encoding": name})
    tape.server.will(packed, packed)
    if send(tape.url).content != plain.body:
        pytest.skip(f"this release of the library doesn't decode {name}")
    live, replayed = tape.both(lambda: send(tape.url))
    assert live.text == replayed.text == "Squeezed"
    assert "content-encoding" not in replayed.answer_headers
    assert tape.calls[0]["response"]["json"] == json.loads(plain.body)


def test_an_empty_body_labelled_gzip(tape, send):
    tape.server.will(Reply(b"", headers={"content-encoding": "gzip"}))
    assert tape.same(lambda: send(tape.url).content) == b""


def test_a_compressed_request_matches_its_plain_twin(tape, send):
    tape.server.will(replies.openai_chat(chat(), "Unpacked", 31))
    with tape.record():
        packed = gzip.compress(json.dumps(chat()).encode())
        send(tape.url, packed, headers={"content-encoding": "gzip"})
    with tape.replay():
        assert send(tape.url).text == "Unpacked"


def test_a_binary_answer(tape, send):
    sound = bytes(range(256)) * 3
    tape.server.will(Reply(sound, headers={"content-type": "audio/mpeg"}))
    assert tape.same(lambda: send(f"{tape.server.url}/v1/audio/speech").content) == sound


def test_retry_after_stays_visible(tape, send):
    tape.server.will(replies.error(429, retry_after="20"))

    def app():
        first, second = send(tape.url), send(tape.url)
        return first.status, first.answer_headers["retry-after"], second.status

    assert tape.same(app) == (429, "20", 200)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_an_sdk_does_not_sleep_for_a_replayed_retry_after(tape, monkeypatch, sdk):
    tape.server.will(replies.error(429, retry_after="20"))
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)

    def app():
        if sdk == "openai":
            with openai.OpenAI(base_url=f"{tape.server.url}/v1", api_key="test") as client:
                return client.chat.completions.create(**chat()).id
        with anthropic.Anthropic(base_url=tape.server.url, api_key="test") as client:
            return client.messages.create(**chat(), max_tokens=9).id

    tape.same(app)
    assert sleeps == [20, 0.001]


def test_a_second_iteration_goes_on_from_the_first(tape):
    def app():
        with httpx.stream(
            "POST", tape.url, json=chat(stream=True), verify=NO_CERTIFICATES
        ) as response:
            return [next(iter(response.stream)), *response.stream]

    assert len(tape.same(app)) > 2
