"""Which requests to this machine belong in a cassette."""

import json

import pytest
import requests

from tests.support.stacks import chat

JSON = {"content-type": "application/json; charset=utf-8"}


@pytest.mark.parametrize(
    ("path", "body", "recorded"),
    [
        ("/llm/chat", chat(), True),
        ("/", {"model": "m", "prompt": "Hi"}, True),
        ("/vectors", {"input": ["Hi"], "model": "m"}, True),
        ("/gateway/responses", {"model": "m", "previous_response_id": "r"}, True),
        ("/gateway/responses", {"survey": {"model": "m"}}, False),
        ("/api/v2/traces", {"spans": [chat()]}, False),
        ("/api/v2/traces", [chat()], False),
        ("/v1/cars", {"model": "Corolla", "year": 2020}, False),
        ("/chat", {"messages": chat()["messages"]}, False),
        ("/notes", b'{"model": "m", "messages": [', False),
    ],
)
def test_the_body_decides(tape, path, body, recorded):
    tape.server.by_path.clear()
    data = body if isinstance(body, bytes) else json.dumps(body)
    with tape.record():
        requests.post(tape.server.url + path, data=data, headers=JSON)
    assert tape.path.exists() == recorded


def test_a_model_call_with_no_declared_type_on_any_path(tape, send):
    assert tape.same(lambda: send(f"{tape.server.url}/llm").status) == 200


def test_a_transcription_behind_a_prefix(tape):
    url, form = f"{tape.server.url}/ai/audio/transcriptions", {"model": "whisper-1"}
    assert tape.same(lambda: requests.post(url, data=form, files={"file": b"x"}).status_code) == 200


def test_llm_record_hosts_takes_in_the_rest(project):
    project.ini(f"llm_record_hosts = 127.0.0.1:{project.server.port}")
    project.tests(f"""
        def test_it(llm_cassette):
            assert post({{"q": "tea"}}, "{project.server.url}/search").json() == {{"ok": True}}
    """)
    project.round_trip(passed=1)


def test_a_urllib3_that_is_too_old_to_record_still_reaches_the_users_server(tape, monkeypatch):
    with tape.record():
        monkeypatch.setattr("urllib3.HTTPResponse", object)
        assert requests.post(f"{tape.server.url}/orders", json={"item": 1}).ok
