"""A style says how a model is shown a prompt, and so what is counted for it.

Each group of a rates file may set some of these fields, and a later group overrides an earlier one.

Count the things in a text that tokenizers split on, such as words, digits and punctuation.

Each character is mapped to a class and patterns are counted in the result, with no Python loop
over the text. Stored rates were fitted to these counts, so what a name counts never changes.

A tally lists what one message, tool or request holds, before any rate is applied.

Treat large base64 alike, whether it is in a live request or in a cassette.

A cassette stores only its size and digest, and an estimate must be the same from both. So only the
size is used. Nothing here decodes base64 or reads more than the start of it.
"""

import json
import math
import re
import string
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Layout = Literal["parts", "json", "compact json", "bare json", "typescript"]
"""A schema is written out as text in one of these ways, or else its `parts` are counted."""

_Positive = Annotated[int, Meta(ge=1)]


class Images(Struct, frozen=True, forbid_unknown_fields=True):
    """A provider's formula for images. `media_counts.py` explains each."""

    formula: Literal[
        "flat", "tiles", "crops", "patches", "whole patches", "nearest patches", "filled patches"
    ]
    side: _Positive = 32
    """A patch is a square of this many pixels."""
    most: _Positive = 1_000_000
    """An image is scaled down until it has at most this many patches."""
    longest: _Positive = 1_000_000
    """It is also scaled down until no side is longer than this."""


