"""Let a respx route that matches win, and give other requests to the cassette.

respx sits below our adapter and can't see httpx2, so its routes are tried from here first. A
request that the cassette doesn't take is then refused or auto-mocked, as respx would have it.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import Any

import httpx
from respx import Router
from respx.mocks import Mocker
from respx.models import AllMockedAssertionError, PassThrough, SideEffectError

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import Adapter, rebuild, relay
from pytest_cassette_llm.recorder.handler import Answer

_NAMES = ("mocks.Mocker.handler", "mocks.Mocker.async_handler", "mocks.Mocker.registry")


def install(respx: ModuleType, patches: Patches) -> None:
    """Make respx pass on whatever reaches it while a cassette is on."""
    require(respx, _NAMES, oldest="0.22")
    for name in "handler", "async_handler":
        patches.replace(Mocker, name, classmethod(_step_aside(vars(Mocker)[name].__func__)))


def _step_aside(handler: Callable[..., object]) -> Callable[..., object]:
    def patched(cls: type, request: httpx.Request) -> object:
        if active.sessions or active.fallbacks:
            raise PassThrough("The cassette has this request", request=request, origin=None)  # type: ignore[arg-type]
        return handler(cls, request)

    return patched


async def relay_unless_mocked(
    library: ModuleType, original: httpx.Request, adapter: Adapter[httpx.Response]
) -> httpx.Response:
    """Return the response of the route that matches, or else relay the request.

    `library` is httpx or httpx2.
    """
    routers = [router for mocker in Mocker.registry.values() for router in mocker.routers]
    if not routers:
        return await relay(adapter)
    request = httpx.Request(
        original.method,
        str(original.url),
        headers=original.headers.raw,
        content=await adapter.request.read(),
        extensions=original.extensions,
    )
    with _errors_of(library):
        result = await _resolve(routers, request)
    if isinstance(result, httpx.Response):
        return _as_response_of(library, result)
    if result is None and library.__name__ == "httpx":
        adapter = _Unmatched(adapter, routers, request)
    return await relay(adapter)


class _Unmatched:
    """The adapter for a request that matched no route, which respx keeps off the network."""

    def __init__(
        self, adapter: Adapter[httpx.Response], routers: list[Router], request: httpx.Request
    ) -> None:
        self._adapter = adapter
        self._routers = routers
        self._request = request
        self.request = adapter.request

    async def send(self, body: bytes | None) -> Answer:
        return await self._adapter.send(body)

    def respond(self, answer: Answer) -> httpx.Response:
        return self._adapter.respond(answer)

    async def forward(self, drop_headers: list[str]) -> httpx.Response:
        *others, last = self._routers
        for router in others:
            with contextlib.suppress(AllMockedAssertionError):
                return await self._resolve_with(router)
        return await self._resolve_with(last)

    async def _resolve_with(self, router: Router) -> httpx.Response:
        if self.request.sync:
            return router.handler(self._request)
        return await router.async_handler(self._request)


def _as_response_of(library: ModuleType, response: httpx.Response) -> httpx.Response:
    if isinstance(response.stream, httpx.ByteStream):
        response.read()  # respx does this too, so that `route.calls` shows the content.
    converted: httpx.Response = library.Response(
        response.status_code,
        headers=response.headers.raw,
        stream=_stream_type(library)(response.stream),
        extensions=response.extensions,
    )
    return converted


@contextlib.contextmanager
def _errors_of(library: ModuleType) -> Iterator[None]:
    """Turn httpx's errors, which routes raise, into those of the library that the app uses."""
    try:
        yield
    except httpx.RequestError as error:
        if isinstance(error, library.RequestError):
            raise
        failure = Failure(type(error).__name__, str(error))
        raise rebuild(failure, [library], [(str(error),)], library.RequestError) from error


@functools.cache
def _stream_type(library: ModuleType) -> type:
    """Return a stream class of `library`, since a client takes only its own library's streams."""

    class Stream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc, name-defined]
        def __init__(self, mocked: Any) -> None:
            self._mocked = mocked

        def __iter__(self) -> Iterator[bytes]:
            with _errors_of(library):
                yield from self._mocked

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with _errors_of(library):
                async for chunk in self._mocked:
                    yield chunk

    return Stream


async def _resolve(
    routers: list[Router], request: httpx.Request
) -> httpx.Response | httpx.Request | None:
    """Return a route's response, the request if its route passes it through, or else `None`."""
    for router in routers:
        for route in router.routes:
            try:
                result = route.match(request)
                if inspect.isawaitable(result):
                    result = await result
            except StopIteration:  # Its list of side effects is used up.
                continue
            except Exception as error:
                router.record(request, route=route)
                raise (error.origin if isinstance(error, SideEffectError) else error) from None
            if result is not None:
                response = result if isinstance(result, httpx.Response) else None
                router.record(request, response=response, route=route)
                return response or request
    return None
