"""Work out from a cassette's stand-ins the variables that it was recorded with.

A fixture has the variables of the tests that use it, but a run may leave those tests out. Their
patterns can't be stored, since `Ana Lopez|Bo Chen` is itself the data to hide. A preset is known by
its name, and any other value by the text around it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.rewriting import Edit, FieldNames, Rewriter
from pytest_cassette_llm.cassette.variables.finder import STAND_IN
from pytest_cassette_llm.cassette.variables.variable import CUSTOM, EMAIL, Variable

_CONTEXT = 24
_SHORTEST_CONTEXT = 3  # With less, every string of a request would be taken for a value.


def undeclared_variables(
    stored: Contents, declared: Sequence[Variable], presets: Mapping[str, str]
) -> list[Variable]:
    """Return variables for the stand-ins in the stored requests, beyond those of `declared`."""
    presets = {**presets, "email": EMAIL}
    kinds = {variable.kind for variable in declared}
    found: dict[tuple[str, str], None] = {}

    def note(text: str, path: FieldNames) -> list[Edit]:
        if "<llm:" in text:
            found.update(dict.fromkeys(_patterns_in(text, presets)))
        return []

    reader = Rewriter(note)
    for exchange in stored.exchanges:
        reader.request(exchange.request)
    return [Variable(kind, re.compile(source)) for kind, source in found if kind not in kinds]


def _patterns_in(text: str, presets: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    stand_ins = list(STAND_IN.finditer(text))
    starts = [0, *(stand_in.end() for stand_in in stand_ins)]
    ends = [*(stand_in.start() for stand_in in stand_ins), len(text)]
    between = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    for index, stand_in in enumerate(stand_ins):
        before, after = between[index][-_CONTEXT:], between[index + 1][:_CONTEXT]
        if stand_in["kind"] in presets:
            yield stand_in["kind"], presets[stand_in["kind"]]
        elif len(before + after) >= _SHORTEST_CONTEXT:
            start = f"(?<={re.escape(before)})" if before else r"\A"
            end = f"(?={re.escape(after)})" if after else r"\Z"
            yield CUSTOM, f"{start}.+?{end}"
