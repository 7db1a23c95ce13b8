"""Save the calls made so far on SIGTERM, which CI sends to cancel a job."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept import active

_forking = threading.local()

after_saving: list[Callable[[], object]] = []
"""What a run would do at its end, and must do on SIGTERM too if no recording is to be lost."""


@contextlib.contextmanager
def saving_on_sigterm() -> Iterator[None]:
    """During the block, let SIGTERM save each session that is on before it ends the process.

    A handler that the app has set is left alone, since it decides how the process ends.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _save_and_stop)
    try:
        yield
    finally:
        # The block may end on another thread, which can't set a handler.
        with contextlib.suppress(ValueError):
            if signal.getsignal(signal.SIGTERM) is _save_and_stop:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _save_and_stop(number: int, frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        for session in active.sessions[:]:
            with contextlib.suppress(CassetteError):
                session.finish(passed=False)
        for step in after_saving:
            step()
    finally:
        signal.raise_signal(signal.SIGTERM)


def _before_a_fork() -> None:
    # Python drops a signal that reaches a handler of the fork before the fork has been set up.
    is_ours = signal.getsignal(signal.SIGTERM) is _save_and_stop
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if is_ours else None


def _after_a_fork() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_a_fork() -> None:
    # A fork owns no file, and a handler can't stop one that is busy in native code.
    if _forking.mask is not None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _after_a_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_a_fork, after_in_parent=_after_a_fork, after_in_child=_in_a_fork
    )
