"""Write and read report files. A file's ending says which kind of report it is.

The HTML report is one page that needs no other file and no network. Its parts are in `assets/`.
"""

import base64
import codecs
import hashlib
import json
from importlib import resources
from pathlib import Path
from string import Template

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.file_names import SUFFIX
from pytest_cassette_llm.report.markdown import markdown
from pytest_cassette_llm.report.schema import VERSION, Report

# The scripts are joined in this order and share one scope. The last one draws the page.
_SCRIPTS = (
    "elements.js",
    "data.js",
    "figures.js",
    "address.js",
    "search.js",
    "columns.js",
    "totals.js",
    "call.js",
    "transcript.js",
    "tests.js",
    "axes.js",
    "picking.js",
    "plots.js",
    "page.js",
)


def page(report: Report) -> str:
    """Return the page, with its style, its scripts and the report's data inside it."""
    style = _read_asset("page.css")
    script = "\n".join(_read_asset(name) for name in _SCRIPTS)
    # With no `<` in it, nothing in the data can end its element.
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    # The browser runs only this style and this script, and fetches nothing.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    template = Template(_read_asset("page.html"))
    return template.substitute(policy=policy, style=style, script=script, data=data)


def _read_asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """Return the source by which a Content-Security-Policy allows exactly this inline text."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def as_json(report: Report) -> str:
    return json.dumps(report, indent=2) + "\n"


_WRITERS = {".json": as_json, ".html": page, ".md": markdown}


def report_path(text: str, base: Path) -> Path:
    """Return the path for a report. One that can't be written is refused before the run starts."""
    path = base / Path(text.strip()).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise CassetteError(f"{text!r} is no kind of report. End its name in .json, .html or .md.")
    if path.name.lower().endswith(SUFFIX):
        raise CassetteError(f"{text!r} is the name of a cassette. Give the report another.")
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise CassetteError(f"{text!r} is a folder, or lies inside a file. Give another path.")
    return path


def has_transcripts(path: Path) -> bool:
    """Return whether this kind of report needs transcripts.

    The page shows them, and JSON has them so that shards can be merged into a page.
    """
    return path.suffix.lower() != ".md"


def write_report(path: Path, report: Report) -> None:
    """Write the report atomically, in the format that the path's ending names."""
    from pytest_cassette_llm.cassette.storage import replace_file

    render = _WRITERS[path.suffix.lower()]
    try:
        replace_file(path, render(report).encode())
    except OSError as error:
        raise CassetteError(f"Can't write the report {path}: {error.strerror}.") from None


def read_report(path: Path) -> Report:
    """Read a JSON report, and check its version and its shape."""
    import msgspec

    cannot_read = f"Can't read the report {path}"
    try:
        document = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
        # The version is checked first, since a newer report may have another shape.
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise CassetteError(
                f"{cannot_read}: it has the newer version {version}. Upgrade pytest-cassette-llm."
            )
        return msgspec.convert(document, Report)
    except OSError as error:
        raise CassetteError(f"{cannot_read}: {error.strerror}. Check the path.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CassetteError(
            f"{cannot_read}: {error}. Give a file that --llm-report=NAME.json wrote."
        ) from None
