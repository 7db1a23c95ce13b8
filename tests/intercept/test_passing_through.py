"""What is none of the cassette's is left as it is, and what it can't hold never goes out."""

import asyncio
import gc
import io
import json
import os
import socket
import threading
import weakref

import aiohttp
import httpx
import pytest
import requests
import respx

from pytest_cassette_llm import CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.model import Exchange, Request, Response
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.routing import Kind, Router
from tests.support.stacks import NO_CERTIFICATES, chat

HERE, THERE = "http://127.0.0.1:8000", "https://tool.example.test"
JSON = {"content-type": "application/json"}
STREAM = object()


def kind_of(method, url, body=b"", headers=(), router=None):
    async def read():
        assert body is not STREAM, "a stream was read"
        return body if isinstance(body, bytes) else json.dumps(body).encode()

    head = RequestHead(method, url, list(dict(headers).items()))
    request = Outgoing(head, read, ConnectionError, sync=True, in_memory=body is not STREAM)
    return run_sync((router or Router(())).classify(request)).kind


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "is_a_model_call"),
    [
        ("GET", "/v1/files", b"", {}, False),
        ("GET", "/v1/messages", b"", {"authorization": "Bearer the-apps-own"}, False),
        ("DELETE", "/v1/images/3", b"", {}, False),
        ("POST", "/v1/messages", {"to": "Ana", "text": "Hi"}, {}, False),
        ("POST", "/v1/uploads", STREAM, {}, False),
        ("POST", "/rows", STREAM, JSON, False),
        ("GET", "/v1/files", b"", {"user-agent": "OpenAI/Python 2"}, True),
        ("GET", "/v1/models", b"", {"authorization": "Bearer a-providers-key"}, True),
        ("POST", "/v1/chat/completions", {"messages": []}, {}, True),
        ("POST", "/v1/chat/completions", STREAM, {}, True),
        ("POST", "/v1/messages", b'{"messages": [', {}, True),
        ("POST", "/v1/audio/transcriptions", STREAM, {}, True),
        ("POST", "/v1beta/models/gemini:generateContent", {"cachedContent": "c"}, {}, True),
    ],
)
def test_on_this_machine(method, path, body, headers, is_a_model_call, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-providers-key")
    expected = Kind.MODEL_CALL if is_a_model_call else Kind.NOT_OURS
    assert kind_of(method, HERE + path, body, headers) is expected


def test_a_server_that_had_a_model_call_has_the_rest_of_its_api_recorded():
    router = Router(())
    kind_of("POST", f"{HERE}/v1/responses", chat(), router=router)
    urls = f"{HERE}/v1/responses/1", f"{HERE}/health", "http://127.0.0.1:8001/v1/files"
    kinds = [kind_of("GET", url, router=router) for url in urls]
    assert kinds == [Kind.OTHER_CALL, Kind.NOT_OURS, Kind.NOT_OURS]


def test_a_websocket_is_a_models_only_at_a_models_path():
    assert kind_of("GET", "ws://localhost/v1/realtime") is Kind.MODEL_CALL
    assert kind_of("GET", "ws://localhost/v1/messages") is Kind.NOT_OURS


def test_a_recorded_or_linked_path_counts_only_on_its_own_host():
    urls = f"{THERE}/status", "http://127.0.0.1/moved"
    router = Router((), [Exchange(Request("GET", url), Response(200)) for url in urls])
    router.follow(f"{THERE}/a", [("Location", "/health")])
    kinds = [
        kind_of("GET", HERE + path, router=router) for path in ("/status", "/health", "/moved")
    ]
    assert kinds == [Kind.NOT_OURS, Kind.NOT_OURS, Kind.OTHER_CALL]


@pytest.mark.parametrize(
    ("path", "body", "headers", "is_side_traffic"),
    [
        ("/api/v1/logs", {"query": "error"}, JSON, False),
        ("/v1/traces/ingest", {"data": []}, JSON, False),
        ("/api/public/ingestion", {"batch": []}, JSON, False),
        ("/oauth/token", {"name": "for the build"}, JSON, False),
        ("/", b"grant_type=research", {}, False),
        ("/iam", b"Action=AssumeRole", {}, False),
        ("/federation/credentials", b"", {}, False),
        ("/cars:generateAccessToken", b"", {}, False),
        ("/v1/logs", {"resourceLogs": []}, JSON, True),
        ("/otlp/v1/traces", STREAM, {"content-type": "application/x-protobuf"}, True),
        ("/v1/traces/ingest", {"data": []}, {"OpenAI-Beta": "traces=v1"}, True),
        ("/api/public/ingestion", {"batch": []}, {"x-langfuse-sdk-name": "python"}, True),
        ("/api/public/ingestion", {"batch": []}, {"x_langfuse_sdk_name": "python"}, True),
        ("/oauth2/token", b"resource=vault", {"Metadata": "true"}, True),
        ("/api/1/envelope/", b"", {"X-Sentry-Auth": "Sentry sentry_version=7"}, True),
        ("/connect/token", b"scope=a&grant_type=client_credentials", {}, True),
        ("/", b"Action=AssumeRole&Version=2011-06-15", {}, True),
    ],
)
def test_side_traffic_bears_the_marks_of_its_protocol(path, body, headers, is_side_traffic):
    expected = Kind.SIDE_TRAFFIC if is_side_traffic else Kind.OTHER_CALL
    assert kind_of("POST", THERE + path, body, headers) is expected


@pytest.mark.parametrize("library", ["httpx", "requests"])
def test_an_upload_is_still_streamed(tape, library):
    def rows():
        yield b"["
        assert connected.wait(20)
        yield b"]"

    connected = threading.Event()
    tape.server._http.verify_request = lambda *_: connected.set() or True
    url = f"{tape.server.url}/rows"
    with tape.record():
        if library == "httpx":
            httpx.post(url, content=rows(), headers=JSON, verify=NO_CERTIFICATES)
        else:
            requests.post(url, data=rows(), headers=JSON)
    assert tape.server.seen[0].content == b"[]"


@pytest.mark.parametrize("path", ["/rows", "/v1/chat/completions"])
def test_aiohttp_sends_the_whole_of_a_pipe(tape, path):
    async def upload():
        read_end, write_end = os.pipe()
        os.write(write_end, json.dumps(chat()).encode())
        os.close(write_end)
        async with aiohttp.ClientSession() as session:
            body = io.BufferedReader(io.FileIO(read_end))
            await session.post(tape.server.url + path, data=body, headers=JSON, chunked=True)

    with tape.record():
        asyncio.run(upload())
    assert tape.server.seen[0].json == chat()


def test_aiohttp_sends_the_whole_of_a_buffer_that_was_looked_into(tape):
    async def upload():
        async with aiohttp.ClientSession() as session:
            await session.post(f"{tape.server.url}/rows", data=io.BytesIO(b"[1]"), headers=JSON)

    with tape.record():
        asyncio.run(upload())
    assert tape.server.seen[0].content == b"[1]"


def test_what_passes_through_is_freed_without_the_garbage_collector(tape):
    url = f"{tape.server.url}/rows"

    def with_requests():
        upload = io.BytesIO(b"rows")
        requests.post(url, data=upload)
        return weakref.ref(upload)

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            await response.read()
        return weakref.ref(response)

    gc.disable()
    try:
        with use_cassette(tape.path):
            references = with_requests(), asyncio.run(with_aiohttp())
            assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="needs Unix sockets")
