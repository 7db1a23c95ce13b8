"""Parsers for the values of settings.

A parser takes a `Given`, and returns the value or raises `CassetteError`. It imports what it needs
when it is called, since a run that sets nothing should load nothing.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import keyword
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pytest_cassette_llm._errors import CassetteError

if TYPE_CHECKING:
    from pytest_cassette_llm.cassette.matching.rules import FieldPath
    from pytest_cassette_llm.cassette.variables.variable import Variable
    from pytest_cassette_llm.checks.thresholds import Threshold

_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")
_COMMENT = r"\s[#;].*"
# A word ends at a space or a comma, except inside brackets, as in `messages[ 0 ].name`.
_WORD = r"(?:\[[^\]]*\]|[^\s,])+"
_HOURS_IN = {"h": 1, "d": 24, "w": 7 * 24}
_RESERVED_MARKER = r"llm_(cassette|drift|budget|stable_prefix|live)|skip(if)?|xfail|parametrize|vcr"


class Given(NamedTuple):
    """The value of one setting as a user wrote it."""

    name: str
    value: object
    source: str  # Where it was written, in words for a message.
    syntax: Literal["python", "ini", "shell"] = "python"
    folder: Path = Path()  # Where a relative path starts.
    basetemp: str | None = None


class EstimatorName(NamedTuple):
    """An estimator that is not loaded yet, since a user's own may need the tests' `sys.path`."""

    name: str
    source: str


DEFAULT_ESTIMATOR = EstimatorName("usage-history", "llm_estimator")


@contextlib.contextmanager
def set_by(source: str) -> Iterator[None]:
    """Start the message of a `CassetteError` with the place where the bad value was written."""
    try:
        yield
    except CassetteError as error:
        raise CassetteError(f"{source}: {str(error).removesuffix('.')}.") from None


def is_blank(value: object) -> bool:
    """Return whether an ini key holds nothing, and so keeps its default."""
    return value == [] or (isinstance(value, str) and not _bare(value))


def _bare(text: str) -> str:
    """Remove the end-of-line comment and the quotes, which pytest leaves in a value."""
    return _unquoted(re.sub(_COMMENT, "", text))


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")


def _scalar(given: Given) -> object:
    is_ini_text = given.syntax == "ini" and isinstance(given.value, str)
    return _bare(str(given.value)) if is_ini_text else given.value


def _items(given: Given, *kinds: type) -> list[Any]:
    """Return the items of a list. A single item may be given without one."""
    value = given.value
    items = list(value) if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(item, kinds) for item in items):
        raise CassetteError(f"{given.name} is {value!r}. Give a list of strings")
    return items


def lines(given: Given) -> tuple[str, ...]:
    clean = _bare if given.syntax == "ini" else str.strip
    return tuple(map(clean, _items(given, str)))


def words(given: Given) -> tuple[str, ...]:
    """Return a list's items. Outside Python, commas and spaces separate them too."""
    if given.syntax == "python":
        return lines(given)
    return tuple(map(_unquoted, re.findall(_WORD, " ".join(lines(given)))))


