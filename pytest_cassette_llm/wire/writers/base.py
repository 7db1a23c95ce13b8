"""What the writers share. A writer makes up a provider's answer, or its error.

Token counts are zero unless the script gives some. The SDKs need the fields, and our readers take
zeros for no usage.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object, encode, parse
from pytest_cassette_llm.wire.parts import Body

CREATED = 1_700_000_000  # An answer is the same on every run.
JSON = "application/json"
SSE = "text/event-stream; charset=utf-8"

_WORD = re.compile(r"\s*\S+|\s+")
_ARGUMENT_PIECE = 8


class DraftCall(msgspec.Struct, frozen=True):
    """A call of a tool that is to be written."""

    id: str
    name: str
    arguments: str  # As the model is to have written them, which need not be JSON.

    def value(self) -> Object | str:
        """Return the arguments as an object, or as their text if they spell none."""
        parsed = parse(self.arguments)
        return parsed if isinstance(parsed, dict) else self.arguments

    def pieces(self) -> list[str]:
        """Return the arguments in the short pieces in which a stream gives them."""
        starts = range(0, len(self.arguments), _ARGUMENT_PIECE)
        return [self.arguments[start : start + _ARGUMENT_PIECE] for start in starts]


class Draft(msgspec.Struct, frozen=True):
    """An answer that is to be written, in the same terms for every protocol."""

    id: str
    text: str = ""
    tool_calls: tuple[DraftCall, ...] = ()
    finish_reason: str | None = None
    usage: Usage = msgspec.field(default_factory=Usage)

    def words(self) -> list[str]:
        """Return the text in the pieces in which a stream gives it."""
        return _WORD.findall(self.text)

    def reason(self, spellings: Mapping[str, str]) -> str:
        """Return why the model stopped. `spellings` has a provider's words for the common ones."""
        usual = "tool_calls" if self.tool_calls else "stop"
        reason = self.finish_reason or usual
        return spellings.get(reason, reason)


class DraftError(NamedTuple):
    """An error that is to be written."""

    status: int
    message: str
    code: str | None = None  # The provider's name for it, if not the usual one for the status.

    def name(self, by_status: Mapping[int, str]) -> str:
        """Return the code. A status that the provider doesn't list counts as a 400 or a 500."""
        return self.code or by_status.get(self.status) or by_status[self.status // 100 * 100]


class RequestFacts(NamedTuple):
    """The request that is to be answered."""

    url: str
    body: Body
    model: str
    user_agent: str = ""


class Written(NamedTuple):
    """The headers and the body of a response. A stream has one chunk for each frame."""

    headers: dict[str, str]
    chunks: list[bytes]


class Writer(msgspec.Struct, frozen=True):
    """The functions that write one protocol."""

    answer: Callable[[Draft, RequestFacts], Written]  # Streamed if the request asks for that.
    error: Callable[[DraftError, RequestFacts], Written]  # The response that refuses a request.
    # Ends a stream after so many frames.
    error_frame: Callable[[DraftError, RequestFacts, int], bytes]


def plain(document: object) -> Written:
    """Return a response whose body is one JSON value."""
    return Written({"content-type": JSON}, [encode(document)])


def event_stream(frames: list[bytes]) -> Written:
    """Return a response whose body is server-sent events."""
    return Written({"content-type": SSE}, frames)


def data_frame(document: Object) -> bytes:
    """Return a server-sent event that has no name."""
    return b"data: " + encode(document) + b"\n\n"


def named_frame(document: Object) -> bytes:
    """Return a server-sent event that is named after the `type` of its data."""
    return f"event: {document['type']}\n".encode() + data_frame(document)


def uncached_tokens(usage: Usage) -> int:
    """Return the input count of a provider that reports cached tokens apart from it."""
    return usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