class PromptStyle(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the style of every model in edition 1."""

    edition: int = 1
    text: str | None = None
    """This names the table that prices text. Edition 1 has none, and counts kinds of characters."""
    tokenizer: str | None = None
    """This is the source of the model's own tokenizer, if that is public."""
    alias: bool = False
    """The name that is asked for may stand for any model, as an Azure deployment's does."""
    tools: Layout = "parts"
    formats: Layout = "parts"
    arguments: Literal["parts", "json"] = "parts"
    hides_tools_that_are_off: bool = False
    """With `tool_choice: none`, the host leaves the tools out of the prompt."""
    signatures: Literal["by format", "billed if streamed", "billed"] = "by format"
    """This says when the thinking inside a Gemini signature that is sent back counts as input."""
    images: Images | None = None
    sized: tuple[Literal["pdf", "audio", "video"], ...] = ()
    """The rates for these kinds of media give their whole cost, and not only a lower bound."""
    server_tools: tuple[str, ...] = ()
    """Each of these has a rate, which is its whole cost when it is offered and doesn't run."""
    free_search: bool = False
    """What the model finds on the web is not counted as input."""


EDITION_1 = PromptStyle()


def _classes(**members: Iterable[int]) -> bytes:
    """Return a table that maps each byte to the name of its class, and the rest to `_`."""
    table = bytearray(b"_" * 256)
    for name, group in members.items():
        for byte in group:
            table[byte] = ord(name)
    return bytes(table)


# A character is known by the first byte of its UTF-8.
_LATER_BYTES = bytes(range(0x80, 0xC0))
_SCRIPTS = {
    "accented letter": bytes([*range(0xC3, 0xCD), 0xE1]),
    "cyrillic letter": bytes(range(0xD0, 0xD4)),
    "other letter": bytes([*range(0xCD, 0xD0), *range(0xD4, 0xE0)]),  # Greek, Hebrew, Arabic
    "indic letter": b"\xe0",  # and Thai
    "symbol": b"\xc2\xe2\xee\xef",
    "kana": b"\xe3",
    "han": bytes(range(0xE4, 0xEA)),
    "hangul": bytes(range(0xEA, 0xEE)),
    "emoji": bytes(range(0xF0, 0xF5)),
}
_LETTERS = string.ascii_letters.encode() + _SCRIPTS["accented letter"]
_DIGITS, _MARKS = string.digits.encode(), string.punctuation.encode()

# Each table turns a text into one letter for each character, in which patterns are then counted.
# In this one a is a letter, d a digit, m a mark, s a space and n a line break.
_KINDS = _classes(a=_LETTERS, d=_DIGITS, m=_MARKS, s=b" \t", n=b"\r\n")
# In these, `_x` is the start of a run of letters, of digits or of marks.
_RUNS = [_classes(x=members) for members in (_LETTERS, _DIGITS, _MARKS)]
_CASES = _classes(a=string.ascii_lowercase.encode(), A=string.ascii_uppercase.encode())
# Here c is a consonant, e a vowel that often ends an English word, and v any other vowel.
_SOUNDS = _classes(c=_LETTERS, v=b"aiouAIOU", e=b"eyEY" + _SCRIPTS["accented letter"])
_RARE = _classes(x=b"jkqvxzJKQVXZ")


def count_text(text: str) -> dict[str, float]:
    """Return how many of each counted thing `text` has."""
    # The padding lets a pattern match at either end of the text.
    data = f"\0{text}\0".encode(errors="replace")
    scripts: dict[str, float] = {}
    if not text.isascii():
        data = data.translate(None, _LATER_BYTES)
        for name, first_bytes in _SCRIPTS.items():
            scripts[name] = len(data) - len(data.translate(None, first_bytes))
    kinds = data.translate(_KINDS).count
    cases = data.translate(_CASES).count
    sounds = data.translate(_SOUNDS).count
    words, numbers, mark_runs = [data.translate(table).count(b"_x") for table in _RUNS]
    # Tokenizers merge a word with the space or single mark before it, and a line break with the
    # mark before it, so these are counted apart.
    spaced = kinds(b"sa")
    joined = kinds(b"ama")
    after_mark = kinds(b"mn")
    return {
        "word": spaced,
        "joined word": joined,
        "bare word": words - spaced - joined,
        "letter": kinds(b"a"),
        # The next five are signs of a word that is not common English, and so is several tokens.
        "case change": cases(b"aA"),
        "capitals": cases(b"AA"),
        "rare letter": data.translate(_RARE).count(b"x"),
        "open ending": sounds(b"v_"),
        "consonant run": sounds(b"ccccc"),
        "digit": kinds(b"d"),
        "number": numbers,
        "spaced number": kinds(b"sd"),
        "mark": kinds(b"m") - joined,
        "mark run": mark_runs - joined,
        "line break": kinds(b"n") - kinds(b"nn") - after_mark,
        "line break after mark": after_mark,
        "indent": kinds(b"nss"),
        "gap": kinds(b"ass") + kinds(b"mss"),
        **scripts,
    }


TEXT_COUNTS = frozenset(count_text("é"))
"""These are the names of all the counts. Only text beyond ASCII has those of the scripts."""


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


_STORED = re.compile(r"<media \S+ (\d{1,12}) bytes sha256:")
_SENT = re.compile(r"(?a)(data:[^,]{0,700};base64,)|[\w+/\r\n-]{1022}")
_SHORTEST_SENT = 1024
"""A cassette keeps shorter base64 as it is."""


def identify(media: Any) -> object:
    """Return enough of a block's source to tell one image or file from another."""
    if isinstance(media, dict):
        return [identify(media[name]) for name in sorted(media) if name != "cache_control"]
    if isinstance(media, list):
        return [identify(item) for item in media]
    if isinstance(media, bytes):
        return len(media)
    if isinstance(media, str):
        return _decoded_size(media) or media
    return media


def spell(value: Any, tally: Tally) -> str:
    """Return a JSON value as the model reads it. Large base64 is left out, and put in `tally`."""
    value = without_base64(value, tally)
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def without_base64(value: Any, tally: Tally) -> Any:
    """Return a copy of a JSON value without its large base64, which is put in `tally`."""
    if isinstance(value, dict):
        return {name: without_base64(item, tally) for name, item in value.items()}
    if isinstance(value, list):
        return [without_base64(item, tally) for item in value]
    if isinstance(value, str):
        size = _decoded_size(value)
        if size:
            # Inside JSON it is text to the model, and not an image, so it is billed by length.
            tally.add("base64 byte", size)
            return ""
    return value


def _decoded_size(text: str) -> int | None:
    """Return the number of bytes that large base64 stands for, or `None` for any other text."""
    stored = _STORED.match(text)
    if stored:
        return int(stored[1])
    if len(text) < _SHORTEST_SENT:
        return None
    sent = _SENT.match(text)
    if not sent:
        return None
    url_head = sent[1] or ""
    padding = text.count("=", -2)
    return (len(text) - len(url_head)) * 3 // 4 - padding
