"""SDKs won't start without a key, though a replay needs none."""

import contextlib
import os
from collections.abc import Iterator

from pytest_cassette_llm.cassette.redaction.credentials import KEY_VARIABLES, PLACEHOLDER


@contextlib.contextmanager
def placeholder_keys() -> Iterator[None]:
    """An empty variable counts as unset, since that is how CI passes a secret that it lacks."""
    before = {name: value for name in KEY_VARIABLES if not (value := os.environ.get(name))}
    for name in before:
        os.environ[name] = PLACEHOLDER
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != PLACEHOLDER:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
