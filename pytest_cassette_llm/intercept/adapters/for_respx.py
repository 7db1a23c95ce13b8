"""respx and a cassette in one test: a matching route wins, and the cassette takes the rest.

respx sits below our adapter and can't see httpx2, so its routes are tried from here instead.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import httpx
from respx.mocks import Mocker
from respx.models import PassThrough, SideEffectError

from pytest_cassette_llm.cassette.model import Failure
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.patches import Patches
from pytest_cassette_llm.intercept.relay import rebuild

if TYPE_CHECKING:
    from pytest_cassette_llm.intercept.adapters.for_httpx import _Request


def install(respx: Any, patches: Patches) -> None:
    for name in "handler", "async_handler":
        patches.replace(Mocker, name, classmethod(_step_aside(vars(Mocker)[name].__func__)))


def _step_aside(handler: Callable[..., Any]) -> Callable[..., Any]:
    def patched(cls: type, request: httpx.Request) -> Any:
        if active.sessions:
            raise PassThrough("The cassette has this request", request=request, origin=None)  # type: ignore[arg-type]
        return handler(cls, request)

    return patched


async def offer(outgoing: "_Request") -> Any:
    """The response of the route that matches, in the caller's library; `None` if none does."""
    routers = [router for mocker in Mocker.registry.values() for router in mocker.routers]
    if not routers:
        return None
    content, original = await outgoing.content(), outgoing.request
    request = httpx.Request(
        outgoing.method,
        outgoing.url,
        headers=original.headers.raw,
        content=content,
        extensions=original.extensions,
    )
    library = outgoing.httpx
    with _errors_of(library):
        response = await _resolve(routers, request)
    if response is None:
        return None
    if isinstance(response.stream, httpx.ByteStream):
        response.read()  # as respx does, so that `route.calls` shows the content
    return library.Response(
        response.status_code,
        headers=response.headers.raw,
        stream=_stream_type(library)(response.stream),
        extensions=response.extensions,
    )


@contextlib.contextmanager
def _errors_of(library: Any) -> Iterator[None]:
    """Routes raise httpx's errors, and an SDK on httpx2 knows only that library's."""
    try:
        yield
    except httpx.RequestError as error:
        if isinstance(error, library.RequestError):
            raise
        failure = Failure(type(error).__name__, str(error))
        raise rebuild(failure, [library], [(str(error),)], library.RequestError) from error


@functools.cache
def _stream_type(library: Any) -> Any:
    """A client takes only its own library's streams."""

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
                result = await result if inspect.isawaitable(result) else result
            except StopIteration:  # its list of side effects is used up
                continue
            except Exception as error:
                router.record(request, route=route)
                raise (error.origin if isinstance(error, SideEffectError) else error) from None
            if result is not None:
                response = result if isinstance(result, httpx.Response) else None
                router.record(request, response=response, route=route)
                return response
    return None
