"""This module finds the value of a setting, and says where the user wrote it.

It knows what no setting means: `settings.py` gives it a parser for each.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pytest

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.rules import (
    names_presets,
    names_variable_presets,
)
from pytest_cassette_llm.runner.ini_text import (
    without_comment_or_quotes,
)

T = TypeVar("T")

# Each line of these keys is a regex, in which a quote or a `#` is meant as it stands.
_KEYS_OF_REGEXES = {"llm_ignore_patterns": names_presets, "llm_variables": names_variable_presets}


@contextlib.contextmanager
def set_by(source: str) -> Iterator[None]:
    """Start the message of a `CassetteError` with the place where the bad value was written."""
    try:
        yield
    except CassetteError as error:
        raise CassetteError(f"{source}: {str(error).removesuffix('.')}.") from None


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    """Turn a `CassetteError` into the error that pytest prints without a traceback."""
    try:
        yield
    except CassetteError as error:
        raise pytest.UsageError(str(error)) from None


def read_setting(config: pytest.Config, key: str, parse: Callable[[Any], T], default: T) -> T:
    """Return the parsed value of an ini key, or the default if the key is not set."""
    with set_by(source_of(config, key)):
        value = _ini_value(config, key)
        if value in ("", []):
            return default
        return parse(value)


def source_of(config: pytest.Config, key: str) -> str:
    """Return the words that tell the user where an ini key was set: in a file, or with `-o`."""
    overrides = getattr(config.known_args_namespace, "override_ini", None) or ()
    is_overridden = any(line.startswith(f"{key}=") for line in overrides)
    if is_overridden or config.inipath is None:
        return f"-o {key}"
    return f"{key} in {config.inipath.name}"


def flag_or_ini_value(config: pytest.Config, key: str) -> tuple[Any, str]:
    """Return the value and the source of an ini key that a flag of the same name overrides."""
    value = config.getoption(key)
    if value is not None:
        return value, "--" + key.replace("_", "-")
    return _ini_value(config, key), source_of(config, key)


def _ini_value(config: pytest.Config, key: str) -> Any:
    """Return the value of an ini key without quotes and end-of-line comments."""
    value = config.getini(key)
    if isinstance(value, list):
        return [_cleaned(key, line) for line in value]
    return _cleaned(key, value)


def _cleaned(key: str, value: object) -> object:
    if not isinstance(value, str):
        return value  # Native TOML has numbers and booleans.
    bare = without_comment_or_quotes(value)
    if key in _KEYS_OF_REGEXES and not _KEYS_OF_REGEXES[key](bare):
        return value
    return bare
