"""This module finds the test module that another recorder's cassette belongs to.

pytest-recording keeps a module's cassettes in `cassettes/<module>/` beside it, and so do we. But a
project may have chosen any other folder, where no test would look for the imported files.
"""

import os
import re
from functools import cached_property
from pathlib import Path

_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py")
_DEFINITION = re.compile(r"^\s*(?:async\s+def|def|class)\s+(\w+)", re.MULTILINE)
_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class TestModules:
    """The test modules under one folder. They are read as text, and never imported."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def folder_for(self, cassette: Path) -> Path:
        """Return the folder in which the cassette's test will look, or else the cassette's own."""
        folder = cassette.parent
        is_in_place = (folder.parent.parent / f"{folder.name}.py").exists()
        if (is_in_place and folder.parent.name == "cassettes") or not self._may_move(cassette):
            return folder
        # A cassette is named after its test, or after the test's class and then the test.
        first_name = re.split(r"[.\[]", cassette.name)[0]
        in_its_folder = [module for module in self._names if module.stem == folder.name]
        defining = [module for module, names in self._names.items() if first_name in names]
        owners = _nearest(cassette, in_its_folder or defining)
        if len(owners) != 1:
            return folder
        return owners[0].parent / "cassettes" / owners[0].stem

    def _may_move(self, cassette: Path) -> bool:
        return cassette.is_relative_to(self._root) and not self._has_a_cassette_dir

    @cached_property
    def _has_a_cassette_dir(self) -> bool:
        """A project with `llm_cassette_dir` has said itself where its cassettes are."""
        files = [self._root / name for name in _SETTINGS_FILES]
        return any(file.is_file() and b"llm_cassette_dir" in file.read_bytes() for file in files)

    @cached_property
    def _names(self) -> dict[Path, set[str]]:
        """This gives the functions and classes that each module defines."""
        names = {}
        for folder, subfolders, files in os.walk(self._root):
            if "pyvenv.cfg" in files:
                subfolders.clear()
            subfolders[:] = [name for name in subfolders if not _is_not_the_projects(name)]
            for path in (Path(folder, name) for name in files if _TEST_MODULE.fullmatch(name)):
                source = path.read_text(encoding="utf-8", errors="replace")
                # A module that opens its cassettes by path will look beside the old ones.
                if "use_cassette(" not in source:
                    names[path] = set(_DEFINITION.findall(source))
        return names


def _is_not_the_projects(folder: str) -> bool:
    return folder.startswith(".") or folder in ("node_modules", "site-packages")


def _nearest(cassette: Path, modules: list[Path]) -> list[Path]:
    """Return the modules whose paths have the most folders in common with the cassette's."""
    shared = {module: len(set(module.parent.parts) & set(cassette.parts)) for module in modules}
    most = max(shared.values(), default=0)
    return [module for module in modules if shared[module] == most]
