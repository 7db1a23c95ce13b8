import json

import boto3
import pytest

CONVERSE = {"modelId": "nova:0", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.fixture
def client(url):
    return boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=url)


@pytest.fixture
def invoke(ask):
    return {"modelId": "us.anthropic.claude:0", "body": json.dumps({"messages": ask["messages"]})}


def test_converse(check, client):
    [block] = client.converse(**CONVERSE)["output"]["message"]["content"]
    check(block["text"], "bedrock-converse")


def test_converse_stream(check, client):
    deltas = [e.get("contentBlockDelta") for e in client.converse_stream(**CONVERSE)["stream"]]
    check("".join(each["delta"]["text"] for each in deltas if each), "bedrock-converse")


def test_invoke(check, client, invoke):
    check(json.load(client.invoke_model(**invoke)["body"])["content"][0]["text"], "anthropic")


def test_invoke_stream(check, client, invoke):
    stream = client.invoke_model_with_response_stream(**invoke)["body"]
    events = [json.loads(each["chunk"]["bytes"]) for each in stream]
    check("".join(event.get("delta", {}).get("text", "") for event in events), "anthropic")
