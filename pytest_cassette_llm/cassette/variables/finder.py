"""This module finds the values of variables, and their stand-ins, in text and in requests."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from pytest_cassette_llm.cassette.model import Failure, Request, Response
from pytest_cassette_llm.cassette.rewriting import (
    Edit,
    FieldNames,
    Find,
    edit_chunks,
    edit_text,
    edit_value,
)
from pytest_cassette_llm.cassette.variables.variable import Variable
from pytest_cassette_llm.wire.parts import Body, Part, PartCache

_STAND_IN = re.compile(r"<llm:(?P<kind>\w+):(?P<number>\d+)(?:=(?P<made_up>[^<>]*))?>")
_STAND_IN_OR_MASK = re.compile(r"<llm:[^<>]*>")


class Occurrence(NamedTuple):
    """One value or stand-in in a text."""

    kind: str
    text: str
    """For a stand-in, this leaves out the made-up value."""
    made_up: str | None = None


Replace = Callable[[Occurrence], str | None]
"""This returns the text that takes an occurrence's place, or `None` to leave it."""

Place = tuple[str, int, int]
"""These are a field of a body, the index of a part in it, and an occurrence's index in the part."""


def stand_in(kind: str, number: int) -> str:
    """Return the text that stands for one value in a cassette."""
    return f"<llm:{kind}:{number}>"


def is_stand_in(text: str) -> bool:
    """Return whether a text is a stand-in, and not a value."""
    return bool(_STAND_IN.fullmatch(text))


def mask(occurrence: Occurrence) -> str:
    """Return the text that stands for every value of a kind in a fingerprint."""
    return f"<llm:{occurrence.kind}>"


