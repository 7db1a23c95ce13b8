"""Write OpenAI's chat completions and Responses, and the errors that its APIs give.

Mistral speaks a dialect of chat completions: it streams a tool call whole, reports a stream's usage
unasked, and has its error's fields at the top level.
"""

from collections.abc import Iterator
from urllib.parse import urlsplit

from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.writers.base import (
    CREATED,
    Draft,
    DraftCall,
    DraftError,
    RequestFacts,
    Writer,
    Written,
    data_frame,
    event_stream,
    named_frame,
    plain,
)

# A refusal has a field of its own, and ends as any other answer does.
_REASONS = {"refusal": "stop"}
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


def _answer(draft: Draft, request: RequestFacts) -> Written:
    head = {"id": f"chatcmpl-{draft.id}", "created": CREATED, "model": request.model}
    if request.body.get("stream"):
        return _stream(draft, request, {**head, "object": "chat.completion.chunk"})
    message: Object = {"role": "assistant", "content": None, "refusal": None}
    if draft.text or not draft.tool_calls:
        message[_text_field(draft)] = draft.text
    if draft.tool_calls:
        message["tool_calls"] = [_tool_call(call, call.arguments) for call in draft.tool_calls]
    choice = _choice(draft.reason(_REASONS), message=message)
    return plain(
        {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(draft.usage)}
    )


def _stream(draft: Draft, request: RequestFacts, head: Object) -> Written:
    choices = [_choice(None, delta=delta) for delta in _deltas(draft, request)]
    choices.append(_choice(draft.reason(_REASONS), delta={}))
    chunks: list[Object] = [{**head, "choices": [choice]} for choice in choices]
    if _is_for_mistral(request):
        chunks[-1]["usage"] = _usage(draft.usage)
    elif at(request.body.get("stream_options"), "include_usage"):
        chunks.append({**head, "choices": [], "usage": _usage(draft.usage)})
    return event_stream([*map(data_frame, chunks), b"data: [DONE]\n\n"])


def _deltas(draft: Draft, request: RequestFacts) -> list[Object]:
    field = _text_field(draft)
    opening: Object = {"role": "assistant", "content": None, "refusal": None}
    of_tools = list(_tool_deltas(draft, whole=_is_for_mistral(request)))
    if of_tools and not draft.text:
        # With no text, the frame that gives the role begins the first call too.
        return [opening | of_tools[0], *of_tools[1:]]
    return [opening | {field: ""}, *({field: word} for word in draft.words()), *of_tools]


def _is_for_mistral(request: RequestFacts) -> bool:
    host = urlsplit(request.url).hostname or ""
    return host.endswith(".mistral.ai") or request.user_agent.startswith("mistral-client")


