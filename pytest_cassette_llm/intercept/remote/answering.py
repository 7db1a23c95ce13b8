"""This module takes each request to the cassette that is on, and gives the client the answer.

- A request with no valid address is refused before its body is read, and no cassette hears of it.
- With no cassette on, a request is refused, so nothing is sent between tests.
- Any other refusal is a miss of that cassette, and so fails the test.
- A call that fails, or misses half-way through its answer, breaks the client's connection.
"""

import asyncio
from collections.abc import Callable

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.relay import relay_to
from pytest_cassette_llm.intercept.remote.addresses import Addresses, Destination
from pytest_cassette_llm.intercept.remote.connection import Connection, Refusal
from pytest_cassette_llm.intercept.remote.upstream import (
    ServedRequest,
    Upstream,
    end_to_end,
)
from pytest_cassette_llm.recorder.handler import Answer, Headers, RequestHead, header
from pytest_cassette_llm.recorder.routing import LINK_HEADERS
from pytest_cassette_llm.recorder.session import Session

_NO_ADDRESS = (
    "This is no address of the running cassette server. Its URLs are new on each run: take them "
    "from llm_server.url() or llm_server.env(), or from llm-cassette serve."
)
_NO_CASSETTE = (
    "Nothing was sent, since no cassette is on. The server answers only while a test or a fixture "
    "with a cassette is running. Name llm_server among the arguments of the test or of its fixture."
)
_SETTLE = 0.02
"""A client has this many seconds to act on what it was sent, where the order of events matters."""


class Answering:
    """The part of a server that knows of cassettes. It lives on the server's event loop."""

    def __init__(self, addresses: Addresses, on_miss: Callable[[str], None]) -> None:
        self._addresses = addresses
        self._on_miss = on_miss
        self._upstream = Upstream()
        self._under_way = 0
        self._turn = asyncio.Lock()

    async def answer(self, client: Connection, head: RequestHead) -> None:
        """Answer one request. The `url` of its head is the target that the client sent."""
        destination = self._addresses.resolve(head.url)
        if destination is None:
            raise Refusal(403, _NO_ADDRESS)
        switched_on = active.sessions[:]
        if not switched_on:
            raise Refusal(400, _NO_CASSETTE)
        session = switched_on[-1]
        status = 400
        try:
            await self._answer_from(session, client, head, destination)
            return
        except CassetteMiss as miss:
            message = str(miss)
        except Refusal as refusal:
            status, message = refusal.status, _fail(session, head, destination, str(refusal))
        except Exception as error:
            if self._upstream.is_a_failure(error):
                # Some clients drop what they haven't read yet when their connection breaks.
                await asyncio.sleep(_SETTLE)
                return
            message = _fail(session, head, destination, f"The server met {error!r}.")
        self._on_miss(message)
        raise Refusal(status, message)

    async def close(self) -> None:
        """Close the connections to providers."""
        await self._upstream.close()

    async def _answer_from(
        self, session: Session, client: Connection, head: RequestHead, destination: Destination
    ) -> None:
        if header(head.headers, "upgrade").lower() == "websocket":
            raise Refusal(400, "The server takes no WebSockets, so nothing was sent.")
        content = await client.read_body(head)
        if session not in active.sessions:  # The test has ended while the body was on its way.
            raise CassetteMiss(_NO_CASSETTE)
        served = ServedRequest(head, content, destination, self._upstream)
        # We can't see a program's threads. So each request has a caller of its own, and equal
        # requests are numbered as they arrive.
        kind = f"{destination.url} {hash(content)}"
        served.request.caller = session.timeline.start_caller(None, kind, on_a_thread=False)
        self._under_way += 1
        try:
            reply = await relay_to(session, served)
            try:
                await self._deliver(reply, self._headers_for_the_client(reply, destination), client)
            finally:
                await reply.close()
        finally:
            self._under_way -= 1

    async def _deliver(self, reply: Answer, headers: Headers, client: Connection) -> None:
        """Send the answer step by step. The lock keeps all calls' steps in the cassette's order."""
        async with self._turn:
            client.send_head(reply.status, headers)
            client.send_pieces(list(reply.due()))
        while True:
            piece = await reply.read()
            if not piece:
                break
            async with self._turn:
                client.send_pieces([piece])
        async with self._turn:
            client.send_end()
            if self._under_way > 1:
                # A program reads sockets that are ready together in any order.
                await asyncio.sleep(_SETTLE)

    def _headers_for_the_client(self, reply: Answer, source: Destination) -> Headers:
        """Return the answer's headers, with no link by which the client would leave the server.

        They give no length. So the client can't take the answer as whole, and send its next
        request, before the cassette has seen the end.
        """
        headers = []
        for name, value in end_to_end(reply.headers):
            if name.lower() in LINK_HEADERS:
                value = self._addresses.url_for_link(value, source)
            headers.append((name, value))
        return headers


def _fail(session: Session, head: RequestHead, destination: Destination, problem: str) -> str:
    """Note a request that the server itself can't serve as a miss, and return the message."""
    url = session.matcher.scrubber.secrets.url(destination.url)
    return str(session.misses.add(f"{head.method} {url} was refused. {problem}"))
