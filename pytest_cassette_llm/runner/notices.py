"""Warnings about a run as a whole, for which there is no test to fail."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_cassette_llm._errors import CassetteError, printable


def warn_in_summary(config: pytest.Config, text: str) -> None:
    """Add a warning to pytest's summary. No filter can turn it into an error of the hook."""
    message = warnings.WarningMessage(UserWarning(printable(text)), UserWarning, "llm-cassette", 0)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "runtest", "nodeid": "", "location": None}
    )


@contextlib.contextmanager
def contained(faults: list[str], doing: str) -> Iterator[None]:
    """Add a line to `faults` if the block raises, which in a hook would be an INTERNALERROR."""
    try:
        yield
    except CassetteError as error:
        faults.append(str(error))
    except Exception as error:
        # Its message is left out, since that may quote a secret.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        faults.append(
            f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno} while {doing}. "
            "The tests' results stand. Please report this as a bug."
        )
