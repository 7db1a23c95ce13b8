"""This module checks and parses the arguments that say how requests are matched.

The values come from a user's Python code, so they may be of any type. Each function takes the
value of one argument and raises `CassetteError` if it can't be used; the caller adds where it was
written. Nothing here imports pytest, so that code which runs without pytest can use it too.
"""

import math
import re
from typing import Any, Literal

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.matching.rules import (
    FieldPath,
    parse_path,
    parse_patterns,
    parse_variable_lines,
)
from pytest_cassette_llm.cassette.variables.variable import Variable


def parse_match(value: object) -> Literal["exact", "sequence"] | tuple[FieldPath, ...]:
    """Return the name of a way to match, or the only body fields that are to be matched."""
    if isinstance(value, str):
        word = value.strip().lower()
        if word == "exact":
            return "exact"
        if word == "sequence":
            return "sequence"
    elif value:
        return _parse_paths("match", value)
    raise CassetteError(
        f'match={value!r} is unknown. Give "exact", "sequence" or a list of body fields'
    )


def parse_ignore_fields(value: object) -> tuple[FieldPath, ...]:
    """Return the paths of the body fields that are left out of the fingerprint."""
    return _parse_paths("ignore_fields", value)


def parse_ignore_patterns(value: object, presets: dict[str, str]) -> tuple[re.Pattern[str], ...]:
    """Return the patterns to mask. An item is a regex, compiled or not, or names presets."""
    items = _as_list("ignore_patterns", value, allowed=(str, re.Pattern))
    return tuple(parse_patterns(items, presets))


def parse_variables(value: object, presets: dict[str, str]) -> tuple[Variable, ...]:
    """Return the variables. An item is a regex, compiled or not, or names presets."""
    items = _as_list("variables", value, allowed=(str, re.Pattern))
    if any(isinstance(getattr(item, "pattern", ""), bytes) for item in items):
        raise CassetteError(f"variables is {value!r}. Give patterns for text, not for bytes")
    return parse_variable_lines(items, presets)


def parse_bool(argument: str, value: object) -> bool:
    """Return the value of an argument that must be `True` or `False`."""
    if not isinstance(value, bool):
        raise CassetteError(f"{argument} is {value!r}. Give True or False")
    return value


def parse_pace(value: object) -> float:
    """Return the share of the recorded time that a replay takes."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise CassetteError(f"pace is {value!r}. Give 0 not to wait, or 1 for the recorded speed")
    return value


def parse_hosts(value: object) -> tuple[str, ...]:
    """Return globs of `host` or `host:port`, in lower case."""
    hosts = _as_list("ignore_hosts", value, allowed=(str,))
    for host in hosts:
        if "/" in host:
            raise CassetteError(f"{host!r} is not a host. Write it like *.example.com, with no URL")
    return tuple(host.strip().lower() for host in hosts)


def parse_secrets(value: object) -> tuple[str, ...]:
    """Return further names of headers, fields and environment variables to scrub."""
    return tuple(name.strip() for name in _as_list("secrets", value, allowed=(str,)))


def _parse_paths(argument: str, value: object) -> tuple[FieldPath, ...]:
    return tuple(parse_path(text) for text in _as_list(argument, value, allowed=(str,)))


def _as_list(argument: str, value: object, allowed: tuple[type, ...]) -> list[Any]:
    """Return the items of a list argument. A single item may be given without a list."""
    items = [value]
    if isinstance(value, list | tuple | set):
        items = list(value)
    if not all(isinstance(item, allowed) for item in items):
        raise CassetteError(f"{argument} is {value!r}. Give a list of strings")
    return items
