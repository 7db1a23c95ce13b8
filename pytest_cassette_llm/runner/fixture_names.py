"""This module gives each combination of a wider fixture's parameters a name of its own.

The name must be the same on every machine, and whichever tests are run. So it comes from the
values, and not from the test that happens to need the fixture first.
"""

import dataclasses
import enum
import hashlib
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import pytest

from pytest_cassette_llm.cassette.redaction.secrets import Secrets

_LIKE_ANOTHER_TYPE = re.compile(r"None|True|False|-?\d+(\.\d+)?")
_DEEPEST = 8


class Parameter(NamedTuple):
    """The parameter that one fixture has been given."""

    short: str
    """This goes into the file's name, but another value may have the same."""
    exact: str
    short_is_enough: bool


def parameter_of(fixture: pytest.FixtureDef[Any], request: Any) -> Parameter:
    """Return the parameter that a fixture is being set up with."""
    value, index = request.param, request.param_index
    if isinstance(value, str | int | float | None):
        is_ambiguous = isinstance(value, str) and _LIKE_ANOTHER_TYPE.fullmatch(value)
        return Parameter(str(value), repr(value), not is_ambiguous)
    short = f"{request.fixturename}{index}"
    if _is_the_fixtures_own(value, fixture):
        return Parameter(short, short, True)
    # A test gave it with `indirect`, and each test counts its parameters from zero.
    place = f"{request._pyfuncitem.originalname}{index}"
    return Parameter(short, _describe(value, place), False)


def _is_the_fixtures_own(value: Any, fixture: pytest.FixtureDef[Any]) -> bool:
    """Return whether the value is one of the fixture's `params`, bare or in a `pytest.param`."""
    wrapper = type(pytest.param(None))
    params = fixture.params or ()
    return any(value is (each.values[0] if isinstance(each, wrapper) else each) for each in params)


def ids_of(parameters: Mapping[str, Parameter]) -> tuple[list[str], list[str]]:
    """Return the ids for the file's name, and the shorter ones that format 1 files were given."""
    short = list(dict.fromkeys(each.short for each in parameters.values()))
    if len(parameters) <= 1 and all(each.short_is_enough for each in parameters.values()):
        return short, short
    exact = repr([each.exact for each in parameters.values()])
    digest = hashlib.sha256(exact.encode(errors="backslashreplace")).hexdigest()[:8]
    # The index of an indirect parameter depends on the test, so it stays out of the name.
    plain = [each.short for each in parameters.values() if each.short_is_enough]
    return [*plain, digest], short


def _describe(value: Any, place: str, depth: int = 0) -> str:
    """Return the value as text. One that can't be told from another goes by `place`."""
    if isinstance(value, str | bytes | int | float | enum.Enum | None):
        return repr(value)
    if isinstance(value, PurePath):
        return value.name  # Its folders differ from one machine to the next.
    if hasattr(value, "__qualname__") and "<" not in value.__qualname__:
        return str(value.__qualname__)
    if depth < _DEEPEST:
        if isinstance(value, list | tuple | set | frozenset):
            items = [_describe(item, place, depth + 1) for item in value]
            return repr(items if isinstance(value, list | tuple) else sorted(items))
        fields = _fields_of(value)
        if fields is not None:
            # A key is real on the machine that records, and absent on the one that replays.
            public = [pair for pair in fields.items() if not Secrets().is_parameter(str(pair[0]))]
            return _describe(public, place, depth + 1)
    return place


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None
