"""Taking a request from a client to the handler that is on, and giving the client the answer.

- A refusal is a miss of that handler, and so fails the test. Only an upgrade is turned down without
  one, so that a client which tries a WebSocket first can fall back on HTTP.
- A call that fails, or misses half-way through its answer, breaks the client's connection.
- A request that is none of the cassette's is forwarded, and its answer comes back as it was sent.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.relay import for_body, relay_to, upgrade_of
from pytest_cassette_llm.intercept.remote.addresses import Addresses, is_meant_for_azure
from pytest_cassette_llm.intercept.remote.connection import Connection, Refusal
from pytest_cassette_llm.intercept.remote.proxy import Network, Owner
from pytest_cassette_llm.intercept.remote.streams import Tcp
from pytest_cassette_llm.recorder.handler import (
    Answer,
    Headers,
    Outgoing,
    RequestHead,
    header,
    without,
)
from pytest_cassette_llm.recorder.routing import LINK_HEADERS
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode

if TYPE_CHECKING:
    from pytest_cassette_llm.intercept.remote.upstream import Peer, Upstream

_NO_ADDRESS = (
    "This is no address of the running cassette server. Its URLs are new on each run: take them "
    "from llm_server.url() or llm_server.env(), or from llm-cassette serve."
)
_NO_CASSETTE = (
    "Nothing was sent, since no cassette is on. The server answers only while a test or a fixture "
    "with a cassette is running. Name llm_server among the arguments of the test or of its fixture."
)
_NO_UPGRADE = (
    "Nothing was sent: a WebSocket of this client can't be recorded. Use HTTP, or add the host to "
    "llm_ignore_hosts to let it out unrecorded."
)
_MEANT_FOR_AZURE = (
    "Nothing was sent: a client of Azure has read OPENAI_BASE_URL, which llm_server.env() points "
    "at OpenAI. Take that variable out of the program's environment."
)
_UNVERIFIED = (
    "The certificate of {url} could not be verified, so the call failed. Name the authority that "
    "signed it in SSL_CERT_FILE, or add the host to llm_ignore_hosts."
)
# These describe one connection, or how the body was framed on it.
_OF_ONE_HOP = (
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
_CREDENTIALS = ("authorization", "cookie")
# Seconds for a client to act on what it was sent, where the order of events matters.
_SETTLE = 0.02


class Broken(Exception):
    """A call ended in a failure of the connection, as it was recorded."""


class Service(ABC):
    """What a port does with its connections. It lives on the port's event loop."""

    def __init__(self, on_miss: Callable[[str], None] = lambda message: None) -> None:
        self._on_miss = on_miss
        self._under_way = 0
        self._turn = asyncio.Lock()

    @abstractmethod
    async def serve(self, tcp: Tcp) -> None: ...

    @cached_property
    def upstream(self) -> Upstream:
        from pytest_cassette_llm.intercept.remote.upstream import Upstream

        return Upstream()

    async def close(self, connection: object = None) -> None:
        if "upstream" in vars(self):
            await self.upstream.close(connection)

    async def relay(self, handler: Owner, served: ServedRequest) -> None:
        """Answer a request, or raise the `Refusal` to send in its place."""
        status = 400
        try:
            await self._relay(handler, served)
            return
        except CassetteMiss as miss:
            message = str(miss)
        except Refusal as refusal:
            if refusal.status == 426:
                raise
            status, message = refusal.status, _fail(handler, served.head, str(refusal))
        except Exception as error:
            if isinstance(error, Broken) or is_a_failure(error):
                if "CERTIFICATE_VERIFY_FAILED" in str(error) and not isinstance(error, Broken):
                    warn(handler, _UNVERIFIED.format(url=served.head.url))
                # Some clients drop what they haven't read yet when their connection breaks.
                await asyncio.sleep(_SETTLE)
                return
            message = _fail(handler, served.head, f"The server met {error!r}.")
        self._on_miss(message)
        raise Refusal(status, message)

    async def _relay(self, handler: Owner, served: ServedRequest) -> None:
        was_on = handler in active.sessions
        await served.read_body()
        if was_on and handler not in active.sessions:  # The test ended while the body was coming.
            raise CassetteMiss(_NO_CASSETTE)
        if isinstance(handler, Session):
            if served.upgrade and await _would_be_refused(handler, served.request):
                raise Refusal(426, _NO_UPGRADE)
            # We can't see a program's threads. So each request has a caller of its own, and equal
            # requests are numbered as they arrive.
            kind = f"{served.head.url} {hash(await served.request.read())}"
            caller = handler.timeline.start_caller(None, kind, on_a_thread=False)
            caller.sure_name, served.request.caller = "served", caller
        answer = None
        self._under_way += 1
        try:
            answer = await relay_to(handler, served)
            if answer:
                await self._deliver(answer, served)
        finally:
            self._under_way -= 1
            if answer:
                await answer.close()
        if answer is None:
            await served.pass_through()

    async def _deliver(self, answer: Answer, served: ServedRequest) -> None:
        """Send the answer step by step. The lock keeps all calls' steps in the cassette's order."""
        client = served.client
        # With no length, the client can't take the answer as whole, and send its next request,
        # before the cassette has seen the end.
        headers = without(served.for_the_client(answer.headers), "content-length")
        async with self._turn:
            client.send_head(answer.status, headers)
            client.send_pieces(answer.due())
        while piece := await answer.read():
            async with self._turn:
                client.send_pieces([piece])
        async with self._turn:
            client.send_end()
            client.tcp.cancel_on_hang_up(False)
            if self._under_way > 1:
                # A program reads sockets that are ready together in any order.
                await asyncio.sleep(_SETTLE)


