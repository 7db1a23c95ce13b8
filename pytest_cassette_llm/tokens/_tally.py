"""The features of one message, tool or request, before any rate is applied.

A feature is something that costs tokens and has a rate of its own, such as a `message`, a
`tool call` or an `image patch`. What is counted for a model depends only on its `PromptStyle`.
Users' rates files hold the names of features and of styles, so a name keeps its meaning for good:
count something new under a new name.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

# How a schema is written out as text. With "parts" it isn't, and its parts are counted.
Layout = Literal["parts", "json", "compact json", "bare json", "typescript"]

_Positive = Annotated[int, Meta(ge=1)]


class Images(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A provider's formula for images, which `_media` applies."""

    formula: Literal[
        "flat", "tiles", "crops", "patches", "whole patches", "nearest patches", "filled patches"
    ]
    side: _Positive = 32  # of a square patch, in pixels
    most: _Positive = 1_000_000  # patches; a larger image is scaled down
    longest: _Positive = 1_000_000  # pixels on a side; a larger image is scaled down


class PromptStyle(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a model is shown a prompt, and so what is counted for it."""

    text: str = "o200k"
    """The name of the table that prices text."""
    tokenizer: str | None = None
    """The source of the model's own tokenizer, if that is public."""
    alias: bool = False
    """The name that is asked for may stand for any model, as an Azure deployment's does."""
    tools: Layout = "parts"
    formats: Layout = "parts"
    arguments: Literal["parts", "json"] = "parts"
    strict_by_default: bool = False
    """An output format is enforced unless the request says otherwise."""
    hides_tools_that_are_off: bool = False
    """With `tool_choice: none`, the host leaves the tools out of the prompt."""
    signatures: Literal["by format", "billed if streamed", "billed", "kept by the host"] = (
        "by format"
    )
    """When the thinking inside a Gemini signature that is sent back counts as input."""
    exact_reasoning: bool = False
    """The reasoning tokens that a reply reports are never rounded."""
    images: Images | None = None
    high_images: Images | None = None
    """The formula for `detail: high`, where that is not the usual one."""
    original_images: Images | None = None
    """The formula for `detail: original`, where that is not the usual one."""
    sized: tuple[Literal["pdf", "audio", "video"], ...] = ()
    """The kinds of media whose rates give their whole cost, and not only a lower bound."""
    server_tools: tuple[str, ...] = ()
    """The server tools whose rate is their whole cost when they are offered and don't run."""
    free_search: bool = False
    """What the model finds on the web is not counted as input."""
    unmeasured: tuple[str, ...] = ()
    """Features that add a prompt of the provider's own, and can't be sized without a rate."""
    fields: tuple[str, ...] = ()
    """Request fields that we don't know, but whose cost was fitted to a user's own calls."""
    raw: bool = False
    """The model reads each text as it is, with no chat template. The protocol decides this."""


PLAIN_STYLE = PromptStyle()
RAW_PROTOCOLS = ("openai-embeddings", "openai-completions", "llama-cpp")

# Why a request may be billed for more than its size. Users read these as they are.
STORED_STATE = "stored state"
SERVER_TOOLS = "server tools"
MEDIA = "media"
OFFERED_TOOLS = "a server tool that ran"  # applies only if the reply shows that one did
UNKNOWN = "unknown "  # begins a reason such as "unknown field reasoning.mode"


def main_reason(reasons: Collection[str]) -> str | None:
    """Return the reason to give for a lower bound, or `None` if there are no reasons."""
    # What we don't know comes first, and all of it, since the user can act on that.
    unknown = sorted(reason for reason in reasons if reason.startswith(UNKNOWN))
    if unknown:
        return ", ".join(unknown)
    ranked = (STORED_STATE, SERVER_TOOLS, MEDIA, OFFERED_TOOLS)
    return next((reason for reason in ranked if reason in reasons), None)


# Its rate multiplies the tokens of all text, which is most of how two tokenizers differ.
ALL_TEXT = "all text"

# Thinking comes as text in a field or block of its own, as text between tags, or encrypted.
THINKING = "thinking text"
TAGGED_THINKING = "tagged thinking text"
SEALED = "sealed thinking"
SUMMARY = "summary"  # marks thinking text for which the model reads the whole, encrypted thinking
# Many models drop their thinking once the user speaks again, so it then has other rates.
OLD_NAMES = {name: f"old {name}" for name in (THINKING, TAGGED_THINKING, SEALED)}

# Returns the tokens of some texts, by a table or by a real tokenizer.
Measure = Callable[[list[str]], float]


class Tally:
    """Text, features, and reasons why more will be billed. It is filled in only once."""

    unsized: frozenset[str] = frozenset()
    """The reasons why more than its size will be billed."""
    has_thinking = False
    has_media = False
    """Some of its size is for media."""
    restarts = False
    """It is a server's summary, which stands for all the messages before it."""
    loaded_tools: tuple[str, ...] = ()
    """The names of the deferred tools that it puts before the model."""

    def __init__(self, style: PromptStyle = PLAIN_STYLE) -> None:
        self.style = style
        self.features: dict[str, float] = {}
        self.texts: list[str] = []
        # Only some models are shown these. The rate of a kind is the share that is billed.
        self.texts_by_kind: dict[str, list[str]] = {}
        # These cost nothing, but tell this tally from another. One is the message's role.
        self.marks: list[str] = []

    def add(self, feature: str, amount: float = 1) -> None:
        self.features[feature] = self.features.get(feature, 0) + amount
        if feature in self.style.unmeasured:
            self.add_unsized(f"{UNKNOWN}cost of {feature}")
        if feature in OLD_NAMES:
            self.has_thinking = True

    def add_text(self, *texts: str | None, kind: str | None = None) -> None:
        """Count text that every model reads or, if it has a `kind`, that only some are shown."""
        for text in texts:
            if not text:
                continue
            if kind is None:
                self.texts.append(text)
            else:
                self.texts_by_kind.setdefault(kind, []).append(text)
            if kind in OLD_NAMES:
                self.has_thinking = True

    def add_unsized(self, reason: str, identity: object = None) -> None:
        """Note something that is billed but can't be sized, and what tells it from its like."""
        self.unsized |= {reason}
        self.marks.append(str(identity))

    def key(self) -> tuple[object, ...]:
        """Return a value that is equal for tallies that the model reads alike."""
        # Texts are sorted because the order of a JSON object's fields does not count.
        return (
            frozenset(self.features.items()),
            tuple(sorted(self.texts)),
            frozenset((kind, *sorted(texts)) for kind, texts in self.texts_by_kind.items()),
            self.unsized,
            self.restarts,
            self.loaded_tools,
            tuple(self.marks),
        )

    def counts(
        self, rates: Mapping[str, float], measure: Measure, is_old: bool
    ) -> dict[str, float]:
        """Return the count for each rate. A tally is old once the user has spoken again."""
        # Sorted, since the order of a JSON object's fields must not move an estimate.
        counts = {ALL_TEXT: measure(sorted(self.texts))} if self.texts else {}
        counts.update(self.features)
        for kind, texts in self.texts_by_kind.items():
            counts[kind] = price({ALL_TEXT: measure(sorted(texts))}, rates)
        if is_old:
            return {OLD_NAMES.get(name, name): count for name, count in counts.items()}
        return counts


def price(counts: Mapping[str, float], rates: Mapping[str, float]) -> float:
    """Return the tokens of the counts at these rates."""
    tokens = math.fsum([rates.get(name, 0) * count for name, count in counts.items() if count])
    # Sums of multiples of 1/1024 are exact, so an estimate is the same in any order and anywhere.
    return max(round(tokens * 1024) / 1024, 0)


# A cassette stores only the size and digest of large base64, and an estimate must be the same from
# the file as from the live request. So the functions below use nothing but its size.
_STORED = re.compile(r"<media \S+ (\d{1,12}) bytes sha256:")
_SENT = re.compile(r"(?a)(data:[^,]{0,700};base64,)|[\w+/\r\n-]{1022}")
_SHORTEST_SENT = 1024  # a cassette keeps shorter base64 as it is


def identify(media: Any) -> object:
    """Return enough of a block's source to tell one image or file from another."""
    if isinstance(media, dict):
        return [identify(media[name]) for name in sorted(media) if name != "cache_control"]
    if isinstance(media, list):
        return [identify(item) for item in media]
    if isinstance(media, bytes):
        return len(media)
    if isinstance(media, str):
        return decoded_size(media) or media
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
        size = decoded_size(value)
        if size:
            # Inside JSON it is text to the model, and not an image, so it is billed by length.
            tally.add("base64 byte", size)
            return ""
    return value


def decoded_size(text: str) -> int | None:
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
