"""What a cassette holds: requests, and what came back for each.

The values are frozen, are the same for every file format, and do no I/O.
"""

import datetime
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from pytest_cassette_llm.wire.bill import Bill, missing_count
from pytest_cassette_llm.wire.endpoints import is_known_free
from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.frames import Framing, framing_of
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.protocols import (
    Protocol,
    by_shape,
    find_poll,
    find_protocol,
    read_prompt,
    requested_model,
)
from pytest_cassette_llm.wire.reply_builder import Reply, ReplyBuilder
from pytest_cassette_llm.wire.reply_reader import read_bill, read_reply
from pytest_cassette_llm.wire.socket_frames import SWITCHED

if TYPE_CHECKING:
    from pytest_cassette_llm.wire.embeddings import Batch

BodyKind = Literal["json", "form", "text", "binary"]
_NO_BODY = Body.of(None)
MCP_METHOD = "MCP"
"""A request to an MCP server is stored with this in place of an HTTP method."""
MCP_SERVER = "mcp-server"
"""The header of an MCP call that says how its server is reached."""


@dataclass(frozen=True, eq=False)
class Request:
    """One HTTP request, with its `method`, its `url`, and its `body` or `json`.

    The body is a copy, so changing it changes nothing that is matched or saved::

        request = llm_cassette.calls[0].request
        assert request.json["messages"][0]["role"] == "system"
    """

    method: str
    url: str
    kind: BodyKind | None = field(default=None, repr=False)
    parts: Body = field(default=_NO_BODY, repr=False)
    """The body as it is matched and saved. The package reads this, since a copy takes time."""
    counted_headers: dict[str, str] | None = field(default=None, repr=False)
    """The headers that count in the fingerprint. `None` if the recorder kept none."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", Body.of(self.parts))

    @property
    def _has_known_headers(self) -> bool:
        """Whether the headers that count were kept. Format 1 and other recorders kept none."""
        return self.counted_headers is not None

    @cached_property
    def body(self) -> Any:
        """The body as plain data. Changing it changes nothing that is matched or saved."""
        return self.parts.copy_value()

    @cached_property
    def json(self) -> Any:
        """A copy of the JSON body, or `None` for any other kind of body."""
        return self.parts.copy_value() if self.kind == "json" else None

    @cached_property
    def _batch(self) -> "Batch | None":
        """The texts of a request for embeddings, if each is embedded on its own."""
        protocol = find_protocol(self.method, self.url, self.parts.fields)
        if protocol is None or not protocol.is_embedding(self.url):
            return None
        from pytest_cassette_llm.wire.embeddings import read_batch

        return read_batch(self.parts)


class Failure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An exception from the HTTP library, known by the name of its class."""

    type: str
    message: str = ""


@dataclass(frozen=True)
class Response:
    """What came back for a request, as far as the client read it.

    Header names are in lower case, and `content` is decompressed::

        response = llm_cassette.calls[0].response
        assert response.status == 429 and response.headers["retry-after"] == "20"
    """

    status: int | None
    """`None` when the connection failed before any answer."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    chunks: tuple[bytes, ...] = field(default=(), repr=False)
    """The decompressed body: a stream's frames, or else one piece."""
    cut: bool = field(default=False, repr=False)
    """The client stopped reading, so the rest is unknown."""
    failure: Failure | None = field(default=None, repr=False)

    @property
    def content(self) -> bytes:
        """The whole decompressed body."""
        return b"".join(self.chunks)

    @property
    def framing(self) -> Framing | None:
        """How the body is cut into frames, or `None` if it is no stream."""
        if self.status == SWITCHED:
            return "socket"
        return framing_of(self.headers.get("content-type", ""))

    @property
    def problem(self) -> str | None:
        """The broken connection or the error status in words, if there was one."""
        if self.failure:
            return f"{self.failure.type}: {self.failure.message}"
        return f"HTTP {self.status}" if (self.status or 0) >= 400 else None


