"""This module decides what a redacted span of a stored request may stand for.

A secret that this run knows is redacted before two requests are compared, so it needs nothing
here. This is for one that only the recording machine knew, as from its environment.
"""

import re
from typing import Any

from pytest_cassette_llm.cassette.matching.difference import differences
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER, SHORTEST, looks_random

_WORD = rf"([\w.~+/=%:-]{{{SHORTEST},2048}})"


def differ_only_in_secrets(recorded: Any, sent: Any, *, any_word: bool) -> bool:
    """Return whether `sent` is `recorded` with a random-looking key in each redacted span.

    `any_word` is for a call from format 1, whose writer also redacted words that were no secrets.
    """
    for _, old, new in differences(recorded, sent):
        if not (isinstance(old, str) and isinstance(new, str) and PLACEHOLDER in old):
            return False
        match = re.fullmatch(_WORD.join(map(re.escape, old.split(PLACEHOLDER))), new)
        if match is None:
            return False
        unknown = [word for word in match.groups() if word != PLACEHOLDER]
        if not (any_word or all(map(looks_random, unknown))):
            return False
    return True
