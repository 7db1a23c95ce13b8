"""File names that every file system takes, and that no two tests share."""

import hashlib
import re

SUFFIX = ".llm.json"

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+@\[\]-]|^[.-]|\.(?=\.|$)")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_NOT_IN_VCR_NAMES = re.compile(r"""[<>?%*:|"'/\\]""")
_LONGEST = 100
_LONGEST_VCR_NAME = 255 - len(".yaml")
_EXTENSION = re.compile(r"(\.llm)?\.json$|\.(ya?ml|toml)$|(\.ya?ml)+\.gz$", re.IGNORECASE)


def file_name(name: str, classes: str = "") -> str:
    """Return the file name for a test. `classes` is `Outer.Inner.` for a test in a class.

    A name that had to change gets a digest of the original. So does one with capitals, since
    Windows and macOS would take it for its lower-case twin.
    """
    full = classes + name
    safe = _UNSAFE.sub("_", full)[:_LONGEST]
    if _RESERVED.match(safe):
        safe = f"_{safe}"
    if safe != full or name != name.lower():
        safe += "~" + hashlib.sha256(full.encode(errors="surrogatepass")).hexdigest()[:8]
    return safe + SUFFIX


def imported_name(name: str) -> str:
    """Return our file name for `Class.test[id]`, which may have any recorder's extension."""
    stem = _EXTENSION.sub("", name)
    classes, dot, _ = stem.partition("[")[0].rpartition(".")
    return file_name(stem.removeprefix(classes + dot), classes + dot)


def vcr_name(cls: str | None, test: str) -> str:
    """Return the name that pytest-recording gives to a test's cassette."""
    name = _NOT_IN_VCR_NAMES.sub("-", f"{cls}.{test}" if cls else test)
    if len(name) > _LONGEST_VCR_NAME:
        digest = hashlib.md5(name.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()
        name = f"{name[: _LONGEST_VCR_NAME - len(digest) - 3]}...{digest}"
    return name