class AddressService(Service):
    """Serves the addresses of `llm_server`.

    A request with no valid address is refused before its body is read, and no cassette hears of it.
    With no cassette on, every request is refused, so nothing is sent between tests.
    """

    def __init__(self, addresses: Addresses, on_miss: Callable[[str], None]) -> None:
        super().__init__(on_miss)
        self._addresses = addresses

    async def serve(self, tcp: Tcp) -> None:
        await Connection(tcp).serve(self._answer)

    async def _answer(self, client: Connection, head: RequestHead) -> None:
        destination = self._addresses.resolve(head.url)
        if destination is None:
            raise Refusal(403, _NO_ADDRESS)
        switched_on = active.sessions[:]
        if not switched_on:
            raise Refusal(400, _NO_CASSETTE)
        if upgrade_of(head.headers):
            raise Refusal(426, _NO_UPGRADE)
        withheld = () if destination.gets_credentials else _CREDENTIALS
        head = RequestHead(head.method, destination.url, without(head.headers, "host", *withheld))
        if is_meant_for_azure(head):
            self._on_miss(message := _fail(switched_on[-1], head, _MEANT_FOR_AZURE))
            raise Refusal(400, message)
        served = ServedRequest(self, client, head, Network.of(os.environ))
        served.address_of = lambda link: self._addresses.url_for_link(link, destination)
        await self.relay(switched_on[-1], served)


