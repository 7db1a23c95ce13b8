"""What users may leave out of a fingerprint: fields by path, and text by pattern."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pytest_cassette_llm._errors import CassetteError

FieldPath = tuple[str | int, ...]

_STEP = r"\[\s*(\*|-?\d+)\s*\]|([^.\[\]\s]+)"
_FIELD_PATH = re.compile(r"[^.\[\]\s]+(?:\.[^.\[\]\s]+|\[\s*(?:\*|-?\d+)\s*\])*")

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
PATH_START = r"(?<![\w.~/\\-])(?:[A-Za-z]:)?[\w.~/\\-]{0,200}?"
PRESETS = {
    "date": (
        r"(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
        r"(?:(?<!\d)(?:\d{4}([-/])\d\d\1\d\d|\d{1,2}([./])\d{1,2}\2\d{4})"
        rf"|\b{_MONTH}  ?{_DAY},? \d{{4}}|\b{_DAY} (?:of )?{_MONTH},? \d{{4}})(?!\d)"
    ),
    "time": r"(?<!\d)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z\b|[+-]\d\d:?\d\d)?",
    "uuid": r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b",
    "tmp_path": PATH_START + r"pytest-of-[^\s/\\]+[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?[/\\]+\w+",
}


@dataclass(frozen=True)
class Rules:
    match: Literal["exact", "sequence"] | tuple[FieldPath, ...] = "exact"
    ignore_fields: tuple[FieldPath, ...] = ()
    ignore_patterns: tuple[re.Pattern[str], ...] = ()


def parse_path(text: str) -> FieldPath:
    path = text.strip().removeprefix("$.")
    if not _FIELD_PATH.fullmatch(path):
        raise CassetteError(
            f"{text!r} is not a body path. Write it like metadata.trace_id or messages[*].name"
        )
    return tuple(
        name or (index if index == "*" else int(index)) for index, name in re.findall(_STEP, path)
    )


def names_presets(line: str) -> list[str]:
    """Its words, if every one is the name of a preset."""
    words = line.lower().replace(",", " ").split()
    if all(word in PRESETS for word in words):
        return words
    if all(re.fullmatch(r"(date|time|uuid|tmp.?path)s?", word) for word in words):
        raise CassetteError(f"{line!r} has a misspelled preset. They are {', '.join(PRESETS)}")
    return []


def parse_patterns(
    lines: Iterable[str | re.Pattern[str]], presets: dict[str, str]
) -> list[re.Pattern[str]]:
    """Each line is one regex, or the names of presets."""
    patterns = []
    for line in filter(None, lines):
        if isinstance(line, re.Pattern):
            patterns.append(line)
            continue
        try:
            patterns += map(re.compile, [presets[name] for name in names_presets(line)] or [line])
        except re.error as error:
            raise CassetteError(
                f"{line!r} is not a regular expression ({error}). "
                f"Mend it, or name a preset: {', '.join(presets)}"
            ) from None
    return patterns


def _children(value: Any, step: str | int) -> list[Any]:
    """The keys or indices of `value` that `step` names."""
    if isinstance(value, dict):
        return list(value) if step == "*" else [step] * (step in value)
    if not isinstance(value, list):
        return []
    if isinstance(step, int):
        return [step % len(value)] if -len(value) <= step < len(value) else []
    return list(range(len(value))) if step == "*" else []


def without(value: Any, path: FieldPath) -> Any:
    """`value` less what `path` names, sharing every part that stays the same."""
    result = value
    for key in reversed(_children(value, path[0])):
        if path[1:] and (child := without(value[key], path[1:])) is value[key]:
            continue
        result = value.copy() if result is value else result
        if path[1:]:
            result[key] = child
        else:
            del result[key]
    return result


def select(value: Any, path: FieldPath) -> list[Any]:
    """Every value that `path` names."""
    if not path:
        return [value]
    return [found for key in _children(value, path[0]) for found in select(value[key], path[1:])]


def masked(value: Any, patterns: Iterable[re.Pattern[str]]) -> Any:
    if isinstance(value, dict):
        return {key: masked(item, patterns) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, patterns) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            value = pattern.sub("<ignored>", value)
    return value
