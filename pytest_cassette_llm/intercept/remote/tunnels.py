"""The proxy: what it does with a request for a URL, and with a request for a tunnel.

A tunnel is left blind if no cassette is on, if its host is ignored or is this machine, if its port
is no web port, or if a package manager asks for it. Otherwise we play the far end, with a
certificate of our own if the client begins TLS, and serve the requests inside. Those may be meant
for a proxy in turn, since a socket that connects to the user's own is diverted here.

What is inside may be nothing that a cassette can hold: HTTP/2, or no HTTP at all. That shows in the
client's first bytes. A replay refuses it, and a recording warns and leaves the tunnel blind after
all. A client that rejects our certificate shows that too late, and its connection fails either way.
"""

import contextlib
import re
import ssl
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from pytest_cassette_llm.cassette.urls import authority_of, is_an_address, is_loopback, port_of
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.remote.answering import (
    ServedRequest,
    Service,
    is_a_failure,
    splice,
    warn,
)
from pytest_cassette_llm.intercept.remote.connection import Connection, Refusal
from pytest_cassette_llm.intercept.remote.joining import WEB_PORTS
from pytest_cassette_llm.intercept.remote.proxy import DIVERTED, Network, Owner, Proxy
from pytest_cassette_llm.intercept.remote.streams import Stream, Tcp, Tls
from pytest_cassette_llm.recorder.handler import Handler, RequestHead, header
from pytest_cassette_llm.recorder.side_traffic import is_from_a_package_manager
from pytest_cassette_llm.wire.protocols import is_unmistakable

_TLS_HANDSHAKE = b"\x16"
_HTTP_2 = b"PRI * HTTP/2"
_MAY_BE_HTTP = re.compile(rb"[A-Z]{1,20}(?: |$)")
_HOST = re.compile(r"(?:[\w-]{1,63}\.){0,126}[\w-]{1,63}\.?|[\da-f.]*:[\da-f:.]+", re.ASCII)
_CHALLENGE = ("proxy-authenticate", 'Basic realm="llm-cassette"')
_STRANGER = "This proxy serves only the processes of the test run that started it."
_NO_TARGET = "The proxy can't read this request: its target is no web URL, and no host with a port."
_ONLY_HTTP_2 = "its client speaks only HTTP/2, as gRPC does. Have it use HTTP/1.1 or REST"
_REJECTED = (
    "its client doesn't trust the certificate of the cassette's proxy. Have it read SSL_CERT_FILE, "
    "or give it a base URL from llm_server.url()"
)


