"""This module notes the cassettes that are opened by their path, in this process or a child.

No test's name leads to such a file, so `--llm-unused` would otherwise take it for an orphan. That
option names a log file in the environment. Without it, nothing is noted.
"""

import contextlib
import functools
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from pytest_cassette_llm.cassette.file_names import SUFFIX

VARIABLE = "LLM_CASSETTE_OPEN_LOG"


def note_opened(cassette: Path) -> None:
    """Append the cassette's path to the log, if there is one."""
    log = os.environ.get(VARIABLE)
    if not log:
        return
    # A child may outlive the run, and with it the log's folder.
    with contextlib.suppress(OSError), open(log, "a", encoding="ascii") as file:
        file.write(json.dumps(os.path.abspath(cassette)) + "\n")


@functools.cache
def note_plain_opens() -> None:
    """From now on, also note a cassette that other code in this process reads or copies."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not str(arguments[0]).endswith(SUFFIX):
        return
    # This package reads a file to replay it, to explain a miss, or to judge whether it is used.
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("pathlib"):
            if not module.startswith("pytest_cassette_llm."):
                note_opened(Path(arguments[0]))
            return


def read_log(log: Path) -> set[Path]:
    """Return the paths that have been noted in `log`."""
    return {Path(json.loads(line)) for line in log.read_text(encoding="ascii").splitlines()}
