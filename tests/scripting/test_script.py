"""How a script mixes with recordings, modes, checks and reports."""

import json
import os
import subprocess
import sys

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from pytest_cassette_llm import CassetteError, CassetteMiss, use_cassette
from tests.support.platforms import marking_trio
from tests.support.stacks import STACKS, chat, send

TIMEOUTS = (
    *(httpx.ReadTimeout, httpx2.ReadTimeout, aiohttp.SocketTimeoutError),
    *(requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError),
)
DROPS = (httpx.RemoteProtocolError, httpx2.RemoteProtocolError, urllib3.exceptions.ProtocolError)
BEFORE_THE_HEAD = (*DROPS, requests.ConnectionError, aiohttp.ServerDisconnectedError)
IN_THE_BODY = (*DROPS, requests.exceptions.ChunkedEncodingError, aiohttp.ClientPayloadError)


@pytest.mark.parametrize("mode", ["replay", "record", "all", "live"])
def test_a_scripted_call_needs_no_key_and_is_never_sent_or_stored(tape, mode):
    with use_cassette(tape.path, mode) as cassette:
        cassette.reply("Made up")
        key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        assert send(tape.url, headers=key).text == "Made up"
    [call] = cassette.calls
    assert (call.text, call.usage, call.estimate, cassette.usage) == ("Made up", None, None, None)
    assert repr(call).endswith("200, scripted>")
    assert not tape.server.seen
    assert not tape.path.exists()
    assert "OPENAI_API_KEY" not in os.environ


def asks(model):
    return lambda request: request.json["model"] == model


def test_a_call_takes_the_first_step_that_serves_it(tape):
    with tape.record() as cassette:
        cassette.fail(503, when=asks("reviewer"))
        cassette.reply("For the reviewer", when=asks("reviewer"))
        cassette.reply(lambda request: request.json["model"].upper(), when=asks("planner"))
        assert send(tape.url, chat(model="planner")).text == "PLANNER"
        assert send(tape.url).text == "Answer 1 to: Hi"
        assert send(tape.url, chat(model="reviewer")).status == 503
        assert send(tape.url, chat(model="reviewer")).text == "For the reviewer"


