"""This module lets several processes use one cassette at the same time."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")
_PAUSES = (0.001, 0.003, 0.01, 0.03, *[0.1] * 20) if os.name == "nt" else ()
"""These seconds pass between the attempts on a file that is in use."""


def locked(cassette: Path) -> AbstractContextManager[object]:
    """Return a lock on `cassette`, which the system frees if its holder dies.

    The lock's own file is a temporary one, so that nothing new turns up beside the cassettes.
    """
    import filelock  # It is slow to import, and a replay needs no lock.

    # Two spellings of one path on Windows must lead to one lock, even before the file exists.
    digest = hashlib.sha256(os.fsencode(os.path.normcase(cassette.resolve()))).hexdigest()[:24]
    name = f"llm-cassette-{digest}.lock"
    return filelock.FileLock(Path(tempfile.gettempdir(), name))


def once_it_is_free(use_the_file: Callable[[], _Result]) -> _Result:
    """Read or replace a file, and wait a little if another process is in the way.

    Windows denies replacing a file that is open, and opening one that is being replaced. A reader
    takes no lock, and it may be a virus scanner as well as another worker.
    """
    for pause in _PAUSES:
        with suppress(PermissionError):
            return use_the_file()
        time.sleep(pause)
    return use_the_file()
