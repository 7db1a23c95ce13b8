"""Where the cassette of a test or of a fixture is kept.

Each combination of a wider fixture's parameters has a file of its own. Its
name must be the same on every machine, and whichever tests are run. So it comes from the
values, and not from the test that happens to need the fixture first.
"""

import dataclasses
import enum
import fnmatch
import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple

import pytest

from pytest_cassette_llm.cassette.file_names import file_name, imported_name, vcr_name
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.cassette.variables.variable import (
    Variable,
    has_a_private_value,
    with_hidden_parameters,
)
from pytest_cassette_llm.runner.settings import Node, settings_for, settings_of


def folder_of(config: pytest.Config, module: Path) -> Path:
    """Return the folder that holds the cassettes of a module."""
    return _folder_of(module, config.rootpath, settings_of(config).cassette_dir)


@functools.lru_cache(maxsize=64)
def _folder_of(module: Path, root: Path, cassette_dir: Path | None) -> Path:
    if cassette_dir is None:
        return module.parent / "cassettes" / module.stem
    if module.is_relative_to(root):
        # The module's own folders are kept, since two modules may have the same name.
        return cassette_dir / module.relative_to(root).with_suffix("")
    return cassette_dir / module.stem


def is_a_test_module(config: pytest.Config, module: Path) -> bool:
    """Return whether a file, which need not exist, has a name that pytest would collect."""
    patterns = (PurePosixPath(pattern).name for pattern in config.getini("python_files"))
    return any(fnmatch.fnmatch(module.name, pattern) for pattern in patterns)


def path_of_test(item: pytest.Item, name: str | None) -> Path:
    """Return the path of a test's cassette. `name` is the one that its marker gives, if any."""
    folder = folder_of(item.config, item.path)
    if name is not None:
        return folder / imported_name(name)
    prefix = _class_prefix(item)
    if os.path.isdir(folder):
        own = folder / file_name(item.name, prefix)
        if own.exists():
            return own
        # pytest-recording's names lose some characters, so an imported file may have another name.
        imported = folder / imported_name(_pytest_recording_name(item))
        if imported.exists() and read_file(imported).imported_from:
            return imported
    return _new_path(folder, item.name, prefix, lambda: settings_for(item).variables)


def section_of(item: pytest.Item) -> str:
    """Return the name under which a test's calls are kept in a file that tests share."""
    # xdist's loadgroup adds the group's name to a node id, so the id can't be used.
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    is_private = has_a_private_value(item.name, settings_for(item).variables)
    return "::".join([*classes, with_hidden_parameters(item.name) if is_private else item.name])


def path_of_fixture(
    config: pytest.Config,
    node: Node,
    fixture: pytest.FixtureDef[Any],
    ids: list[str],
    variables: Callable[[], Iterable[Variable]],
) -> Path:
    """Return the path of a fixture's cassette. `ids` are the ids of its parameters.

    A class or module fixture's is kept with the module that it serves. A package or session
    fixture serves many modules, so its cassette is kept with the file that defines it.
    """
    module = node.path
    if fixture.scope in ("package", "session"):
        module = defining_module(config, fixture)
    name = fixture.argname
    if ids:
        name += f"[{'-'.join(ids)}]"
    folder, prefix = folder_of(config, module), f"{_class_prefix(node)}fixture."
    path = folder / file_name(name, prefix)
    return path if not ids or path.exists() else _new_path(folder, name, prefix, variables)


def _new_path(
    folder: Path, name: str, prefix: str, variables: Callable[[], Iterable[Variable]]
) -> Path:
    """Return the path for a name that no file has, which keeps the values of variables out."""
    if "[" in name:
        hidden = folder / file_name(with_hidden_parameters(name), prefix)
        # The test that declares a fixture's variable may not be part of this run.
        if has_a_private_value(name, variables()) or hidden.exists():
            return hidden
    return folder / file_name(name, prefix)


def defining_module(config: pytest.Config, fixture: pytest.FixtureDef[Any]) -> Path:
    """Return the file that defines a fixture, or a file of that name inside the project."""
    code = getattr(inspect.unwrap(fixture.func), "__code__", None)
    if code is None:
        return config.rootpath / "conftest.py"
    module = Path(code.co_filename)
    # A cassette must not be written into site-packages, even if that is inside the project.
    if not module.is_relative_to(config.rootpath) or "-packages" in str(module):
        return config.rootpath / module.name
    return module


def _pytest_recording_name(item: pytest.Item) -> str:
    """Return the name that pytest-recording gives to this test's cassette."""
    marker = item.get_closest_marker("default_cassette")
    if marker and marker.args:
        name: str = marker.args[0]
        return name
    cls = getattr(item, "cls", None)
    class_name = cls.__name__ if cls else None
    return vcr_name(class_name, item.name)


def _class_prefix(node: Node) -> str:
    """Return the names of the classes around a node, each followed by a dot."""
    return "".join(
        f"{outer.name}." for outer in node.listchain() if isinstance(outer, pytest.Class)
    )


_LIKE_ANOTHER_TYPE = re.compile(r"None|True|False|-?\d+(\.\d+)?")
_DEEPEST = 8


class Parameter(NamedTuple):
    """The parameter that one fixture has been given."""

    short: str  # For the file's name. Another value may have the same.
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
    return any(value is (own.values[0] if isinstance(own, wrapper) else own) for own in params)


def ids_of(parameters: Mapping[str, Parameter]) -> tuple[list[str], list[str]]:
    """Return the ids for the file's name, and the shorter ones that format 1 files were given."""
    short = list(dict.fromkeys(given.short for given in parameters.values()))
    if len(parameters) <= 1 and all(given.short_is_enough for given in parameters.values()):
        return short, short
    exact = repr([given.exact for given in parameters.values()])
    digest = hashlib.sha256(exact.encode(errors="backslashreplace")).hexdigest()[:8]
    # The index of an indirect parameter depends on the test, so it stays out of the name.
    plain = [given.short for given in parameters.values() if given.short_is_enough]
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
            public = [pair for pair in fields.items() if not Secrets().is_secret_name(str(pair[0]))]
            return _describe(public, place, depth + 1)
    return place


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None