def test_a_function_cannot_change_the_call(tape):
    with tape.record() as cassette:
        cassette.reply(lambda request: request.json.pop("model"))
        assert send(tape.url).text == cassette.calls[0].request.json["model"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"text": lambda request: request.json["nothing"]}, r"raised KeyError\('nothing'\)"),
        ({"when": lambda request: 1 / 0}, "raised ZeroDivisionError"),
        ({"text": lambda request: {"a": 1}}, "which is no str"),
    ],
)
def test_a_function_that_goes_wrong_fails_the_test_and_sends_nothing(tape, step, words):
    def app():
        with tape.record() as cassette:
            cassette.reply(**step)
            send(tape.url)

    with pytest.raises(CassetteMiss, match=words):
        app()
    assert not tape.server.seen


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (lambda it: it.reply(usage={"prompt_tokens": 1}), "any of input_tokens, output_tokens"),
        (lambda it: it.reply(usage={"input_tokens": "1"}), "whole numbers"),
        (lambda it: it.reply(usage={"cache_read_tokens": 1}), "includes the cached tokens"),
        (lambda it: it.reply(when="planner"), "can't be when"),
        (lambda it: it.fail(400, code="two\nlines"), "can't be a code"),
        (lambda it: it.fail("timeout", message="Slow"), "has no code and no message"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_given(tape, script, words):
    with tape.record() as cassette, pytest.raises(CassetteError, match=words):
        script(cassette)


def test_scripted_usage_counts_against_no_limit_and_no_gate(project):
    project.tests("""
        @pytest.mark.llm_budget(input_tokens=40)
        def test_it(llm_cassette):
            llm_cassette.reply("Made up", usage={"input_tokens": 120_000, "output_tokens": 5})
            ask("Hi")
            ask("Hi")
            assert llm_cassette.usage.input_tokens == 31
            assert llm_cassette.calls[1].estimate < 100
    """)
    result = project.record("--llm-drift-threshold=900%")
    result.assert_outcomes(passed=1)
    assert "120," not in result.stdout.str()


def test_scripted_and_recorded_calls_mix(tape):
    def app(cassette):
        first = send(tape.url).text
        cassette.fail(429)
        cassette.reply("Made up")
        got = [first, send(tape.url).status, send(tape.url).text, send(tape.url).text]
        return got, [call.estimate for call in cassette.calls], cassette.usage.input_tokens

    with tape.record() as cassette:
        live = app(cassette)
    with tape.replay() as cassette:
        assert app(cassette) == live
    assert live[0] == ["Answer 1 to: Hi", 429, "Made up", "Answer 2 to: Hi"]
    assert live[1][1:] == [None, None, 31]
    assert (live[2], len(tape.calls)) == (62, 2)


def test_a_child_process_meets_the_script(tape):
    code = f"""if True:
        import urllib3
        for _ in range(2):
            answer = urllib3.request("POST", {tape.url!r}, json={chat()!r}, retries=False)
            print(answer.status, b"Made up" in answer.data)
        try:
            urllib3.request("POST", {tape.url!r}, json={chat()!r}, retries=False)
        except urllib3.exceptions.HTTPError as error:
            print(type(error).__name__)
    """
    with tape.replay() as cassette:
        cassette.fail(503)
        cassette.reply("Made up")
        cassette.fail("timeout")
        child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.stdout.splitlines() == ["503 False", "200 True", "ReadTimeoutError"], child.stderr
    assert len(cassette.calls) == 3


def test_only_a_model_call_takes_a_step(tape):
    with tape.record() as cassette:
        cassette.reply("Made up")
        send(f"{tape.server.url}/v1/embeddings", {"model": "m", "input": "Hi"})
        send(f"{tape.server.url}/v1/messages/count_tokens")
        assert send(tape.url).text == "Made up"
    assert len(tape.server.seen) == 2


def test_a_protocol_with_no_writer_is_refused(tape):
    def app():
        with tape.record() as cassette:
            cassette.reply("Made up")
            send(f"{tape.server.url}/api/chat")

    with pytest.raises(CassetteMiss, match=r"test_script.py:\d+: reply.* it speaks ollama"):
        app()
    assert not tape.server.seen


@pytest.mark.parametrize("stack", marking_trio(STACKS))
def test_each_library_raises_its_own_errors(tape, stack):
    def error_of(how, after_frames, kinds, stream=True):
        cassette.fail(how, after_frames=after_frames)
        with pytest.raises(kinds) as raised:
            STACKS[stack](tape.url, chat(stream=stream))
        return raised.value.sending

    with tape.replay() as cassette:
        assert error_of("timeout", None, TIMEOUTS).status is None
        assert error_of("disconnect", None, BEFORE_THE_HEAD).status is None
        assert error_of("disconnect", 3, IN_THE_BODY).content.count(b"data: ") == 3
        assert error_of("timeout", 0, (*TIMEOUTS, requests.ConnectionError)).status == 200
        assert error_of("disconnect", 1, IN_THE_BODY, stream=False).content.startswith(b"{")


def test_a_stream_breaks_in_the_reply_that_follows(tape):
    with tape.replay() as cassette:
        cassette.fail("disconnect", after_frames=3)
        cassette.reply("One two three four")
        with pytest.raises(httpx.RemoteProtocolError):
            send(tape.url, chat(stream=True))
        assert cassette._session.script.describe_unused() is None  # An app need not try again.
        send(tape.url, chat(stream=True))
    assert [call.text for call in cassette.calls] == ["One two", "One two three four"]


def test_a_stream_cannot_break_after_its_end(tape):
    def app():
        with tape.replay() as cassette:
            cassette.fail("disconnect", after_frames=4)
            cassette.reply("One")
            send(tape.url, chat(stream=True))

    with pytest.raises(CassetteMiss, match="whole after 4 frames"):
        app()


def test_a_step_that_is_left_over_fails_the_block(tape):
    with pytest.raises(CassetteError, match=r"unused\n.*:\d+: fail\(500\)"), tape.replay() as c:
        c.fail(500)


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("reply", {"text": {"a": 1}}, "json.dumps"),
        ("reply", {"text": "\ud800"}, "can't be the text"),
        ("reply", {"finish_reason": 3}, "can't be a finish reason"),
        ("reply", {"tool_calls": "search"}, "can't be tool_calls"),
        ("reply", {"tool_calls": ("ab", {})}, "can't be a tool call"),
        ("reply", {"tool_calls": [("a", [1])]}, "can't be the arguments of a"),
        ("reply", {"tool_calls": [("a", {"b": {1}})]}, "are not JSON"),
        ("fail", {"how": 200}, "from 400 to 599"),
        ("fail", {"how": "429"}, "as a number"),
        ("fail", {"how": 500, "after_frames": -1}, "can't be after_frames"),
        ("fail", {"how": 500, "after_frames": True}, "can't be after_frames"),
    ],
)
def test_wrong_arguments(tmp_path, method, arguments, words):
    with use_cassette(tmp_path / "it.llm.json") as cassette:
        start = rf"test_script.py:\d+: {method}\(\): .*"
        with pytest.raises(CassetteError, match=start + words):
            getattr(cassette, method)(**arguments)


def test_in_pytest(project):
    project.tests(
        """
        @pytest.mark.llm_drift("1%")
        @pytest.mark.llm_budget(calls=1, input_tokens=1, usd=0.000001)
        def test_scripted(llm_cassette):
            llm_cassette.reply("Made up")
            assert ask() == "Made up"

        def test_unused(llm_cassette):
            llm_cassette.reply("Never")

        def test_wrong(llm_cassette):
            llm_cassette.fail("boom")
        """
    )
    result = project.run("--llm-report=report.json")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            "1 scripted answer went unused",
            "  test_it.py:11: reply('Never')",
            "test_it.py:14: fail(): 'boom' can't be a way to fail.*",
            "llm-cassette: 1 call scripted",
        ]
    )
    report = json.loads((project.path / "report.json").read_text("utf-8"))
    [call] = report["tests"][0]["calls"]
    assert (call["source"], call["input_tokens"], call["free"]) == ("scripted", None, True)
    assert report["totals"]["calls_without_usage"] == report["totals"]["calls_unchecked"] == 0
