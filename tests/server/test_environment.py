"""These only read text. No request is made to any of the URLs."""

import os
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from pytest_cassette_llm import CassetteError
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.intercept.remote.addresses import Addresses
from pytest_cassette_llm.intercept.remote.joining import BOOTSTRAP
from pytest_cassette_llm.intercept.remote.server import Server, serving
from tests.support.project import KEY


@pytest.fixture
def environment(monkeypatch):
    """Gives `.env()` for these variables, with each address as `<the URL that it stands for>`."""

    def environment(hide_keys=False, **variables):
        addresses = Addresses(1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(variables))
            result = Server(addresses, hide_keys=hide_keys).env()
            assert os.environ == variables
        for name, value in result.items():
            if value.startswith("http://127.0.0.1:1/"):
                result[name] = f"<{addresses.resolve(urlsplit(value).path).url}>"
        return result

    return environment


def test_an_unset_base_url_stands_for_the_provider(environment):
    assert environment(HOME="/home", OPENAI_BASE_URL="") == {
        "HOME": "/home",
        "OPENAI_BASE_URL": "<https://api.openai.com/v1>",
        "ANTHROPIC_BASE_URL": "<https://api.anthropic.com>",
        "GOOGLE_GEMINI_BASE_URL": "<https://generativelanguage.googleapis.com>",
        "GOOGLE_VERTEX_BASE_URL": "<https://aiplatform.googleapis.com>",
        "ANTHROPIC_VERTEX_BASE_URL": "<https://aiplatform.googleapis.com/v1>",
        "GROQ_BASE_URL": "<https://api.groq.com>",
        "NODE_OPTIONS": f'--require "{os.path.join(BOOTSTRAP, "azure.cjs")}"'.replace("\\", "\\\\"),
    }


@pytest.mark.parametrize("name", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_the_user_s_base_url_is_neither_lost_nor_overridden(environment, name):
    result = environment(**{name: "https://gateway.test:8443/team/v1/"})
    assert result[name] == "<https://gateway.test:8443/team/v1/>"
    assert "<https://api.openai.com/v1>" not in result.values()


def test_azure_s_endpoint_leaves_openai_s_own_api_served(environment):
    result = environment(AZURE_OPENAI_ENDPOINT="https://team.azure.test")
    assert result["AZURE_OPENAI_ENDPOINT"] == "<https://team.azure.test>"
    assert result["OPENAI_BASE_URL"] == "<https://api.openai.com/v1>"


@pytest.mark.parametrize(
    ("name", "path", "origin"),
    [
        ("ANTHROPIC", "/v1/messages?beta=true", "https://api.anthropic.com"),
        ("ANTHROPIC", "/messages", "https://api.anthropic.com/v1"),
        ("ANTHROPIC", "/api/hello", "https://api.anthropic.com"),
        ("ANTHROPIC_VERTEX", "/projects/p/locations/b", "https://b-aiplatform.googleapis.com/v1"),
        ("GOOGLE_VERTEX", "/v1/publishers/google/models/m", "https://aiplatform.googleapis.com"),
        ("GOOGLE_VERTEX", "/v1/projects/p/locations/global", "https://aiplatform.googleapis.com"),
        (
            "GOOGLE_VERTEX",
            "/v1/projects/p/locations/eu",
            "https://aiplatform.eu.rep.googleapis.com",
        ),
        (
            "GOOGLE_VERTEX",
            "/v1/projects/p/locations/a-1.b",
            "https://a-1-aiplatform.googleapis.com",
        ),
    ],
)
def test_one_base_url_serves_each_sdk_and_each_location(name, path, origin):
    addresses = Addresses(1)
    address = Server(addresses, hide_keys=False).env()[f"{name}_BASE_URL"]
    assert addresses.resolve(urlsplit(address).path + path).url == origin + path


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_only_node_s_azure_client_misses_the_made_up_base_url(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    script = """
    class OpenAI { constructor() { this.url = process.env.OPENAI_BASE_URL; } }
    class AzureOpenAI extends OpenAI {}
    Error.stackTraceLimit = 0;
    const urls = [new OpenAI().url, new AzureOpenAI().url];
    urls.push(structuredClone(process.env).OPENAI_BASE_URL);
    process.stdout.write(`${urls.map(Boolean)} ${Error.stackTraceLimit}`);
    """
    environment = Server(Addresses(1), hide_keys=False).env()
    assert subprocess.check_output(["node", "-e", script], env=environment) == b"true,false,true 0"


def test_keys_are_placeholders_only_in_a_replay(environment):
    mine = {"OPENAI_API_KEY": KEY, "AI_GATEWAY_API_KEY": KEY, "AWS_ACCESS_KEY_ID": KEY}
    replaying = environment(hide_keys=True, **mine)
    assert replaying["OPENAI_API_KEY"] == replaying["ANTHROPIC_API_KEY"] == PLACEHOLDER
    assert replaying["AI_GATEWAY_API_KEY"] == PLACEHOLDER
    assert replaying["AWS_ACCESS_KEY_ID"] == KEY
    recording = environment(**mine)
    assert recording["OPENAI_API_KEY"] == KEY
    assert PLACEHOLDER not in recording.values()


def test_a_proxy_is_not_asked_for_the_server(environment):
    proxy = {"http_proxy": "http://proxy.test"}
    assert environment(**proxy)["NO_PROXY"] == "127.0.0.1"
    assert environment(**proxy, no_proxy="a.test")["no_proxy"] == "a.test,127.0.0.1"
    assert environment(**proxy, NO_PROXY="*")["NO_PROXY"] == "*"


@pytest.mark.parametrize("bad", ["api.openai.com/v1", "ftp://a.test", "https://", "http://a:b/"])
def test_a_bad_base_url_is_named(environment, bad):
    with pytest.raises(CassetteError, match=r"OPENAI_BASE_URL can't be used.*https://"):
        environment(OPENAI_BASE_URL=bad)


def test_an_address_lasts_for_one_server_and_the_port_closes_with_it():
    base_url = "http://127.0.0.1:1/v1"
    with serving(hide_keys=False) as first:
        url = first.url(base_url)
        assert first.url(base_url) == first.url(url) == url
        port = urlsplit(url).port
        idle = socket.create_connection(("127.0.0.1", port), timeout=10)
        with pytest.raises(CassetteError, match=f"can't listen on 127.0.0.1:{port}"):
            serving(hide_keys=False, port=port).__enter__()
    idle.close()
    with serving(hide_keys=False, port=port) as second:
        assert second.url(base_url) != url
