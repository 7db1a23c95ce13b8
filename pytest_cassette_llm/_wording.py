"""This module puts counts into words, for the messages of every layer. It imports nothing."""


def plural(noun: str, count: int) -> str:
    """Return the noun in the form that goes with the count, such as "call" or "calls"."""
    if count == 1:
        return noun
    return f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Return the count followed by its noun, such as "1 call" or "1,200 calls"."""
    return f"{count:,} {plural(noun, count)}"
