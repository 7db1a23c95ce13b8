"""The server's event loop, and the bytes of a client's connection, plain or through TLS."""

import asyncio
import concurrent.futures
import contextlib
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, TypeVarTuple, cast

from pytest_cassette_llm._real import real_seconds
from pytest_cassette_llm.intercept.remote.listener import (
    OwnSocket,
    keep_out_of_the_logs,
    start_thread,
    unpatched,
)

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_BUFFER = 256 * 1024  # What a client may send ahead of us, in bytes.
_TURNS = 10  # of the loop, which is more than it takes to act on bytes that have arrived
_PATIENCE = 10.0  # seconds


class Stream(Protocol):
    async def receive(self) -> bytes:
        """Return the next bytes, or none once the client has stopped sending."""

    def unread(self, data: bytes) -> None:
        """Have `receive` return these bytes again."""

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None: ...


class Tcp(asyncio.Protocol):
    """A connection that one task serves, and that is closed when the task ends."""

    def __init__(self, serve: Callable[["Tcp"], Awaitable[None]]) -> None:
        self._serve = serve
        self._received = bytearray()
        self._unsent: list[bytes] = []
        self._has_ended = False
        self._cancels_on_hang_up = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    async def receive(self) -> bytes:
        while not (self._received or self._has_ended):
            self._readable.clear()
            self._transport.resume_reading()
            await self._readable.wait()
        data, self._received = bytes(self._received), bytearray()
        return data

    def unread(self, data: bytes) -> None:
        self._received[:0] = data

    def write(self, data: bytes) -> None:
        """Send the data when the task next waits, so that a ready answer is one write."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(data)

    def write_eof(self) -> None:
        self._flush()
        with contextlib.suppress(OSError):
            self._transport.write_eof()

    async def drain(self) -> None:
        """Wait while the client is behind. Raises `ConnectionError` if it has gone."""
        self._flush()
        await self._writable.wait()
        if self._transport.is_closing():
            raise ConnectionResetError

    def abort(self) -> None:
        self._transport.abort()
        self._task.cancel()

    def cancel_on_hang_up(self, cancels: bool) -> None:
        """Say whether the end of the client's bytes means that it has given up on its answer."""
        self._cancels_on_hang_up = cancels
        if cancels and self._has_ended:
            self._task.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # A stream is many small writes, and none of them may wait for the one before it.
        self._set(socket.TCP_NODELAY)
        self._task = asyncio.ensure_future(self._serve(self))
        self._task.add_done_callback(self._close)

    def data_received(self, data: bytes) -> None:
        if sys.platform == "linux":  # A client may send no more until this is acknowledged.
            self._set(socket.TCP_QUICKACK)
        self._received += data
        self._readable.set()
        if len(self._received) > _BUFFER:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._readable.set()
        if self._cancels_on_hang_up:
            self._task.cancel()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._writable.set()
        if not self._has_ended:
            self.eof_received()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _set(self, option: int) -> None:
        with contextlib.suppress(OSError):
            self._transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, option, 1)

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def _close(self, task: object) -> None:
        self._flush()
        self._transport.close()


class Tls:
    """The server's end of TLS over another stream.

    asyncio's own can't look at a client's hello first and then leave the connection as it was.
    """

    def __init__(
        self, outer: Stream, host: str, context_for: Callable[[str], ssl.SSLContext]
    ) -> None:
        self.host = host  # The client's hello may name another.
        self._outer = outer
        self._context_for = context_for
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._hello = b""
        self._unread = b""

    @property
    def binding(self) -> bytes | None:
        """A value that the client's end of this connection has too, and no other connection."""
        return self._tls.get_channel_binding()

    async def read_hello(self) -> str | None:
        """Return the protocol that would be spoken, without answering yet."""
        context = self._context_for(self.host)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        while not self._outgoing.pending:
            self._hello += await self._fill()
            with contextlib.suppress(ssl.SSLWantReadError):
                self._shake_hands()
        return self._tls.selected_alpn_protocol()

    def back_out(self) -> None:
        """Leave the outer stream as it was before `read_hello`."""
        self._outer.unread(self._hello)

    async def finish_handshake(self) -> None:
        """Raises `OSError` if the client won't have our certificate."""
        while True:
            self._flush()
            await self._fill()
            with contextlib.suppress(ssl.SSLWantReadError):
                self._shake_hands()
                self._flush()
                return

    async def receive(self) -> bytes:
        data, self._unread = self._unread, b""
        with contextlib.suppress(OSError):  # A connection that breaks has ended.
            while not data:
                try:
                    return self._tls.read(_BUFFER)
                except ssl.SSLWantReadError:
                    await self._fill()
        return data

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    def write(self, data: bytes) -> None:
        with contextlib.suppress(ssl.SSLError):  # The client has closed its end.
            self._tls.write(data)
        self._flush()

    def write_eof(self) -> None:
        with contextlib.suppress(ssl.SSLError):  # It would wait for the client to do the same.
            self._tls.unwrap()
        self._flush()
        self._outer.write_eof()

    def _shake_hands(self) -> None:
        # Other connections share the context, and a client may be asked for a second hello.
        self._tls.context.sni_callback = self._choose_certificate
        self._tls.do_handshake()

    def _choose_certificate(self, tls: ssl.SSLObject, name: str | None, _: object) -> None:
        if name and name.lower() != self.host:
            with contextlib.suppress(ValueError):
                tls.context, self.host = self._context_for(name.lower()), name.lower()

    async def _fill(self) -> bytes:
        data = await self._outer.receive()
        if not data:
            raise ConnectionResetError
        self._incoming.write(data)
        return data

    def _flush(self) -> None:
        self._outer.write(self._outgoing.read())


class Loop(asyncio.SelectorEventLoop):
    """An event loop that runs on a thread of its own from the start."""

    def __init__(self) -> None:
        keep_out_of_the_logs("asyncio")
        super().__init__(unpatched("selectors", "DefaultSelector")())
        self.set_debug(False)
        self._join = start_thread(self.run_forever)

    def serve(self, client: OwnSocket, serve: Callable[[Tcp], Awaitable[None]]) -> None:
        """Start to serve a connection. Any thread may call this."""
        client.setblocking(False)
        connecting = self.connect_accepted_socket(lambda: Tcp(serve), cast(socket.socket, client))
        asyncio.run_coroutine_threadsafe(connecting, self)

    def catch_up(self) -> None:
        """Wait, on another thread, until the bytes that have arrived have been acted on."""
        asyncio.run_coroutine_threadsafe(_take_turns(), self).result(_PATIENCE)

    def shut_down(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        """Close every connection and then the loop, from another thread."""

        async def stop() -> None:
            try:
                await _take_turns()
                tasks = asyncio.all_tasks() - {asyncio.current_task()}
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await clean_up()
                await _take_turns()
            finally:
                self.stop()

        asyncio.run_coroutine_threadsafe(stop(), self)
        self._join()
        self.close()

    def time(self) -> float:
        return real_seconds()  # A test may have frozen the usual clock.

    def run_in_executor(
        self, executor: object, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        """Look names up on our own threads, since the safety net watches an executor's."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(func(*args))
                except Exception as error:
                    future.set_exception(error)

        start_thread(run)
        return asyncio.wrap_future(future, loop=self)


async def _take_turns() -> None:
    for _ in range(_TURNS):
        await asyncio.sleep(0)
