"""Write Bedrock's Converse, and the streams and errors of all of Bedrock's APIs."""

from collections.abc import Iterable, Iterator

from pytest_cassette_llm.wire import eventstream
from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols.protocol import path_ends_in
from pytest_cassette_llm.wire.writers.base import (
    JSON,
    Draft,
    DraftError,
    RequestFacts,
    Writer,
    Written,
    plain,
    uncached_tokens,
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


def _answer(draft: Draft, request: RequestFacts) -> Written:
    if path_ends_in("/converse-stream", request.url):
        return stream(_events(draft))
    content: list[Object] = []
    if draft.text:
        content.append({"text": draft.text})
    for call in draft.tool_calls:
        use = {"toolUseId": call.id, "name": call.name, "input": call.value()}
        content.append({"toolUse": use})
    output = {"message": {"role": "assistant", "content": content}}
    return plain({"output": output, "stopReason": draft.reason(_REASONS), **_metadata(draft.usage)})


def _metadata(usage: Usage) -> Object:
    counts = {
        "inputTokens": uncached_tokens(usage),
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.input_tokens + usage.output_tokens,
        "cacheReadInputTokens": usage.cache_read_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    }
    return {"usage": counts, "metrics": {"latencyMs": 0}}


def _events(draft: Draft) -> Iterator[tuple[str, Object]]:
    yield "messageStart", {"role": "assistant"}
    for index, events in enumerate(_blocks(draft)):
        for name, fields in [*events, ("contentBlockStop", {})]:
            yield name, {"contentBlockIndex": index, **fields}
    yield "messageStop", {"stopReason": draft.reason(_REASONS)}
    yield "metadata", _metadata(draft.usage)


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


def _error(error: DraftError, request: RequestFacts) -> Written:
    headers = {"content-type": JSON, "x-amzn-errortype": error.name(_EXCEPTIONS)}
    return Written(headers, [encode({"message": error.message})])


def _error_frame(error: DraftError, request: RequestFacts, frames_before: int) -> bytes:
    name = error.name(_EXCEPTIONS_IN_A_STREAM)
    modelled = name[0].lower() + name[1:]
    if modelled in _EXCEPTIONS_IN_A_STREAM.values():
        return _frame("exception", modelled, {"message": error.message})
    # An error that the API's model doesn't name has its words in the headers.
    headers = {":message-type": "error", ":error-code": name, ":error-message": error.message}
    return eventstream.encode(headers, b"")


WRITER = Writer(_answer, _error, _error_frame)
