"""A request's protocol, model and prompt."""

import json
import subprocess
import sys

import httpx
import openai
import pytest

from pytest_cassette_llm import Cassette, CassetteError, Usage, _limits, chat_request
from pytest_cassette_llm.wire.json_values import decode_checked
from pytest_cassette_llm.wire.protocols import (
    PROTOCOLS,
    find_protocol,
    read_prompt,
    requested_model,
)
from tests.support import more_replies, replies

BY_NAME = {protocol.name: protocol for protocol in PROTOCOLS}
VERTEX = "/v1/projects/p/locations/l/publishers"
HI = {"role": "user", "content": "Hi"}
TOOL = {"type": "function", "function": {"name": "sky", "parameters": {"type": "object"}}}


@pytest.mark.parametrize(
    ("path", "protocol", "model"),
    [
        ("/v1/chat/completions/", "openai-chat", None),
        ("/openai/deployments/prod/chat/completions?api-version=1", "openai-chat", "prod"),
        ("/gateway/openai/responses", "openai-responses", None),
        ("/v1/completions", "openai-completions", None),
        ("/v1/embeddings", "openai-embeddings", None),
        ("/v1/messages?beta=true", "anthropic", None),
        (f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", "anthropic", "claude@1"),
        ("/model/us.anthropic.claude-v1%3A0/invoke", "anthropic", "us.anthropic.claude-v1:0"),
        ("/model/arn%3Aaws%2Fnova/converse-stream", "bedrock-converse", "arn:aws/nova"),
        ("/v1beta/models/flash:streamGenerateContent?alt=sse", "gemini", "flash"),
        (f"{VERTEX}/google/models/flash%3AgenerateContent", "gemini", "flash"),
        ("/v2/chat", "cohere", None),
        ("/api/embeddings", "ollama", None),
        ("/v1/messages/count_tokens", None, None),
        ("/v1/threads/t/messages", None, None),
        ("/v1/responses/r/cancel", None, None),
        ("/model/amazon.titan/invoke", "bedrock-invoke", "amazon.titan"),
    ],
)
def test_the_path_gives_the_protocol_and_the_model(path, protocol, model):
    url = f"https://any.test{path}"
    assert find_protocol("POST", url) == BY_NAME.get(protocol)
    assert find_protocol("GET", url) is None
    assert (requested_model(url, {}), requested_model(url, {"model": "m"})) == (model, "m")


BLOCKS = [{"text": "Be"}, {"cachePoint": {}}, {"text": "brief"}]


@pytest.mark.parametrize(
    ("protocol", "body", "system", "tools"),
    [
        ("openai-chat", {"messages": [HI], "tools": [TOOL]}, None, [TOOL]),
        ("openai-chat", {"messages": [HI, None], "functions": [TOOL]}, None, [TOOL]),
        ("openai-responses", {"instructions": "Be", "input": "Hi", "tools": [TOOL]}, "Be", [TOOL]),
        ("openai-completions", {"prompt": ["Hi"]}, None, []),
        ("openai-embeddings", {"input": "Hi"}, None, []),
        ("anthropic", {"system": BLOCKS, "messages": [HI], "tools": [TOOL]}, "Be\nbrief", [TOOL]),
        ("gemini", {"systemInstruction": {"parts": BLOCKS}, "contents": HI}, "Be\nbrief", []),
        ("bedrock-converse", {"messages": [HI], "toolConfig": {"tools": [TOOL]}}, None, [TOOL]),
        ("cohere", {"messages": [HI], "tools": [TOOL]}, None, [TOOL]),
        ("ollama", {"system": "Be", "prompt": "Hi"}, "Be", []),
    ],
)
def test_the_prompt(protocol, body, system, tools):
    prompt = read_prompt(BY_NAME[protocol], "", body)
    assert (prompt.system, prompt.messages, prompt.tools) == (system, [HI], tools)
    odd = read_prompt(BY_NAME[protocol], "", dict.fromkeys(body, 1))
    assert (odd.system, odd.messages, odd.tools) == (None, [], [])
    assert read_prompt(BY_NAME[protocol], "", [body]) is None


@pytest.mark.parametrize(
    "options", [{}, {"system": "Be brief", "tools": [TOOL], "max_tokens": 9}], ids=["bare", "full"]
)
def test_chat_request_is_what_the_sdk_sends(tape, options):
    sent = dict(options)
    system = [{"role": "system", "content": sent.pop("system")}] if options else []
    with tape.record():
        stream = openai.OpenAI(
            base_url=f"{tape.server.url}/v1", api_key="x"
        ).chat.completions.create(
            model="m",
            messages=[*system, HI],
            stream=True,
            stream_options={"include_usage": True},
            **sent,
        )
        list(stream)
    body = chat_request("m", [HI], **options)
    assert body == tape.server.seen[0].json
    assert Cassette.load(tape.path).reported_usage(body) == Usage(31, 7)


@pytest.mark.parametrize("path", ["/model/m/converse-stream", "/api/chat", "/v2/chat"])
def test_other_framings_replay_byte_for_byte(tape, path):
    tape.server.by_path |= more_replies.BY_PATH
    body = {"model": "m", "messages": [HI], "stream": True}
    tape.same(lambda: httpx.post(tape.server.url + path, json=body, verify=False).content)
    [call] = Cassette.load(tape.path).calls
    assert (call.text, call.usage) == ("Answer 1 to: Hi", Usage(31, 7))
    assert call.estimate > 0


@pytest.mark.parametrize(
    "content", [b"<html>", b'{"usage": {"prompt_', b"\xff", b"[" * 100_000], ids=len
)
@pytest.mark.parametrize("headers", [replies.JSON, replies.SSE], ids=["json", "sse"])
def test_a_malformed_body_still_records_and_replays(tape, content, headers):
    tape.server.will(replies.Reply(content, headers=headers))
    assert tape.same(lambda: httpx.post(tape.url, json={}, verify=False).content) == content
    assert Cassette.load(tape.path).usage is None


@pytest.mark.parametrize(
    "path",
    [
        "/bedrock/model/nova/converse",
        "/bedrock/model/us.anthropic.claude/invoke",
        f"{VERTEX}/anthropic/models/claude:rawPredict",
        "/openai/deployments/prod/embeddings",
    ],
)
def test_a_local_gateway_is_recorded_when_only_the_path_names_the_model(tape, path):
    tape.same(lambda: httpx.post(tape.server.url + path, json={}, verify=False).json())
    assert len(tape.calls) == 1


def test_the_nesting_limit():
    def nested(depth):
        return b"[" * depth + b"1" + b"]" * depth

    assert decode_checked(nested(_limits.NESTING)) == json.loads(nested(_limits.NESTING))
    with pytest.raises(CassetteError, match="nested deeper than the limit of 128"):
        decode_checked(nested(_limits.NESTING + 1))


def test_the_wire_layer_imports_no_heavy_library():
    code = "import sys, pytest_cassette_llm.wire.reply_reader; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "msgspec" in loaded.stdout.split()
    assert {"httpx", "httpx2", "pytest", "vcr", "yaml"}.isdisjoint(loaded.stdout.split())
