"""This module finds the presets that would have turned a miss into a hit."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_cassette_llm.cassette.text_edits import edit_value
from pytest_cassette_llm.cassette.variables.finder import Finder, mask
from pytest_cassette_llm.cassette.variables.variable import EMAIL, Variable


def advice_for(changes: list[tuple[Any, Any]], presets: dict[str, str]) -> Iterator[str]:
    """Yield advice that names the fewest presets that hide every change, if any set of them does.

    Each change is a recorded value and the value that was sent in its place.
    """
    presets = {**presets, "email": EMAIL}

    def hide_it(names: list[str]) -> bool:
        finder = Finder([Variable(name, re.compile(presets[name])) for name in names])
        find = finder.replacing(mask)
        return all(edit_value(old, find) == edit_value(new, find) for old, new in changes)

    needed = list(presets)
    if not hide_it(needed):
        return
    for name in presets:
        fewer = [other for other in needed if other != name]
        if hide_it(fewer):
            needed = fewer
    if not needed:
        return
    yield "Only text that changes with each run differs. To replay as it is, set in pytest.ini:"
    has_stand_ins = any("<llm:" in str(old) for old, _ in changes)
    if "email" not in needed and not has_stand_ins:
        yield f"  llm_ignore_patterns = {' '.join(needed)}"
        yield "or, to have the answers carry this run's values too:"
    yield f"  llm_variables = {' '.join(needed)}"