def _choice(value: object, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise CassetteError(f"{value!r} is not one of {', '.join(choices)}")
    return word


def one_of(*choices: str) -> Callable[[Given], str]:
    return lambda given: _choice(_scalar(given), choices)


def switch(given: Given) -> bool:
    if given.syntax == "python" and not isinstance(given.value, bool):
        raise CassetteError(f"{given.name} is {given.value!r}. Give True or False")
    return _choice(_scalar(given), _YES + _NO) in _YES


def count(given: Given) -> int:
    from pytest_cassette_llm.checks.thresholds import parse_count

    return parse_count(_scalar(given))


def usd(given: Given) -> float:
    from pytest_cassette_llm.checks.prices import parse_usd

    return parse_usd(_scalar(given))


def age(given: Given) -> datetime.timedelta:
    value = _scalar(given)
    found = re.fullmatch(r"(\d{1,6})\s*(h|hours?|d|days?|w|weeks?)", str(value).lower())
    if found is None:
        raise CassetteError(f"{value!r} is not an age. Write it like 90d, 12w or 48h")
    return datetime.timedelta(hours=int(found[1]) * _HOURS_IN[found[2][0]])


def pace(given: Given) -> float:
    value = given.value
    if given.syntax == "shell":
        with contextlib.suppress(ValueError):
            value = float(str(value))
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise CassetteError(f"pace is {value!r}. Give 0 not to wait, or 1 for the recorded speed")
    return value


def path(given: Given) -> Path:
    return given.folder / Path(str(_scalar(given))).expanduser()


def name(given: Given) -> str:
    if not isinstance(given.value, str) or not given.value:
        raise CassetteError(f"{given.value!r} is not a name. Give it as text")
    return given.value


def placeholder_keys(given: Given) -> Literal["test", "session"] | None:
    when = _choice(_scalar(given), ("test", "session", "off"))
    return None if when == "off" else "test" if when == "test" else "session"


def parts_of_an_answer(given: Given) -> tuple[str, ...]:
    parts = ("tool_calls", "tool_names", "finish_reason", "text")
    return tuple(dict.fromkeys(_choice(word, parts) for word in words(given) or [""]))


def hosts(given: Given) -> tuple[str, ...]:
    """Return globs of `host` or `host:port`, in lower case."""
    for host in words(given):
        if "/" in host:
            raise CassetteError(f"{host!r} is not a host. Write it like *.example.com, with no URL")
    return tuple(map(str.lower, words(given)))


def header_names(given: Given) -> tuple[str, ...]:
    for header in words(given):
        if not re.fullmatch(r"[\w.-]+", header):
            raise CassetteError(f"{header!r} is not a header's name. Write it like X-Tenant-Plan")
    return tuple(map(str.lower, words(given)))


def field_paths(given: Given) -> tuple[FieldPath, ...]:
    from pytest_cassette_llm.cassette.matching.rules import parse_path

    return tuple(map(parse_path, words(given)))


def match(given: Given) -> Literal["exact", "sequence"] | tuple[FieldPath, ...]:
    """Return the name of a way to match, or the only body fields that are to be matched."""
    word = given.value.strip().lower() if isinstance(given.value, str) else None
    if word == "exact":
        return "exact"
    if word == "sequence":
        return "sequence"
    if given.value and (word is None or given.syntax == "shell"):
        return field_paths(given)
    raise CassetteError(
        f'match={given.value!r} is unknown. Give "exact", "sequence" or a list of body fields'
    )


def patterns(given: Given) -> tuple[re.Pattern[str], ...]:
    from pytest_cassette_llm.cassette.matching.rules import names_presets, parse_patterns

    return tuple(parse_patterns(_regexes(given, names_presets), presets(given.basetemp)))


def variables(given: Given) -> tuple[Variable, ...]:
    from pytest_cassette_llm.cassette.matching.rules import (
        names_variable_presets,
        parse_variable_lines,
    )

    return parse_variable_lines(_regexes(given, names_variable_presets), presets(given.basetemp))


def _regexes(given: Given, presets_in: Callable[[str], list[str]]) -> list[str | re.Pattern[str]]:
    items = _items(given, str, re.Pattern)
    if any(isinstance(getattr(item, "pattern", ""), bytes) for item in items):
        raise CassetteError(f"{given.name} is {given.value!r}. Give patterns for text, not bytes")
    if given.syntax != "ini":
        return items
    # In a regex a quote or a `#` is meant as it stands, so only a line of presets has a comment.
    return [_bare(line) if presets_in(_bare(line)) else line for line in items]


@functools.cache
def presets(basetemp: str | None) -> dict[str, str]:
    """Return the named patterns. With --basetemp, `tmp_path` also matches paths in that folder."""
    from pytest_cassette_llm.cassette.matching.rules import PATH_START, PRESETS

    if not basetemp:
        return PRESETS
    # xdist gives each worker a subfolder of the folder that the user named.
    folder = Path(re.sub(r"[/\\]popen-gw\d+$", "", basetemp)).name
    # A number in the name, such as a CI job's, may differ in the next run.
    folder = re.sub(r"\d+", r"\\d+", re.escape(folder))
    in_basetemp = rf"{PATH_START}[/\\]{folder}(?:[/\\]+popen-gw\d+)?[/\\]+\w+\d\b"
    return {**PRESETS, "tmp_path": f"{in_basetemp}|{PRESETS['tmp_path']}"}


def threshold(given: Given) -> Threshold:
    from pytest_cassette_llm.checks.thresholds import Threshold, parse_threshold

    return Threshold(parse_threshold(_scalar(given)), given.source)


def one_sided_threshold(given: Given) -> Threshold:
    return threshold(given._replace(source=f"{given.source}({given.name}=...)"))


def drift_markers(given: Given) -> tuple[tuple[str, Threshold], ...]:
    """Return the name and threshold of each marker that a line like `billing: 2%` defines."""
    markers: dict[str, Threshold] = {}
    for line in lines(given):
        marker, colon, value = (part.strip() for part in line.partition(":"))
        # It must be possible to write `pytest.mark.<name>`, which refuses a leading underscore.
        if not colon or not marker.isidentifier() or keyword.iskeyword(marker) or marker[0] == "_":
            raise CassetteError(f"{line!r} is not a marker. Write a line like `billing: 2%`")
        if marker in markers or re.fullmatch(_RESERVED_MARKER, marker):
            raise CassetteError(f"there is a marker {marker!r} already. Choose another name")
        with set_by(marker):
            source = f"@pytest.mark.{marker} ({given.source})"
            markers[marker] = threshold(given._replace(value=value, source=source))
    return tuple(markers.items())


def estimator(given: Given) -> EstimatorName:
    return EstimatorName(str(_scalar(given)) or DEFAULT_ESTIMATOR.name, given.source)


def tokenizers(given: Given) -> tuple[tuple[str, str | Path], ...]:
    """Return pairs of a glob of models, and the name or file of their tokenizer."""
    pairs: list[tuple[str, str | Path]] = []
    for line in filter(None, lines(given)):
        # A model's name and a Windows path may both hold a colon, but not one before a space.
        glob, _, source = line.partition(": ") if ": " in line else line.rpartition(":")
        glob, source = _unquoted(glob), _unquoted(source)
        if not glob or not source:
            raise CassetteError(f"{line!r} is not `model glob: source`, as in `my-*: o200k_base`")
        is_file = source.lower().endswith(".json")
        pairs.append((glob, path(given._replace(value=source)) if is_file else source))
    return tuple(pairs)


def price_lines(given: Given) -> tuple[str, ...]:
    from pytest_cassette_llm.checks.prices import Prices

    Prices(lines(given))  # A bad line is refused now, and not when a cost is first needed.
    return lines(given)


@functools.cache
def temporary_folder() -> Path:
    """Return a folder of this process's own, which outlives it."""
    import tempfile

    return Path(tempfile.mkdtemp(prefix="llm-cassette-misses-"))
