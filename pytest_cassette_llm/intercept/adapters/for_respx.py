"""This adapter lets a matching respx route win, and gives every other request to the cassette.

respx sits below our adapter and can't see httpx2, so its routes are tried from here instead.
"""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import httpx
from respx.mocks import Mocker
from respx.models import PassThrough, SideEffectError

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches, require
from pytest_cassette_llm.intercept.relay import rebuild

_NAMES = ("mocks.Mocker.handler", "mocks.Mocker.async_handler", "mocks.Mocker.registry")


def install(respx: Any, patches: Patches) -> None:
    """Make respx pass on whatever reaches it while a cassette is on."""
    require(respx, _NAMES, oldest="0.22")
    for name in "handler", "async_handler":
        patches.replace(Mocker, name, classmethod(_step_aside(vars(Mocker)[name].__func__)))


def _step_aside(handler: Callable[..., Any]) -> Callable[..., Any]:
    def patched(cls: type, request: httpx.Request) -> Any:
        if active.sessions:
            raise PassThrough("The cassette has this request", request=request, origin=None)  # type: ignore[arg-type]
        return handler(cls, request)

    return patched


async def offer(library: Any, original: Any, read: Callable[[], Awaitable[bytes]]) -> Any:
    """Return the response of the route that matches `original`, or `None` if none does.

    `library` is httpx or httpx2, and `read` gives the request's body.
    """
    routers = [router for mocker in Mocker.registry.values() for router in mocker.routers]
    if not routers:
        return None
    request = httpx.Request(
        original.method,
        str(original.url),
        headers=original.headers.raw,
        content=await read(),
        extensions=original.extensions,
    )
    with _errors_of(library):
        response = await _resolve(routers, request)
    if response is None:
        return None
    if isinstance(response.stream, httpx.ByteStream):
        response.read()  # respx does this too, so that `route.calls` shows the content.
    return library.Response(
        response.status_code,
        headers=response.headers.raw,
        stream=_stream_type(library)(response.stream),
        extensions=response.extensions,
    )


@contextlib.contextmanager
def _errors_of(library: Any) -> Iterator[None]:
    """Turn httpx's errors, which routes raise, into those of the library that the app uses."""
    try:
        yield
    except httpx.RequestError as error:
        if isinstance(error, library.RequestError):
            raise
        failure = Failure(type(error).__name__, str(error))
        raise rebuild(failure, [library], [(str(error),)], library.RequestError) from error


@functools.cache
def _stream_type(library: Any) -> Any:
    """Return a stream class of `library`, since a client takes only its own library's streams."""

    class Stream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, mocked: Any) -> None:
            self._mocked = mocked

        def __iter__(self) -> Any:
            with _errors_of(library):
                yield from self._mocked

        async def __aiter__(self) -> Any:
            with _errors_of(library):
                async for chunk in self._mocked:
                    yield chunk

    return Stream


async def _resolve(routers: list[Any], request: httpx.Request) -> httpx.Response | None:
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
                return response
    return None
