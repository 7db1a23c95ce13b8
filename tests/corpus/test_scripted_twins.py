"""A real reply and the scripted one with its text and tool calls have the same kinds of events.

Only the providers' own hosts count, since gateways have habits of their own. A kind is a frame's
name, or what an unnamed frame holds. Runs of one kind count once, and pings not at all.
"""

import json
import re
from collections import Counter
from itertools import groupby
from urllib.parse import urlsplit

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.script import ResponseWriter, reply_step
from pytest_cassette_llm.wire.events import TextDelta, ToolCall
from pytest_cassette_llm.wire.frames import parse_frames
from pytest_cassette_llm.wire.writers.table import WRITERS

OTHER_HOSTS = ("api.anthropic.com", ".googleapis.com", ".amazonaws.com")
# A script has no reasoning, citations or built-in tools, and no work in the background.
UNSCRIPTABLE = (b'"type":"reasoning"', b'"type":"thinking"', b"redacted", b"citation", b".queued")
UNSCRIPTABLE += (b'"type":"tool_search_call"',)
OPENAI_MODEL = re.compile(r"(ft:)?(chat)?gpt|o\d|computer-use|codex")


def is_from_the_provider(exchange):
    """Some cassettes hold a gateway's answer under OpenAI's address, which its model gives away."""
    host = urlsplit(exchange.request.url).hostname
    if host == "api.openai.com":
        return OPENAI_MODEL.match(exchange.reply.model or "") is not None
    return host.endswith(OTHER_HOSTS)


def is_text_or_tool_calls(exchange):
    reply, response = exchange.reply, exchange.response
    kinds = [type(part) for part in reply.parts]
    return (
        exchange.protocol is not None
        and exchange.protocol.name in WRITERS
        and is_from_the_provider(exchange)
        and reply.finish_reason
        and not reply.error
        and kinds[:1] in ([TextDelta], [ToolCall])
        and set(kinds[1:]) <= {ToolCall}
        and exchange.request.parts.get("n") in (None, 1)
        and not (response.framing and any(each in response.content for each in UNSCRIPTABLE))
    )


def twin_of(exchange):
    reply = exchange.reply
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    step = reply_step("here", reply.text, calls, reply.finish_reason)
    writer = ResponseWriter(exchange.protocol, exchange.request, 1)
    return Exchange(exchange.request, writer.reply(step))


def kinds_in(frame):
    if frame.data in (None, "[DONE]"):
        return [frame.data]
    data = json.loads(frame.data)
    if "choices" in data:
        if not data["choices"]:
            return ["usage"]
        [choice] = data["choices"]
        held = [name for name in ("role", "content", "tool_calls") if choice["delta"].get(name)]
        return held + (["finish"] if choice.get("finish_reason") else [])
    if "candidates" in data:
        [candidate] = data["candidates"]
        parts = candidate.get("content", {}).get("parts", [])
        held = [name for part in parts for name in ("text", "functionCall") if part.get(name)]
        return held + (["finish"] if candidate.get("finishReason") else [])
    return [data.get("type") or frame.event]


def kinds(exchange):
    response = exchange.response
    frames = parse_frames(response.framing, response.chunks) if response.framing else []
    found = [kind for frame in frames for kind in kinds_in(frame) if kind not in ("ping", None)]
    return [kind for kind, _ in groupby(found)]


def meaning(exchange):
    reply = exchange.reply
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    return reply.text, calls, reply.finish_reason, [k for k, _ in groupby(reply.events, type)]


def test_the_scripted_twin_of_each_reply(cassettes):
    counts, unlike = Counter(), []
    for name, cassette in cassettes.items():
        for real in filter(is_text_or_tool_calls, (call._exchange for call in cassette.calls)):
            twin = twin_of(real)
            counts[real.protocol.name, bool(real.response.framing)] += 1
            assert meaning(twin) == meaning(real), name
            if kinds(twin) != kinds(real):
                unlike.append((name, kinds(real), kinds(twin)))
    print(sorted(counts.items()))
    assert len(counts) == 2 * len(WRITERS)
    assert not unlike
