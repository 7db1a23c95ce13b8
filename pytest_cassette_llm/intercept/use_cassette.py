"""The life of a session: it is opened, switched on, switched off and saved.

Tests, wider fixtures and `llm-cassette serve` all go through `CassetteUse`. So does `use_cassette`,
which records and replays without pytest.
"""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._real import real_files
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.intercept import active
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.live_cassette import LiveCassette
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import BASIC_MODES, TABLE, Mode, Settings
from pytest_cassette_llm.settings.values import Given

F = TypeVar("F", bound=Callable[..., Any])


def use_cassette(
    path: str | os.PathLike[str],
    mode: str = "replay",
    *,
    match: str | Sequence[str] = "exact",
    ignore_fields: Sequence[str] = (),
    ignore_patterns: Sequence[str | re.Pattern[str]] = (),
    allow_repeats: bool = False,
    pace: float = 0,
    variables: Sequence[str | re.Pattern[str]] = (),
    mcp: bool = False,
    secrets: Sequence[str] = (),
    ignore_hosts: Sequence[str] = (),
    record_hosts: Sequence[str] = (),
    match_headers: Sequence[str] = (),
    placeholder_keys: str = "test",
    subprocesses: bool = True,
    proxy: bool = True,
    estimator: str = "usage-history",
    rates: str | os.PathLike[str] | None = None,
    tokenizers: Sequence[str] = (),
) -> "CassetteBlock":
    """Replay or record the calls of a `with` block, or of each run of a decorated function.

        with use_cassette("chat.llm.json", "record", variables=["uuid"]) as cassette:
            agent.run("Where is my order?")
        print(cassette.usage)

    Args:
        path: The cassette's file.
        mode: "replay" sends nothing, "record" sends what is unrecorded, "all" records every call
            afresh, and "live" sends every call and writes nothing.

    No configuration file is read. The keywords up to `mcp` are those of the `llm_cassette` marker,
    and each of the rest means what the ini key with `llm_` before its name does.

    Raises:
        CassetteMiss: A request had no recording. It is raised again at the end of the block, even
            if the code in it caught it.
        CassetteError: The file or an argument can't be used.
    """
    keywords = {name: value for name, value in locals().items() if name in TABLE}

    def read_settings() -> Settings:
        if mode not in BASIC_MODES:
            raise CassetteError(f"{mode!r} is not a mode. Use one of {', '.join(BASIC_MODES)}.")
        return Settings(Mode(mode)).overlaid(
            Given(name, value, "use_cassette")
            for name, value in keywords.items()
            if value is not None
        )

    return CassetteBlock(lambda: _block(Path(path), read_settings()))


class CassetteBlock(contextlib.AbstractContextManager[LiveCassette]):
    """What `use_cassette` returns: a context manager that is also a decorator."""

    def __init__(self, new_block: Callable[[], contextlib.AbstractContextManager[LiveCassette]]):
        self._new_block = new_block
        self._open: list[contextlib.AbstractContextManager[LiveCassette]] = []

    def __enter__(self) -> LiveCassette:
        block = self._new_block()
        cassette = block.__enter__()
        self._open.append(block)
        return cassette

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        return self._open.pop().__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        """Return a function of the same kind, whose body runs with the cassette on."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return (yield from function(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                async with contextlib.aclosing(function(*args, **kwargs)) as items:
                    async for item in items:
                        yield item

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return cast(F, functools.wraps(function)(wrapper))


@contextlib.contextmanager
def _block(path: Path, settings: Settings) -> Iterator[LiveCassette]:
    # What a block spends counts toward the limits of the test around it.
    outer = active.current()
    if isinstance(outer, Session):
        settings = settings.for_a_session(may_send=outer.settings.may_send)
    use = CassetteUse.of_file(path, settings)
    session = use.session
    if isinstance(outer, Session) and outer.blocks is not None:
        outer.blocks.append(session)
        session.blocks = outer.blocks
    try:
        with active.block(session), use:
            yield LiveCassette(session)
            if unused := session.script.describe_unused():
                raise CassetteError(unused)
    except Exception:
        # After a miss, the app's own error is only a consequence, so the miss is raised instead.
        if not session.misses:
            raise
    if session.misses:
        raise session.misses.errors()[0]


class CassetteUse:
    """A context manager that has a session on during its block, and saves it at the end.

        with CassetteUse.of_file(path, settings) as use:
            use.passed = run_the_app()

    The session is saved as failed if the block raises, a request missed, or `passed` is cleared.
    pytest's hooks have no block to put a test in, so they call `switch_on` and `close` themselves.
    """

    def __init__(self, label: str, session: Session, *, by_vcr: bool = False) -> None:
        self.label = label  # A test's node id, `fixture NAME`, or a file's name.
        self.session = session
        self.by_vcr = by_vcr  # vcrpy does the replay, and the session reads along.
        self.passed = True
        self.failure: str | None = None  # Our message for a miss or a failed check.
        self._patches = contextlib.ExitStack()
        self._process = os.getpid()

    @classmethod
    def of_file(cls, path: Path, settings: Settings) -> Self:
        """Open a cassette that is named by its path, and not by a test."""
        with real_files():
            path = Path(os.fspath(path))  # pyfakefs has a class of its own for paths.
            note_opened(path)
            return cls(path.name, Session.open(path.absolute(), settings))

    def __enter__(self) -> Self:
        self.switch_on()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self.passed = False
        self.close()

    def switch_on(self) -> None:
        """Give the requests that are made from now on to the session."""
        if self.by_vcr:
            # vcrpy is an extra, and slow to import.
            from pytest_cassette_llm.intercept.adapters.for_vcr import observing

            self._patches.enter_context(observing(self.session))
        else:
            self._patches.enter_context(switched_on(self.session))

    def switch_off(self) -> None:
        self._patches.close()

    def save_so_far(self) -> None:
        """Save a fixture's set-up, so that other workers can replay it and a crash keeps it."""
        if self.passed and not self.session.misses:
            with real_files(), contextlib.suppress(CassetteError):  # The teardown raises it again.
                self.session.save_so_far()

    def stop(self) -> None:
        """Switch the session off for good, and settle the calls that are still under way."""
        active.end(self.session)
        self.switch_off()
        if os.getpid() == self._process:
            self.session.settle()

    def close(self) -> None:
        """Stop the session, and save what it recorded."""
        self.stop()
        if os.getpid() == self._process:  # A forked process may get here too, but owns no file.
            with real_files():
                self.session.finish(passed=self.passed and not self.session.misses)
