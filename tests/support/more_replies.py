"""Made-up answers in the wire formats beyond the four main ones. No model wrote them."""

import base64
import json
import struct
import zlib

from tests.support import replies
from tests.support.replies import SSE, Reply, as_json, frames, words

AWS = {"content-type": "application/vnd.amazon.eventstream"}
NDJSON = {"content-type": "application/x-ndjson"}


def aws_message(event, payload, kind="event"):
    """Written apart from the product's encoder, so that each checks the other."""
    named = {f":{kind}-type": event, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    content = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + headers + content
    return message + zlib.crc32(message).to_bytes(4)


def converse(body, text, tokens, *, stream=False):
    usage = {"inputTokens": tokens, "outputTokens": 7, "totalTokens": tokens + 7}
    end = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not stream:
        message = {"role": "assistant", "content": [{"text": text}]}
        return as_json({"output": {"message": message}, "stopReason": "end_turn", **end})
    deltas = [{"contentBlockIndex": 0, "delta": {"text": word}} for word in words(text)]
    events = [
        ("messageStart", {"role": "assistant"}),
        *(("contentBlockDelta", delta) for delta in deltas),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("messageStop", {"stopReason": "end_turn"}),
        ("metadata", end),
    ]
    return Reply([aws_message(*event) for event in events], headers=AWS)


def claude_on_bedrock_stream(body, text, tokens):
    sent = replies.anthropic({**body, "stream": True}, text, tokens).body
    events = [base64.b64encode(frame.partition(b"data: ")[2].strip()).decode() for frame in sent]
    return Reply([aws_message("chunk", {"bytes": event}) for event in events], headers=AWS)


def cohere(body, text, tokens):
    billed = {"input_tokens": float(tokens), "output_tokens": 7.0}
    usage = {"billed_units": billed, "tokens": {"input_tokens": tokens + 500, "output_tokens": 9}}
    end = {"finish_reason": "COMPLETE", "usage": usage}
    if not body.get("stream"):
        message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        return as_json({"id": "1", "message": message, **end})
    events = [
        {"type": "message-start", "id": "1", "delta": {"message": {"role": "assistant"}}},
        *(
            {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": word}}}}
            for word in words(text)
        ),
        {"type": "message-end", "delta": end},
    ]
    return Reply(frames(events, named=True), headers=SSE)


def ollama(body, text, tokens):
    def piece(text, **more):
        chat = {"message": {"role": "assistant", "content": text}}
        said = chat if "messages" in body else {"response": text}
        return {"model": body["model"], **said, "done": bool(more), **more}

    end = {"done_reason": "stop", "prompt_eval_count": tokens, "eval_count": 7}
    if not body.get("stream", True):
        return as_json(piece(text, **end))
    lines = [*map(piece, words(text)), piece("", **end)]
    return Reply([json.dumps(line).encode() + b"\n" for line in lines], headers=NDJSON)


def completions(body, text, tokens):
    def piece(text, reason=None, **more):
        choice = {"index": 0, "text": text, "finish_reason": reason}
        return {"id": "cmpl-1", "model": body["model"], "choices": [choice], **more}

    usage = {"prompt_tokens": tokens, "completion_tokens": 7, "total_tokens": tokens + 7}
    if not body.get("stream"):
        return as_json(piece(text, "stop", usage=usage))
    events = [*map(piece, words(text)), piece("", "stop", usage=usage)]
    return Reply([*frames(events), b"data: [DONE]\n\n"], headers=SSE)


BY_PATH = {
    "/converse": converse,
    "/converse-stream": lambda *args: converse(*args, stream=True),
    "/invoke": replies.anthropic,
    "/invoke-with-response-stream": claude_on_bedrock_stream,
    ":rawPredict": replies.anthropic,
    ":streamRawPredict": replies.anthropic,
    "/v2/chat": cohere,
    "/api/chat": ollama,
    "/api/generate": ollama,
    "/v1/completions": completions,
}
"""To add to a server's `by_path`."""
