"""A tally lists what one message, tool or request holds, before any rate is applied."""

import math
from collections.abc import Callable, Mapping

from pytest_cassette_llm.tokens._features.style import EDITION_1, PromptStyle
from pytest_cassette_llm.tokens._features.text_counts import count_text

# These are the reasons why a request may be billed for more than it shows.
MEDIA = "media"
SERVER_TOOLS = "server tools"
STORED_STATE = "stored state"
# Of several reasons the last in the alphabet is given. So this one, which the reply may show not
# to apply, is given only if there is no other.
OFFERED_TOOLS = "a server tool that ran"

ALL_TEXT = "all text"
"""This rate multiplies the tokens of all text, which is most of how two tokenizers differ."""

# Thinking comes as text in a field or block of its own, as text between tags, or encrypted.
THINKING = "thinking text"
TAGGED_THINKING = "tagged thinking text"
SEALED = "sealed thinking"

OLD_NAMES = {name: f"old {name}" for name in (THINKING, TAGGED_THINKING, SEALED)}
"""Many models drop their thinking once the user speaks again, so it then has other rates."""

PerCount = Mapping[str, float]
"""This maps the name of each counted thing to a number, such as its count or its rate."""

Measure = Callable[[list[str]], float]
"""This returns the tokens of some texts, by a table or by a real tokenizer."""


class Tally:
    """Text, things that cost tokens, and things that can't be sized. It is filled in only once."""

    hidden: str | None = None
    """If more than its size will be billed, this says why."""
    has_thinking = False
    has_media = False
    """This is true if some of its size is for media."""
    restarts = False
    """This is true for a server's summary, which stands for all the messages before it."""
    loaded_tools: tuple[str, ...] = ()
    """These are the names of the deferred tools that it puts before the model."""

    def __init__(self, style: PromptStyle = EDITION_1) -> None:
        self.style = style
        self.texts: list[str] = []
        self.asides: dict[str, list[str]] = {}
        """Only some models are shown these texts. A kind's rate is the share that is billed."""
        self.things: dict[str, float] = {}
        self.marks: list[str] = []
        """These cost nothing, but tell this tally from another. One is the message's role."""

    def add(self, thing: str, amount: float = 1) -> None:
        """Count something that has a rate of its own, such as a `message` or a `tool call`."""
        self.things[thing] = self.things.get(thing, 0) + amount
        if thing in OLD_NAMES:
            self.has_thinking = True

    def add_text(self, *texts: str | None, kind: str | None = None) -> None:
        """Count text that every model reads or, if it has a `kind`, that only some are shown."""
        for text in texts:
            if not text:
                continue
            if kind is None:
                self.texts.append(text)
            else:
                self.asides.setdefault(kind, []).append(text)
            if kind in OLD_NAMES:
                self.has_thinking = True

    def hide(self, reason: str, identity: object = None) -> None:
        """Note something that is billed but can't be sized, and what tells it from its like."""
        # An earlier count can make up for media but not for the others, so they take precedence.
        if self.hidden in (None, MEDIA, OFFERED_TOOLS):
            self.hidden = reason
        self.marks.append(str(identity))

    def key(self) -> tuple[object, ...]:
        """Return a value that is equal for tallies that the model reads alike."""
        # Texts are sorted because the order of a JSON object's fields does not count.
        asides = frozenset((kind, *sorted(texts)) for kind, texts in self.asides.items())
        return (
            frozenset(self.things.items()),
            tuple(sorted(self.texts)),
            asides,
            self.hidden,
            self.restarts,
            self.loaded_tools,
            tuple(self.marks),
        )

    def counts(
        self, rates: PerCount, is_old: bool = False, measure: Measure | None = None
    ) -> dict[str, float]:
        """Return the count for each rate. An aside is counted in tokens, which takes `rates`."""
        counts = _count_texts(self.texts, measure) if self.texts else {}
        counts.update(self.things)
        for kind, texts in self.asides.items():
            counts[kind] = _price(_count_texts(texts, measure), rates)
        if is_old:
            return {OLD_NAMES.get(name, name): count for name, count in counts.items()}
        return counts

    def size(self, rates: PerCount, is_old: bool = False, measure: Measure | None = None) -> float:
        """Return the tokens of everything in the tally at these rates."""
        return _price(self.counts(rates, is_old, measure), rates)


def _count_texts(texts: list[str], measure: Measure | None) -> dict[str, float]:
    if measure is not None:
        # Sorted, since the order of a JSON object's fields must not move an estimate.
        return {ALL_TEXT: measure(sorted(texts))}
    # One pass is quicker than many. A NUL belongs to no class, so no word runs across it.
    return count_text("\0".join(texts))


def _price(counts: PerCount, rates: PerCount) -> float:
    tokens = math.fsum([rates.get(name, 0) * count for name, count in counts.items() if count])
    # Sums of multiples of 1/1024 are exact, so an estimate is the same in any order and anywhere.
    return max(round(tokens * 1024) / 1024, 0)
