"""Reports on disk. A file's ending says which kind it is."""

import codecs
import json
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.report.model import VERSION, Report
from pytest_cassette_llm.report.render.html import page
from pytest_cassette_llm.report.render.markdown import markdown


def as_json(report: Report) -> str:
    return json.dumps(report, indent=2) + "\n"


_WRITERS = {".json": as_json, ".html": page, ".md": markdown}


def report_path(text: str, base: Path) -> Path:
    """Refuses now what could not be written after the run."""
    path = base / Path(text.strip()).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise CassetteError(f"{text!r} is no kind of report. End its name in .json, .html or .md.")
    if path.name.lower().endswith(SUFFIX):
        raise CassetteError(f"{text!r} is the name of a cassette. Give the report another.")
    if path.is_dir() or any(map(Path.is_file, path.parents)):
        raise CassetteError(f"{text!r} is a folder, or lies inside a file. Give another path.")
    return path


def has_transcripts(path: Path) -> bool:
    """JSON has them so that shards can be merged into a page."""
    return path.suffix.lower() != ".md"


def write_report(path: Path, report: Report) -> None:
    from pytest_cassette_llm.cassette.storage import replace_file

    try:
        replace_file(path, _WRITERS[path.suffix.lower()](report).encode())
    except OSError as error:
        raise CassetteError(f"Can't write the report {path}: {error.strerror}.") from None


def read_report(path: Path) -> Report:
    import msgspec

    advice = "Give a file that --llm-report=NAME.json wrote"
    try:
        document = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
        version = document.get("version") if isinstance(document, dict) else None
        if not (isinstance(version, int) and version > VERSION):
            return msgspec.convert(document, Report)
        problem = f"it has the newer version {version}. Upgrade pytest-cassette-llm"
    except OSError as error:
        problem = f"{error.strerror}. Check the path"
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        problem = f"{error}. {advice}"
    raise CassetteError(f"Can't read the report {path}: {problem}.")
