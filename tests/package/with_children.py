"""An installed copy runs these, to show that it has its script for Node and its .pth file."""

import json
import subprocess
import sys

import pytest

from tests.support.company import HOST, Company

BODY = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]})
NODE = """
const [url, body] = process.argv.slice(1), headers = {"content-type": "application/json"};
fetch(url, {method: "POST", headers, body}).then((answer) => answer.text()).then(console.log);
"""
PYTHON = (
    "import httpx, json, sys; print(httpx.post(sys.argv[1], json=json.loads(sys.argv[2])).text)"
)


@pytest.mark.parametrize("child", ["node", "python"])
def test_child(llm_cassette, tmp_path, monkeypatch, child):
    company = Company(tmp_path, monkeypatch)
    # The proxy isn't asked for loopback, so only a Python that has joined is recorded there.
    command = {
        "node": ["node", "-e", NODE, f"https://{HOST}/v1/chat/completions"],
        "python": [sys.executable, "-I", "-c", PYTHON, f"{company.url}/v1/chat/completions"],
    }[child]
    assert b"Answer 1 to: Hi" in subprocess.check_output([*command, BODY])
    assert len(llm_cassette.calls) == 1
    assert len(company.seen) == (0 if llm_cassette.mode == "replay" else 1)
