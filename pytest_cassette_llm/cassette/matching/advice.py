"""This module finds the presets that would have turned a miss into a hit."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pytest_cassette_llm.cassette.matching.ignoring import masked
from pytest_cassette_llm.cassette.matching.rules import VARIABLE_PRESETS
from pytest_cassette_llm.cassette.text_edits import edit_value
from pytest_cassette_llm.cassette.variables.finder import Finder, mask
from pytest_cassette_llm.cassette.variables.variable import EMAIL, Variable


def advice_for(changes: list[tuple[Any, Any]], presets: dict[str, str]) -> Iterator[str]:
    """Yield advice that names the fewest presets that hide every change, if any set of them does.

    Each change is a recorded value and the value that was sent in its place.
    """
    sources = {**presets, "email": EMAIL}

    def hidden_if_ignored(names: list[str]) -> bool:
        patterns = [re.compile(sources[name]) for name in names]
        return all(masked(old, patterns) == masked(new, patterns) for old, new in changes)

    def hidden_as_variables(names: list[str]) -> bool:
        find = Finder([Variable(name, re.compile(sources[name])) for name in names]).replacing(mask)
        return all(edit_value(old, find) == edit_value(new, find) for old, new in changes)

    to_ignore = _fewest(presets, hidden_if_ignored)
    variables = _fewest(VARIABLE_PRESETS, hidden_as_variables)
    if to_ignore or variables:
        yield "Only text that changes with each run differs. To replay as it is, set in pytest.ini:"
    if to_ignore:
        yield f"  llm_ignore_patterns = {' '.join(to_ignore)}"
    if to_ignore and variables:
        yield "or, to have the answers carry this run's values too:"
    if variables:
        yield f"  llm_variables = {' '.join(variables)}"


def _fewest(names: Iterable[str], is_enough: Callable[[list[str]], bool]) -> list[str]:
    """Return those of `names` that can't be done without, or none if not even all are enough."""
    needed = list(names)
    if not is_enough(needed):
        return []
    for name in needed[:]:
        fewer = [other for other in needed if other != name]
        if is_enough(fewer):
            needed = fewer
    return needed
