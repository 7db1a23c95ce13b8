"""Redirects, proxies, uploads and pools."""

import asyncio
import inspect
import io

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from pytest_cassette_llm import CassetteMiss
from tests.support.replies import Reply
from tests.support.stacks import NO_CERTIFICATES, chat

REMOTE = "http://llm.example.test/v1/chat/completions"
SDK = {"user-agent": "OpenAI/Python"}
EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize("follow", [True, False])
def test_each_hop_of_a_redirect_is_stored_under_its_own_url(tape, send, follow):
    tape.server.will(Reply(status=302, headers={"location": "/moved/file"}), Reply(b"[1]"))
    url = f"{tape.server.url}/v1/files/1/content"
    live, replayed = tape.both(lambda: send(url, b"", method="GET", follow=follow, headers=SDK))
    assert (live.status, live.content) == (replayed.status, replayed.content)
    hops = ["http://127.0.0.1/v1/files/1/content", "http://127.0.0.1/moved/file"]
    assert [call["request"]["url"] for call in tape.calls] == hops[: 1 + follow]


def test_a_proxy_while_recording_and_none_on_replay(tape, send):
    with tape.record():
        send(REMOTE, proxy=tape.server.url)
    assert tape.server.seen[0].target == tape.calls[0]["request"]["url"] == REMOTE
    with tape.replay():
        assert send(REMOTE).text == "Answer 1 to: Hi"


def test_a_replay_opens_no_tunnel_through_a_proxy(tape, send):
    with tape.record():
        send(REMOTE, proxy=tape.server.url)
    tape.path.write_text(tape.text.replace("http://", "https://"))
    with tape.replay():
        secure = REMOTE.replace("http://", "https://")
        assert send(secure, proxy=tape.server.url).text == "Answer 1 to: Hi"


def test_a_request_to_the_users_own_server_passes_through(tape, send):
    with tape.record():
        assert send(f"{tape.server.url}/orders", {"item": 1}).status == 200
    assert not tape.path.exists()


async def _upload_async(url, content):
    async with httpx2.AsyncClient(verify=NO_CERTIFICATES) as client:
        response = await client.post(url, data={"purpose": "x"}, files={"file": ("a.bin", content)})
        return response.json()


async def _upload_aiohttp(url, content):
    form = aiohttp.FormData({"purpose": "x"})
    form.add_field("file", io.BytesIO(content), filename="a.bin")
    async with aiohttp.ClientSession() as session, session.post(url, data=form) as response:
        return await response.json()


def _upload(library, url, content):
    files = {"file": ("a.bin", io.BytesIO(content))}
    return library.post(url, data={"purpose": "x"}, files=files).json()


UPLOADS = {
    "httpx": lambda *args: _upload(httpx, *args),
    "requests": lambda *args: _upload(requests, *args),
    "httpx2 async": lambda *args: asyncio.run(_upload_async(*args)),
    "aiohttp": lambda *args: asyncio.run(_upload_aiohttp(*args)),
}


@pytest.mark.parametrize("name", UPLOADS)
def test_an_upload_matches_by_content_and_not_by_boundary(tape, name):
    tape.store_everything()
    url = f"{tape.server.url}/v1/files"
    assert tape.same(lambda: UPLOADS[name](url, EVERY_BYTE)) == {"ok": True}
    assert EVERY_BYTE in tape.server.seen[0].content
    with pytest.raises(CassetteMiss, match=r"changed at file\.content"), tape.replay():
        UPLOADS[name](url, EVERY_BYTE.replace(b"\x80", b"\x81"))


def test_a_binary_body(tape, send):
    tape.store_everything()
    url = f"{tape.server.url}/v1/uploads/1"
    assert tape.same(lambda: send(url, EVERY_BYTE).status) == 200
    with pytest.raises(CassetteMiss, match="changed at body"), tape.replay():
        send(url, EVERY_BYTE[::-1])


@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
def test_an_async_generator_as_body(tape, library):
    async def pieces():
        yield b'{"model": "m", "messages": '
        yield b'[{"role": "user", "content": "Hi"}]}'

    async def app():
        if library == "aiohttp":
            async with aiohttp.request("POST", tape.url, data=pieces()) as response:
                return await response.json()
        async with httpx.AsyncClient(verify=NO_CERTIFICATES) as client:
            return (await client.post(tape.url, content=pieces())).json()

    assert tape.same(lambda: asyncio.run(app()))["usage"]["prompt_tokens"] == 31
    assert tape.calls[0]["request"]["json"]["model"] == "m"


def test_a_generator_or_a_file_as_body_under_requests(tape):
    content = b'{"model": "m", "messages": []}'

    def app():
        bodies = iter([content[:9], content[9:]]), io.BytesIO(content)
        return [requests.post(tape.url, data=body).json() for body in bodies]

    tape.same(app)
    assert [seen.content for seen in tape.server.seen] == [content] * 2


def _one_connection_sync(url, bodies):
    limits = httpx.Limits(max_connections=1)
    with httpx.Client(limits=limits, verify=NO_CERTIFICATES, timeout=5) as client:
        for body in bodies:
            with client.stream("POST", url, json=body) as response:
                yield next(response.iter_lines())


def _one_connection_urllib3(url, bodies):
    with urllib3.PoolManager(maxsize=1, block=True) as pool:
        for body in bodies:
            response = pool.request("POST", url, json=body, preload_content=False, pool_timeout=5)
            yield response.read()
            response.release_conn()


async def _one_connection_async(url, bodies):
    async def read(body):
        async with client.stream("POST", url, json=body) as response:
            return await response.aread()

    limits = httpx2.Limits(max_connections=1)
    async with httpx2.AsyncClient(limits=limits, verify=NO_CERTIFICATES, timeout=5) as client:
        return await asyncio.gather(*map(read, bodies))


async def _one_connection_aiohttp(url, bodies):
    async def read(body):
        async with session.post(url, json=body) as response:
            return await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as session:
        return await asyncio.wait_for(asyncio.gather(*map(read, bodies)), 10)


@pytest.mark.parametrize(
    "app",
    [_one_connection_sync, _one_connection_urllib3, _one_connection_async, _one_connection_aiohttp],
)
def test_three_streams_share_a_pool_of_one(tape, app):
    def run():
        result = app(tape.url, [chat(word, stream=True) for word in "abc"])
        return asyncio.run(result) if inspect.iscoroutine(result) else list(result)

    assert len(tape.same(run)) == len(tape.calls) == 3


def test_urllib3_retries_are_each_stored(tape):
    tape.server.will(Reply(status=503))
    retries = urllib3.Retry(2, status_forcelist=[503], allowed_methods=None)
    status = tape.same(
        lambda: urllib3.request("POST", tape.url, json=chat(), retries=retries).status
    )
    assert status == 200
    assert [call["response"]["status"] for call in tape.calls] == [503, 200]
