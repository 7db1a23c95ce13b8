"""Find a project's pytest configuration and read our keys from it, without starting pytest."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import iniconfig

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.settings import TABLE
from pytest_cassette_llm.settings.values import Given, is_blank

# pytest tries these in each folder, in this order. Each has the section that holds its keys.
_FILES = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}


def project_values(near: Path) -> Iterator[Given]:
    """Yield the settings of the project that holds `near`, or else the current folder."""
    found = _configuration_above(near) or _configuration_above(Path())
    if found is None:
        return
    file, keys = found
    for name, row in TABLE.items():
        value = keys.get(row.ini or "", "")
        if row.is_list and isinstance(value, str):
            value = [line.strip() for line in value.splitlines() if line.strip()]
        if not is_blank(value):
            yield Given(name, value, f"{row.ini} in {file.name}", "ini", file.parent)


def _configuration_above(path: Path) -> tuple[Path, Mapping[str, object]] | None:
    start = Path(os.path.abspath(path))
    for folder in (start, *start.parents):
        for name, section in _FILES.items():
            file = folder / name
            if os.path.isfile(file):
                keys = _section_of(file, section)
                # A file that is named for pytest counts even if it is empty.
                if keys is not None or "pytest" in name:
                    return file, keys or {}
    return None


def _section_of(file: Path, section: str) -> Mapping[str, object] | None:
    try:
        text = file.read_text("utf-8-sig")
        if file.suffix != ".toml":
            return iniconfig.IniConfig(file, text).sections.get(section)
        table = tomllib.loads(text)
        for key in section.split("."):
            table = table.get(key, {})
        return table.get("ini_options", table or None)
    except (ValueError, AttributeError, iniconfig.ParseError) as error:
        raise CassetteError(f"Can't read pytest's settings in {file}: {error}. Mend it.") from None
