"""One request and what came back."""

import datetime
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec

from pytest_cassette_llm.cassette.pieces import PieceDecoder
from pytest_cassette_llm.wire.events import Reply, Usage
from pytest_cassette_llm.wire.frames import Framing, framing_of
from pytest_cassette_llm.wire.json_values import decode, encode
from pytest_cassette_llm.wire.prompt import Prompt
from pytest_cassette_llm.wire.protocols import Protocol, find_protocol, read_prompt, requested_model
from pytest_cassette_llm.wire.reply_reader import read_reply, read_usage

BodyKind = Literal["json", "form", "text", "binary"]
FOREIGN_EDITION = 1
"""Other recorders' files name no edition of the rates, and no upgrade may move their estimates."""


@dataclass(frozen=True, eq=False)
class Request:
    method: str
    url: str
    kind: BodyKind | None = field(default=None, repr=False)
    body: Any = field(default=None, repr=False)
    """Plain data whose parts are shared with other requests, so never changed in place."""

    @cached_property
    def json(self) -> Any:
        """The JSON body, as the caller's own copy; `None` for any other body."""
        return decode(encode(self.body)) if self.kind == "json" else None


class Failure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An exception from the HTTP library, by the name of its class."""

    type: str
    message: str = ""


@dataclass(frozen=True)
class Response:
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
        return b"".join(self.chunks)

    @property
    def framing(self) -> Framing | None:
        return framing_of(self.headers.get("content-type", ""))

    @property
    def problem(self) -> str | None:
        if self.failure:
            return f"{self.failure.type}: {self.failure.message}"
        return f"HTTP {self.status}" if (self.status or 0) >= 400 else None


@dataclass(frozen=True, eq=False)
class Exchange:
    request: Request
    response: Response
    recorded_at: str | None = None
    digest: str | None = None
    """As found in the file; `None` until the exchange has been stored."""
    test: str | None = None
    """The test that recorded it, in a cassette that tests share."""

    @property
    def protocol(self) -> Protocol | None:
        return find_protocol(self.request.method, self.request.url)

    @property
    def model(self) -> str | None:
        asked = self.protocol and requested_model(self.request.url, self.request.body)
        return asked or self.reply.model

    @cached_property
    def prompt(self) -> Prompt | None:
        if self.protocol is None or self.request.kind != "json":
            return None
        return read_prompt(self.protocol, self.request.url, self.request.body)

    @cached_property
    def reply(self) -> Reply:
        if self.protocol is None:
            return Reply()
        response = self.response
        return read_reply(self.protocol, response.framing, response.chunks, response.problem)

    @cached_property
    def usage(self) -> Usage | None:
        if self.protocol is None:
            return None
        return read_usage(self.protocol, self.response.framing, self.response.chunks)


@dataclass(frozen=True)
class Contents:
    """What a cassette file holds."""

    exchanges: list[Exchange]
    edition: int
    """The edition of the token rates that it was recorded under."""
    foreign: bool = False
    """Another recorder's file, which we read and never write."""
    imported_from: str | None = None
    headers: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list, repr=False)
    """URLs and headers in which another recorder may have kept credentials."""
    pieces: PieceDecoder = field(default_factory=PieceDecoder, repr=False)
    """Knows the stored requests, so what is sent again is not scrubbed and hashed again."""


def timestamp(moment: datetime.datetime) -> str:
    """The form of `recorded_at`. A moment with no zone is taken as UTC."""
    moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
