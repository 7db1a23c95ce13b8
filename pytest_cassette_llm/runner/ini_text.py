"""This module parses text as people write it in an ini file: words, lists, quotes and comments.

It knows no particular setting and imports no pytest.
"""

import re
from collections.abc import Iterable

from pytest_cassette_llm._errors import CassetteError

_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")
_COMMENT = re.compile(r"\s[#;].*")
# A word ends at a space or a comma, except inside brackets, as in `messages[ 0 ].name`.
_WORD = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")


def without_comment_or_quotes(text: str) -> str:
    """Remove the end-of-line comment and the quotes, which pytest leaves in a value."""
    return _unquoted(_COMMENT.sub("", text))


def parse_words(lines: Iterable[str]) -> tuple[str, ...]:
    """Return the items of a list, which are separated by line breaks, commas or spaces."""
    return tuple(_unquoted(word) for word in _WORD.findall(" ".join(lines)))


def parse_choice(value: object, choices: tuple[str, ...]) -> str:
    """Return the choice that the value spells, in whatever letter case."""
    word = str(value).lower()
    if word not in choices:
        raise CassetteError(f"{value!r} is not one of {', '.join(choices)}")
    return word


def parse_switch(value: object) -> bool:
    """Return whether the value is one of the words for yes."""
    return parse_choice(value, _YES + _NO) in _YES


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")
