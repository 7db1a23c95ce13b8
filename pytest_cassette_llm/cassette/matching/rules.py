"""What users leave out of a fingerprint: fields by path, and text by pattern.

Any run that has a setting of ours loads this module, so it imports nothing that is slow.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.variables.variable import CUSTOM, EMAIL, Variable


class Where(NamedTuple):
    """The step `[field=value]`, which names the items of a list that have that value."""

    field: str
    value: str


PathStep = str | int | Where
FieldPath = tuple[PathStep, ...]
ANY_DEPTH = "**"

_NAME = r"[^.\[\]\s]+"
_BRACKET = r"\[\s*(?:(\*|-?\d+)|([\w$-]+)\s*=\s*([^\]=\s][^\]]*?))\s*\]"
_STEP = re.compile(rf"{_BRACKET}|({_NAME})")
_FIELD_PATH = re.compile(rf"{_NAME}(?:\.{_NAME}|{_BRACKET})*")

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
PATH_START = r"(?<![\w.~/\\-])(?:[A-Za-z]:)?[\w.~/\\-]{0,200}?"
_CLOUD = (
    # Azure: the resource, the deployment and the version of the API.
    r"(?<=://)[\w-]+\.(?:openai|cognitiveservices|services\.ai)(?=\.azure\.com)",
    r"(?<=/openai/deployments/)[^/?\s]+",
    r"(?<=[?&]api-version=)[\w.-]+",
    # Vertex: the regional host, the project and the location.
    r"(?<=://)(?:[a-z0-9-]+-)?aiplatform(?:\.\w+\.rep)?(?=\.googleapis\.com)",
    r"(?<=projects/)[^/\s]+/locations/[\w-]+",
    # AWS: the region in a host, in an ARN with its account, and in an inference profile.
    r"\b[a-z]{2}(?:-gov)?-[a-z]{4,9}-\d(?=\.(?:amazonaws\.com|api\.aws))",
    r"(?<=arn:aws:bedrock:)[\w-]*:\d*",
    r"(?<=/model/)(?:us|us-gov|eu|apac|au|ca|jp|global)(?=\.)",
)
PRESETS = {
    "date": (
        r"(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
        r"(?:(?<!\d)(?:\d{4}([-/])\d\d\1\d\d|\d{1,2}([./])\d{1,2}\2\d{4})"
        rf"|\b{_MONTH}  ?{_DAY},? \d{{4}}|\b{_DAY} (?:of )?{_MONTH},? \d{{4}})(?!\d)"
    ),
    "time": r"(?<!\d)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z\b|[+-]\d\d:?\d\d)?",
    "uuid": (r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![^\W_])[0-9a-f]{32}(?![^\W_])"),
    "tmp_path": PATH_START + r"pytest-of-[^\s/\\]+[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?[/\\]+\w+",
    "whitespace": r"\A\s+|(?<!\s)\s++\Z|(?:(?<![ \t])[ \t]++)?(?P<line_end>\r\n?|\n)[ \t]*",
    "cloud": "|".join(_CLOUD),
}
VARIABLE_PRESETS = ("date", "time", "uuid", "tmp_path", "email")


@dataclass(frozen=True)
class Rules:
    """The user's choices of what counts when two requests are compared."""

    match: Literal["exact", "sequence"] | tuple[FieldPath, ...] = "exact"
    ignore_fields: tuple[FieldPath, ...] = ()
    ignore_patterns: tuple[re.Pattern[str], ...] = ()
    match_headers: tuple[str, ...] = ()
    """Request headers that count besides the usual ones, by their names in lower case."""
    variables: tuple[Variable, ...] = ()


def parse_path(text: str) -> FieldPath:
    """Return the steps of a path such as `messages[role=tool].content` or `**.title`."""
    path = text.strip().removeprefix("$.")
    steps: list[PathStep] = []
    for index, field, value, name in _STEP.findall(path):
        if field:
            steps.append(Where(field, value.strip("\"'")))
        elif name or index == "*":
            steps.append(name or index)
        else:
            steps.append(int(index))
    if not _FIELD_PATH.fullmatch(path) or path.startswith("/"):
        problem = "is not a body path"
    elif steps[-1] == ANY_DEPTH:
        problem = "would name the whole body, since nothing follows **"
    elif any("*" in step and step not in ("*", ANY_DEPTH) for step in steps if type(step) is str):
        problem = "has a * inside a name, but * stands only for a whole one"
    else:
        return tuple(steps)
    raise CassetteError(
        f"{text!r} {problem}. Write it like metadata.trace_id, messages[*].name, "
        "messages[role=tool].content or **.title"
    )


def names_many(path: FieldPath) -> bool:
    """Return whether a path can name more than one value."""
    return any(step in ("*", ANY_DEPTH) or isinstance(step, Where) for step in path)


def spelled(path: FieldPath) -> str:
    """Return a path as text, for a message."""
    return ".".join("=".join(step) if isinstance(step, Where) else str(step) for step in path)


def names_presets(line: str) -> list[str]:
    """Return the words of `line` if every one names a preset, and otherwise nothing."""
    words = line.lower().replace(",", " ").split()
    if all(word in PRESETS for word in words):
        return words
    # Taken as a regex, a misspelled preset would silently mask nothing.
    if all(re.fullmatch(r"(date|time|uuid|tmp.?path)s?", word) for word in words):
        raise CassetteError(f"{line!r} has a misspelled preset. They are {', '.join(PRESETS)}")
    return []


def names_variable_presets(line: str) -> list[str]:
    """Return the words of `line` if every one names a preset of variables, and else nothing."""
    words = line.lower().replace(",", " ").split()
    names = VARIABLE_PRESETS
    if words and set(words) <= {*names, *PRESETS} and not set(words) <= set(names):
        raise CassetteError(f"{line!r} has a preset that only llm_ignore_patterns takes")
    if all(word in names for word in words):
        return words
    if all(re.fullmatch(r"(date|time|uuid|tmp.?path|e-?mail)s?", word) for word in words):
        raise CassetteError(f"{line!r} has a misspelled preset. They are {', '.join(names)}")
    return []


def parse_variable_lines(
    lines: Iterable[str | re.Pattern[str]], presets: dict[str, str]
) -> tuple[Variable, ...]:
    """Return the variables for `lines`, each of which is one regex or the names of presets."""
    presets = {**presets, "email": EMAIL}
    variables = []
    for line in lines:
        names = names_variable_presets(line) if isinstance(line, str) else []
        if names:
            variables += [Variable(name, re.compile(presets[name])) for name in names]
        else:
            variables += [Variable(CUSTOM, pattern) for pattern in parse_patterns([line], presets)]
    return tuple(variables)


def parse_patterns(
    lines: Iterable[str | re.Pattern[str]], presets: dict[str, str]
) -> list[re.Pattern[str]]:
    """Return the patterns for `lines`, each of which is one regex or the names of presets."""
    patterns = []
    for line in filter(None, lines):
        if isinstance(line, re.Pattern):
            patterns.append(line)
            continue
        sources = [presets[name] for name in names_presets(line)] or [line]
        try:
            patterns += map(re.compile, sources)
        except re.error as error:
            raise CassetteError(
                f"{line!r} is not a regular expression ({error}). "
                f"Mend it, or name a preset: {', '.join(presets)}"
            ) from None
    return patterns
