"""Write Anthropic's messages, as Anthropic, Vertex or Bedrock serves them."""

from collections.abc import Iterator

from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object, encode
from pytest_cassette_llm.wire.protocols.protocol import path_ends_in
from pytest_cassette_llm.wire.writers import bedrock
from pytest_cassette_llm.wire.writers.base import (
    Draft,
    DraftCall,
    DraftError,
    RequestFacts,
    Writer,
    Written,
    event_stream,
    named_frame,
    plain,
    uncached_tokens,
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


def _answer(draft: Draft, request: RequestFacts) -> Written:
    content = [_tool_use(call, call.value()) for call in draft.tool_calls]
    if draft.text:
        content.insert(0, {"type": "text", "text": draft.text})
    message = {
        "id": f"msg_{draft.id}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": draft.reason(_REASONS),
        "stop_sequence": None,
        "usage": _usage(draft.usage),
    }
    if path_ends_in("/invoke-with-response-stream", request.url):
        # Bedrock wraps each of the model's own events in one of its messages.
        events = _events(draft, message)
        return bedrock.stream([("chunk", {"bytes": encode(event)}) for event in events])
    if request.body.get("stream"):
        return event_stream([named_frame(event) for event in _events(draft, message)])
    return plain(message)


def _usage(usage: Usage) -> Object:
    return {
        "input_tokens": uncached_tokens(usage),
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


def _tool_use(call: DraftCall, arguments: object) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _events(draft: Draft, message: Object) -> Iterator[Object]:
    begun: Object = {
        "content": [],
        "stop_reason": None,
        "usage": {**message["usage"], "output_tokens": 0},
    }
    yield {"type": "message_start", "message": {**message, **begun}}
    for index, (block, deltas) in enumerate(_blocks(draft)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _blocks(draft: Draft) -> Iterator[tuple[Object, list[Object]]]:
    """Yield each block as it begins, with the deltas that fill it."""
    if draft.text:
        words = [{"type": "text_delta", "text": word} for word in draft.words()]
        yield {"type": "text", "text": ""}, words
    for call in draft.tool_calls:
        pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in call.pieces()]
        yield _tool_use(call, {}), pieces


def _is_on_bedrock(request: RequestFacts) -> bool:
    return path_ends_in("/invoke(-with-response-stream)?", request.url)


def _error_event(error: DraftError) -> Object:
    return {"type": "error", "error": {"type": error.name(_ERROR_TYPES), "message": error.message}}


def _error(error: DraftError, request: RequestFacts) -> Written:
    if _is_on_bedrock(request):
        return bedrock.WRITER.error(error, request)
    return plain(_error_event(error))


def _error_frame(error: DraftError, request: RequestFacts, frames_before: int) -> bytes:
    if _is_on_bedrock(request):
        return bedrock.WRITER.error_frame(error, request, frames_before)
    return named_frame(_error_event(error))


WRITER = Writer(_answer, _error, _error_frame)
