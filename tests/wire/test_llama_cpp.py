"""llama.cpp's `/completion`, from a stand-in server on loopback. No model wrote these answers."""

import json

import httpx

from pytest_cassette_llm import Cassette, Usage
from pytest_cassette_llm.wire.protocols import find_protocol
from pytest_cassette_llm.wire.reply_reader import is_last_frame
from tests.support import replies

LAST = {
    "index": 0,
    "content": "",
    "stop": True,
    "model": "tiny.gguf",
    "stop_type": "eos",
    "tokens_evaluated": 12,
    "tokens_predicted": 2,
    "tokens_cached": 13,
    "timings": {"cache_n": 5},
}
RUNNING = {"index": 0, "stop": False, "tokens_evaluated": 12, "tokens_predicted": 1}
FRAMES = [
    f"data: {json.dumps(event)}\n\n".encode()
    for event in ({**RUNNING, "content": "Blue"}, {**RUNNING, "content": " sky"}, LAST)
]


def check(call):
    assert (call.protocol, call.model) == ("llama-cpp", "tiny.gguf")
    assert (call.text, call.finish_reason) == ("Blue sky", "eos")
    assert call.usage == Usage(12, 2, cache_read_tokens=5)
    assert call.estimate > 0
    assert not call.response.cut


def test_a_request_that_names_no_model_is_recorded_and_read(tape):
    tape.server.will(replies.as_json({**LAST, "content": "Blue sky"}))
    url = f"{tape.server.url}/completion"
    tape.same(lambda: httpx.post(url, json={"prompt": "Look up"}, verify=False).json())
    check(*Cassette.load(tape.path).calls)


def test_a_stream_that_is_closed_at_its_last_frame_is_whole(tape):
    def app():
        url, body = f"{tape.server.url}/completion", {"prompt": "Look up", "stream": True}
        with httpx.stream("POST", url, json=body, verify=False) as response:
            return next(line for line in response.iter_lines() if '"stop": true' in line)

    tape.server.will(replies.Reply(FRAMES, headers=replies.SSE))
    tape.same(app)
    check(*Cassette.load(tape.path).calls)


def test_its_last_frame_ends_no_other_protocol():
    own, chat = (find_protocol("POST", f"http://a.test{p}") for p in ("/completion", "/v2/chat"))
    assert [is_last_frame(raw, own) for raw in FRAMES] == [False, False, True]
    assert not is_last_frame(FRAMES[-1], chat)


def test_a_longer_path_is_another_api():
    assert find_protocol("POST", "https://a.test/apps/1/completion") is None
