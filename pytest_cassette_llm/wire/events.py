"""What a reply means, in the same terms for every protocol."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from pytest_cassette_llm.wire.json_values import count


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts as the provider reported them.

    `input_tokens` includes the cached ones, and `output_tokens` the reasoning ones, whichever way
    the provider counts them::

        usage = llm_cassette.calls[0].usage
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


def usage_from(
    inputs: list[Any],
    outputs: list[Any],
    cache_read: Any = None,
    cache_write: Any = None,
    reasoning: Any = None,
) -> Usage | None:
    """Return the sum of a provider's fields for input and for output.

    Return `None` if they come to nothing. No call is free of tokens, so zeros are only the filler
    of a gateway that has no figures.
    """
    input_tokens, output_tokens = _sum(inputs), _sum(outputs)
    if not input_tokens and not output_tokens:
        return None
    return Usage(
        input_tokens,
        output_tokens,
        _count_or_zero(cache_read),
        _count_or_zero(cache_write),
        _count_or_zero(reasoning),
    )


def _count_or_zero(value: Any) -> int:
    # Most fields are missing or zero, and this is on the path of every replayed call.
    if not value:
        return 0
    return count(value) or 0


def _sum(values: list[Any]) -> int:
    tokens = 0
    for value in values:
        if value:
            tokens += count(value) or 0
    return tokens


def total(usages: Iterable[Usage | None]) -> Usage | None:
    """Return the sum of the usages that are known, or `None` if none is."""
    known = [usage for usage in usages if usage is not None]
    sums = (sum(getattr(usage, name) for usage in known) for name in Usage.__match_args__)
    return Usage(*sums) if known else None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole call of a tool, as the model asked for it.

    The same for every provider, streamed or not::

        [call] = llm_cassette.calls[0].tool_calls
        assert (call.name, call.arguments) == ("weather", {"city": "Lisbon"})
    """

    id: str | None
    name: str
    arguments: Any
    """The parsed JSON, or the text itself if the model wrote none that parses."""


@dataclass(frozen=True, slots=True)
class Start:
    """The model has begun its reply."""

    type: ClassVar[str] = "start"
    id: str | None
    model: str | None


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of the answer's text has come."""

    type: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """The next piece of the model's reasoning has come."""

    type: ClassVar[str] = "reasoning"
    text: str


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """The next piece of a tool call has come. `index` counts the calls of the reply from 0."""

    type: ClassVar[str] = "tool_call"
    index: int
    id: str | None
    name: str | None
    arguments: str


@dataclass(frozen=True, slots=True)
class End:
    """The reply has ended without an error."""

    type: ClassVar[str] = "end"
    finish_reason: str | None
    usage: Usage | None


@dataclass(frozen=True, slots=True)
class Error:
    """The call has failed. No event follows this one."""

    type: ClassVar[str] = "error"
    message: str


Event = Start | TextDelta | ReasoningDelta | ToolCallDelta | End | Error
