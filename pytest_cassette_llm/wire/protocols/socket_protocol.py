"""The description of a model API that is spoken over a WebSocket.

One connection carries many responses, and other traffic between them. Beside reading a response,
such a protocol must therefore say which messages make one up.
"""

from collections.abc import Callable
from typing import NamedTuple

from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.protocols.protocol import Protocol

METHOD = "SEND"
"""A call that was made over a WebSocket has this in place of an HTTP method."""
ANSWER = "answer"


class Place(NamedTuple):
    """Where a message from the server belongs."""

    lane: str = ""
    """Responses that are under way together are in different lanes."""
    is_last: bool = False
    may_begin: bool = True
    """If this is false, the message belongs to a response only if one is under way."""
    may_trail: bool = False
    """If no response is under way, the message belongs to the one that has just ended."""
    work: str = ANSWER
    """A session may have a second model for other work, such as transcription."""


class SocketProtocol(Protocol, frozen=True, kw_only=True, eq=False):
    """A protocol whose `path` is that of a handshake, and whose `read` takes a message."""

    place: Callable[[Object], Place | None]
    """This function is given a received message, and returns `None` if it is in no response."""
    asks: Callable[[Object], bool]
    """This function says whether a sent message asks for a response."""
    models: Callable[[Object], dict[str, str | None]]
    """This function returns the model that a message, sent or received, sets for each work."""
