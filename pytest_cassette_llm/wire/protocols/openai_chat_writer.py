"""This module writes OpenAI's chat completions, and the errors that all of OpenAI's APIs give."""

from collections.abc import Iterator

from pytest_cassette_llm.wire.json_values import Object, at
from pytest_cassette_llm.wire.protocols.writing import (
    CREATED,
    Asked,
    Draft,
    DraftCall,
    Writer,
    Written,
    data_frame,
    event_stream,
    plain,
)

# A refusal has a field of its own, and ends as any other answer does.
_REASONS = {"refusal": "stop"}
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def _answer(draft: Draft, asked: Asked) -> Written:
    head = {"id": f"chatcmpl-{draft.id}", "created": CREATED, "model": asked.model}
    if asked.body.get("stream"):
        return _stream(draft, asked, {**head, "object": "chat.completion.chunk"})
    message: Object = {"role": "assistant", "content": None, "refusal": None}
    if draft.text or not draft.tool_calls:
        message[_text_field(draft)] = draft.text
    if draft.tool_calls:
        message["tool_calls"] = [_tool_call(call, call.arguments) for call in draft.tool_calls]
    choice = _choice(draft.reason(_REASONS), message=message)
    return plain({**head, "object": "chat.completion", "choices": [choice], "usage": _USAGE})


def _stream(draft: Draft, asked: Asked, head: Object) -> Written:
    choices = [_choice(None, delta=delta) for delta in _deltas(draft)]
    choices.append(_choice(draft.reason(_REASONS), delta={}))
    frames = [data_frame({**head, "choices": [choice]}) for choice in choices]
    if at(asked.body.get("stream_options"), "include_usage"):
        frames.append(data_frame({**head, "choices": [], "usage": _USAGE}))
    return event_stream([*frames, b"data: [DONE]\n\n"])


def _deltas(draft: Draft) -> list[Object]:
    field = _text_field(draft)
    opening: Object = {"role": "assistant", "content": None, "refusal": None}
    of_tools = list(_tool_deltas(draft))
    if of_tools and not draft.text:
        # With no text, the frame that gives the role begins the first call too.
        return [opening | of_tools[0], *of_tools[1:]]
    return [opening | {field: ""}, *({field: word} for word in draft.words()), *of_tools]


def _tool_deltas(draft: Draft) -> Iterator[Object]:
    for index, call in enumerate(draft.tool_calls):
        yield {"tool_calls": [{"index": index, **_tool_call(call, "")}]}
        for piece in call.pieces():
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _text_field(draft: Draft) -> str:
    return "refusal" if draft.finish_reason == "refusal" else "content"


def _tool_call(call: DraftCall, arguments: str) -> Object:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _choice(finish_reason: str | None, **content: Object) -> Object:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def error_fields(status: int, message: str) -> Object:
    """Return the object in which OpenAI describes an error."""
    kind = "invalid_request_error"
    if status == 429:
        kind = "requests"  # OpenAI names the limit that was reached.
    elif status >= 500:
        kind = "server_error"
    return {"message": message, "type": kind, "param": None, "code": _ERROR_CODES.get(status)}


def _error(status: int, message: str, asked: Asked) -> Written:
    return plain({"error": error_fields(status, message)})


def _error_frame(status: int, message: str, asked: Asked, frames_before: int) -> bytes:
    return data_frame({"error": error_fields(status, message)})


WRITER = Writer(_answer, _error, _error_frame)
