"""Made-up calls that use every field of the cassette format. No model wrote their answers.

They are what tests/frozen/cassette-2.llm.json holds, so they never change.
"""

import base64
from dataclasses import replace

from pytest_cassette_llm.cassette.model import Exchange, Failure, Request, Response, Timing
from pytest_cassette_llm.wire import eventstream

CHAT = "https://api.openai.com/v1/chat/completions"
JSON = {"content-type": "application/json"}
SSE = {"content-type": "text/event-stream"}
AWS = {"content-type": "application/vnd.amazon.eventstream"}
PROMPT = (
    "You answer questions about the weather.\n\nKeep each answer short. Name the city, the day and "
    "the source of the forecast, and say so plainly when you have no forecast for the place that "
    "the user asked about."
)
SYSTEM = {"role": "system", "content": PROMPT}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "In a city"}}]


def _post(kind, body, headers=(), url="https://files.example.test/v1/files"):
    return Request("POST", url, kind, body, None if headers is None else dict(headers))


def _chat(text, **more):
    messages = [SYSTEM, {"role": "user", "content": text}]
    return _post("json", {"model": "m", "messages": messages, "tools": TOOLS, **more}, url=CHAT)


def _json(content):
    return Response(200, JSON, (content,))


def _delta(number, text, padding):
    data = b'{"n":%s,"choices":[{"index":0,"delta":{"content":"%s"}}]' % (number, text)
    return b"data: %s%s}\n\n" % (data, b" " * padding)


def _aws(event, payload):
    return eventstream.encode({":event-type": event, ":content-type": "application/json"}, payload)


def _wrapped(text):
    return _aws("chunk", b'{"bytes":"%s","p":"abc"}' % base64.b64encode(b'{"text":"%s"}' % text))


_ANSWER = (
    b'\n{\n  "choices": [\n    {\n      "message": {\n'
    b'        "content": "Gr\\u00fc\\u00dfe \\u003c3"\n      }\n    }\n  ],\n  "p": 0.50\n}\n'
)
_STREAM = (
    _delta(b"1", b"It", 0),
    _delta(b"2", b" is", 3),
    _delta(b"2.50", b" 20\\u00b0", 1),
    b"data: \xff\n\n",
    b"data: [DONE]\n\n",
)
_AWS_STREAM = (*map(_wrapped, [b"A", b"B", b"C"]), _aws("metadata", b'{"usage":{}}'))
_COOKIES = {"set-cookie": "a=1; Path=/\nb=2"}

EXCHANGES = [
    Exchange(
        _chat("Hi"),
        _json(_ANSWER),
        "2026-12-26T10:00:00Z",
        timing=Timing(2, 310, (311,), 312),
    ),
    Exchange(
        _chat("<same as call 1>", stream=True, user="<same as call 1>", metadata={"<text>": ["a"]}),
        Response(200, SSE, _STREAM),
        timing=Timing(320, 90, (91, 95, 95, 120, 121), 122, caller="task 2"),
    ),
    Exchange(
        _post("form", {"purpose": "batch"}, {"openai-beta": "assistants=v2"}),
        Response(429, {"retry-after": "1", **_COOKIES}, (PROMPT.encode(),)),
        timing=Timing(450, 5, (5,), 6, retried=True),
    ),
    Exchange(_post("text", PROMPT, None), _json(b'{"a": [1, 2], "url": "a\\/b"}'), set_aside=True),
    Exchange(
        _post("binary", "<media application/octet-stream 1 bytes sha256:00>"),
        Response(200, {"content-encoding": "compress"}, (b"\x1f\x9d\x90",)),
    ),
    Exchange(_post(None, None), Response(200, AWS, _AWS_STREAM), test="test_a.py::test_aws"),
    Exchange(
        _chat("Wait"),
        Response(None, cut=True),
        test="test_a.py::test_ends",
        timing=Timing(0, None, (), 500, gave_up=True),
    ),
    Exchange(
        _chat("Drop"),
        Response(200, SSE, _STREAM[:1], True, Failure("ReadError", "reset")),
        test="test_a.py::test_ends",
    ),
]

# Format 3 adds `keys`, `case` and `paced`, and tests/frozen/cassette-3.llm.json holds these.
EXCHANGES_3 = [
    replace(EXCHANGES[0], keys=("GROQ_API_KEY", "OPENAI_API_KEY"), case="5d41402abc4b2a76"),
    replace(EXCHANGES[1], keys=(), accepted={"messages[1].content": "7d793037a0760186"}),
    replace(EXCHANGES[2], timing=replace(EXCHANGES[2].timing, paced=True)),
    *EXCHANGES[3:],
]


def values(exchange):
    """Everything that an exchange holds but its digest, in a form that can be compared."""
    request = exchange.request
    sent = request.method, request.url, request.kind, repr(request.body), request.counted_headers
    notes = exchange.recorded_at, exchange.test, exchange.timing, exchange.set_aside
    return sent, exchange.response, notes, exchange.accepted, exchange.keys, exchange.case
