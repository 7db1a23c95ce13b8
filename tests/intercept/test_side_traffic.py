"""Sign-ins, telemetry and downloads. Every name resolves to the stand-in provider on loopback."""

import json

import httpx
import pytest

from pytest_cassette_llm import CassetteMiss, use_cassette
from tests.support import replies
from tests.support.replies import Reply
from tests.support.stacks import chat, send

pytestmark = pytest.mark.usefixtures("fake_resolver")
TOKEN = "made-up-Token-0123456789"
FORM = {"content-type": "application/x-www-form-urlencoded"}
SIGN_INS = {
    "oauth": (
        "http://login.example.test/token",
        b"grant_type=client_credentials&client_secret=made-up-Secret-0123",
        replies.as_json({"access_token": TOKEN}),
        lambda content: json.loads(content)["access_token"],
    ),
    "sts": (
        "http://sts.example.test/",
        b"Action=AssumeRole&Version=2011-06-15",
        Reply(f"<SessionToken>{TOKEN}</SessionToken>".encode(), headers={}),
        lambda content: content.decode().split("SessionToken>")[1].removesuffix("</"),
    ),
}


@pytest.fixture(params=SIGN_INS)
def signed_in(request, tape):
    url, form, reply, token_of = SIGN_INS[request.param]

    def ask(prompt="Hi"):
        tape.server.will(reply)
        token = token_of(send(url, form, headers=FORM).content)
        return token, send(
            tape.url, chat(prompt), headers={"authorization": f"Bearer {token}"}
        ).text

    return ask


def test_a_sign_in_is_not_stored_and_a_replay_needs_none(tape, signed_in):
    with tape.record():
        assert signed_in() == (TOKEN, "Answer 2 to: Hi")
    assert len(tape.calls) == 1
    assert TOKEN not in tape.text
    with tape.replay():
        assert send(tape.url).text == "Answer 2 to: Hi"


def test_a_replay_answers_a_sign_in_that_was_never_recorded(tape, signed_in, fake_resolver):
    with tape.record():
        send(tape.url)
    with tape.replay():
        assert signed_in() == ("llm-cassette-redacted", "Answer 1 to: Hi")
    assert not fake_resolver


def test_a_live_call_gets_a_live_token(tape, signed_in):
    with tape.record():
        signed_in()
    with tape.record():
        signed_in("Ho")
    assert tape.server.seen[-1].headers["authorization"] == f"Bearer {TOKEN}"


def test_a_placeholder_that_a_client_kept_is_never_sent(tape):
    with pytest.raises(CassetteMiss, match="in place of a secret"), tape.record():
        send(tape.url, headers={"authorization": "Bearer llm-cassette-redacted"})
    assert not tape.server.seen


def test_the_users_own_sign_in_runs_while_its_server_is_up(tape):
    def sign_in():
        return send(f"{tape.server.url}/oauth/token", b"grant_type=password", headers=FORM).content

    with use_cassette(tape.path):
        assert sign_in() == b'{"ok": true}'
    with tape.replay():
        assert b"llm-cassette-redacted" in sign_in()


def test_a_replay_answers_the_discovery_before_a_sign_in(tape):
    url = "http://login.example.test/tenant/.well-known/openid-configuration"
    with tape.replay():
        endpoint = json.loads(send(url, b"", method="GET").content)["token_endpoint"]
        assert json.loads(send(endpoint, b"grant_type=client_credentials").content)["access_token"]


def test_a_tracing_upload_is_not_stored_and_fails_no_replay(tape, fake_resolver):
    def app():
        protobuf = {"content-type": "application/x-protobuf"}
        upload = send("http://otel.example.test/v1/traces", b"spans", headers=protobuf)
        return upload.status, send(tape.url).text

    tape.same(app)
    assert fake_resolver == ["otel.example.test"]
    assert len(tape.calls) == 1


def test_a_vocabulary_download_goes_out_and_is_not_stored(tape):
    url = "http://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
    for mode in "record", "replay":
        with use_cassette(tape.path, mode):
            assert send(url, b"", method="GET").status == 200
    assert len(tape.server.seen) == 2
    assert not tape.path.exists()


def test_another_host_misses_and_passes_through_once_it_is_listed(project):
    project.tests("""
        def test_it(llm_cassette):
            assert post({}, "http://crm.example.test/contacts").json() == {"ok": True}
    """)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["If crm.example.test should be reached*llm_ignore_hosts."])
    project.ini("llm_ignore_hosts = crm.*")
    project.record().assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)
    assert (len(project.server.seen), project.cassettes()) == (2, {})


def test_a_request_with_no_host_is_not_told_to_ignore_one(tape):
    with pytest.raises(CassetteMiss) as miss, use_cassette(tape.path), httpx.Client() as client:
        client.post("/v1/chat/completions", json={"model": "m", "messages": []})
    assert "llm_ignore_hosts" not in str(miss.value)
