"""What the benchmarks send, and the made-up provider that answers."""

import base64
import functools
import json
import os
import random
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PATH = "/v1/chat/completions"
KEY = "made-up-Key-0123456789"
USAGE = {"prompt_tokens": 31, "completion_tokens": 200, "total_tokens": 231}
HEAD = {"id": "chatcmpl-9x2Kq7", "created": 1750000000, "model": "gpt-4o-mini-2024-07-18"}
_SENTENCES = """the order was shipped on Monday, and 42 items remain in stock. Please check the
customer's address (line 2) before issuing a refund of $19.99 through the billing service"""
_WORDS = _SENTENCES.split()


def text(size, seed):
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 3))[:size]


@functools.cache
def frames():
    def frame(**fields):
        event = {**HEAD, "object": "chat.completion.chunk", **fields}
        return f"data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()

    deltas = [{"content": f" {word}"} for word in text(2000, 0).split()[:198]]
    pieces = [frame(choices=[{"index": 0, "delta": d, "finish_reason": None}]) for d in deltas]
    return [*pieces, frame(choices=[], usage=USAGE), b"data: [DONE]\n\n"]


@functools.cache
def plain():
    message = {"role": "assistant", "content": text(300, 0)}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    return json.dumps({**HEAD, "choices": choices, "usage": USAGE}).encode()


@functools.cache
def vectors(count):
    """A reply with this many embeddings of 1,536 numbers. Each takes about 20 kB."""
    numbers = random.Random(0)
    vector = json.dumps([round(numbers.uniform(-1, 1), 9) for _ in range(1536)]).encode()
    item = b'{"object": "embedding", "index": %d, "embedding": %s}'
    data = b", ".join(item % (index, vector) for index in range(count))
    usage = json.dumps({"prompt_tokens": count, "total_tokens": count}).encode()
    return b'{"object": "list", "data": [%s], "usage": %s}' % (data, usage)


def answer(content):
    """The content type and the body."""
    if b'"input"' in content[:100]:
        return "application/json", vectors(len(json.loads(content)["input"]))
    if b'"stream"' in content[:200]:
        return "text/event-stream", b"".join(frames())
    return "application/json", plain()


def _mocked(library, request):
    kind, body = answer(request.content)
    if kind == "text/event-stream" and os.environ["BENCH_FLOOR"] == "framed":
        body = iter(frames())
    return library.Response(200, headers={"content-type": kind}, content=body)


@functools.cache
def client(library=httpx):
    mock = library.MockTransport(functools.partial(_mocked, library))
    return library.Client(
        base_url=os.environ["BENCH_URL"],
        headers={"authorization": f"Bearer {KEY}"},
        transport=mock if os.environ.get("BENCH_FLOOR") else None,
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        timeout=120,
        trust_env=False,
    )


def ask(messages, **more):
    response = client().post(PATH, json={"model": "gpt-4o-mini", "messages": messages, **more})
    return response.json()["choices"][0]["message"]


def stream(number):
    body = {
        "stream": True,
        "stream_options": {"include_usage": True},
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": f"Tell me about order {number}."}],
    }
    with client().stream("POST", PATH, json=body) as response:
        assert sum(line.startswith("data:") for line in response.iter_lines()) == 200


@functools.cache
def openai_client():
    import httpx2
    import openai

    url = f"{os.environ['BENCH_URL']}/v1"
    return openai.OpenAI(api_key=KEY, base_url=url, http_client=client(httpx2))


def sdk(number):
    """One plain call and one stream, through OpenAI's SDK."""
    create = functools.partial(openai_client().chat.completions.create, model="gpt-4o-mini")
    messages = [{"role": "user", "content": f"Tell me about order {number}."}]
    assert create(messages=messages).choices[0].message.content
    assert len(list(create(messages=messages, stream=True))) == 199


def embed(number, megabytes):
    """The app only takes the bytes, so that the memory is the recorder's."""
    texts = [f"order {number}.{n}" for n in range(megabytes * 48)]
    body = {"model": "text-embedding-3-small", "input": texts}
    assert len(client().post("/v1/embeddings", json=body).content) > megabytes * 980_000


def agent(number, turns):
    """A 10 kB system prompt, 20 tools, and 600 bytes more with each turn."""
    tools = [
        {
            "type": "function",
            "function": {
                "name": f"tool_{n}",
                "description": text(200, n),
                "parameters": {
                    "type": "object",
                    "properties": {
                        name: {"type": "string", "description": text(40, n)} for name in "abc"
                    },
                },
            },
        }
        for n in range(20)
    ]
    messages = [{"role": "system", "content": text(10_000, number)}]
    for turn in range(turns):
        messages.append({"role": "user", "content": text(300, f"{number}.{turn}")})
        messages.append(ask(messages, tools=tools))


def many(_, calls):
    for call in range(calls):
        assert ask([{"role": "user", "content": f"Where is order {call}?"}])


def image(_, megabytes):
    data = base64.b64encode(random.Random(0).randbytes(megabytes * 750_000)).decode()
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    assert ask([{"role": "user", "content": [part]}])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        status, headers, body = self.answer(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.send_body(body)

    def answer(self, content):
        kind, body = answer(content)
        return 200, {"content-type": kind}, body

    def send_body(self, body):
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def serve(handler=Handler):
    """The URL of a provider on loopback, which lasts as long as this process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