class ServedRequest:
    """The adapter for a request that reached the server, under the URL that it stands for."""

    request: Outgoing  # Set by `read_body`.

    def __init__(
        self, service: Service, client: Connection, head: RequestHead, network: Network
    ) -> None:
        self.client = client
        self.upgrade = upgrade_of(head.headers)
        self.head = head._replace(headers=without(head.headers, *_OF_ONE_HOP))
        self.address_of: Callable[[str], str] = lambda link: link
        """Returns the URL by which the client is to follow a link."""
        self._given = head
        self._service = service
        self._network = network
        self._content: bytes | None = None

    async def read_body(self) -> None:
        self._content = await self.client.read_body(self.head)
        self.client.tcp.cancel_on_hang_up(True)
        head = self._given if self.upgrade else self.head
        self.request = Outgoing.of(
            head, self._content, lambda failure: Broken(failure.message), sync=False
        )
        self.request.unrecordable = _NO_UPGRADE if self.upgrade else None

    async def send(self, body: bytes | None) -> Answer:
        from pytest_cassette_llm.intercept.adapters.for_httpx import async_answer

        headers = self.head.headers if body is None else for_body(self.head.headers, body)
        # The body is stored decoded, so only an encoding that httpx always undoes is asked for.
        if header(headers, "accept-encoding") not in ("", "identity"):
            headers = [*without(headers, "accept-encoding"), ("accept-encoding", "gzip")]
        head = self.head._replace(headers=headers)
        content = (self._content or b"") if body is None else body
        return async_answer(await self._service.upstream.send(self._network, head, content))

    def respond(self, answer: Answer) -> Answer | None:
        return answer

    async def forward(self, drop_headers: list[str]) -> None:
        """Prepare for `pass_through`, which takes no turn among the cassette's calls."""
        headers = without(self.head.headers, *map(str.lower, drop_headers))
        self.head = self.head._replace(headers=headers)

    async def pass_through(self) -> None:
        """Send the request on, and its answer back, both unchanged and as they come."""
        head, client, upstream = self.head, self.client, self._service.upstream
        if self.upgrade:
            asked = [("connection", "upgrade"), ("upgrade", self.upgrade)]
            head = head._replace(headers=head.headers + asked)
        response = await upstream.send(self._network, head, await self._body())
        async with contextlib.aclosing(response):
            client.tcp.cancel_on_hang_up(True)
            headers = response.headers.multi_items()
            if response.status_code == 101:
                client.send_head(101, headers)
                await splice(client, upstream.upgraded(response))
                return
            client.send_head(response.status_code, self.for_the_client(headers))
            async for piece in response.aiter_raw():
                client.send_pieces([piece])
                await client.tcp.drain()
            client.send_end()
            client.tcp.cancel_on_hang_up(False)

    def for_the_client(self, headers: Headers) -> Headers:
        return [
            (name, self.address_of(value) if name.lower() in LINK_HEADERS else value)
            for name, value in without(headers, *_OF_ONE_HOP)
        ]

    async def _body(self) -> bytes | AsyncIterable[bytes]:
        if self._content is not None:
            return self._content
        if any(
            header(self._given.headers, name) for name in ("content-length", "transfer-encoding")
        ):
            return self.client.iter_body()
        return await self.client.read_body(self.head)


async def splice(
    client: Connection, peer: Peer, is_allowed: Callable[[], bool] = lambda: True
) -> None:
    """Pass bytes both ways until the far end closes, or the client's are no longer allowed."""
    from pytest_cassette_llm.intercept.remote.upstream import FAILURES

    stream = client.hand_over()

    async def outwards() -> None:
        with contextlib.suppress(*FAILURES):
            while data := await stream.receive():
                if not is_allowed():
                    client.tcp.abort()
                    return
                await peer.write(data)
            peer.write_eof()

    sending = asyncio.create_task(outwards())
    try:
        with contextlib.suppress(*FAILURES):
            while data := await peer.read():
                stream.write(data)
                await client.tcp.drain()
            stream.write_eof()
    finally:
        sending.cancel()
        await peer.aclose()


def is_a_failure(error: Exception) -> bool:
    """Return whether an error is a failure of the network, and no fault of the server's."""
    from pytest_cassette_llm.intercept.remote.upstream import FAILURES

    return isinstance(error, FAILURES)


def warn(handler: Owner, message: str) -> None:
    if isinstance(handler, Session):
        handler.warn(message)


async def _would_be_refused(session: Session, upgrade: Outgoing) -> bool:
    is_live = session.settings.mode is Mode.LIVE
    return not is_live and (await session.router.classify(upgrade)).is_stored


def _fail(handler: Owner, head: RequestHead, problem: str) -> str:
    """Note a request that the server itself can't serve as a miss, and return the message."""
    url = handler.matcher.scrubber.secrets.url(head.url)
    return str(handler.miss(f"{head.method} {url} was refused. {problem}"))
