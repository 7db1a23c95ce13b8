"""What one piece of a request holds: text, things that cost tokens, and things it can't show."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pytest_cassette_llm.tokens._text import count_text

MEDIA, SERVER_TOOLS, STORED_STATE = "media", "server tools", "stored state"


class Size(NamedTuple):
    tokens: float
    hidden: str | None = None
    """Why more than `tokens` will be billed."""


class Tally:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.things: defaultdict[str, float] = defaultdict(float)
        self.hidden: str | None = None
        self.marks: list[object] = []
        """What costs nothing, yet tells this piece from another: a role, which image."""

    def add(self, thing: str, *texts: object) -> None:
        self.things[thing] += 1
        self.say(*texts)

    def say(self, *texts: object) -> None:
        self.texts += [text for text in texts if text and isinstance(text, str)]

    def hide(self, reason: str, mark: object = None) -> None:
        self.hidden = self.hidden or reason
        self.marks.append(mark)

    def key(self) -> tuple[object, ...]:
        """Equal for pieces that the model reads alike, however the request spells them."""
        return (*self.texts, *self.marks, *sorted(self.things.items()))

    def counts(self) -> dict[str, float]:
        return {**count_text("\0".join(self.texts)), **self.things}

    def size(self, rates: Mapping[str, float]) -> Size:
        tokens = sum(rates.get(name, 0) * count for name, count in self.counts().items())
        return Size(max(tokens, 0), self.hidden)
