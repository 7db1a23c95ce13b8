"""The server's connections to the world, through a client's own proxy and with its own trust.

Only what is sent imports this module, so a replay doesn't pay for httpx. It sends with
httpcore, since a test may have mocked or traced httpx's transports, and none of this is the app's.
"""

import contextlib
import functools
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import httpcore
import httpx

from pytest_cassette_llm.cassette.urls import authority_of, port_of
from pytest_cassette_llm.intercept.remote.certificates import client_context
from pytest_cassette_llm.intercept.remote.listener import keep_out_of_the_logs
from pytest_cassette_llm.intercept.remote.proxy import Network, basic
from pytest_cassette_llm.recorder.handler import RequestHead

FAILURES = (
    httpx.RequestError,
    httpcore.NetworkError,
    httpcore.TimeoutException,
    OSError,
)
"""What is raised when the network fails, through no fault of the server's."""

# httpx has a class of the same name for each kind of these.
_ERRORS_OF_HTTPCORE = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    httpcore.UnsupportedProtocol,
)
_LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks")
_SOCKS_PORT = 1080
_PIECE = 64 * 1024
# The program that calls us has its own time limits and its own limit on connections.
_LIMITS: dict[str, Any] = {
    "max_connections": None,
    "max_keepalive_connections": 20,
    "keepalive_expiry": 5,
}


class Peer:
    """The far end of a tunnel."""

    def __init__(
        self, stream: httpcore.AsyncNetworkStream, response: httpx.Response | None = None
    ) -> None:
        """`response` is the one that handed the stream over. Its pool keeps it until it closes."""
        self._stream = stream
        self._response = response

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        self._stream = await self._stream.start_tls(context, host)

    async def read(self) -> bytes:
        return await self._stream.read(_PIECE)

    async def write(self, data: bytes) -> None:
        await self._stream.write(data)

    def write_eof(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.get_extra_info("socket").shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        await (self._response or self._stream).aclose()


class Upstream:
    def __init__(self) -> None:
        keep_out_of_the_logs(*_LOGGERS)
        self._pools: dict[tuple[Network, str | None], httpcore.AsyncConnectionPool] = {}

    async def send(
        self, network: Network, head: RequestHead, body: bytes | AsyncIterable[bytes]
    ) -> httpx.Response:
        """Send a request as it is given, and return when the head of its answer has come."""
        url = httpx.URL(head.url)
        headers = [(name.encode(), value.encode("latin-1")) for name, value in head.headers]
        request = httpx.Request(head.method, url, headers=headers, content=body)
        if url.userinfo:
            request.headers["authorization"] = basic(f"{url.username}:{url.password}")
        proxy = _proxy_for(network, url.scheme, url.host, port_of(urlsplit(head.url)))
        return await self._exchange(network, proxy, request)

    async def connect(self, network: Network, host: str, port: int, *, in_tls: bool) -> Peer:
        """Open a tunnel."""
        peer = await self._connect(network, host, port)
        if in_tls:
            await peer.start_tls(_trust(network.variables), host)
        return peer

    @staticmethod
    def upgraded(response: httpx.Response) -> Peer:
        """Return the connection of a response that switches protocols."""
        return Peer(response.extensions["network_stream"], response)

    async def _connect(self, network: Network, host: str, port: int) -> Peer:
        proxy = _proxy_for(network, "https", host, port)
        if proxy is None:
            return Peer(await httpcore.AnyIOBackend().connect_tcp(host, port))
        if proxy.startswith("socks"):
            return await _through_socks(proxy, host, port)
        target, via = authority_of(host, port), _described(network, proxy)
        headers = {"host": target, **via.headers}
        if via.auth:
            headers["proxy-authorization"] = basic(":".join(via.auth))
        extensions = {"target": target.encode()}
        request = httpx.Request("CONNECT", via.url, headers=headers, extensions=extensions)
        response = await self._exchange(network, None, request)
        if not response.is_success:
            await response.aclose()
            raise httpx.ProxyError(f"your proxy answered with status {response.status_code}")
        return self.upgraded(response)

    async def close(self, connection: object = None) -> None:
        """Close the pools that were kept for one connection, or else those that all share."""
        for network, proxy in list(self._pools):
            if network.connection is connection:
                await self._pools.pop((network, proxy)).aclose()

    async def _exchange(
        self, network: Network, proxy: str | None, request: httpx.Request
    ) -> httpx.Response:
        if (network, proxy) not in self._pools:
            self._pools[network, proxy] = _new_pool(network, proxy)
        sent = httpcore.Request(
            request.method,
            _url_for_httpcore(request.url),
            headers=request.headers.raw,
            content=request.stream,
            extensions=request.extensions,
        )
        with _as_errors_of_httpx():
            got = await self._pools[network, proxy].handle_async_request(sent)
        return httpx.Response(
            got.status,
            headers=got.headers,
            stream=_Body(got),
            request=request,
            extensions=got.extensions,
        )


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpcore.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_errors_of_httpx():
            async for piece in self._response.aiter_stream():
                yield piece

    async def aclose(self) -> None:
        await self._response.aclose()


@contextlib.contextmanager
def _as_errors_of_httpx() -> Iterator[None]:
    try:
        yield
    except _ERRORS_OF_HTTPCORE as error:
        raise getattr(httpx, type(error).__name__)(str(error)) from error


def _new_pool(network: Network, proxy: str | None) -> httpcore.AsyncConnectionPool:
    options = {**_LIMITS, "ssl_context": network.context or _trust(network.variables)}
    if proxy is None:
        return httpcore.AsyncConnectionPool(**options)
    via = _described(network, proxy)
    options |= {"proxy_url": _url_for_httpcore(via.url), "proxy_auth": via.raw_auth}
    if proxy.startswith("socks"):
        return httpcore.AsyncSOCKSProxy(**options)
    return httpcore.AsyncHTTPProxy(
        proxy_headers=via.headers.raw, proxy_ssl_context=via.ssl_context, **options
    )


def _url_for_httpcore(url: httpx.URL) -> httpcore.URL:
    return httpcore.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )


