"""A log of the cassettes that are opened by their path, in this process or a child.

No test's name leads to such a file, so `--llm-unused` would otherwise take it for an orphan. That
option names a log file in the environment. Without it, nothing is noted.
"""

import contextlib
import json
import os
from pathlib import Path

VARIABLE = "LLM_CASSETTE_OPEN_LOG"


def note_opened(cassette: Path) -> None:
    """Append the cassette's path to the log, if there is one."""
    log = os.environ.get(VARIABLE)
    if not log:
        return
    # A child may outlive the run, and with it the log's folder.
    with contextlib.suppress(OSError), open(log, "a", encoding="ascii") as file:
        file.write(json.dumps(os.path.abspath(cassette)) + "\n")


def read_log(log: Path) -> set[Path]:
    """Return the paths that have been noted in `log`."""
    return {Path(json.loads(line)) for line in log.read_text(encoding="ascii").splitlines()}
