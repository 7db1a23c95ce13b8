"""Transports of the user's own, and apps that run in the test."""

import asyncio
import http.client
import threading

import aiohttp
import fastapi
import httpx
import httpx2
import pytest
import urllib3
import uvicorn
from fastapi.testclient import TestClient

from pytest_cassette_llm import CassetteError, CassetteMiss
from tests.support import replies
from tests.support.stacks import NO_CERTIFICATES, STACKS, chat, send


class OwnSocket:
    """Shares no code with httpx's transports."""

    def handle_request(self, request):
        connection = http.client.HTTPConnection(request.url.host, request.url.port)
        connection.request(request.method, request.url.path, request.read(), dict(request.headers))
        answer = connection.getresponse()
        response = httpx.Response(answer.status, headers=answer.getheaders(), content=answer.read())
        connection.close()
        return response


BUILT_AT_IMPORT = httpx.Client(transport=OwnSocket())


def test_a_custom_transport_is_recorded_and_never_live_in_a_replay(tape):
    assert tape.same(lambda: BUILT_AT_IMPORT.post(tape.url, json=chat()).json())["usage"]
    with pytest.raises(CassetteMiss), tape.replay():
        BUILT_AT_IMPORT.post(tape.url, json=chat("Ho"))
    assert len(tape.server.seen) == 1


class Retrying(httpx.BaseTransport):
    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        while (response := self.inner.handle_request(request)).status_code >= 500:
            response.read()
        return response

    def close(self):
        self.inner.close()


def test_a_retry_transport_has_each_attempt_stored_once(tape):
    tape.server.will(replies.error(503))

    def app():
        with httpx.Client(transport=Retrying(httpx.HTTPTransport(NO_CERTIFICATES))) as client:
            return client.post(tape.url, json=chat()).json()

    tape.same(app)
    assert [call["response"]["status"] for call in tape.calls] == [503, 200]


class OverAiohttp(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request):
        sending = {"data": request.content, "headers": dict(request.headers)}
        async with aiohttp.request(request.method, str(request.url), **sending) as answer:
            headers = {"content-type": answer.content_type}
            return httpx.Response(answer.status, headers=headers, content=await answer.read())


def test_httpx_over_aiohttp_is_stored_once(tape):
    async def app():
        async with httpx.AsyncClient(transport=OverAiohttp()) as client:
            return (await client.post(tape.url, json=chat(stream=True))).content

    assert tape.same(lambda: asyncio.run(app())).endswith(b"[DONE]\n\n")
    assert len(tape.calls) == 1


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_mock_and_wsgi_transports_pass_through(tape, library):
    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [b"in the process"]

    mock = library.MockTransport(lambda _: library.Response(200, text="in the process"))
    with tape.replay() as cassette:
        for transport in mock, library.WSGITransport(wsgi):
            response = library.Client(transport=transport).post(
                "https://llm.example.test/v1/chat/completions", json=chat()
            )
            assert response.text == "in the process"
    assert not cassette.calls


@pytest.fixture
def web_app(tape):
    app = fastapi.FastAPI()
    app.state.runs = 0

    @app.post("/ask")
    def ask():
        app.state.runs += 1
        return send(tape.url).text

    return app


def test_under_a_test_client_only_the_model_call_is_replayed(tape, web_app):
    assert tape.same(lambda: TestClient(web_app).post("/ask").json()) == "Answer 1 to: Hi"
    assert (web_app.state.runs, len(tape.calls)) == (2, 1)


def test_under_an_asgi_transport_only_the_model_call_is_replayed(tape, web_app):
    async def app():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(web_app)) as client:
            return (await client.post("http://app.example.test/ask")).json()

    assert tape.same(lambda: asyncio.run(app())) == "Answer 1 to: Hi"
    assert (web_app.state.runs, len(tape.calls)) == (2, 1)


def test_a_live_app_on_loopback_runs_for_real(tape, web_app):
    config = uvicorn.Config(web_app, port=0, log_config=None, ws="none", lifespan="off")
    with config.bind_socket() as listener:
        listener.listen()
        live = uvicorn.Server(config)
        thread = threading.Thread(target=live.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/ask"
        try:
            assert tape.same(lambda: send(url, {}).content) == b'"Answer 1 to: Hi"'
        finally:
            live.should_exit = True
            thread.join()
    assert (web_app.state.runs, len(tape.calls)) == (2, 1)


def test_the_libraries_are_as_they_were_afterwards(tape):
    before = httpx.HTTPTransport.handle_request, aiohttp.ClientSession._request
    with tape.record():
        assert httpx.HTTPTransport.handle_request is not before[0]
    assert (httpx.HTTPTransport.handle_request, aiohttp.ClientSession._request) == before


def test_a_private_name_that_is_gone_is_one_clear_error(project, monkeypatch):
    monkeypatch.delattr(httpx2.AsyncClient, "_transport_for_url")
    project.tests('@pytest.mark.parametrize("n", range(3))\ndef test_it(llm_cassette, n): ask()')
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*can't work with httpx2 *no AsyncClient._transport_for_url*"])


@pytest.mark.parametrize(
    ("stack", "owner", "name", "needed"),
    [
        ("requests", urllib3, "HTTPResponse", "urllib3 2.2 or later"),
        ("aiohttp", aiohttp, "Payload", "aiohttp 3.12.1 or later"),
    ],
)
def test_a_release_that_is_too_old_says_so_and_sends_nothing(
    tape, monkeypatch, stack, owner, name, needed
):
    with tape.record():
        monkeypatch.setattr(owner, name, object)
        with pytest.raises(CassetteError, match=needed):
            STACKS[stack](tape.url)
    assert not tape.server.seen