@functools.cache
def _trust(variables: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    return client_context(dict(variables))


def _proxy_for(network: Network, scheme: str, host: str, port: int) -> str | None:
    proxy = network.proxy_for(scheme, host, port)
    if proxy or urllib.request.getproxies_environment() or urllib.request.proxy_bypass(host):
        return proxy
    return urllib.request.getproxies().get(scheme)  # The settings of macOS or Windows.


def _described(network: Network, proxy: str) -> httpx.Proxy:
    given = network.proxy_authorization
    return httpx.Proxy(
        proxy.replace("socks5h:", "socks5:", 1),
        headers={"proxy-authorization": given} if given else None,
        ssl_context=_trust(network.variables) if proxy.startswith("https:") else None,
    )


async def _through_socks(proxy: str, host: str, port: int) -> Peer:
    import socksio

    via, socks = urlsplit(proxy), socksio.SOCKS5Connection()
    address = via.hostname or "", via.port or _SOCKS_PORT
    peer = Peer(await httpcore.AnyIOBackend().connect_tcp(*address))

    async def ask(request: Any) -> object:
        socks.send(request)
        await peer.write(socks.data_to_send())
        try:
            return socks.receive_data(await peer.read())
        except socksio.ProtocolError as error:
            raise httpx.ProxyError("your proxy doesn't speak SOCKS 5") from error

    try:
        methods = socksio.SOCKS5AuthMethod
        method = methods.USERNAME_PASSWORD if via.username else methods.NO_AUTH_REQUIRED
        await ask(socksio.SOCKS5AuthMethodsRequest([method]))
        if via.username:
            name, password = (unquote(part or "").encode() for part in (via.username, via.password))
            await ask(socksio.SOCKS5UsernamePasswordRequest(name, password))
        connect = socksio.SOCKS5Command.CONNECT
        reply = await ask(socksio.SOCKS5CommandRequest.from_address(connect, (host, port)))
        if getattr(reply, "reply_code", None) != socksio.SOCKS5ReplyCode.SUCCEEDED:
            raise httpx.ProxyError("your SOCKS proxy turned the connection down")
    except BaseException:
        await peer.aclose()
        raise
    return peer
