"""Find the cassettes that differ between a git commit and the working tree."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.storage import ENDINGS, looks_like_a_cassette


def changed_cassettes(
    ref: str, paths: Sequence[Path], scratch: Path
) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the commit's files and the working tree's, by their paths from the repository's top.

    The commit's files are written under `scratch`. Those that git doesn't track yet count as new.
    """
    wanted = [path.resolve() for path in paths]
    near = next(folder for folder in (wanted[0], *wanted[0].parents) if folder.is_dir())
    top = Path(os.fsdecode(_git(near, "rev-parse", "--show-toplevel")).rstrip("\r\n"))
    commit = _commit(top, ref)
    for given, path in zip(paths, wanted, strict=True):
        if not (path.exists() or _git(top, "ls-tree", commit, "--", path)):
            raise CassetteError(f"{given} is neither here nor in {ref}. Check the path.")

    listed = _fields(
        _git(top, "diff", "-z", "--name-status", "--no-renames", commit, "--", *wanted)
    )
    status_of = dict(zip(listed[1::2], listed[::2], strict=True))
    for name in _fields(
        _git(top, "ls-files", "-z", "--others", "--exclude-standard", "--", *wanted)
    ):
        status_of.setdefault(name, "A")

    old, new = {}, {}
    for number, (name, status) in enumerate(sorted(status_of.items())):
        if not name.lower().endswith(ENDINGS):
            continue
        if status != "A":
            old[name] = scratch / str(number) / Path(name).name
            old[name].parent.mkdir()
            # The filters turn a Git LFS pointer into its file, as a checkout would.
            old[name].write_bytes(_git(top, "cat-file", "--filters", f"{commit}:{name}"))
        new[name] = top / name
    # A cassette that has been damaged is still one, and is reported.
    old = {name: path for name, path in old.items() if looks_like_a_cassette(path)}
    return old, {
        name: path
        for name, path in new.items()
        if path.is_file() and (name in old or looks_like_a_cassette(path))
    }


def _commit(top: Path, ref: str) -> str:
    try:
        found = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except CassetteError:
        raise CassetteError(
            f"git has no commit {ref!r} in {top}. Check the name. A CI job's shallow clone must "
            "fetch it first, and may know a branch only as origin/NAME."
        ) from None
    return found.decode().strip()


def _git(folder: Path, *arguments: str | Path) -> bytes:
    # The cassettes of parametrised tests have brackets in their names, which are no wildcards.
    command = ["git", "--literal-pathspecs", *map(str, arguments)]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise CassetteError("--git needs git on PATH. Install it, or give two folders.") from None
    except subprocess.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip()
        raise CassetteError(
            f"git {arguments[0]} failed in {folder} ({reason}). "
            "Give paths inside one repository, or give two folders without --git."
        ) from None


def _fields(output: bytes) -> list[str]:
    return [os.fsdecode(field) for field in output.split(b"\0")[:-1]]