@dataclass(frozen=True)
class Timing:
    """When the app got each part of an answer, in whole milliseconds."""

    sent: int
    """Counted from the start of the test. The other times are counted from this one."""
    head: int | None
    """`None` if no status came."""
    frames: tuple[int, ...]
    """There is one for each chunk of the response, unless the file was edited. A chunk that the
    app never read has a time after `ended`."""
    ended: int
    gave_up: bool = False
    """The call ended because the app cancelled it, or was still waiting when the test ended."""
    retried: bool = False
    """The client waited as this answer asked it to, and then sent the request again."""
    caller: str | None = None
    """For a call that was made beside others, this names the thread or task that made it."""
    paced: bool = False
    """The app stopped waiting for the thread that made the call, so a replay takes as long."""

    def of_frame(self, index: int) -> int:
        """Return the time of a chunk. One that was added by hand comes at the end."""
        return self.frames[index] if index < len(self.frames) else self.ended

    def moments(self) -> list[int]:
        """Return the time of each step, counted from the start of the test."""
        head = [] if self.head is None else [self.head]
        read = [offset for offset in self.frames if offset <= self.ended]
        return [self.sent + offset for offset in (*head, *read, self.ended)]


@dataclass(frozen=True, eq=False)
class Exchange:
    """One request with its response. What they mean is read when it is first asked for."""

    request: Request
    response: Response
    recorded_at: str | None = None
    digest: str | None = None
    """The digest that the file gave, or `None` until the exchange has been stored."""
    test: str | None = None
    """In a cassette that tests share, this names the test that recorded the exchange."""
    timing: Timing | None = None
    """Format 1 and other recorders kept no times."""
    set_aside: bool = False
    """A run that failed paid for this answer. Only a run that records plays it."""
    accepted: dict[str, str] | None = None
    """Set if the answer was given to another form of the request. It has an entry for each
    field of the prompt that differs: the path of the difference, and a digest of the old field."""
    scripted: bool = False
    """The test made this answer up. It was never sent, and no file holds it."""
    drawn_from: tuple["Exchange", ...] = ()
    """The batches that these embeddings were put together from. Those are what is billed."""
    keys: tuple[str, ...] | None = None
    """The providers' key variables that were set while it was recorded, or `None` if unknown."""
    case: str | None = None
    """A digest of the parameters of the test that recorded it."""

    # What an older format or another recorder leaves unknown.

    @property
    def is_untimed(self) -> bool:
        """Whether neither the times of the call nor its thread or task were kept."""
        return self.timing is None

    @property
    def may_hide_plain_words(self) -> bool:
        """Whether a redacted span may stand for a word that was no secret, as in format 1."""
        return not self.request._has_known_headers

    @property
    def has_exact_length(self) -> bool:
        """Whether `content-length` is stored if and only if the server sent it."""
        return self.request._has_known_headers

    @property
    def predates_format_3(self) -> bool:
        """Whether other tests of a shared file may have come to borrow the call."""
        return self.keys is None

    @cached_property
    def protocol(self) -> Protocol | None:
        """The protocol of the request, or `None` if it is none that we read."""
        return find_protocol(self.request.method, self.request.url, self.request.parts.fields)

    @property
    def polled_id(self) -> str | None:
        """The id of the earlier work that the request asks after, if it does."""
        poll = find_poll(self.request.method, self.request.url)
        return poll[1] if poll else None

    @cached_property
    def _protocol_of_reply(self) -> Protocol | None:
        if self.protocol:
            return self.protocol
        method, url = self.request.method, self.request.url
        poll = find_poll(method, url)
        if poll:
            return poll[0]
        if method == "POST" and not is_known_free(method, url):
            has_counts = any(re.search(by_shape.TOKEN_COUNT, raw) for raw in self.response.chunks)
            return by_shape.PROTOCOL if has_counts else None
        return None

    @property
    def model(self) -> str | None:
        """The model that was asked for, or else the one that answered."""
        asked = self._protocol_of_reply and requested_model(self.request.url, self.request.parts)
        return asked or self.reply.model

    @property
    def caller(self) -> str | None:
        """The thread or task that made the call, if it was made beside others."""
        return self.timing.caller if self.timing else None

    @property
    def is_mcp(self) -> bool:
        """Whether the request went to an MCP server, which makes it no model call."""
        return self.request.method == MCP_METHOD

    @property
    def is_embedding(self) -> bool:
        """Whether the request asks for an embedding."""
        return self.protocol is not None and self.protocol.is_embedding(self.request.url)

    @cached_property
    def prompt(self) -> Prompt | None:
        """What the request asks of the model, or `None` if it is no model call."""
        if self.protocol is None or self.request.kind != "json":
            return None
        return read_prompt(self.protocol, self.request.url, self.request.parts)

    @cached_property
    def reply(self) -> Reply:
        """What the response means. It is empty if the protocol is unknown."""
        protocol, response = self._protocol_of_reply, self.response
        if protocol is None:
            return Reply()
        return read_reply(protocol, response.framing, response.chunks, response.problem)

    @cached_property
    def bill(self) -> Bill | None:
        """What the reply says is charged, which is quicker than reading all of it."""
        protocol, response = self._protocol_of_reply, self.response
        if protocol is None or self.scripted:  # A script's counts are for the app alone.
            return None
        bill = read_bill(protocol, response.framing, response.chunks)
        if bill is None and protocol.charge_outside_reply and response.status == 200:
            outside = ReplyBuilder()
            outside.report(protocol.charge_outside_reply(self.request.parts, response.headers))
            return outside.bill()
        return bill

    @property
    def usage(self) -> Usage | None:
        """All the tokens that the reply says were billed, unless a count is missing."""
        return self.bill.usage if self.bill and not self.missing_count else None

    @property
    def missing_count(self) -> Literal["input", "output"] | None:
        """The count that a reply with usage has left out."""
        usage = self.bill.usage if self.bill else None
        if usage is None or (usage.input_tokens and usage.output_tokens):
            return None
        # A stream that was cut short has no final count of its output in any case.
        is_whole_answer = not (self.response.cut or self.is_embedding)
        reply = self.reply if is_whole_answer else None
        has_output = reply and (reply.text or reply.reasoning or reply.tool_calls)
        return missing_count(usage, has_output=bool(has_output))

    @property
    def prompt_tokens(self) -> int | None:
        """The input tokens of the pass that saw the request, if the provider counted them.

        Estimates are compared with this count and learn from it. `usage` may hold further passes,
        such as the one that answers after a compaction. A count for another prompt is left out.
        """
        if self.bill is None or self.accepted or self.drawn_from:
            return None
        return self.bill.prompt_tokens or None

    @property
    def prompt_tokens_by_modality(self) -> Mapping[str, int]:
        """The prompt's tokens under `text`, `image` and so on, where the provider says."""
        return self.bill.prompt_modalities if self.bill and not self.accepted else {}

    @property
    def answering_model(self) -> str | None:
        """The model that the reply names, or else the one that was asked for."""
        return self.reply.model or self.model


@dataclass(frozen=True)
class Contents:
    """Everything that one cassette file holds."""

    exchanges: list[Exchange]
    foreign: bool = False
    """The file is another recorder's, which we read and never write."""
    imported_from: str | None = None
    headers: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list, repr=False)
    """The URLs and headers in which another recorder may have kept credentials. There are two for
    each exchange, in the same order: its request's, then its response's with an empty URL."""


def own_calls(exchanges: Iterable[Exchange], test: str | None) -> list[Exchange]:
    """Return the calls of a test's own section that a replay plays, in their order."""
    return [call for call in exchanges if call.test == test and not call.set_aside]


def timestamp(moment: datetime.datetime) -> str:
    """Return a moment in the form of `recorded_at`. One with no zone is taken as UTC."""
    moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
