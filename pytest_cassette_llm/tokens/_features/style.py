"""A style says how a model is shown a prompt, and so what is counted for it.

Each group of a rates file may set some of these fields, and a later group overrides an earlier one.
"""

from typing import Annotated, Literal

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
