"""This module fills in unset API keys, which a replay has no use for but SDKs insist on."""

import contextlib
import os
from collections.abc import Iterator

from pytest_cassette_llm.cassette.redaction.credentials import KEY_VARIABLES, PLACEHOLDER


@contextlib.contextmanager
def placeholder_keys() -> Iterator[None]:
    """Put the placeholder in each unset key variable for the length of the block."""
    # An empty variable counts as unset, since that is how CI passes a secret that it lacks.
    values = {name: os.environ.get(name) for name in KEY_VARIABLES}
    unset = {name: value for name, value in values.items() if not value}
    for name in unset:
        os.environ[name] = PLACEHOLDER
    try:
        yield
    finally:
        for name, value in unset.items():
            if os.environ.get(name) != PLACEHOLDER:
                continue  # The app has set it since, and keeps its own value.
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
