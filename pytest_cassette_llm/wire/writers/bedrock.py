"""This module writes Bedrock's Converse, and the streams and errors of all of Bedrock's APIs."""

from collections.abc import Iterable, Iterator

from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols.protocol import path_ends_in
from pytest_cassette_llm.wire.writers.base import (
    JSON,
    Asked,
    Draft,
    Writer,
    Written,
    by_status,
    plain,
)

_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "content_filtered",
    "refusal": "content_filtered",
}
_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
_EXCEPTIONS_IN_A_STREAM = {
    400: "validationException",
    424: "modelStreamErrorException",
    429: "throttlingException",
    500: "internalServerException",
    503: "serviceUnavailableException",
}
_METADATA = {
    "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
    "metrics": {"latencyMs": 0},
}


def _answer(draft: Draft, asked: Asked) -> Written:
    if path_ends_in("/converse-stream", asked.url):
        return stream(_events(draft))
    content: list[Object] = []
    if draft.text:
        content.append({"text": draft.text})
    for call in draft.tool_calls:
        use = {"toolUseId": call.id, "name": call.name, "input": call.value()}
        content.append({"toolUse": use})
    output = {"message": {"role": "assistant", "content": content}}
    return plain({"output": output, "stopReason": draft.reason(_REASONS), **_METADATA})


def _events(draft: Draft) -> Iterator[tuple[str, Object]]:
    yield "messageStart", {"role": "assistant"}
    for index, events in enumerate(_blocks(draft)):
        for name, fields in [*events, ("contentBlockStop", {})]:
            yield name, {"contentBlockIndex": index, **fields}
    yield "messageStop", {"stopReason": draft.reason(_REASONS)}
    yield "metadata", _METADATA


def _blocks(draft: Draft) -> Iterator[list[tuple[str, Object]]]:
    """Yield the events of each block. Bedrock announces a tool's block, and not one of text."""
    if draft.text:
        yield [("contentBlockDelta", {"delta": {"text": word}}) for word in draft.words()]
    for call in draft.tool_calls:
        start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
        events: list[tuple[str, Object]] = [("contentBlockStart", {"start": start})]
        for piece in call.pieces():
            events.append(("contentBlockDelta", {"delta": {"toolUse": {"input": piece}}}))
        yield events


def stream(events: Iterable[tuple[str, Object]]) -> Written:
    """Return a response that streams these events, each of which is a name and a payload."""
    frames = [_frame("event", name, payload) for name, payload in events]
    return Written({"content-type": "application/vnd.amazon.eventstream"}, frames)


def _frame(kind: str, name: str, payload: Object) -> bytes:
    headers = {f":{kind}-type": name, ":content-type": JSON, ":message-type": kind}
    return eventstream.encode(headers, encode(payload))


def _error(status: int, message: str, asked: Asked) -> Written:
    headers = {"content-type": JSON, "x-amzn-errortype": by_status(_EXCEPTIONS, status)}
    return Written(headers, [encode({"message": message})])


def _error_frame(status: int, message: str, asked: Asked, frames_before: int) -> bytes:
    return _frame("exception", by_status(_EXCEPTIONS_IN_A_STREAM, status), {"message": message})


WRITER = Writer(_answer, _error, _error_frame)
