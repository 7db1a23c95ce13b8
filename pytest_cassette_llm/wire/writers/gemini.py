"""Write the answers of Gemini's generateContent."""

from urllib.parse import parse_qsl, urlsplit

from pytest_cassette_llm.wire.events import Usage
from pytest_cassette_llm.wire.json_values import Object
from pytest_cassette_llm.wire.protocols.gemini import PROTOCOL
from pytest_cassette_llm.wire.writers.base import (
    Draft,
    DraftError,
    RequestFacts,
    Writer,
    Written,
    data_frame,
    event_stream,
    plain,
)

_REASONS = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
    "refusal": "SAFETY",
}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _answer(draft: Draft, request: RequestFacts) -> Written:
    calls, ending = _calls_and_ending(draft)
    if not PROTOCOL.is_streamed_by_url(request.url):
        text = [{"text": draft.text}] if draft.text else []
        return plain(_document(draft, request, text + calls, ending))
    # Calls come whole, and the last frame that has any content says why the answer ends.
    groups: list[list[Object]] = [[{"text": word}] for word in draft.words()]
    if calls or not groups:
        groups.append(calls)
    documents = [_document(draft, request, parts, {}) for parts in groups[:-1]]
    documents.append(_document(draft, request, groups[-1], ending))
    if ("alt", "sse") not in parse_qsl(urlsplit(request.url).query):
        return plain(documents)
    return event_stream([data_frame(document) for document in documents])


def _calls_and_ending(draft: Draft) -> tuple[list[Object], Object]:
    """Return the parts that call tools, and the fields that say why the answer ends."""
    parts: list[Object] = []
    ending = {"finishReason": draft.reason(_REASONS)}
    for call in draft.tool_calls:
        arguments = call.value()
        if isinstance(arguments, dict):
            parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})
            continue
        # Gemini parses a call itself. It leaves out one that it can't, and quotes it here.
        ending["finishMessage"] = f"Malformed function call: {call.name}({arguments})"
        if draft.finish_reason is None:
            ending["finishReason"] = "MALFORMED_FUNCTION_CALL"
    return parts, ending


def _document(draft: Draft, request: RequestFacts, parts: list[Object], ending: Object) -> Object:
    content = {"role": "model", "parts": parts or [{"text": ""}]}
    return {
        "candidates": [{"content": content, **ending, "index": 0}],
        "usageMetadata": _usage(draft.usage),
        "modelVersion": request.model,
        "responseId": draft.id,
    }


def _usage(usage: Usage) -> Object:
    return {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cache_read_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
        "thoughtsTokenCount": usage.reasoning_tokens,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
    }


def _error_document(error: DraftError) -> Object:
    return {
        "error": {"code": error.status, "message": error.message, "status": error.name(_STATUSES)}
    }


def _error(error: DraftError, request: RequestFacts) -> Written:
    return plain(_error_document(error))


def _error_frame(error: DraftError, request: RequestFacts, frames_before: int) -> bytes:
    return data_frame(_error_document(error))


WRITER = Writer(_answer, _error, _error_frame)