def test_a_unix_socket_is_on_this_machine(tape, tmp_path, monkeypatch):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
        writer.close()

    async def main():
        transport = httpx.AsyncHTTPTransport(uds="s", verify=NO_CERTIFICATES)
        async with (
            await asyncio.start_unix_server(answer, "s"),
            httpx.AsyncClient(transport=transport) as client,
            aiohttp.ClientSession(connector=aiohttp.UnixConnector("s")) as session,
        ):
            url = "http://sidecar/health"
            return (await client.get(url)).status_code, (await session.get(url)).status

    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with use_cassette(tape.path):
        assert asyncio.run(main()) == (204, 204)


@pytest.mark.parametrize("using", ["httpcore", "httpx"])
def test_respx_still_guards_what_passes_through(tape, using):
    with use_cassette(tape.path), httpx.Client(verify=NO_CERTIFICATES) as client:
        with respx.mock(using=using), pytest.raises(AssertionError, match="not mocked"):
            client.delete(f"{tape.server.url}/users/1")
        with respx.mock(using=using, assert_all_mocked=False):
            assert client.delete(f"{tape.server.url}/users/1").content == b""
        with respx.mock(using=using) as router:
            route = router.delete(path="/users/2").pass_through()
            assert client.delete(f"{tape.server.url}/users/2").json() == {"ok": True}
            assert route.call_count == 1
    assert [seen.path for seen in tape.server.seen] == ["/users/2"]


def open_with_aiohttp(url):
    async def main():
        async with aiohttp.ClientSession() as session:
            await session.ws_connect(url)

    asyncio.run(main())


@pytest.mark.parametrize("mode", ["replay", "record", "all"])
@pytest.mark.parametrize("scheme", ["ws", "http"])
def test_an_upgrade_that_cannot_be_recorded_is_not_sent(tape, mode, scheme):
    url = f"{scheme}://127.0.0.1:{tape.server.port}/v1/realtime"
    refused = pytest.raises(CassetteMiss, match="can't be recorded through aiohttp")
    with refused, use_cassette(tape.path, mode):
        open_with_aiohttp(url)
    assert not tape.server.seen


@pytest.mark.parametrize(("mode", "path"), [("replay", "/chat"), ("live", "/v1/realtime")])
def test_an_upgrade_that_need_not_be_recorded_is_sent(tape, mode, path):
    with use_cassette(tape.path, mode), pytest.raises(aiohttp.WSServerHandshakeError):
        open_with_aiohttp(tape.server.url + path)
    assert tape.server.seen[0].path == path
