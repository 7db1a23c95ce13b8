"""The real SDKs are recorded and replayed over WebSockets, and a changed prompt is a miss."""

import functools
from pathlib import Path

import pytest

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from pytest_cassette_llm.cli import main
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.runner.live_limits import LiveLimits
from pytest_cassette_llm.settings import Mode, Settings
from tests.support import socket_apps as apps
from tests.support.socket_server import SocketServer

MANUAL = Path(__file__).parents[2] / "docs" / "other-traffic.md"
REALTIME = "openai-realtime", "gpt-realtime", "message 3 (conversation.item.create) changed at item"
RESPONSES = "openai-responses", "gpt-4o-mini", "message 2 (response.create) changed at input"
GEMINI = "gemini-live", "gemini-live-2.5-flash", "message 3 (client_content) changed at client_"


@pytest.mark.parametrize(
    ("app", "expected"),
    [
        (apps.realtime, REALTIME),
        (apps.realtime_async, REALTIME),
        (apps.responses, RESPONSES),
        (apps.responses_async, RESPONSES),
        (apps.gemini_live, GEMINI),
    ],
)
def test_record_replay_and_miss(app, expected, path, tmp_path, request, capsys):
    protocol, model, reason = expected
    authority_file = None
    if app is apps.gemini_live:  # Its SDK insists on TLS.
        authority_file = tmp_path / "authority.pem"
        app = functools.partial(app, authority_file=authority_file)
    provider = SocketServer(authority_file)
    request.addfinalizer(provider.stop)

    with use_cassette(path, "record") as recording:
        live = app(provider.address, ["hello", "weather"])
    assert provider.hits == 1
    stored = path.read_bytes()
    assert apps.KEY.encode() not in stored

    with use_cassette(path) as replay:
        assert app(provider.address, ["hello", "weather"]) == live
    for cassette in recording, replay, Cassette.load(path):
        first, second = cassette.calls
        assert (first.protocol, first.model, first.text) == (protocol, model, "You said: hello")
        [tool_call] = second.tool_calls
        assert (tool_call.name, tool_call.arguments) == ("forecast", {"city": "Oslo"})
        assert "weather" in str(second.request.json["sent"])
        assert (cassette.usage.input_tokens, cassette.usage.output_tokens) == (260, 120)

    for mode in "replay", "record":
        with pytest.raises(CassetteMiss) as miss, use_cassette(path, mode):
            app(provider.address, ["hello", "tides"])
        assert reason in str(miss.value)
        assert '+ sent      "tides"' in str(miss.value)
        assert 'mode="all"' in str(miss.value)
    assert provider.hits == 1
    assert path.read_bytes() == stored

    assert main(["verify", str(path)]) == 0
    assert main(["show", str(path)]) == 0
    assert "You said: hello" in capsys.readouterr().out


def test_the_manuals_example_under_xdist(project, provider, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{provider.address}/v1")
    plugins = "-p", "xdist.plugin", "-p", "llm_cassette"
    example = MANUAL.read_text("utf-8").split("```python websocket\n")[1].split("```")[0]
    project.file("test_it.py", example)
    project.record(*plugins).assert_outcomes(passed=1)

    changed = example.replace("test_greeting", "test_changed").replace("Say hello", "Say goodbye")
    [cassette] = project.path.rglob("*.llm.json")
    cassette.with_name("test_changed.llm.json").write_bytes(cassette.read_bytes())
    project.file("test_it.py", example + changed)
    result = project.run(*plugins, "-n", "1")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*message 1 *changed at item.content*", "*--llm-record=all*"])
    assert provider.hits == 1


@pytest.mark.parametrize(("calls", "cost"), [(2, None), (None, 0.0003)])
def test_a_runs_limits_stop_an_open_conversation(provider, path, calls, cost):
    limits = LiveLimits(
        Settings(max_calls=calls, max_cost=cost, price_lines=("gpt-realtime: 1, 1",)), {}
    )
    session = Session.open(path, Settings(Mode.LIVE, may_send=limits.may_send))
    with switched_on(session), pytest.raises(CassetteMiss, match="is reached"):
        apps.realtime(provider.address, "abc")
    assert len(session.measured()) == 2


def test_a_budget_counts_its_own_responses_on_a_fixtures_connection(project, provider):
    project.tests(f"""
        import websockets.sync.client

        def respond(connection):
            connection.send('{{"type": "response.create"}}')
            while "response.done" not in connection.recv(): pass

        @pytest.fixture(scope="module")
        def connection():
            url = "ws://{provider.address}/v1/realtime?model=gpt-realtime"
            with websockets.sync.client.connect(url) as opened:
                respond(opened)
                yield opened
                respond(opened)

        @pytest.mark.parametrize("responses", [1, 2, 1], ids=["first", "over", "last"])
        @pytest.mark.llm_budget(calls=1)
        def test_it(connection, responses):
            for _ in range(responses): respond(connection)
    """)
    for result in project.record(), project.run():
        result.assert_outcomes(passed=2, failed=1)
        result.stdout.fnmatch_lines(["LLM budget exceeded: 2 calls, over calls=1"])