class Finder:
    """This finds what one test's variables match."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        # A pattern such as `(?<=Name: )\w+` finds a value only beside its label, but an answer
        # repeats it without one. So such values are remembered, and searched for as they are.
        self._remembered: dict[str, Variable] = {}
        self._forget_parts()

    def replacing(self, replace: Replace) -> Find:
        """Return what `text_edits` needs in order to replace each occurrence."""

        def find(text: str, path: FieldNames) -> list[Edit]:
            edits = []
            for start, end, occurrence in self._search(text):
                new = replace(occurrence)
                if new is not None:
                    edits.append(Edit(start, end, new))
            return edits

        return find

    def edit_url(self, url: str, replace: Replace) -> str:
        """Return a URL with the occurrences in its path and its query replaced."""
        if not self.variables:
            return url
        find = self.replacing(replace)

        def edit(text: str, decode: Callable[[str], str], safe: str) -> str:
            old = decode(text)
            new = edit_text(old, find)
            return text if new == old else quote(new, safe=safe)

        parts = urlsplit(url)
        path = edit(parts.path, unquote, safe="<>:/")
        pairs = [pair.partition("=") for pair in parts.query.split("&")]
        query = "&".join(
            name + sign + edit(value, unquote_plus, safe="<>:") for name, sign, value in pairs
        )
        if (path, query) == (parts.path, parts.query):
            return url
        return parts._replace(path=path, query=query).geturl()

    def edit_request(self, request: Request, replace: Replace) -> Request:
        """Return a request with the occurrences in its URL and its body replaced."""
        find = self.replacing(replace)

        def edit(name: str, part: Part) -> Part:
            return Part.adopt(edit_value(part.value, find)) if self._read(part)[1] else part

        url = self.edit_url(request.url, replace)
        return dataclasses.replace(request, url=url, parts=PartCache(edit).rewrite(request.parts))

    def edit_response(self, response: Response, replace: Replace) -> Response:
        """Return a response with the occurrences in its body, headers and error replaced."""
        find = self.replacing(replace)
        headers = dict(response.headers)
        for name in sorted(headers.keys() - {"content-type", "content-length"}):
            headers[name] = edit_text(headers[name], find)
        chunks = response.chunks
        if response.framing or _is_text(response.content):
            chunks = edit_chunks(response.framing, chunks, find)
        failure = response.failure
        if failure:
            failure = Failure(failure.type, edit_text(failure.message, find))
        return dataclasses.replace(response, headers=headers, chunks=chunks, failure=failure)

    def masked(self, body: Body) -> Body:
        """Return a body in which each occurrence shows only its kind."""
        while True:
            remembered = len(self._remembered)
            masked = self._masked.rewrite(body)
            if remembered == len(self._remembered):
                return masked

    def in_body(self, body: Body) -> dict[Place, Occurrence]:
        """Return the occurrences in a body, in an order that the order of fields doesn't change."""
        self.masked(body)  # This finds the values to remember.
        found = {}
        fields = {"": body.whole} if body.whole else body.fields
        for name in sorted(fields):
            field = fields[name]
            for index, part in enumerate(field if isinstance(field, tuple) else [field]):
                for position, occurrence in enumerate(self._read(part)[1]):
                    found[name, index, position] = occurrence
        return found

    def in_url(self, url: str) -> dict[Place, Occurrence]:
        """Return the occurrences in a URL, in an order that its query's order doesn't change."""
        parts = urlsplit(url)
        pairs = sorted(parts.query.split("&"), key=lambda pair: pair.partition("=")[0])
        found: list[Occurrence] = []
        self.edit_url(parts._replace(query="&".join(pairs)).geturl(), _masking_into(found))
        return {("?", 0, position): each for position, each in enumerate(found)}

    def _forget_parts(self) -> None:
        self._parts: dict[Part, tuple[Part, list[Occurrence]]] = {}
        self._masked = PartCache(lambda _, part: self._read(part)[0])

    def _read(self, part: Part) -> tuple[Part, list[Occurrence]]:
        """Return a part with its occurrences masked, and those occurrences."""
        known = self._parts.get(part)
        if known is None:
            found: list[Occurrence] = []
            value = self._mask_value(part.value, self.replacing(_masking_into(found)))
            known = (Part.adopt(value) if found else part), found
            self._parts[part] = known
        return known

    def _mask_value(self, value: Any, find: Find) -> Any:
        if isinstance(value, str):
            return edit_text(value, find)
        if isinstance(value, list):
            return [self._mask_value(item, find) for item in value]
        if not isinstance(value, dict):
            return value
        masked: dict[str, Any] = {}
        plain = self.replacing(mask)
        for name in sorted(value, key=lambda name: edit_text(name, plain)):
            new_name = edit_text(name, find)
            while new_name in masked:  # Two names that are both values must stay two fields.
                new_name += "'"
            masked[new_name] = self._mask_value(value[name], find)
        return masked

    def _search(self, text: str) -> Iterator[tuple[int, int, Occurrence]]:
        """Yield what a text holds. Of two that overlap, the earlier or else the longer counts."""
        found = []
        if "<llm:" in text:
            for match in _STAND_IN.finditer(text):
                name = stand_in(match["kind"], int(match["number"]))
                found.append((*match.span(), Occurrence(match["kind"], name, match["made_up"])))
        for variable in self.variables:
            for match in _outside_stand_ins(variable.pattern, text):
                found.append((*match.span(), Occurrence(variable.kind, match[0])))
                self._remember(variable, match[0])
        for value, variable in self._remembered.items():
            if value in text:
                for match in _outside_stand_ins(variable.pattern, text):
                    found.append((*match.span(), Occurrence(variable.kind, value)))
        position = 0
        for start, end, occurrence in sorted(found, key=lambda each: (each[0], -each[1])):
            if start >= position:
                yield start, end, occurrence
                position = end

    def _remember(self, variable: Variable, value: str) -> None:
        if value not in self._remembered and not variable.pattern.fullmatch(value):
            whole_word = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")
            self._remembered[value] = Variable(variable.kind, whole_word)
            self._forget_parts()


def _masking_into(found: list[Occurrence]) -> Replace:
    def replace(occurrence: Occurrence) -> str:
        found.append(occurrence)
        return mask(occurrence)

    return replace


def _outside_stand_ins(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the matches that are not empty, and take no piece of a stand-in or a mask."""
    if "<llm:" not in text:
        return [match for match in pattern.finditer(text) if match[0]]
    matches: list[re.Match[str]] = []
    start = 0
    for taken in _STAND_IN_OR_MASK.finditer(text):
        matches += pattern.finditer(text, start, taken.start())
        start = taken.end()
    matches += pattern.finditer(text, start)
    return [match for match in matches if match[0]]


def _is_text(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True
