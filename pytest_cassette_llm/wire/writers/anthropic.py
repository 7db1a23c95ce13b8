"""This module writes Anthropic's messages, as Anthropic, Vertex or Bedrock serves them."""

from collections.abc import Iterator

from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols.protocol import path_ends_in
from pytest_cassette_llm.wire.writers import bedrock
from pytest_cassette_llm.wire.writers.base import (
    Asked,
    Draft,
    DraftCall,
    Writer,
    Written,
    by_status,
    event_stream,
    named_frame,
    plain,
)

_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_USAGE = {"input_tokens": 0, "output_tokens": 0}


def _answer(draft: Draft, asked: Asked) -> Written:
    content = [_tool_use(call, call.value()) for call in draft.tool_calls]
    if draft.text:
        content.insert(0, {"type": "text", "text": draft.text})
    message = {
        "id": f"msg_{draft.id}",
        "type": "message",
        "role": "assistant",
        "model": asked.model,
        "content": content,
        "stop_reason": draft.reason(_REASONS),
        "stop_sequence": None,
        "usage": _USAGE,
    }
    if path_ends_in("/invoke-with-response-stream", asked.url):
        # Bedrock wraps each of the model's own events in one of its messages.
        events = _events(draft, message)
        return bedrock.stream([("chunk", {"bytes": encode(each)}) for each in events])
    if asked.body.get("stream"):
        return event_stream([named_frame(each) for each in _events(draft, message)])
    return plain(message)


def _tool_use(call: DraftCall, arguments: object) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _events(draft: Draft, message: Object) -> Iterator[Object]:
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, (block, deltas) in enumerate(_blocks(draft)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": _USAGE}
    yield {"type": "message_stop"}


def _blocks(draft: Draft) -> Iterator[tuple[Object, list[Object]]]:
    """Yield each block as it begins, with the deltas that fill it."""
    if draft.text:
        words = [{"type": "text_delta", "text": word} for word in draft.words()]
        yield {"type": "text", "text": ""}, words
    for call in draft.tool_calls:
        pieces = [{"type": "input_json_delta", "partial_json": each} for each in call.pieces()]
        yield _tool_use(call, {}), pieces


def _is_on_bedrock(asked: Asked) -> bool:
    return path_ends_in("/invoke(-with-response-stream)?", asked.url)


def _error_event(status: int, message: str) -> Object:
    return {"type": "error", "error": {"type": by_status(_ERROR_TYPES, status), "message": message}}


def _error(status: int, message: str, asked: Asked) -> Written:
    if _is_on_bedrock(asked):
        return bedrock.WRITER.error(status, message, asked)
    return plain(_error_event(status, message))


def _error_frame(status: int, message: str, asked: Asked, frames_before: int) -> bytes:
    if _is_on_bedrock(asked):
        return bedrock.WRITER.error_frame(status, message, asked, frames_before)
    return named_frame(_error_event(status, message))


WRITER = Writer(_answer, _error, _error_frame)
