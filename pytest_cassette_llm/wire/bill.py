"""A bill is what a provider says that it charges for one reply, in the same terms for all."""

from collections.abc import Mapping

from msgspec import Struct

from pytest_cassette_llm.wire.events import Usage


class Bill(Struct, frozen=True):
    """Everything that one reply says it is charged for."""

    usage: Usage
    prompt_tokens: int
    """These are the input tokens of the pass that saw the request."""
    prompt_modalities: Mapping[str, int] = {}
