import os
import subprocess

import pytest

CLIENTS = "openai anthropic vercel-openai vercel-anthropic custom-agent plain-http"


@pytest.mark.parametrize("client", CLIENTS.split())
def test_it(llm_cassette, client):
    command = [os.environ["NODE"], "ask.mjs", client, os.environ["PROMPT"]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == [call.text for call in llm_cassette.calls]
    assert len(llm_cassette.calls) == 2
