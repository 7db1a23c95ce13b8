"""This module says where the cassette of a test or of a fixture is kept. It writes no file."""

import functools
import inspect
from pathlib import Path
from typing import Any

import pytest

from pytest_cassette_llm.cassette.file_names import file_name, imported_name, vcr_name
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.runner.markers import Node
from pytest_cassette_llm.runner.settings import settings_of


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


def path_of_test(item: pytest.Item, name: str | None) -> Path:
    """Return the path of a test's cassette. `name` is the one that its marker gives, if any."""
    folder = folder_of(item.config, item.path)
    if name is not None:
        return folder / imported_name(name)
    path = folder / file_name(item.name, _class_prefix(item))
    if path.exists():
        return path
    # pytest-recording's names lose some characters, so an imported file may have another name.
    imported = folder / imported_name(_pytest_recording_name(item))
    if imported.exists() and read_file(imported).imported_from:
        return imported
    return path


def path_of_fixture(
    config: pytest.Config, node: Node, fixture: pytest.FixtureDef[Any], ids: list[str]
) -> Path:
    """Return the path of a fixture's cassette. `ids` are the ids of its parameters.

    A class or module fixture's is kept with the module that it serves. A package or session
    fixture serves many modules, so its cassette is kept with the file that defines it.
    """
    module = node.path
    if fixture.scope in ("package", "session"):
        module = _defining_module(config, fixture)
    name = fixture.argname
    if ids:
        name += f"[{'-'.join(ids)}]"
    return folder_of(config, module) / file_name(name, f"{_class_prefix(node)}fixture.")


def _defining_module(config: pytest.Config, fixture: pytest.FixtureDef[Any]) -> Path:
    """Return the file that defines a fixture, or a stand-in for it inside the project."""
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
    return "".join(f"{each.name}." for each in node.listchain() if isinstance(each, pytest.Class))
