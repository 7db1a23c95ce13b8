"""What holds for every way in: each HTTP library, a child, the server, a WebSocket and MCP.

A way is a function from a prompt to its answer, "Answer N to: <prompt>". `asked` lists the prompts
that reached the real provider.
"""

import asyncio
import contextlib
import http.client
import json
import multiprocessing
import sys
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import mcp
import pytest
from mcp.server.mcpserver import MCPServer
from websockets.sync import client as sockets
from websockets.sync.server import serve

from pytest_cassette_llm import CassetteMiss, use_cassette
from pytest_cassette_llm.intercept.remote.server import serving
from pytest_cassette_llm.recorder.sources import NetworkSource
from tests.support.platforms import marking_trio
from tests.support.server import last_text
from tests.support.stacks import STACKS, chat

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
OVER_HTTP = [*marking_trio(STACKS), "child", "server"]


def post(stack, url, prompt):
    return STACKS[stack](url, chat(prompt)).text


@contextlib.contextmanager
def in_a_child(url):
    start = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(1, start) as pool:
        yield lambda prompt: pool.submit(post, "requests", url, prompt).result(60)


@contextlib.contextmanager
def through_the_server(url):
    def ask(prompt):
        with contextlib.closing(http.client.HTTPConnection(served.netloc, timeout=20)) as client:
            client.request("POST", served.path, json.dumps(chat(prompt)))
            return json.load(client.getresponse())["choices"][0]["message"]["content"]

    with serving(hide_keys=False) as server:
        served = urlsplit(server.url(url))
        yield ask


@contextlib.contextmanager
def over_a_websocket(answer):
    def handle(connection):
        for message in connection:
            connection.send(json.dumps({"text": answer(json.loads(message)["text"])}))

    def ask(prompt):
        with sockets.connect(
            f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1/realtime"
        ) as connection:
            connection.send(json.dumps({"text": prompt}))
            return json.loads(connection.recv(20))["text"]

    with serve(handle, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield ask


@contextlib.contextmanager
def over_mcp(answer):
    server = MCPServer("oracle", log_level="CRITICAL")
    server.add_tool(answer)

    async def ask(prompt):
        async with mcp.Client(server) as client:
            return (await client.call_tool("answer", {"prompt": prompt})).content[0].text

    yield lambda prompt: asyncio.run(ask(prompt))


@pytest.fixture(params=[*OVER_HTTP, "websocket", "mcp"])
def way(request, tape):
    asked = []

    def answer(prompt: str) -> str:
        asked.append(prompt)
        return f"Answer {len(asked)} to: {prompt}"

    tape.server.will(*[lambda seen: tape.server.usual(seen, answer(last_text(seen.json)))] * 3)
    ways = {
        "child": lambda: in_a_child(tape.url),
        "server": lambda: through_the_server(tape.url),
        "websocket": lambda: over_a_websocket(answer),
        "mcp": lambda: over_mcp(answer),
    }

    def directly():
        return contextlib.nullcontext(lambda prompt: post(request.param, tape.url, prompt))

    def cassette(mode="replay", **options):
        return use_cassette(tape.path, mode, mcp=request.param == "mcp", **options)

    with ways.get(request.param, directly)() as ask:
        yield SimpleNamespace(ask=ask, asked=asked, cassette=cassette)


def swallowing(ask, *prompts):
    """Ask as an app that catches everything does. The block must fail all the same."""
    for prompt in prompts:
        with contextlib.suppress(CassetteMiss, Exception, BaseExceptionGroup):
            ask(prompt)


def test_a_hit_and_a_miss(way):
    for mode in "record", "replay":
        with way.cassette(mode):
            assert way.ask("Tea?") == "Answer 1 to: Tea?"
    with pytest.raises(CassetteMiss, match=r"(?s)changed at .*Coffee"), way.cassette():
        swallowing(way.ask, "Coffee?")
    assert way.asked == ["Tea?"]


def test_equal_requests_get_their_answers_in_order_and_once(way):
    for mode in "record", "replay":
        with way.cassette(mode):
            assert [way.ask("Tea?"), way.ask("Tea?")] == ["Answer 1 to: Tea?", "Answer 2 to: Tea?"]
    with pytest.raises(CassetteMiss, match="used up"), way.cassette():
        swallowing(way.ask, "Tea?", "Tea?", "Tea?")
    assert len(way.asked) == 2


def test_a_variable_gets_each_runs_value(way, tape):
    for mode in "record", "replay":
        order = str(uuid.uuid4())
        with way.cassette(mode, variables=["uuid"]):
            assert way.ask(f"Order {order}") == f"Answer 1 to: Order {order}"
        assert order not in tape.text
    assert len(way.asked) == 1


@pytest.mark.filterwarnings("ignore:.*secret")
def test_a_secret_is_sent_and_not_stored(way, tape, monkeypatch):
    secrets = {"record": "made-up-Token-0123456789", "replay": "another-Token-9876543210"}
    for mode, secret in secrets.items():
        monkeypatch.setenv("DESK_TOKEN", secret)
        with way.cassette(mode, secrets=["DESK_TOKEN"]):
            assert way.ask(f"Use {secret}").startswith("Answer 1 to: Use ")
        assert secret not in tape.text
    assert way.asked == [f"Use {secrets['record']}"]


@pytest.mark.parametrize("way", OVER_HTTP, indirect=True)
def test_a_source_may_send_another_body(way, tape, monkeypatch):
    send = NetworkSource.answer

    def send_less(source, pending):
        less = json.dumps(chat("Less")).encode()
        return send(source, pending.with_body(less, source._context.matcher))

    monkeypatch.setattr(NetworkSource, "answer", send_less)
    with way.cassette("record") as cassette:
        assert way.ask("A much longer prompt") == "Answer 1 to: Less"
    assert cassette.calls[0].request.json == tape.server.seen[0].json == chat("Less")
