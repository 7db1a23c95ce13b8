"""An app written as users write one, and the made-up provider that answers it.

Each test builds a stock `openai` or `anthropic` client, sync or async. Half of the tests make one
plain call, 30% read a stream of 60 pieces, 19% run a tool loop of five turns, and 1% get a 429 that
the SDK retries. `speed.py realistic` runs them.
"""

import functools
import json
import os

KEY = "made-up-Key-0123456789"
SYSTEM = "You help the customers of a bicycle shop. Answer briefly, and quote no prices. " * 14
WORDS = ("Your wheel was trued on Friday and 3 spokes were replaced . " * 5).split()
TURNS = 5
TOOLS = {f"look_up_{n}": f"Finds detail {n} of a repair job. " * 4 for n in range(6)}
SCHEMA = {
    "type": "object",
    "properties": {"job": {"type": "string", "description": "The job's number."}},
    "required": ["job"],
}
ARGUMENTS = {"job": "J7"}
RESULT = "state: ready; mechanic: bay 2; parts: 3 spokes. " * 8
KINDS = ["plain"] * 5 + ["stream"] * 3 + ["tools"] * 2


class OpenAI:
    """Both ends of Chat Completions: how the app uses the SDK, and what the provider answers."""

    module, classes, path = "openai", ("OpenAI", "AsyncOpenAI"), "/v1"
    head = (("id", "chatcmpl-9x2Kq7"), ("created", 1750000000), ("model", "gpt-4o-mini"))

    def create(self, client, kind, messages):
        more = {}
        if kind == "stream":
            more = {"stream": True, "stream_options": {"include_usage": True}}
        elif kind == "tools":
            functions = [
                {"name": name, "description": text, "parameters": SCHEMA}
                for name, text in TOOLS.items()
            ]
            more = {"tools": [{"type": "function", "function": one} for one in functions]}
        messages = [{"role": "system", "content": SYSTEM}, *messages]
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages, **more)

    def piece(self, chunk):
        return "".join(choice.delta.content or "" for choice in chunk.choices)

    def follow(self, completion, messages):
        """Return the final text, or add a tool's result to the messages."""
        message = completion.choices[0].message
        for call in message.tool_calls or []:
            messages += [message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
        return message.content

    def usage(self, size):
        return {"prompt_tokens": size, "completion_tokens": 60, "total_tokens": size + 60}

    def reply(self, tool, size):
        message = {"role": "assistant", "content": None if tool else " ".join(WORDS)}
        if tool:
            function = {"name": tool, "arguments": json.dumps(ARGUMENTS)}
            message["tool_calls"] = [
                {"id": f"call_{tool}", "type": "function", "function": function}
            ]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
        return dict(self.head, object="chat.completion", choices=[choice], usage=self.usage(size))

    def frames(self):
        ends = [({"content": f" {word}"}, None) for word in WORDS] + [({}, "stop")]
        chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": why}]} for d, why in ends]
        for chunk in [*chunks, {"choices": [], "usage": self.usage(300)}]:
            yield f"data: {_compact(dict(self.head, object='chat.completion.chunk', **chunk))}\n\n"
        yield "data: [DONE]\n\n"


class Anthropic:
    """Both ends of the Messages API."""

    module, classes, path = "anthropic", ("Anthropic", "AsyncAnthropic"), ""
    model = "claude-haiku-4-5"

    def create(self, client, kind, messages):
        more = {}
        if kind == "stream":
            more = {"stream": True}
        elif kind == "tools":
            more["tools"] = [
                {"name": name, "description": text, "input_schema": SCHEMA}
                for name, text in TOOLS.items()
            ]
        return client.messages.create(
            model=self.model, max_tokens=500, system=SYSTEM, messages=messages, **more
        )

    def piece(self, event):
        return event.delta.text if event.type == "content_block_delta" else ""

    def follow(self, message, messages):
        (block,) = message.content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": RESULT}
        messages += [
            {"role": "assistant", "content": [block]},
            {"role": "user", "content": [result]},
        ]
        return None

    def reply(self, tool, size):
        use = {"type": "tool_use", "id": f"toolu_{tool}", "name": tool, "input": ARGUMENTS}
        return {
            "id": "msg_01",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [use if tool else {"type": "text", "text": " ".join(WORDS)}],
            "stop_reason": "tool_use" if tool else "end_turn",
            "usage": {"input_tokens": size, "output_tokens": 60},
        }

    def frames(self):
        def frame(kind, **fields):
            return f"event: {kind}\ndata: {_compact({'type': kind, **fields})}\n\n"

        message = self.reply(None, 300) | {"content": [], "stop_reason": None}
        yield frame("message_start", message=message)
        yield frame("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in WORDS:
            delta = {"type": "text_delta", "text": f" {word}"}
            yield frame("content_block_delta", index=0, delta=delta)
        yield frame("content_block_stop", index=0)
        yield frame("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 60})
        yield frame("message_stop")


APIS = {"/v1/chat/completions": OpenAI(), "/v1/messages": Anthropic()}
_refused = set()


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


@functools.cache
def _stream(path):
    return "".join(APIS[path].frames()).encode()


def answer(path, content):
    """The status, the headers and the body. Every other try of a busy request is refused."""
    request, headers = json.loads(content), {"content-type": "application/json"}
    if b"(busy)" in content:
        _refused.symmetric_difference_update([content])
        if content in _refused:
            error = {"error": {"type": "rate_limit_error", "message": "Try again."}}
            return 429, {**headers, "retry-after": "1"}, json.dumps(error).encode()
    if request.get("stream"):
        return 200, {"content-type": "text/event-stream"}, _stream(path)
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    tool = list(TOOLS)[turn] if "tools" in request and turn < TURNS - 1 else None
    return 200, headers, json.dumps(APIS[path].reply(tool, len(content) // 4)).encode()


@functools.cache
def _stub_the_transports():
    """Answer without a recorder, and leave the clients as the app builds them."""
    import httpx2

    def handle(_, request):
        status, headers, body = answer(request.url.path, request.content)
        return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))

    async def handle_async(transport, request):
        return handle(transport, request)

    httpx2.HTTPTransport.handle_request = handle
    httpx2.AsyncHTTPTransport.handle_async_request = handle_async


def _begin(number, *, is_async):
    """The API, a new client, the kind of test and the first message."""
    if os.environ["BENCH_FLOOR"]:
        _stub_the_transports()
    api = list(APIS.values())[number % 2]
    kind = "busy" if number % 100 in (16, 17) and not is_async else KINDS[number // 2 % 10]
    client_class = getattr(__import__(api.module), api.classes[is_async])
    client = client_class(api_key=KEY, base_url=os.environ["BENCH_URL"] + api.path)
    return api, client, kind, [{"role": "user", "content": f"Is job {number} done? ({kind})"}]


def ask(number):
    api, client, kind, messages = _begin(number, is_async=False)
    with client:
        text = None
        if kind == "stream":
            text = "".join(map(api.piece, api.create(client, kind, messages)))
        while text is None:
            text = api.follow(api.create(client, kind, messages), messages)
    assert text.split() == WORDS


async def ask_async(number):
    api, client, kind, messages = _begin(number, is_async=True)
    async with client:
        text = None
        if kind == "stream":
            events = await api.create(client, kind, messages)
            text = "".join([api.piece(event) async for event in events])
        while text is None:
            text = api.follow(await api.create(client, kind, messages), messages)
    assert text.split() == WORDS
