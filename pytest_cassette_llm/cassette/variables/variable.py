"""This module holds what the user declares as a variable. Reading the settings loads it."""

import re
from typing import NamedTuple

EMAIL = r"(?<![\w.+%-])[\w.+-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,}"
"""This is a preset for variables alone. In `llm_ignore_patterns`, `email` is a plain regex."""

CUSTOM = "value"
"""This is the kind of every variable that is given as a regex."""


class Variable(NamedTuple):
    """A pattern whose matches are left out of a cassette, and filled in from each run."""

    kind: str
    """This is the name of a preset, or `CUSTOM`."""
    pattern: re.Pattern[str]
