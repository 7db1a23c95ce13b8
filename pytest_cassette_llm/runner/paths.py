"""Where the cassette of a test or of a fixture lies."""

import inspect
from pathlib import Path
from typing import Any

import pytest

from pytest_cassette_llm.cassette.file_names import file_name, imported_name, vcr_name
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.runner.markers import Node
from pytest_cassette_llm.runner.settings import settings_of


def folder_of(config: pytest.Config, module: Path) -> Path:
    """Under `llm_cassette_dir` the module's folders count too, since two may share a name."""
    base = settings_of(config).cassette_dir
    if base is None:
        return module.parent / "cassettes" / module.stem
    inside = module.is_relative_to(config.rootpath)
    return base / (module.relative_to(config.rootpath).with_suffix("") if inside else module.stem)


def path_of_test(item: pytest.Item, name: str | None) -> Path:
    folder = folder_of(item.config, item.path)
    if name is not None:
        return folder / imported_name(name)
    path = folder / file_name(item.name, _classes(item))
    if path.exists():
        return path
    # pytest-recording's names lose some characters, so an imported file may go by another.
    cls = getattr(item, "cls", None)
    marker = item.get_closest_marker("default_cassette")
    old = marker.args[0] if marker and marker.args else vcr_name(cls and cls.__name__, item.name)
    imported = folder / imported_name(old)
    return imported if imported.exists() and read_file(imported).imported_from else path


def path_of_fixture(
    config: pytest.Config, node: Node, fixture: pytest.FixtureDef[Any], ids: list[str]
) -> Path:
    """With the module that it serves; a session's or a package's with the file that defines it."""
    module = node.path
    if fixture.scope in ("package", "session"):
        code = getattr(inspect.unwrap(fixture.func), "__code__", None)
        module = Path(code.co_filename if code else "conftest.py")
        if not module.is_relative_to(config.rootpath) or "-packages" in str(module):
            module = config.rootpath / module.name
    name = fixture.argname + (f"[{'-'.join(ids)}]" if ids else "")
    return folder_of(config, module) / file_name(name, f"{_classes(node)}fixture.")


def _classes(node: Node) -> str:
    return "".join(f"{each.name}." for each in node.listchain() if isinstance(each, pytest.Class))
