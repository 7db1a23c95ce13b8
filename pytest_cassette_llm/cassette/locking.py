"""This module keeps two processes from changing one cassette at the same time."""

import hashlib
import os
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path


def locked(cassette: Path) -> AbstractContextManager[object]:
    """Return a lock on `cassette`, which the system frees if its holder dies.

    The lock's own file is a temporary one, so that nothing new turns up beside the cassettes.
    """
    import filelock  # It is slow to import, and a replay needs no lock.

    digest = hashlib.sha256(os.fsencode(cassette.resolve())).hexdigest()[:24]
    name = f"llm-cassette-{digest}.lock"
    return filelock.FileLock(Path(tempfile.gettempdir(), name))
