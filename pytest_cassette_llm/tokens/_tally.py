"""What one piece of a request holds: text, things that cost tokens, and things it can't show."""

import math
from collections.abc import Mapping

from pytest_cassette_llm.tokens._text import count_text

MEDIA, SERVER_TOOLS, STORED_STATE = "media", "server tools", "stored state"
SEALED = "sealed thinking"

PerCount = Mapping[str, float]

_AGED = {name: f"old {name}" for name in ("thinking text", "tagged thinking text", SEALED)}
"""Many models drop their thinking once the user speaks again."""


class Tally:
    hidden: str | None = None
    """Why more than its size will be billed."""
    ages = False
    """Whether it holds thinking."""
    restarts = False
    """A server's summary, which stands for all the messages before it."""
    loads: tuple[str, ...] = ()
    """The deferred tools that this piece puts before the model."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.asides: dict[str, list[str]] = {}
        """Text that only some models are shown, by kind. Its rate is the share that is billed."""
        self.things: dict[str, float] = {}
        self.marks: list[str] = []
        """What costs nothing, yet tells this piece from another: a role, which image."""

    def add(self, thing: str, *texts: object) -> None:
        self.things[thing] = self.things.get(thing, 0) + 1
        if texts:
            self.say(*texts)

    def count(self, thing: str, amount: float) -> None:
        self.things[thing] = self.things.get(thing, 0) + amount
        self.ages |= thing in _AGED

    def say(self, *texts: object, kind: str | None = None) -> None:
        for text in texts:
            if text and isinstance(text, str):
                (self.asides.setdefault(kind, []) if kind else self.texts).append(text)
                self.ages |= kind in _AGED

    def hide(self, reason: str, mark: object = None) -> None:
        if self.hidden in (None, MEDIA):
            self.hidden = reason
        self.marks.append(str(mark))

    def key(self) -> tuple[object, ...]:
        """Equal for pieces that the model reads alike, however the request spells them."""
        asides = self.asides and frozenset([(kind, *sorted(v)) for kind, v in self.asides.items()])
        things = frozenset(self.things.items())
        flags = asides or None, self.hidden, self.restarts, self.loads
        return (things, *sorted(self.texts), *flags, *self.marks)

    def counts(self, rates: PerCount, old: bool = False) -> dict[str, float]:
        counts = count_text("\0".join(self.texts)) | self.things if self.texts else {**self.things}
        for kind, texts in self.asides.items():
            counts[kind] = _price(count_text("\0".join(texts)), rates)
        return {_AGED.get(name, name): n for name, n in counts.items()} if old else counts

    def size(self, rates: PerCount, old: bool = False) -> float:
        return _price(self.counts(rates, old), rates)


def _price(counts: PerCount, rates: PerCount) -> float:
    """A multiple of 1/1024, so that sums of sizes are exact, in any order and on any Python."""
    tokens = math.fsum([rates.get(name, 0) * count for name, count in counts.items() if count])
    return max(round(tokens * 1024) / 1024, 0)
