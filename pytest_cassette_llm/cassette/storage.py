"""Find cassettes on disk, read those of any recorder, and write ours whole or not at all.

Several processes may use one cassette at the same time. Each failure becomes a message that says
what to do. The formats themselves are in `formats`.
"""

import codecs
import hashlib
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_cassette_llm import _limits
from pytest_cassette_llm._errors import CassetteError, UnreadFormat
from pytest_cassette_llm._wording import command_line
from pytest_cassette_llm.cassette.compression import decompress
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.cassette.formats import reader
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.wire.json_values import NOT_JSON, TooDeep, at, count, decode

_Result = TypeVar("_Result")
_PAUSES = (0.001, 0.003, 0.01, 0.03, *[0.1] * 20) if os.name == "nt" else ()
"""The seconds between the attempts on a file that is in use."""


def locked(cassette: Path) -> AbstractContextManager[object]:
    """Return a lock on `cassette`, which the system frees if its holder dies.

    The lock's own file is a temporary one, so that nothing new turns up beside the cassettes.
    """
    import filelock  # It is slow to import, and a replay needs no lock.

    # Two spellings of one path on Windows must lead to one lock, even before the file exists.
    digest = hashlib.sha256(os.fsencode(os.path.normcase(cassette.resolve()))).hexdigest()[:24]
    name = f"llm-cassette-{digest}.lock"
    return filelock.FileLock(Path(tempfile.gettempdir(), name))


def once_it_is_free(use_the_file: Callable[[], _Result]) -> _Result:
    """Read or replace a file, and wait a little if another process is in the way.

    Windows denies replacing a file that is open, and opening one that is being replaced. A reader
    takes no lock, and it may be a virus scanner as well as another worker.
    """
    for pause in _PAUSES:
        with suppress(PermissionError):
            return use_the_file()
        time.sleep(pause)
    return use_the_file()


_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)
_JSON_OBJECT = re.compile(rb"\s*\{")
ENDINGS = (".json", ".toml", ".yaml", ".yml", ".yaml.gz", ".yml.gz")
_CASSETTE_START = re.compile(rb'\b(?:http_)?interactions"?\s*[:\]=]|^version https://git-lfs')
_FILES_SAMPLED = 50
_RESTORE = "Restore it from version control, or record it afresh with --llm-record=all"


class _Explained(CassetteError):
    """An error whose message already says what to do, so that no general advice is added."""


def path_to_show(path: Path) -> str:
    """Return a path for a message, relative to the working directory if it lies inside that."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):  # It lies elsewhere, or the app has deleted that directory.
        return str(path)


def find_cassettes(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return the files named, and the cassettes of any recorder under the folders named."""
    found: dict[Path, None] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise CassetteError(f"{path} does not exist. Give a cassette, or a folder of them.")
        inside = [path]
        if path.is_dir():
            inside = sorted(filter(looks_like_a_cassette, path.rglob("*")))
        found.update(dict.fromkeys(inside))
    return list(found)


def unread_recording_in(folder: Path) -> tuple[Path, str] | None:
    """Return a file of another tool's that the folder holds, and why it can't be read."""
    endings = (".har", *ENDINGS)
    paths = (path for path in folder.rglob("*") if path.name.lower().endswith(endings))
    for path in sorted(itertools.islice(paths, _FILES_SAMPLED)):
        try:
            _check_size(path.stat().st_size)
            _parse(path.read_bytes().removeprefix(codecs.BOM_UTF8), path)
        except (CassetteError, OSError, RecursionError) as error:
            if isinstance(error, UnreadFormat) and error.is_known:
                return path, str(error)
    return None


def looks_like_a_cassette(path: Path) -> bool:
    if not path.name.lower().endswith(ENDINGS) or not path.is_file():
        return False
    if path.name.endswith((SUFFIX, ".gz")):
        return True
    with path.open("rb") as file:
        return bool(_CASSETTE_START.search(file.read(4096)))


def read_file(path: str | os.PathLike[str]) -> Contents:
    """Return the contents of a file in our format or in another recorder's."""
    path = Path(path)
    try:
        _check_size(path.stat().st_size)
        return _parse(once_it_is_free(path.read_bytes).removeprefix(codecs.BOM_UTF8), path)
    except OSError as error:
        problem = f"{error.strerror}. Check the path"
    except (_Explained, UnreadFormat) as error:
        problem = str(error)
    except RecursionError:
        problem = f"{TooDeep()}. {_RESTORE}"
    except CassetteError as error:
        problem = f"{error}. {_RESTORE}"
    raise CassetteError(f"Can't read the cassette {path_to_show(path)}: {problem}.")


