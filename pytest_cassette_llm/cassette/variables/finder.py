"""The finder of variables: their values and their stand-ins, in text and in requests."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pytest_cassette_llm.cassette.rewriting import (
    HEADER,
    ITEM,
    URL_PATH,
    Edit,
    FieldNames,
    Find,
    edit_text,
    edit_url,
)
from pytest_cassette_llm.cassette.variables.variable import CUSTOM, Variable
from pytest_cassette_llm.wire.parts import Body, Part, PartCache

STAND_IN = re.compile(
    r"<llm:(?P<kind>\w+):(?P<number>\d+)(?::(?P<length>\d+))?(?:=(?P<made_up>[^<>]*))?>"
)
_STAND_IN_OR_MASK = re.compile(r"<llm:[^<>]*>")
_WORD = re.compile(r"\w+")
MODEL_FIELD = re.compile(r"(?i)(?:.+-)?model(?:[_-]?(?:id|name|version))?|deployment|models")
_MODEL_IN_PATH = re.compile(r"(?<=/model/).+(?=/)|(?:(?<=/models/)|(?<=/deployments/))[^:/]+")
# Below these a field is the app's data or the model's words, whatever it is called.
_CONTENT_FIELDS = frozenset(
    "messages contents content input output text arguments args parts prompt".split()  # noqa: SIM905
)


class Occurrence(NamedTuple):
    """One value or stand-in in a text."""

    kind: str
    text: str  # For a stand-in, only its kind and number.
    made_up: str | None = None
    length: int | None = None  # How much of the value a stream gave before it was cut short.


Replace = Callable[[Occurrence], str | None]
"""Returns the text that takes an occurrence's place, or `None` to leave it."""

Place = tuple[str, int, int]
"""A field of a body, the index of a part in it, and an occurrence's index in the part."""


def stand_in(kind: str, number: int) -> str:
    return f"<llm:{kind}:{number}>"


def is_stand_in(text: str) -> bool:
    return bool(STAND_IN.fullmatch(text))


def number_of(stand_in: str) -> int:
    return int(stand_in[:-1].rpartition(":")[2])


def mask(occurrence: Occurrence) -> str:
    """Return the text that stands for every value of a kind in a fingerprint."""
    return f"<llm:{occurrence.kind}>"


class Finder:
    """Finds what one test's variables match."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        # A pattern such as `(?<=Name: )\w+` finds a value only beside its label, but an answer
        # repeats it without one. So such values are remembered, here by their first word.
        self._remembered: dict[str, dict[str, Variable]] = {}
        self._new_values: list[str] = []
        self._parts: dict[tuple[str, Part], tuple[Part, list[Occurrence]]] = {}
        self._parts_with: dict[str, list[tuple[str, Part]]] = {}  # By the words in them.

    @functools.cached_property
    def _masked(self) -> PartCache:
        return PartCache(lambda name, part: self._read(name, part)[0])

    def replacing(self, replace: Replace) -> Find:
        """Return the finder that replaces each occurrence."""

        def find(text: str, path: FieldNames) -> list[Edit]:
            edits = []
            for start, end, occurrence in self._search(text, path):
                new = replace(occurrence)
                if new is not None:
                    edits.append(Edit(start, end, new))
            return edits

        return find

    def edit_url(self, url: str, replace: Replace) -> str:
        """Return a URL with the occurrences in its path and its query replaced."""
        return edit_url(url, self.replacing(replace)) if self.variables else url

    def masked(self, body: Body) -> Body:
        """Return a body in which each occurrence shows only its kind."""
        body = self._with_plain_names(body)
        while True:
            masked = self._masked.rewrite(body)
            if not self._forget_parts_with_new_values():
                return masked

    def in_body(self, body: Body) -> dict[Place, Occurrence]:
        """Return the occurrences in a body, in an order that the order of fields doesn't change."""
        self.masked(body)  # It finds the values to remember.
        body = self._with_plain_names(body)
        found = {}
        fields = {"": body.whole} if body.whole else body.fields
        for name in sorted(fields):
            field = fields[name]
            for index, part in enumerate(field if isinstance(field, tuple) else [field]):
                for position, occurrence in enumerate(self._read(name, part)[1]):
                    found[name, index, position] = occurrence
        return found

    def in_url(self, url: str) -> dict[Place, Occurrence]:
        """Return the occurrences in a URL, in an order that its query's order doesn't change."""
        parts = urlsplit(url)
        pairs = sorted(parts.query.split("&"), key=lambda pair: pair.partition("=")[0])
        reading = _Reading(self)
        reading.unmark(edit_url(parts._replace(query="&".join(pairs)).geturl(), reading.mark))
        return {("?", 0, position): found for position, found in enumerate(reading.found)}

    def in_headers(self, headers: dict[str, str] | None) -> dict[Place, Occurrence]:
        reading = _Reading(self)
        reading.masked(headers, (HEADER,))
        return {(HEADER, 0, position): found for position, found in enumerate(reading.found)}

    def is_private(self, occurrence: Occurrence) -> bool:
        """Return whether a value must be hidden, by any of the variables that match it."""
        return occurrence.text in self._remembered.get(_first_word(occurrence.text), ()) or any(
            variable.kind == occurrence.kind or variable.pattern.fullmatch(occurrence.text)
            for variable in self.variables
            if variable.is_private
        )

    def remember(self, kind: str, value: str) -> None:
        """Find a value from now on, even where the patterns of its kind would not."""
        similar = self._remembered.get(_first_word(value), {})
        patterns = (variable.pattern for variable in self.variables if variable.kind == kind)
        if value not in similar and not any(pattern.fullmatch(value) for pattern in patterns):
            whole_word = Variable(kind, re.compile(rf"(?<!\w){re.escape(value)}(?!\w)"))
            self._remembered[_first_word(value)] = {**similar, value: whole_word}
            self._new_values.append(value)

    def _forget_parts_with_new_values(self) -> bool:
        """Drop the readings that missed a value which is now remembered. Say whether any did."""
        words, self._new_values = list(map(_first_word, self._new_values)), []
        outdated = [key for word in words for key in self._parts_with.pop(word, ())]
        for key in outdated:
            self._parts.pop(key, None)
        if outdated:
            vars(self).pop("_masked", None)
        return bool(outdated)

    def _with_plain_names(self, body: Body) -> Body:
        """Return a body as one part if the name of one of its fields holds a value."""
        has_a_value = any(any(self._search(name, ())) for name in body.fields)
        return Body({}, Part.adopt(body.value)) if has_a_value else body

    def _read(self, name: str, part: Part) -> tuple[Part, list[Occurrence]]:
        """Return a part of the field `name` with its occurrences masked, and those occurrences."""
        known = self._parts.get((name, part))
        if known is None:
            reading = _Reading(self)
            value = reading.masked(part.value, (name,) if name else ())
            known = (Part.adopt(value) if reading.found else part), reading.found
            self._parts[name, part] = known
            if any(variable.kind == CUSTOM for variable in self.variables):
                for word in {"", *_WORD.findall(" ".join(reading.texts))}:
                    self._parts_with.setdefault(word, []).append((name, part))
        return known

    def _search(self, text: str, path: FieldNames) -> Iterator[tuple[int, int, Occurrence]]:
        """Yield what a text holds. Of two that overlap, the earlier or else the longer counts."""
        found = []
        if "<llm:" in text:
            found += [(*match.span(), _read_stand_in(match)) for match in STAND_IN.finditer(text)]
        for variable in self.variables:
            for match in _values(variable, text, path):
                found.append((*match.span(), Occurrence(variable.kind, match[0])))
                self.remember(variable.kind, match[0])
        if self._remembered:
            for word in self._remembered.keys() & {"", *_WORD.findall(text)}:
                for value, variable in self._remembered[word].items():
                    matches = _values(variable, text, path) if value in text else ()
                    found += [
                        (*match.span(), Occurrence(variable.kind, value)) for match in matches
                    ]
        position = 0
        for start, end, occurrence in sorted(found, key=lambda span: (span[0], -span[1])):
            if start >= position:
                yield start, end, occurrence
                position = end


