"""The description of a protocol, which holds everything that is particular to one model API."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from pytest_cassette_llm.wire.bill import Charge
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Sections
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

USAGE_FIELD = rb'usage\w*+"(?!\s*:\s*null)'
"""A field such as `usage` or `usageMetadata` that is not null."""


class Protocol(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """One model API: how to know its requests, and how to read them and their replies.

    A pattern for a path is searched for in the unquoted path, and a pattern for a frame in the
    frame's bytes.
    """

    name: str
    path: str
    """A POST whose path ends in this pattern speaks the protocol, whatever its host."""
    required_fields: tuple[str, ...] = ()
    """Where other APIs have the same path, the request's body must have one of these fields."""
    poll_path: str | None = None
    """A path that ends in this pattern asks after work that an earlier request began, and its reply
    is read as this protocol's. The group that matches is the id of the work."""
    unmistakable_path: str | None = None
    """A path with this pattern is the provider's even on loopback, where most servers are the
    user's own. It may cover the endpoints beside `path`, such as one that counts tokens."""
    model_in_path: str | None = None
    """The only group of this pattern is the model, for a request whose body names none."""
    embedding_path: str | None = None
    """A path that ends in this pattern asks for an embedding, and not for an answer."""
    stream_path: str | None = None
    """A path that ends in this pattern asks for the reply as a stream."""

    sections: Callable[[Body], Sections] | None = None
    """Finds the prompt in a request's body. Without it, a call has no estimate."""
    read: Callable[[Object, ReplyBuilder], None]
    """Called with a reply's whole JSON body, or with each frame's in turn."""
    end: Callable[[ReplyBuilder], None] = lambda reply: None
    """Called after the last frame, to add what `read` has held back."""
    replies_in_json: bool = True
    """A reply that is not JSON has failed. False where it may be audio, say."""
    charge_outside_reply: Callable[[Body, Mapping[str, str]], Charge] | None = None
    """Given the request's body and the response's headers, if a call succeeded
    and its reply holds no usage."""

    last_frame: bytes | None = None
    """The provider sends nothing after a frame with this pattern, so SDKs stop reading at it."""
    usage_frame: bytes = USAGE_FIELD
    """Only a frame with this pattern can hold usage, so the rest need not be decoded for it."""
    usage_frame_in_aws: bytes | None = None
    """Takes the place of `usage_frame` where Bedrock wraps the frames in base64."""
    usage_in_parts: bool = False
    """A stream spreads its usage over frames. Otherwise the last frame with any has it all."""
    usage_advice: Callable[[Body], str | None] | None = None
    """Says what a streamed request must add to get usage, if it lacks anything."""

    def is_embedding(self, url: str) -> bool:
        """Return whether a request of this protocol to `url` asks for an embedding."""
        return self.embedding_path is not None and path_ends_in(self.embedding_path, url)

    def is_streamed_by_url(self, url: str) -> bool:
        """Return whether `url` itself asks this protocol for a stream, as `stream_path` says."""
        return self.stream_path is not None and path_ends_in(self.stream_path, url)


def path_of(url: str) -> str:
    """Return the path of `url` as the patterns of a protocol expect it."""
    return unquote(urlsplit(url).path)


def path_ends_in(pattern: str, url: str) -> bool:
    """Return whether the path of `url` ends in `pattern`, with or without a last slash."""
    return re.search(f"(?:{pattern})$", path_of(url).rstrip("/")) is not None


SOCKET_METHOD = "SEND"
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
    """A protocol whose `path` is that of a handshake, and whose `read` takes a message.

    One connection carries many responses, and other traffic between them. So such a protocol must
    also say which messages make one up.
    """

    place: Callable[[Object], Place | None]
    """Places a received message, or returns `None` if it is in no response."""
    asks: Callable[[Object], bool]
    """Says whether a sent message asks for a response."""
    models: Callable[[Object], dict[str, str | None]]
    """Returns the model that a message, sent or received, sets for each work."""
    unreported: Callable[[list[Object], list[Object]], list[str]] = lambda sent, received: []
    """Returns the work that the server began unasked, and had not reported when the app left."""
