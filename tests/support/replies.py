"""Made-up answers in each provider's wire format. No model wrote them."""

import json
import re
from dataclasses import dataclass, field

SSE = {"content-type": "text/event-stream"}
JSON = {"content-type": "application/json"}


@dataclass
class Reply:
    """`body` is bytes, or pieces to send one by one. A callable piece is called, to wait."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=lambda: dict(JSON))
    drop: bool = False
    """Close the connection in place of ending the body."""


def as_json(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Reply(json.dumps(value).encode(), status, {**JSON, **named})


def error(status, message="it went wrong", **headers):
    return as_json({"error": {"message": message, "type": "api_error"}}, status, **headers)


def frames(events, *, named=False):
    return [
        (f"event: {each['type']}\n" * named if named else "").encode()
        + f"data: {json.dumps(each, ensure_ascii=False)}\n\n".encode()
        for each in events
    ]


def words(text):
    return re.findall(r"\s*\S+", text)


def openai_chat(body, text, tokens):
    head = {"id": "chatcmpl-1", "created": 1, "model": body.get("model", "m")}
    usage = {"prompt_tokens": tokens, "completion_tokens": 7, "total_tokens": tokens + 7}
    if not body.get("stream"):
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return as_json({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
    head["object"] = "chat.completion.chunk"
    deltas = [({"role": "assistant", "content": word}, None) for word in words(text)]
    events = [
        {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in [*deltas, ({}, "stop")]
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    return Reply([*frames(events), b"data: [DONE]\n\n"], headers=SSE)


def openai_responses(body, text, tokens):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    usage = {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens + 7,
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    done = {**head, "status": "completed", "output": [{**item, "content": [part]}], "usage": usage}
    if not body.get("stream"):
        return as_json(done)
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        *({"type": "response.output_text.delta", **place, "delta": word} for word in words(text)),
        {"type": "response.output_item.done", "output_index": 0, "item": done["output"][0]},
        {"type": "response.completed", "response": done},
    ]
    numbered = [{**event, "sequence_number": number} for number, event in enumerate(events)]
    return Reply(frames(numbered, named=True), headers=SSE)


def anthropic(body, text, tokens):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body.get("model", "m")}
    if not body.get("stream"):
        usage = {"input_tokens": tokens, "output_tokens": 7}
        content = [{"type": "text", "text": text}]
        return as_json({**head, "content": content, "stop_reason": "end_turn", "usage": usage})
    start = {**head, "content": [], "usage": {"input_tokens": tokens, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}}
            for w in words(text)
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 7},
        },
        {"type": "message_stop"},
    ]
    return Reply(frames(events, named=True), headers=SSE)


def gemini(body, text, tokens, *, stream=False):
    def piece(text, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}

    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 7, "totalTokenCount": tokens + 7}
    *first, last = words(text) if stream else [text]
    events = [*map(piece, first), {**piece(last, finishReason="STOP"), "usageMetadata": usage}]
    return Reply(frames(events), headers=SSE) if stream else as_json(events[0])


BY_PATH = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    ":generateContent": gemini,
    ":streamGenerateContent": lambda *args: gemini(*args, stream=True),
}
