"""The official MCP client, recorded and replayed. The compat run has this file on release 1."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

import mcp
import pytest
import uvicorn
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from sse_starlette.sse import AppStatus

from pytest_cassette_llm import Cassette, CassetteMiss, use_cassette
from pytest_cassette_llm.intercept.adapters import for_mcp
from pytest_cassette_llm.intercept.adapters.for_mcp_transports import _address, _project_of
from tests.support import mcp_server

ERROR = getattr(mcp, "McpError", None) or mcp.MCPError


@contextlib.contextmanager
def serving(kind):
    """Yield a server on loopback. `connect` opens a transport to it, and `ran` lists its work."""
    ran = []
    server = mcp_server.new_server(ran)
    app = server.sse_app() if kind == "sse" else server.streamable_http_app()
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1, ws="none")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if kind == 'sse' else 'mcp'}"
        connect = sse_client if kind == "sse" else streamable_http_client
        http = uvicorn.Server(config)
        thread = threading.Thread(target=http.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield SimpleNamespace(
                ran=ran, port=listener.getsockname()[1], connect=lambda: connect(url)
            )
        finally:
            http.should_exit = True
            thread.join(10)
            AppStatus.should_exit = False  # Or the SSE library would end every later stream.


@pytest.fixture(scope="module")
def desk():
    with serving("http") as desk:
        yield desk


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it.llm.json"


def run(connect, work):
    async def main():
        async with connect() as streams, mcp.ClientSession(*streams[:2]) as session:
            await session.initialize()
            return await work(session)

    return asyncio.run(main())


async def look_up(session, order="A1"):
    return (await session.call_tool("look_up", {"order": order})).content[0].text


async def everything(session):
    with pytest.raises(ERROR) as raised:
        await session.read_resource("desk://nothing")
    results = [
        await session.list_tools(),
        await session.call_tool("look_up", {"order": "A1"}),
        await session.call_tool("look_up", {"order": "A1"}),
        await session.call_tool("look_up", {"order": "lost"}),
        await session.read_resource("desk://hours"),
        await session.get_prompt("greet", {"who": "Ana"}),
    ]
    return [*results, type(raised.value), raised.value.error, str(raised.value)]


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_over_http(path, kind):
    # With its host listed, the transport's own traffic would be recorded if it were not kept out.
    with serving(kind) as desk, use_cassette(path, "record", mcp=True) as cassette:
        cassette._session.router._recorded_hosts = ("127.0.0.1",)
        live = run(desk.connect, everything)
    with use_cassette(path, mcp=True) as cassette:
        assert run(desk.connect, everything) == live
    assert desk.ran == ["A1", "A1", "lost"]
    assert live[1] != live[2]
    assert cassette.usage is None
    requests = [call.request for call in Cassette.load(path).calls]
    assert {request.method for request in requests} == {"MCP"}
    assert requests[3].url == "mcp://order-desk/tools/call"
    assert requests[3].json == {"name": "look_up", "arguments": {"order": "A1"}}


def test_over_stdio_a_replay_does_not_start_the_server(path):
    def stdio(command):
        server = mcp.StdioServerParameters(command=command, args=[mcp_server.__file__])
        return lambda: mcp.stdio_client(server, errlog=sys.__stderr__)

    with use_cassette(path, "record", mcp=True):
        live = run(stdio(sys.executable), everything)
    with use_cassette(path, mcp=True):
        assert run(stdio("/no/such/folder/python3"), everything) == live


def test_a_changed_argument_misses_and_is_then_recorded(path, desk):
    async def both(session):
        return await look_up(session, "B1"), await look_up(session, "B2")

    def replay():
        with use_cassette(path, mcp=True):
            return run(desk.connect, both)

    with use_cassette(path, "record", mcp=True):
        first = run(desk.connect, lambda session: look_up(session, "B1"))
    with pytest.raises((CassetteMiss, BaseExceptionGroup)) as raised:
        replay()
    miss = raised.value
    while isinstance(miss, BaseExceptionGroup):
        miss = miss.exceptions[0]
    assert "the request changed at arguments.order" in str(miss)
    assert "B2" not in desk.ran
    # The handshake is replayed, so the real server must be given it before the new call.
    with use_cassette(path, "record", mcp=True):
        live = run(desk.connect, both)
    assert live[0] == first
    assert replay() == live
    assert (desk.ran.count("B1"), desk.ran.count("B2")) == (1, 1)


def test_a_client_in_a_child_process(path, desk):
    code = f"""if True:
        import asyncio, mcp
        from mcp.client.streamable_http import streamable_http_client

        async def main():
            async with streamable_http_client("http://127.0.0.1:{desk.port}/mcp") as streams:
                async with mcp.ClientSession(*streams[:2]) as session:
                    await session.initialize()
                    print((await session.call_tool("look_up", dict(order="E1"))).content[0].text)

        asyncio.run(main())
    """
    with use_cassette(path, "record", mcp=True):
        live = run(desk.connect, lambda session: look_up(session, "E1"))
    with use_cassette(path, mcp=True):
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == live
    assert desk.ran.count("E1") == 1


def test_it_is_off_by_default(path, desk):
    with use_cassette(path, mcp=True), use_cassette(path) as inner:
        assert "C1" in run(desk.connect, lambda session: look_up(session, "C1"))
    assert "C1" in desk.ran
    assert not inner.calls


@pytest.mark.skipif(not hasattr(mcp, "Client"), reason="release 1 has no such class")
def test_two_servers_in_this_process(path):
    ran = []

    async def ask(name):
        async with mcp.Client(mcp_server.new_server(ran, name)) as client:
            return await look_up(client)

    async def main():
        return await asyncio.gather(ask("North"), ask("South"))

    with use_cassette(path, "record", mcp=True):
        live = asyncio.run(main())
    with use_cassette(path, mcp=True) as cassette:
        assert asyncio.run(main()) == live
    assert len(ran) == 2
    assert "mcp://south/tools/call" in [call.request.url for call in cassette.calls]


@pytest.mark.skipif(not hasattr(mcp, "Client"), reason="release 1 has no such class")
def test_servers_in_this_process_may_connect_in_another_order(path):
    async def ask(*names):
        answers = {}
        for name in names:
            async with mcp.Client(mcp_server.new_server([], name)) as client:
                answers[name] = await look_up(client)
        return answers

    with use_cassette(path, "record", mcp=True):
        live = asyncio.run(ask("North", "South"))
    with use_cassette(path, mcp=True):
        assert asyncio.run(ask("South", "North")) == live


@pytest.mark.parametrize("match", ["exact", "sequence"])
def test_servers_of_one_name_are_known_by_how_they_are_reached(path, desk, match):
    async def ask(*tenants):
        url = f"http://127.0.0.1:{desk.port}/mcp?tenant="
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            transports = {name: await enter(streamable_http_client(url + name)) for name in tenants}
            answers = {}
            for name, streams in transports.items():
                session = await enter(mcp.ClientSession(*streams[:2]))
                await session.initialize()
                answers[name] = await look_up(session)
            return answers

    with use_cassette(path, "record", mcp=True):
        live = asyncio.run(ask("staging", "production"))
    assert live["staging"] != live["production"]
    with use_cassette(path, mcp=True, match=match):
        assert asyncio.run(ask("production", "staging")) == live
    missing = pytest.raises(CassetteMiss, match=r"headers\.mcp-server")
    with (
        missing,
        use_cassette(path, mcp=True, match=match),
        contextlib.suppress(BaseExceptionGroup),
    ):
        asyncio.run(ask("other"))


@pytest.mark.filterwarnings("ignore:.*secret")
def test_a_credential_that_a_transport_was_given_is_not_stored(path, desk):
    token = "Zq8" + "x7Lm2Pv9Rt4Wk6Yb"

    @contextlib.asynccontextmanager
    async def connect():
        url = f"http://127.0.0.1:{desk.port}/mcp"
        async with (
            create_mcp_http_client(headers={"authorization": f"Bearer {token}"}) as client,
            streamable_http_client(url, http_client=client) as streams,
        ):
            yield streams

    with use_cassette(path, "record", mcp=True):
        assert token in run(connect, lambda session: look_up(session, token))
    assert token not in path.read_text("utf-8")


def test_a_call_that_was_stored_without_an_address_still_replays(path, desk, monkeypatch):
    with monkeypatch.context() as patch, use_cassette(path, "record", mcp=True):
        patch.setattr(for_mcp, "addresses", {})
        live = run(desk.connect, look_up)
    assert "mcp-server" not in path.read_text("utf-8")
    with use_cassette(path, mcp=True):
        assert run(desk.connect, look_up) == live


def test_an_address_is_the_same_on_every_machine_and_holds_no_credential(tmp_path, monkeypatch):
    def command(*words, cwd=None):
        server = mcp.StdioServerParameters(command=words[0], args=list(words[1:]), cwd=cwd)
        with use_cassette(root / "tests" / "it.llm.json") as cassette:
            return _address({"server": server}, _project_of(cassette._session))

    root = tmp_path / "project"
    (root / "tests").mkdir(parents=True)
    (root / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)  # pytest may be started outside the project.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script, data = root / "servers" / "a" / "main.py", tmp_path / "tmpx8f2" / "notes"
    assert (
        command(sys.executable, str(script), f"--in={data}")
        == "python servers/a/main.py --in=<tmp>/notes"
    )
    assert (
        command("NPX.cmd", "desk", "--api-key", "test", cwd=script.parent)
        == "npx desk --api-key * (in servers/a)"
    )
    assert command("db", "postgres://ana:pass@db/shop") == "db postgres://*@db/shop"
    for url, address in {
        "http://localhost:8001/mcp": "http://localhost:8001/mcp",
        "http://localhost:54321/mcp": "http://localhost/mcp",
        f"https://desk.test/s/{'a1B' * 8}/mcp?token=x&team=7": "https://desk.test/s/*/mcp?token=*&team=7",
    }.items():
        assert _address({"url": url}, root) == address


def test_in_pytest_it_is_shown_and_is_no_model_call(project, desk):
    project.ini("llm_record_mcp = true", "addopts = -p no:cassetter")
    project.tests(
        f"""
        import asyncio, mcp
        from mcp.client.streamable_http import streamable_http_client

        async def look_up():
            async with streamable_http_client("http://127.0.0.1:{desk.port}/mcp") as streams:
                async with mcp.ClientSession(*streams[:2]) as session:
                    await session.initialize()
                    return (await session.call_tool("look_up", dict(order="D1"))).content[0].text

        @pytest.mark.llm_budget(calls=1, input_tokens=31)
        def test_it(llm_cassette):
            ask(asyncio.run(look_up()))
        """
    )
    project.record("--llm-max-calls=1").assert_outcomes(passed=1)
    result = project.run("--llm-report=report.json", "--llm-report=report.html")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["llm-cassette: 1 call replayed; 3 MCP calls; 31 tokens in*"])
    assert "unchecked" not in result.stdout.str()
    report = json.loads((project.path / "report.json").read_text("utf-8"))
    assert (report["totals"]["calls"], len(report["models"])) == (1, 1)
    assert "MCP mcp://order-desk/tools/call" in (project.path / "report.html").read_text("utf-8")
    assert desk.ran.count("D1") == 1