class _Reading:
    """Masks text, and lists the occurrences in the order in which they stand in it.

    The walk may search one text twice, with and without its escapes. So each occurrence is first
    replaced by a mark, and those marks count that are in the result.
    """

    _MARK = re.compile(r"(<llm:\w+)::(\d+)>")

    def __init__(self, finder: Finder) -> None:
        self.found: list[Occurrence] = []
        self._marked: list[Occurrence] = []
        self.texts: list[str] = []  # All that was searched.
        self._marking = finder.replacing(self._mark)
        self._mask = finder.replacing(mask)

    def mark(self, text: str, path: FieldNames) -> list[Edit]:
        self.texts.append(text)
        return self._marking(text, path)

    def masked(self, value: Any, path: FieldNames) -> Any:
        if isinstance(value, str):
            return self.unmark(edit_text(value, self.mark, path))
        if isinstance(value, list):
            return [self.masked(item, (*path, ITEM)) for item in value]
        if not isinstance(value, dict):
            return value
        masked: dict[str, Any] = {}
        for name in sorted(value, key=lambda name: edit_text(name, self._mask)):
            new_name = self.masked(name, ())
            while new_name in masked:  # Two names that are both values must stay two fields.
                new_name += "'"
            masked[new_name] = self.masked(value[name], (*path, name))
        return masked

    def unmark(self, text: str) -> str:
        if not self._marked:
            return text
        self.found += [self._marked[int(index)] for _, index in self._MARK.findall(text)]
        self._marked = []
        return self._MARK.sub(r"\1>", text)

    def _mark(self, occurrence: Occurrence) -> str:
        self._marked.append(occurrence)
        return f"<llm:{occurrence.kind}::{len(self._marked) - 1}>"


def _read_stand_in(match: re.Match[str]) -> Occurrence:
    name = stand_in(match["kind"], int(match["number"]))
    length = int(match["length"]) if match["length"] else None
    return Occurrence(match["kind"], name, match["made_up"], length)


def _values(variable: Variable, text: str, path: FieldNames) -> list[re.Match[str]]:
    """Return the matches that are not empty, and take no piece of a stand-in or a model's name."""
    if "<llm:" not in text and path != (URL_PATH,):
        matches = [match for match in variable.pattern.finditer(text) if match[0]]
        return [] if matches and _names_a_model(path) else matches
    if _names_a_model(path):
        return []
    taken = [match.span() for match in _STAND_IN_OR_MASK.finditer(text)]
    if path == (URL_PATH,):
        taken = sorted(taken + [match.span() for match in _MODEL_IN_PATH.finditer(text)])
    matches, position = [], 0
    for start, end in [*taken, (len(text), len(text))]:
        matches += variable.pattern.finditer(text, position, start)
        position = max(position, end)
    return [match for match in matches if match[0]]


def _names_a_model(path: FieldNames) -> bool:
    names = [name for name in path if name not in (ITEM, HEADER)]
    return bool(names and MODEL_FIELD.fullmatch(names[-1])) and _CONTENT_FIELDS.isdisjoint(names)


def _first_word(value: str) -> str:
    word = _WORD.search(value)
    return word[0] if word else ""
