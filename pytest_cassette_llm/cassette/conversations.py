"""How a WebSocket conversation is stored, and the calls in one.

A connection is stored as one exchange, so that it is scrubbed, saved and dropped whole. Its
request is the handshake, with the app's messages listed under `sent`. Its response has a frame
for each thing that happened (`wire/socket_frames.py`). The calls are read from that, and are not
stored themselves.
"""

import base64
import re
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from pytest_cassette_llm.cassette import bodies as media
from pytest_cassette_llm.cassette.bodies import read_body
from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire import socket_frames
from pytest_cassette_llm.wire.json_values import Object, objects, parse, string
from pytest_cassette_llm.wire.parts import Body
from pytest_cassette_llm.wire.protocols import find_socket_protocol
from pytest_cassette_llm.wire.protocols.protocol import ANSWER, SOCKET_METHOD, SocketProtocol
from pytest_cassette_llm.wire.socket_frames import SocketMessage

# Stored cassettes hold what these rules gave, so a change to them needs a new format version.
_BASE64 = re.compile(r"(?:[\w+/-]{4}){3,}+(?:[\w+/-]{2}==|[\w+/-]{3}=)?", re.ASCII)
_TYPE_FIELDS = ("mimeType", "mime_type")

_calls: "weakref.WeakKeyDictionary[Exchange, list[Exchange]]" = weakref.WeakKeyDictionary()


def is_conversation(exchange: Exchange) -> bool:
    """Return whether an exchange is a whole connection whose handshake succeeded."""
    return (
        exchange.response.status == socket_frames.SWITCHED
        and exchange.request.method != SOCKET_METHOD
    )


def stored_form(message: SocketMessage) -> Object | str:
    """Return a sent message as it is matched and stored: a JSON object, a text, or a digest."""
    content = message.encode() if isinstance(message, str) else message
    kind, body = read_body(content, "")
    if kind == "json" and body.whole is None:
        stored: Object = _without_audio(body.value)
        return stored
    if isinstance(message, str):
        return message
    return media.describe(message, "")


def _without_audio(value: Any) -> Any:
    """Return a copy of decoded JSON with a digest in place of each piece of audio."""
    if isinstance(value, list):
        return [_without_audio(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {name: _without_audio(item) for name, item in value.items()}
    # OpenAI has audio in `audio`. Gemini has it in `data`, beside its type.
    name, media_type = "audio", "audio"
    for type_field in _TYPE_FIELDS:
        given = string(value.get(type_field)) or ""
        if given.startswith("audio/"):
            name, media_type = "data", given
    audio = value.get(name)
    if isinstance(audio, str) and _BASE64.fullmatch(audio):
        copy[name] = media.describe(base64.urlsafe_b64decode(audio), media_type)
    return copy


def with_messages(handshake: Request, messages: list[Any]) -> Request:
    """Return the request that is stored for a connection over which the app sent `messages`."""
    return replace(handshake, kind="json", parts=Body.of({"sent": messages}))


def sent_messages(request: Request) -> list[Any]:
    """Return the messages that a connection's request lists."""
    messages = request.parts.get("sent")
    return messages if isinstance(messages, list) else []


def calls_in(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """Return the exchanges, with a model's responses in place of each conversation with one.

    A conversation in a protocol that we don't read stays as it is, and so counts as one call.
    """
    calls = []
    for exchange in exchanges:
        protocol = find_socket_protocol(exchange.request.url)
        if protocol is None or not is_conversation(exchange):
            calls.append(exchange)
            continue
        if exchange not in _calls:
            _calls[exchange] = _CallFinder(exchange, protocol).calls()
        calls += _calls[exchange]
    return calls


class _Turn(msgspec.Struct):
    """One response, with the messages that led to it."""

    model: str | None
    sent: list[Any]
    frames: list[bytes] = msgspec.field(default_factory=list)
    is_finished: bool = False


class _CallFinder:
    """Sorts the messages of one conversation into responses."""

    def __init__(self, conversation: Exchange, protocol: SocketProtocol) -> None:
        self._conversation = conversation
        self._protocol = protocol
        query = dict(parse_qsl(urlsplit(conversation.request.url).query))
        self._models = {ANSWER: query.get("model") or query.get("deployment")}
        self._turns: list[_Turn] = []
        self._under_way: dict[str, _Turn] = {}
        self._unanswered: list[Any] = []
        """Messages that were sent, and belong to no response yet."""

    def calls(self) -> list[Exchange]:
        """Return an exchange for each response, in the order in which they began."""
        messages = sent_messages(self._conversation.request)
        sent, received = iter(messages), []
        for frame in self._conversation.response.chunks:
            word, payload = socket_frames.split(frame)
            if word in socket_frames.SENT:
                message = next(sent, None)
                if word == "sent":
                    self._unanswered.append(message)
            elif word in socket_frames.RECEIVED:
                message = parse(payload)
                if isinstance(message, dict):
                    received.append(message)
                    self._receive(message, frame)
        # A response that was asked for is billed, even if the app left before it began.
        while self._first_to_ask() is not None:
            self._begin(ANSWER)
        for work in self._protocol.unreported(objects(messages), received):
            self._begin(work)
        return [self._as_call(turn) for turn in self._turns]

    def _receive(self, message: Object, frame: bytes) -> None:
        self._note_models(message)
        place = self._protocol.place(message)
        turn = self._under_way.get(place.lane) if place else None
        if place and turn is None:
            if place.may_trail and self._turns and self._first_to_ask() is None:
                self._turns[-1].frames.append(frame)
                return
            if place.may_begin:
                turn = self._under_way[place.lane] = self._begin(place.work)
        if place and turn:
            turn.frames.append(frame)
            if place.is_last:
                turn.is_finished = True
                del self._under_way[place.lane]
        elif "error" in message:
            # The server refused a message. If one had asked for a response, none will come.
            index = self._first_to_ask()
            if index is not None:
                del self._unanswered[index]

    def _begin(self, work: str) -> _Turn:
        """Add a response. An answer takes the messages up to the first that asked for one."""
        index = self._first_to_ask()
        count = len(self._unanswered) if index is None else index + 1
        for message in self._unanswered[:count]:
            self._note_models(message)
        turn = _Turn(self._models.get(work), [])
        if work == ANSWER:
            turn.sent, self._unanswered = self._unanswered[:count], self._unanswered[count:]
        self._turns.append(turn)
        return turn

    def _first_to_ask(self) -> int | None:
        for index, message in enumerate(self._unanswered):
            if isinstance(message, dict) and self._protocol.asks(message):
                return index
        return None

    def _note_models(self, message: Any) -> None:
        if isinstance(message, dict):
            for work, model in self._protocol.models(message).items():
                self._models[work] = model or self._models.get(work)

    def _as_call(self, turn: _Turn) -> Exchange:
        whole = self._conversation
        body = Body.of({"model": turn.model, "sent": turn.sent})
        request = replace(whole.request, method=SOCKET_METHOD, kind="json", parts=body)
        response = replace(whole.response, chunks=tuple(turn.frames), cut=not turn.is_finished)
        return replace(whole, request=request, response=response, timing=None)
