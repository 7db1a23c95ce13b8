"""Scripted answers show that a request reached the cassette, and under which URL."""

import os
import subprocess
import sys

import pytest

VERTEX = """
from google import genai, auth
import google.oauth2.credentials
signed_in = google.oauth2.credentials.Credentials("token")
client = genai.Client(vertexai=True, credentials=signed_in)
print(client.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
"""


@pytest.mark.parametrize("azure", [False, True])
@pytest.mark.parametrize(
    ("client", "url"),
    [
        ("openai", "https://api.openai.com/v1/chat/completions"),
        ("anthropic", "https://api.anthropic.com/v1/messages"),
        ("vercel-anthropic", "https://api.anthropic.com/v1/messages"),
        ("vertex", "https://aiplatform.googleapis.com/v1beta1/publishers/google/models/gemini"),
        ("azure", "https://api.provider.test/openai/deployments/gpt-4o-mini/chat/completions"),
    ],
)
def test_node(llm_server, llm_cassette, monkeypatch, client, url, azure):
    if azure:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://api.provider.test")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        client = client.replace("azure", "azure-from-the-environment")
    llm_cassette.reply("one")
    llm_cassette.reply("two")
    command = [os.environ["NODE"], "ask.mjs", client, "Hi"]
    output = subprocess.check_output(command, env=llm_server.env() | {"SERVED": "1"}, text=True)
    assert output.split() == ["one", "two"]
    assert all(call.request.url.startswith(url) for call in llm_cassette.calls)


def test_vertex_in_a_python_that_cannot_join(llm_server, llm_cassette):
    llm_cassette.reply("one")
    place = {"GOOGLE_CLOUD_PROJECT": "shop", "GOOGLE_CLOUD_LOCATION": "europe-west4"}
    environment = llm_server.env() | place | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["env", "-i", *map("=".join, environment.items()), sys.executable, "-c", VERTEX]
    assert subprocess.check_output(command, text=True).split() == ["one"]
    host = "https://europe-west4-aiplatform.googleapis.com"
    assert llm_cassette.calls[0].request.url.startswith(f"{host}/v1beta1/projects/shop/locations/")
