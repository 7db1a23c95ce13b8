"""Counts and commands in words, for the messages of every layer."""

import os
import re
import shlex
from collections.abc import Iterable


def plural(noun: str, count: int) -> str:
    """Return the noun in the form that goes with the count, such as "call" or "calls"."""
    if count == 1:
        return noun
    return f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Return the count followed by its noun, such as "1 call" or "1,200 calls"."""
    return f"{count:,} {plural(noun, count)}"


def command_line(words: Iterable[str]) -> str:
    """Return a command that the user can paste into this platform's shell."""
    if os.name == "nt":
        return " ".join(map(_quoted_for_windows, words))
    return shlex.join(words)


def _quoted_for_windows(word: str) -> str:
    """Return the word in double quotes if it needs any, since `cmd` knows no single ones."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # A program halves the backslashes before a quote, and takes two quotes for one.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