def _usage(usage: Usage) -> Object:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": _cache_details(usage),
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _cache_details(usage: Usage) -> Object:
    return {
        "cached_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }


def _tool_deltas(draft: Draft, *, whole: bool) -> Iterator[Object]:
    for index, call in enumerate(draft.tool_calls):
        yield {
            "tool_calls": [{"index": index, **_tool_call(call, call.arguments if whole else "")}]
        }
        for piece in () if whole else call.pieces():
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _text_field(draft: Draft) -> str:
    return "refusal" if draft.finish_reason == "refusal" else "content"


def _tool_call(call: DraftCall, arguments: str) -> Object:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _choice(finish_reason: str | None, **content: Object) -> Object:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _error_fields(error: DraftError) -> Object:
    """Return the object in which OpenAI describes an error."""
    kind = "invalid_request_error"
    if error.status == 429:
        kind = "requests"  # OpenAI names the limit that was reached.
    elif error.status >= 500:
        kind = "server_error"
    code = error.code or _ERROR_CODES.get(error.status)
    return {"message": error.message, "type": kind, "param": None, "code": code}


def _error(error: DraftError, request: RequestFacts) -> Written:
    if _is_for_mistral(request):
        return plain({"object": "error", **_error_fields(error)})
    return plain({"error": _error_fields(error)})


def _error_frame(error: DraftError, request: RequestFacts, frames_before: int) -> bytes:
    return data_frame({"error": _error_fields(error)})


CHAT = Writer(_answer, _error, _error_frame)


# This API has no finish reason. A response is completed, or says why it is incomplete.
_COMPLETED = "completed"
_RESPONSE_REASONS = {
    "stop": _COMPLETED,
    "tool_calls": _COMPLETED,
    "refusal": _COMPLETED,
    "length": "max_output_tokens",
}


def _responses_answer(draft: Draft, request: RequestFacts) -> Written:
    response = _response(draft, request)
    if not request.body.get("stream"):
        return plain(response)
    events = enumerate(_events(draft, response))
    return event_stream([named_frame({**event, "sequence_number": n}) for n, event in events])


def _responses_usage(usage: Usage) -> Object:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": _cache_details(usage),
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _response(draft: Draft, request: RequestFacts) -> Object:
    reason = draft.reason(_RESPONSE_REASONS)
    is_complete = reason == _COMPLETED
    output = [_function_call(call) for call in draft.tool_calls]
    if _has_a_message(draft):
        output.insert(0, _message(draft))
    return {
        "id": f"resp_{draft.id}",
        "object": "response",
        "created_at": CREATED,
        "model": request.model,
        "status": _COMPLETED if is_complete else "incomplete",
        "incomplete_details": None if is_complete else {"reason": reason},
        "error": None,
        "output": output,
        "parallel_tool_calls": request.body.get("parallel_tool_calls") is not False,
        "tool_choice": request.body.get("tool_choice") or "auto",
        "tools": request.body.get("tools") or [],
        "usage": _responses_usage(draft.usage),
    }


def _has_a_message(draft: Draft) -> bool:
    return bool(draft.text) or not draft.tool_calls


def _message(draft: Draft) -> Object:
    return {
        "id": f"msg_{draft.id}",
        "type": "message",
        "role": "assistant",
        "status": _COMPLETED,
        "content": [_part(draft, draft.text)],
    }


def _part(draft: Draft, text: str) -> Object:
    if draft.finish_reason == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _function_call(call: DraftCall) -> Object:
    return {
        "id": f"fc_{call.id}",
        "type": "function_call",
        "status": _COMPLETED,
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
    }


def _events(draft: Draft, response: Object) -> Iterator[Object]:
    unfinished: Object = {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    yield {"type": "response.created", "response": response | unfinished}
    yield {"type": "response.in_progress", "response": response | unfinished}
    items = [_call_events(call) for call in draft.tool_calls]
    if _has_a_message(draft):
        items.insert(0, _message_events(draft))
    for index, events in enumerate(items):
        for event in events:
            yield {**event, "output_index": index}
    yield {"type": f"response.{response['status']}", "response": response}


def _message_events(draft: Draft) -> Iterator[Object]:
    item = _message(draft)
    place = {"item_id": item["id"], "content_index": 0}
    begun = {**item, "status": "in_progress", "content": []}
    yield {"type": "response.output_item.added", "item": begun}
    yield {"type": "response.content_part.added", **place, "part": _part(draft, "")}
    if draft.finish_reason == "refusal":
        for word in draft.words():
            yield {"type": "response.refusal.delta", **place, "delta": word}
        yield {"type": "response.refusal.done", **place, "refusal": draft.text}
    else:
        for word in draft.words():
            yield {"type": "response.output_text.delta", **place, "delta": word, "logprobs": []}
        yield {"type": "response.output_text.done", **place, "text": draft.text, "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": _part(draft, draft.text)}
    yield {"type": "response.output_item.done", "item": item}


def _call_events(call: DraftCall) -> Iterator[Object]:
    item = _function_call(call)
    place = {"item_id": item["id"]}
    begun = {**item, "status": "in_progress", "arguments": ""}
    yield {"type": "response.output_item.added", "item": begun}
    for piece in call.pieces():
        yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
    whole = {"name": call.name, "arguments": call.arguments}
    yield {"type": "response.function_call_arguments.done", **place, **whole}
    yield {"type": "response.output_item.done", "item": item}


def _responses_error_frame(error: DraftError, request: RequestFacts, frames_before: int) -> bytes:
    # The SDK's type has the fields at the top, and the SDK raises for the object that the API
    # sends under `error`, so the event has both.
    fields = _error_fields(error)
    return named_frame(
        {**fields, "type": "error", "error": fields, "sequence_number": frames_before}
    )


RESPONSES = Writer(_responses_answer, CHAT.error, _responses_error_frame)
