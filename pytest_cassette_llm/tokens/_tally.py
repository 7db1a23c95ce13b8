"""What one piece of a request holds: text, things that cost tokens, and things it can't show."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pytest_cassette_llm.tokens._text import count_text

MEDIA, SERVER_TOOLS, STORED_STATE = "media", "server tools", "stored state"

PerCount = Mapping[str, float]

_AGED = {name: f"old {name}" for name in ("thinking text", "sealed thinking")}
"""Many models drop their thinking once the user speaks again."""


class Size(NamedTuple):
    tokens: float
    hidden: str | None = None
    """Why more than `tokens` will be billed."""


class Tally:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.asides: defaultdict[str, list[str]] = defaultdict(list)
        """Text that only some models are shown, by kind. Its rate is the share that is billed."""
        self.things: defaultdict[str, float] = defaultdict(float)
        self.hidden: str | None = None
        self.marks: list[str] = []
        """What costs nothing, yet tells this piece from another: a role, which image."""
        self.loads: list[str] = []
        """The deferred tools that this piece puts before the model."""
        self.restarts = False
        """A server's summary, which stands for all the messages before it."""

    def add(self, thing: str, *texts: object) -> None:
        self.things[thing] += 1
        self.say(*texts)

    def say(self, *texts: object, kind: str | None = None) -> None:
        for text in texts:
            if text and isinstance(text, str):
                (self.asides[kind] if kind else self.texts).append(text)

    def hide(self, reason: str, mark: object = None) -> None:
        if self.hidden in (None, MEDIA):
            self.hidden = reason
        self.marks.append(str(mark))

    @property
    def ages(self) -> bool:
        return any(name in self.asides or name in self.things for name in _AGED)

    def key(self) -> tuple[object, ...]:
        """Equal for pieces that the model reads alike, however the request spells them."""
        asides = frozenset((kind, *sorted(texts)) for kind, texts in self.asides.items())
        things = frozenset(self.things.items())
        return (asides, things, self.restarts, *sorted(self.texts), None, *self.marks, *self.loads)

    def counts(self, rates: PerCount, old: bool = False) -> dict[str, float]:
        counts = dict(self.things)
        for kind, texts in self.asides.items():
            counts[kind] = _price(count_text("\0".join(texts)), rates)
        if old:
            counts = {_AGED.get(name, name): count for name, count in counts.items()}
        return counts | count_text("\0".join(self.texts)) if self.texts else counts

    def size(self, rates: PerCount, old: bool = False) -> Size:
        return Size(_price(self.counts(rates, old), rates), self.hidden)


def _price(counts: PerCount, rates: PerCount) -> float:
    """A multiple of 1/1024, so that sums of sizes are exact, in any order and on any Python."""
    tokens = math.fsum([rates.get(name, 0) * count for name, count in counts.items() if count])
    return max(round(tokens * 1024) / 1024, 0)
