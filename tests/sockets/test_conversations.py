"""What a conversation keeps on replay: its order, its ending, and none of its secrets."""

import asyncio
import base64
import json
import socket
import subprocess
import sys
import threading
import uuid

import pytest
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync import client as sync_client
from websockets.sync.client import ClientConnection

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.matching.rules import PRESETS, parse_variable_lines
from pytest_cassette_llm.intercept.activation import as_the_fallback, switched_on
from pytest_cassette_llm.recorder import websocket as socket_playback
from pytest_cassette_llm.recorder.barrier import Barrier, refusals
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings
from tests.support import socket_apps as apps

CREATE = json.dumps({"type": "response.create"})


@pytest.fixture
def url(provider):
    return f"ws://{provider.address}/v1/realtime?model=gpt-realtime"


@pytest.fixture
def round_trip(path, provider):
    """This records an app, checks that a replay gives the same with no hit, and returns that."""

    def run(app):
        with use_cassette(path, "record"):
            live = app()
        hits = provider.hits
        with use_cassette(path):
            assert app() == live
        assert provider.hits == hits
        return live

    return run


def connect(url, **options):
    """Before websockets 17.1, a `connect` that was imported by name is not the patched one."""
    return sync_client.connect(url, **options)


def append(audio):
    audio = base64.b64encode(audio).decode()
    return json.dumps({"type": "input_audio_buffer.append", "audio": audio})


def echo(connection):
    for message in connection:
        connection.send(message)


def test_audio_streams_in_while_events_come_back(round_trip, url, path):
    async def talk(sound=b"sound"):
        log = []

        async def speak():
            # It stops on what the listener has heard, so that a replay must keep the two in step.
            while log.count("input_audio_buffer.speech_started") < 5:
                await connection.send(append(sound * 20))
                log.append("sent")
                await asyncio.sleep(pause)
            await connection.send(CREATE)

        async with connect_async(url) as connection:
            speaker = asyncio.create_task(speak())
            try:
                while "response.done" not in log:
                    log.append(json.loads(await connection.recv())["type"])
            finally:
                await asyncio.gather(speaker, return_exceptions=True)
        return log

    pause = 0.002
    with use_cassette(path, "record"):
        live = asyncio.run(talk())
    pause = 0
    with use_cassette(path) as cassette:
        assert asyncio.run(talk()) == live
    assert len(cassette.calls) == 1
    assert base64.b64encode(b"sound" * 6) not in path.read_bytes()
    assert b"<media audio 100 bytes sha256:" in path.read_bytes()
    with pytest.raises(CassetteMiss, match="changed at audio"), use_cassette(path):
        asyncio.run(talk(b"noise"))


def test_a_listening_thread_gets_nothing_before_its_cause(round_trip, provider, url):
    provider.script = echo

    def app():
        sent, heard = [], []
        all_heard = threading.Event()

        def listen():
            for message in connection:
                heard.append((message, message in sent))
                if len(heard) == 3:
                    all_heard.set()

        with connect(url) as connection:
            listener = threading.Thread(target=listen)
            listener.start()
            for message in "one", b"\xff two", "three\r\n":
                sent.append(message)
                connection.send(message)
            assert all_heard.wait(10)
        listener.join()
        return heard

    assert round_trip(app) == [("one", True), (b"\xff two", True), ("three\r\n", True)]