class Target(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return authority_of(self.host, self.port)

    @property
    def is_on_the_web(self) -> bool:
        return self.port in WEB_PORTS and not is_loopback(self.host)


class Tunnel(NamedTuple):
    """The tunnel that a request came through."""

    scheme: str
    target: Target
    network: Network

    @property
    def origin(self) -> str:
        default = {"http": ":80", "https": ":443"}[self.scheme]
        return f"{self.scheme}://{str(self.target).removesuffix(default)}"


def read_target(head: RequestHead, tunnel: Tunnel | None) -> tuple[str, Target]:
    """Return the URL that a request to the proxy is for, and that URL's host and port."""
    url = f"//{head.url}" if head.method == "CONNECT" else head.url
    if tunnel and head.url.startswith("/") and head.method != "CONNECT":
        url = tunnel.origin + url
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_web = head.method == "CONNECT" or parts.scheme in ("http", "https")
        if is_web and port_of(parts) and _HOST.fullmatch(parts.hostname or ""):
            return url, Target(parts.hostname or "", port_of(parts))
    raise Refusal(400, _NO_TARGET)


class ProxyService(Service):
    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self.proxy = proxy
        self.handshakes = 0  # Begun, and not yet followed by a request.
        self.traffic: Counter[str] = Counter()  # The starts and ends of requests, by host.
        self.blind: dict[Tcp, Callable[[], bool]] = {}  # Each with whether it may stay open.

    async def serve(self, tcp: Tcp) -> None:
        try:
            await Connection(tcp).serve(_Client(self).answer)
        except Exception as error:  # The client may swallow a broken connection.
            if handler := _innermost():
                handler.miss(f"A connection was refused. The server met {error!r}.")
        finally:
            await self.close(tcp)

    @property
    def has_tunnels(self) -> bool:
        return bool(self.blind)

    def review_tunnels(self) -> None:
        for tcp, is_allowed in list(self.blind.items()):
            if not is_allowed():
                tcp.abort()


class _Client:
    """One connection to the proxy, with the tunnels that are opened through it."""

    def __init__(self, service: ProxyService) -> None:
        self._service = service
        self._tunnel: Tunnel | None = None
        self._is_diverted = False  # We have added our certificate to what it trusts.
        self._is_diverted_here = False
        self._context: ssl.SSLContext | None = None
        self._first_handler: Owner | None = None
        self._is_left_over = False
        self._started_under: Handler | None = None

    async def answer(self, client: Connection, head: RequestHead) -> None:
        network = self._network_for(head)
        self._is_left_over = network.is_left_over
        url, target = read_target(head, self._tunnel)
        if head.method == "CONNECT":
            await self._connect(client, head, target, network)
            return
        if self._is_diverted_here and url.startswith("https:"):
            network = network._replace(context=self._context, connection=client.tcp)
        served = ServedRequest(self._service, client, head._replace(url=url), network)
        handler, self._first_handler = self._handler(), None
        # Plain HTTP shows what it is, so a model call is known on any port.
        if handler and _wants(handler, head, target, any_port=is_unmistakable(url)):
            self._service.traffic[target.host] += 1
            await self._service.relay(handler, served)
            self._service.traffic[target.host] += 1
            return
        try:
            await served.pass_through()
        except Exception as error:
            if isinstance(error, Refusal):
                raise
            if not is_a_failure(error):
                raise Refusal(
                    502, f"The proxy can't send this on: {type(error).__name__}"
                ) from None

    def _network_for(self, head: RequestHead) -> Network:
        authorization = header(head.headers, "proxy-authorization")
        if self._tunnel is None:
            network = self._service.proxy.network_of(authorization)
            if network is None:
                # A browser drops the password from a variable, and would wait for a person's.
                is_a_browser = header(head.headers, "user-agent").startswith("Mozilla/")
                raise Refusal(407, _STRANGER, [] if is_a_browser else [_CHALLENGE])
            return network
        if head.url.startswith("/"):
            return self._tunnel.network
        return self._tunnel.network._replace(
            chosen_proxy=self._tunnel.origin, proxy_authorization=authorization
        )

    def _handler(self) -> Owner | None:
        """Return the handler for the next request.

        A socket of this process has told us its own. Its later requests may be another test's.
        """
        has_ended = self._started_under is not None and active.has_ended(self._started_under)
        return self._first_handler or _innermost(is_left_over=self._is_left_over or has_ended)

    async def _connect(
        self, client: Connection, head: RequestHead, target: Target, network: Network
    ) -> None:
        await client.read_body(head)
        diversion = header(head.headers, DIVERTED)
        self._is_diverted |= bool(diversion)
        if diversion and (diverted := self._service.proxy.claim_diversion(diversion)):
            (self._first_handler, self._started_under), self._is_diverted_here = diverted, True
            # A recording warns of a call from another test's thread.
            active.context_scope.set(replace(active.scope(), started_under=self._started_under))

        def accept() -> None:
            if not diversion:
                client.send_head(200, [])

        def is_none_of_ours() -> bool:
            handler = self._handler()
            return not (handler and _wants(handler, head, target))

        # Nothing but a proxy is diverted from beyond the web, and a child may have set it itself.
        is_a_proxy = diversion and (not target.is_on_the_web or network.has_proxy_at(*target))
        if is_none_of_ours() and not is_a_proxy:
            self._first_handler = None
            await self._leave_blind(client, target, network, is_none_of_ours, accept)
            return
        accept()
        await self._play_the_far_end(client, target, network)

    async def _play_the_far_end(self, client: Connection, target: Target, network: Network) -> None:
        stream: Stream = client.hand_over()
        scheme, first = "http", await _peek(stream)
        if first.startswith(_TLS_HANDSHAKE):
            secured = await self._begin_tls(client, target, network)
            if secured is None:
                return
            scheme, (stream, target) = "https", secured
            first = await _peek(stream)
        if not first:
            return
        if _MAY_BE_HTTP.match(first) and not first.startswith(_HTTP_2):
            self._tunnel = Tunnel(scheme, target, network)
            await Connection(client.tcp, stream).serve(self.answer)
            return
        reason = _ONLY_HTTP_2 if first.startswith(_HTTP_2) else "its client doesn't speak HTTP"
        if self._may_go_unrecorded(target, reason):
            await self._send_unrecorded(Connection(client.tcp, stream), target, network, scheme)

    async def _begin_tls(
        self, client: Connection, target: Target, network: Network
    ) -> tuple[Tls, Target] | None:
        tls = Tls(client.stream, target.host, self._service.proxy.authority.server_context)
        try:
            protocol = await tls.read_hello()
            reason = _ONLY_HTTP_2 if protocol == "h2" else None
        except (ssl.SSLError, ValueError):
            reason = "the proxy can't begin TLS with its client"
        if reason:
            tls.back_out()
            if self._may_go_unrecorded(target, reason):
                await self._send_unrecorded(Connection(client.tcp, client.stream), target, network)
            return None
        self._service.handshakes += 1
        try:
            if not await self._is_trusted(tls, target):
                return None
        finally:
            self._service.handshakes -= 1
        if self._is_diverted_here:
            self._context = self._service.proxy.claim_context(tls.binding)
        # The client may have looked the name up where we couldn't see it.
        return tls, target._replace(host=tls.host) if is_an_address(target.host) else target

    async def _is_trusted(self, tls: Tls, target: Target) -> bool:
        """Finish the handshake, and report a client that rejects our certificate.

        Some say so with an alert. Others just hang up, before or after the handshake, as does one
        that had opened a spare connection beside a busy one.
        """
        service, handler = self._service, self._handler()
        traffic = service.traffic[target.host]
        try:
            await tls.finish_handshake()
            if await _peek(tls):
                return True
        except ssl.SSLError:
            self._report(handler, target, _REJECTED)
            return False
        except ConnectionError:
            pass
        was_spare = service.traffic[target.host] != traffic
        if not (was_spare or self._is_diverted) and handler is self._handler():
            self._report(handler, target, _REJECTED)
        return False

    def _may_go_unrecorded(self, target: Target, reason: str) -> bool:
        self._report(self._handler(), target, reason)
        self._first_handler = None
        return not _is_refused(_innermost(), target)

    def _report(self, handler: Owner | None, target: Target, reason: str) -> None:
        advice = "To let it out unrecorded, add the host to llm_ignore_hosts."
        if handler and _is_refused(handler, target):
            handler.miss(
                f"A connection to {target} was refused: this is a replay, and {reason}.\n"
                f"Nothing was sent. {advice}"
            )
        elif handler and handler.settings.mode.records:
            warn(
                handler,
                f"A connection to {target} was not recorded, and will be a miss in a replay: "
                f"{reason}. {advice}",
            )

    async def _send_unrecorded(
        self, client: Connection, target: Target, network: Network, scheme: str = "http"
    ) -> None:
        def is_allowed() -> bool:
            return not _is_refused(_innermost(), target)

        await self._leave_blind(client, target, network, is_allowed, in_tls=scheme == "https")

    async def _leave_blind(
        self,
        client: Connection,
        target: Target,
        network: Network,
        is_allowed: Callable[[], bool],
        accept: Callable[[], None] = lambda: None,
        *,
        in_tls: bool = False,
    ) -> None:
        upstream = self._service.upstream
        try:
            peer = await upstream.connect(network, *target, in_tls=in_tls)
        except Exception as error:
            raise Refusal(502, f"The proxy can't reach {target}: {error}") from None
        accept()
        self._service.blind[client.tcp] = is_allowed
        try:
            await splice(client, peer, is_allowed)
        finally:
            del self._service.blind[client.tcp]


def _innermost(*, is_left_over: bool = False) -> Owner | None:
    handler = active.innermost()
    if handler is None and is_left_over:
        handler = next(reversed(active.for_leftovers), None)
    return handler if isinstance(handler, Owner) and handler.settings.proxy else None


def _wants(handler: Owner, head: RequestHead, target: Target, *, any_port: bool = False) -> bool:
    """Return whether a handler is to see the traffic that begins with this request."""
    if handler.router.ignores(*target) or is_from_a_package_manager(head.headers):
        return False
    return any_port or target.is_on_the_web


def _is_refused(handler: Owner | None, target: Target) -> bool:
    return handler is not None and handler.is_offline and not handler.ignores(*target)


async def _peek(stream: Stream) -> bytes:
    data = await stream.receive()
    stream.unread(data)
    return data