def _check_size(size: int) -> None:
    if size > _limits.CASSETTE_BYTES:
        limit = _limits.CASSETTE_BYTES // _limits.MB
        raise _Explained(f"it is larger than the limit of {limit} MB. Split the test that made it")


def _parse(data: bytes, path: Path) -> Contents:
    try:
        return reader.load(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        return _parse_other(data, path, str(error))


def _parse_other(data: bytes, path: Path, problem: str) -> Contents:
    """Return the contents of another recorder's file, or raise the reason why it is no cassette.

    `problem` is why it could not be read as one of ours.
    """
    # YAML is slow to import.
    from pytest_cassette_llm.cassette.formats import other_recorders, plain_yaml

    if path.suffix.lower() == ".gz":
        data = decompress(data, "gzip")
    if data.startswith(b"version https://git-lfs"):
        raise _Explained("it is a Git LFS pointer. Fetch the file with `git lfs pull`")
    conflict = _CONFLICT.search(data)
    if conflict:
        line = data.count(b"\n", 0, conflict.start()) + 1
        keep = command_line(["git", "checkout", "--ours", "--", path_to_show(path)])
        raise _Explained(
            f"line {line} has a merge conflict marker. `pytest --llm-record` takes the answers of "
            f"both sides. If it can't, keep one side whole with `{keep}` (or --theirs), and then "
            "`pytest --llm-record` pays only for the calls that it lacks"
        )
    if not data.strip():
        raise CassetteError("it is empty")
    try:
        text = data.decode()
    except UnicodeError as error:
        raise _Explained(f"it is not UTF-8 ({error}). Save it as UTF-8") from None
    if path.suffix.lower() == ".toml":
        return other_recorders.load(other_recorders.parse_toml(text))
    if path.suffix.lower() != ".json" and not _JSON_OBJECT.match(data):
        return other_recorders.load(plain_yaml.parse_yaml(text))
    try:
        document = decode(data)
    except RecursionError:
        raise
    except NOT_JSON as error:
        raise CassetteError(_syntax_error(text, str(error))) from None
    # A file that has our name or our list of calls is a damaged one of ours.
    is_ours = path.name.endswith(SUFFIX) or any(at(document, name) for name in ("calls", "tests"))
    if other_recorders.interactions_in(document) is not None or not is_ours:
        return other_recorders.load(document)
    _refuse_newer(count(at(document, "version")) or 0)
    raise CassetteError(problem)


def _syntax_error(text: str, problem: str) -> str:
    try:
        json.loads(text)  # for the line and column
    except json.JSONDecodeError as error:
        what = "truncated" if "truncated" in problem else f"not valid JSON ({error.msg})"
        return f"it is {what} at line {error.lineno}, column {error.colno}"
    except ValueError:
        pass
    return problem


def _refuse_newer(version: int) -> None:
    if version > reader.NEWEST_VERSION:
        raise _Explained(
            f"it has the newer format version {version}, and this release reads up to "
            f"{reader.NEWEST_VERSION}. Upgrade pytest-cassette-llm"
        )


def write_file(path: Path, contents: Contents) -> None:
    """Save `contents`, which must be scrubbed already. On an error the old file stays."""
    from pytest_cassette_llm.cassette.formats import writer  # A replay has no use for it.

    try:
        data = writer.dumps(contents)
        _check_size(len(data))
        replace_file(path, data)
    except (OSError, CassetteError) as error:
        raise CassetteError(
            f"Can't save the cassette {path_to_show(path)}: {error}. What was there is unchanged."
        ) from None


def write_or_delete(path: Path, contents: Contents) -> None:
    """Save what is left of a cassette. If that is nothing, delete it, and its folder if empty."""
    if contents.exchanges:
        write_file(path, contents)
        return
    path.unlink()
    with suppress(OSError):  # The folder holds other files.
        path.parent.rmdir()


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that a crash at any moment leaves either the old one or the new one."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        once_it_is_free(lambda: os.replace(draft, path))
    finally:
        draft.unlink(missing_ok=True)
