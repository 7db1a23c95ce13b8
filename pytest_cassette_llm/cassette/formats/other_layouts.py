"""This module finds the list of calls in another recorder's file, or says whose file it is."""

from typing import Any

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.wire.json_values import at

_READ = "vcrpy's, cassetter's, LangChain's, Ruby VCR's and go-vcr's"
_BY_TOP_LEVEL_FIELD = {
    "log": "a HAR file, as browsers and Polly.js write",
    "mappings": "a WireMock file",
    "fixtures": "an aimock file",
    "responses": "a file of the `responses` library",
    "Tracks": "a govcr file",
}


class UnreadFormat(CassetteError):
    """A file that is whole, but in a format that we don't read. Its message says what to do."""


def interactions_in(document: Any) -> list[Any] | None:
    """Return each stored request with its response, or `None` if the layout is not known."""
    # Ruby's VCR and Betamax have the second name.
    interactions = at(document, "interactions")
    if interactions is None:
        interactions = at(document, "http_interactions")
    if interactions is not None:
        if not isinstance(interactions, list):
            raise CassetteError("its interactions are not a list")
        return interactions
    # LangChain keeps two lists side by side.
    requests, responses = at(document, "requests"), at(document, "responses")
    if not (isinstance(requests, list) and isinstance(responses, list)):
        return None
    if len(requests) != len(responses):
        raise CassetteError(f"it has {len(requests)} requests but {len(responses)} responses")
    return [{"request": a, "response": b} for a, b in zip(requests, responses, strict=True)]


def unread_format(document: Any) -> UnreadFormat:
    """Return the error for a document whose layout is not known."""
    names = [name for field, name in _BY_TOP_LEVEL_FIELD.items() if at(document, field) is not None]
    if isinstance(document, list) and document and at(document[0], "scope"):
        names.append("a nock file")
    what = "it has no list of calls or interactions, so it may be no cassette"
    if names:
        what = f"it is {names[0]}"
    return UnreadFormat(
        f"{what}. The formats that can be read are our own and {_READ}. "
        "Give one of those, or record the calls with --llm-record"
    )