def test_two_senders_may_interleave_anew_but_one_may_not_reorder(provider, url, path):
    provider.script = echo

    async def talk(first, second, lead):
        async def send(messages, turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            for message in messages:
                await connection.send(message)

        async with connect_async(url) as connection:
            await asyncio.gather(send(first, -lead), send(second, lead))
            return [await connection.recv() for _ in range(4)]

    with use_cassette(path, "record"):
        live = asyncio.run(talk("ab", "xy", 9))
    with use_cassette(path):
        assert asyncio.run(talk("ab", "xy", -9)) == live
    with pytest.raises(CassetteMiss, match="message 1"), use_cassette(path):
        asyncio.run(talk("ba", "xy", 9))


def test_two_connections_do_not_mix(provider, path):
    async def talk(prompt, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return await apps.talk_in_realtime(provider.address, [prompt])

    async def both(lead):
        return await asyncio.gather(talk("left", -lead), talk("right", lead))

    with use_cassette(path, "record"):
        live = asyncio.run(both(3))
    with use_cassette(path):
        assert asyncio.run(both(-3)) == live
    assert provider.hits == 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (1000, ("ConnectionClosedOK", 1000, "why")),
        (1008, ("ConnectionClosedError", 1008, "why")),
        (None, ("ConnectionClosedError", 1006, "")),
    ],
)
def test_a_servers_close_replays(round_trip, provider, url, code, expected):
    def script(connection):
        connection.send(connection.recv())
        if code:
            connection.close(code, "why")
        else:
            connection.socket.shutdown(socket.SHUT_RDWR)

    provider.script = script

    async def talk():
        async with connect_async(url) as connection:
            await connection.send("hi")
            assert await connection.recv() == "hi"
            with pytest.raises(ConnectionClosed) as closed:
                await connection.recv()
            with pytest.raises(ConnectionClosed):
                await connection.send("too late")
        ending = closed.typename, connection.protocol.close_code, connection.protocol.close_reason
        return ending, str(closed.value)

    assert round_trip(lambda: asyncio.run(talk()))[0] == expected


def test_a_send_that_finds_the_connection_closed_fails_again(round_trip, provider, url):
    provider.script = lambda connection: connection.close(1011, "broken")

    def app():
        with connect(url) as connection, pytest.raises(ConnectionClosed) as closed:  # noqa: PT012
            while True:
                connection.send("anyone?")
        return closed.value.rcvd.code

    assert round_trip(app) == 1011


def test_a_refused_handshake_replays(round_trip, provider, url, path):
    provider.refusal = 401, "no such key"

    def app():
        with pytest.raises(InvalidStatus) as refused, connect(url):
            pass
        return refused.value.response.status_code, bytes(refused.value.response.body)

    assert round_trip(app) == (401, b"no such key")
    assert [call.response.status for call in Cassette.load(path).calls] == [401]


def test_a_failed_connection_replays(round_trip):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))

        def app():
            url = f"ws://127.0.0.1:{unheard.getsockname()[1]}/v1/realtime"
            with pytest.raises(ConnectionRefusedError) as refused, connect(url):
                pass
            return str(refused.value)

        round_trip(app)


def test_no_key_is_stored_wherever_it_shows(provider, url, path):
    def app(key, other_key):
        headers = {"Authorization": f"Bearer {key}"}
        with connect(f"{url}&key={other_key}", additional_headers=headers) as connection:
            item = apps.item(f"{key} and {other_key} and some more to split")
            connection.send(json.dumps({"type": "conversation.item.create", "item": item}))
            connection.send(CREATE)
            while "response.done" not in connection.recv():
                pass

    with use_cassette(path, "record"):
        app("first-Key-0123456789", "second-Key-0123456789")
    assert "Key-0" not in path.read_text("utf-8") + Cassette.load(path).calls[0].text
    with use_cassette(path):
        app("third-Key-0123456789", "fourth-Key-0123456789")


def test_variables_are_filled_in_from_each_run(provider, path):
    variables = parse_variable_lines(["uuid"], PRESETS)
    for mode in "record", "replay":
        ids = [str(uuid.uuid4()), str(uuid.uuid4())]
        session = Session.open(path, Settings(Mode(mode), variables=variables))
        with switched_on(session):
            events = apps.realtime(provider.address, ids)
        session.finish(passed=True)
        said = "".join(event.get("delta", "") for event in events)
        assert said == f"You said: {ids[0]}You said: {ids[1]}"
        assert ids[0][:18] not in path.read_text("utf-8")


