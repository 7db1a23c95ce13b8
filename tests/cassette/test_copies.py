"""What users are given is their own: changing it does not change the recording."""

import httpx

from pytest_cassette_llm import Cassette
from tests.support import replies
from tests.support.calls import chat

CALL = {"id": "c", "function": {"name": "sky", "arguments": '{"city": "Paris"}'}}


def test_changing_a_call_does_not_change_what_is_saved(tape):
    tape.server.will(replies.as_json({"choices": [{"message": {"tool_calls": [CALL]}}]}))
    with tape.record() as cassette:
        httpx.post(tape.url, json=chat("Hi"), verify=False)
        [call] = cassette.calls
        call.request.json["messages"][0]["content"] = "tampered"
        call.request.body["messages"][0]["content"] = "tampered"
        call.response.headers["content-type"] = "tampered"
        call.tool_calls[0].arguments["city"] = "tampered"
        cassette.conversation().history[0]["content"] = "tampered"
        assert call.tool_calls[0].arguments == {"city": "Paris"}
    assert "tampered" not in tape.text
    assert Cassette.load(tape.path).calls[0].request.json == chat("Hi")
