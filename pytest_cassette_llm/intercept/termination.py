"""Save the calls made so far on SIGTERM, which CI sends to cancel a job."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.intercept import active


@contextlib.contextmanager
def saving_on_sigterm() -> Iterator[None]:
    """During the block, let SIGTERM save each session that is on before it ends the process.

    A handler that the app has set is left alone, since it decides how the process ends.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    process = os.getpid()

    def save_and_stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            if os.getpid() == process:  # A forked child inherits this handler, but owns no file.
                for session in active.sessions[:]:
                    with contextlib.suppress(CassetteError):
                        session.finish(passed=False)
        finally:
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, save_and_stop)
    try:
        yield
    finally:
        # The block may end on another thread, which can't set a handler.
        with contextlib.suppress(ValueError):
            if signal.getsignal(signal.SIGTERM) is save_and_stop:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