def test_an_app_that_stops_sending_or_goes_on_is_a_miss(provider, url, path, monkeypatch):
    provider.script = echo
    monkeypatch.setattr(socket_playback, "_GRACE", 0)
    with use_cassette(path, "record"), connect(url) as connection:
        connection.send(CREATE)
        connection.recv()

    def miss(*steps):
        with pytest.raises(CassetteMiss) as raised, use_cassette(path), connect(url) as connection:  # noqa: PT012
            for step in steps:
                connection.send(CREATE) if step == "send" else connection.recv()
        return str(raised.value)

    assert "has not sent message 1 (response.create)" in miss("receive")
    assert "waits for more" in miss("send", "receive", "receive")
    assert "comes after the last one" in miss("send", "send")
    with pytest.raises(CassetteMiss), use_cassette(path), connect(url) as connection:  # noqa: PT012
        while True:
            with pytest.raises(TimeoutError):
                connection.recv(timeout=0.001)
    path.write_text(path.read_text("utf-8").replace('"sent:main",', ""))
    assert "damaged: it lists 1 sent message(s), but its frames mark 0" in miss()


def test_a_new_connection_is_added_and_a_failed_run_keeps_none(provider, path):
    with use_cassette(path, "record"):
        first = apps.realtime(provider.address, ["one"])
    before = path.read_bytes()

    def both():
        return apps.realtime(provider.address, ["one"]), apps.realtime(provider.address, ["two"])

    with pytest.raises(ZeroDivisionError), use_cassette(path, "record"):
        _ = both(), 1 / 0
    assert path.read_bytes() == before
    with use_cassette(path, "record"):
        live = both()
    with use_cassette(path):
        assert both() == live
    assert (live[0], provider.hits) == (first, 3)


def test_the_users_own_server_and_an_ignored_host_pass_through(provider, url, path):
    provider.script = echo
    for address, ignored in (f"ws://{provider.address}/chat", ()), (url, ("127.0.0.1",)):
        session = Session.open(path, Settings(ignore_hosts=ignored))
        with switched_on(session), connect(address) as connection:
            connection.send("hi")
            assert connection.recv() == "hi"
        assert not session.calls()
    assert provider.hits == 2


def test_an_unrecorded_connection_is_a_miss(provider, url, path):
    with pytest.raises(CassetteMiss, match="no cassette yet"), use_cassette(path):
        connect(url)
    with use_cassette(path, "record"), connect(url):
        pass
    with (
        pytest.raises(CassetteMiss, match="recorded once, used up"),
        use_cassette(path),
        connect(url),
    ):
        connect(url)
    assert provider.hits == 1


@pytest.mark.parametrize("model_calls_only", [False, True])
def test_a_connection_that_comes_too_late_is_refused(model_calls_only, provider, url):
    late = as_the_fallback(
        Barrier(Settings(Mode.ALL), "it is too late", model_calls_only=model_calls_only)
    )
    with late, pytest.raises(CassetteMiss, match="was not sent: it is too late"):
        connect(url)
    refusals.clear()
    assert provider.hits == 0


def test_a_childs_connection_is_refused_in_a_replay(provider, url, path):
    code = f"from websockets.sync.client import connect\nwith connect({url!r}): pass"
    with pytest.raises(CassetteMiss, match="in a child process"), use_cassette(path):
        subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert provider.hits == 0


def test_a_handshake_must_repeat_a_variable_as_it_did(provider, url, path):
    def app(first, second):
        for order in first, second:
            with connect(f"{url}&order={order}"):
                pass

    with use_cassette(path, "record", variables=["uuid"]):
        app(*[uuid.uuid4()] * 2)
    with use_cassette(path, variables=["uuid"]):
        app(*[uuid.uuid4()] * 2)
    with pytest.raises(CassetteMiss), use_cassette(path, variables=["uuid"]):
        app(uuid.uuid4(), uuid.uuid4())


@pytest.mark.skipif(not hasattr(ClientConnection, "wait_closed"), reason="an older websockets")
def test_the_sync_client_waits_for_the_close(provider, url, path):
    def app():
        with connect(url) as connection:
            still_open = not connection.wait_closed(0.01)
            connection.close()
            return still_open, connection.wait_closed(5), connection.close_code

    for mode in "record", "replay":
        with use_cassette(path, mode):
            assert app() == (True, True, 1000)
