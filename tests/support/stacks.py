"""One way to send a request through each HTTP library that a cassette covers."""

import asyncio
import functools
import json
import ssl
from dataclasses import dataclass, field

import aiohttp
import httpx
import httpx2
import requests
import trio
import urllib3

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # they are slow to load


def chat(prompt="Hi", **more):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}], **more}


@dataclass
class Sending:
    """A request, and what has come of it so far. `each` sees a piece, and may say to stop."""

    url: str
    body: object = field(default_factory=chat)
    headers: dict = field(default_factory=dict)
    method: str = "POST"
    follow: bool = False
    timeout: float = 20
    proxy: str | None = None
    each: object = lambda piece: False
    status: int | None = None
    answer_headers: object = None
    pieces: list = field(default_factory=list)

    @property
    def data(self):
        return json.dumps(self.body).encode() if isinstance(self.body, dict) else self.body

    @property
    def content(self):
        return b"".join(self.pieces)

    @property
    def text(self):
        return json.loads(self.content)["choices"][0]["message"]["content"]

    def got(self, piece):
        self.pieces.append(piece)
        return self.each(piece)


def _httpx_arguments(s):
    client = {"verify": NO_CERTIFICATES, "timeout": s.timeout, "proxy": s.proxy}
    return client, {"content": s.data, "headers": s.headers, "follow_redirects": s.follow}


def _httpx(library, s):
    client, request = _httpx_arguments(s)
    with library.Client(**client) as client, client.stream(s.method, s.url, **request) as response:
        s.status, s.answer_headers = response.status_code, response.headers
        any(map(s.got, response.iter_bytes()))


async def _async_httpx(library, s):
    client, request = _httpx_arguments(s)
    async with (
        library.AsyncClient(**client) as client,
        client.stream(s.method, s.url, **request) as response,
    ):
        s.status, s.answer_headers = response.status_code, response.headers
        async for piece in response.aiter_bytes():
            if s.got(piece):
                break


def _requests(s):
    proxies = dict.fromkeys(("http", "https"), s.proxy) if s.proxy else None
    options = {"allow_redirects": s.follow, "timeout": s.timeout, "proxies": proxies}
    with requests.request(
        s.method, s.url, data=s.data, headers=s.headers, stream=True, **options
    ) as response:
        s.status, s.answer_headers = response.status_code, response.headers
        any(map(s.got, response.iter_content(None)))


def _urllib3(s):
    retries = urllib3.Retry(None, connect=False, read=False, other=0, redirect=3, status=0)
    options = {"redirect": s.follow, "timeout": s.timeout, "preload_content": False}
    retries.respect_retry_after_header = False
    with (
        urllib3.ProxyManager(s.proxy) if s.proxy else urllib3.PoolManager() as pool,
        pool.request(
            s.method, s.url, body=s.data, headers=s.headers, retries=retries, **options
        ) as response,
    ):
        s.status, s.answer_headers = response.status, response.headers
        any(map(s.got, response.stream()))


async def _aiohttp(s):
    options = {"allow_redirects": s.follow, "proxy": s.proxy}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=s.timeout)) as session,
        session.request(s.method, s.url, data=s.data, headers=s.headers, **options) as response,
    ):
        s.status, s.answer_headers = response.status, response.headers
        async for piece in response.content.iter_any():
            if s.got(piece):
                break


def _sender(run):
    def send(url, body=None, **options):
        """The `Sending`, which an exception carries as `.sending`."""
        sending = Sending(url, chat() if body is None else body, **options)
        try:
            run(sending)
        except BaseException as error:
            error.sending = sending
            raise
        return sending

    return send


STACKS = {
    "httpx": _sender(functools.partial(_httpx, httpx)),
    "httpx2": _sender(functools.partial(_httpx, httpx2)),
    "httpx-asyncio": _sender(lambda s: asyncio.run(_async_httpx(httpx, s))),
    "httpx2-asyncio": _sender(lambda s: asyncio.run(_async_httpx(httpx2, s))),
    "httpx2-trio": _sender(lambda s: trio.run(_async_httpx, httpx2, s)),
    "requests": _sender(_requests),
    "urllib3": _sender(_urllib3),
    "aiohttp": _sender(lambda s: asyncio.run(_aiohttp(s))),
}
send = STACKS["httpx"]
