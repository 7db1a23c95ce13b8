"""Which key variables an app sees in a replay."""

import asyncio
import dataclasses
import os

import httpx
import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm.cassette.key_variables import PROVIDER_CREDENTIALS, SHARED_CREDENTIALS
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cassette.storage import read_file, write_file
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from tests.support.stacks import chat, send

KEY = "made-up-Key-0123456789"
AWS = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name in PROVIDER_CREDENTIALS | SHARED_CREDENTIALS or name.startswith(("AWS_", "AZURE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))


def keys():
    names = PROVIDER_CREDENTIALS | SHARED_CREDENTIALS
    return {name: os.environ[name] for name in names if os.environ.get(name)}


class Elsewhere(httpx.BaseTransport):
    def handle_request(self, request):
        return httpx.Response(200, json={})


def record(path, *names, url="https://llm.example.test/v1/chat/completions", prompt="hi"):
    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setenv(name, KEY)
        with use_cassette(path, "record"), httpx.Client(transport=Elsewhere()) as client:
            client.post(url, json=chat(prompt))
    return path


def test_a_replay_sees_the_keys_of_its_recording_and_no_others(tape, monkeypatch):
    record(tape.path, "GROQ_API_KEY", "ANTHROPIC_AUTH_TOKEN", "XAI_API_KEY")
    for name, value in {"OPENAI_API_KEY": KEY, "XAI_API_KEY": KEY, "GROQ_API_KEY": ""}.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    with use_cassette(tape.path):
        filled = dict.fromkeys(["GROQ_API_KEY", "ANTHROPIC_AUTH_TOKEN"], PLACEHOLDER)
        assert keys() == filled | {"XAI_API_KEY": KEY}
    assert dict(os.environ) == before


def test_credentials_that_open_more_than_a_model_stay(tape, monkeypatch):
    record(tape.path)
    for name in SHARED_CREDENTIALS:
        monkeypatch.setenv(name, KEY)
    with use_cassette(tape.path):
        assert keys() == dict.fromkeys(SHARED_CREDENTIALS, KEY)


def test_a_key_that_the_app_loads_before_its_first_call_is_noted(tape, monkeypatch):
    with tape.record():
        monkeypatch.setenv("MISTRAL_API_KEY", KEY)
        send(tape.url, chat("first"))
        monkeypatch.setenv("GROQ_API_KEY", KEY)
        send(tape.url, chat("second"))
    monkeypatch.delenv("MISTRAL_API_KEY")
    with tape.replay():
        assert keys() == {"MISTRAL_API_KEY": PLACEHOLDER}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.openai.com/v1/responses", {"OPENAI_API_KEY"}),
        ("https://api.groq.com/openai/v1/chat/completions", {"GROQ_API_KEY"}),
        ("https://gateway.example.test/v1/messages", {"ANTHROPIC_API_KEY"}),
        (
            "https://mine.openai.azure.com/openai/deployments/d/chat/completions",
            {"AZURE_OPENAI_API_KEY", "AZURE_API_KEY"},
        ),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse", AWS),
        ("https://aiplatform.googleapis.com/v1/projects/p/locations/l/m:generateContent", set()),
    ],
)
def test_an_older_cassette_gives_the_keys_of_its_hosts_and_protocols(
    tape, monkeypatch, url, expected
):
    contents = read_file(record(tape.path, url=url))
    calls = [dataclasses.replace(call, keys=None) for call in contents.exchanges]
    write_file(tape.path, dataclasses.replace(contents, exchanges=calls))
    monkeypatch.setenv("CO_API_KEY", KEY)
    with use_cassette(tape.path):
        assert keys() == dict.fromkeys(expected, PLACEHOLDER)


@pytest.mark.parametrize("name", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "XAI_API_KEY"])
def test_with_nothing_to_go_by_openai_and_azure_never_both_get_a_key(tape, monkeypatch, name):
    monkeypatch.setenv(name, KEY)
    for block in use_cassette(tape.path), placeholder_keys():
        with block:
            assert ("OPENAI_API_KEY" in keys()) == (name == "XAI_API_KEY")
            assert ("AZURE_OPENAI_API_KEY" in keys()) == (name != "XAI_API_KEY")
            assert (os.environ[name], keys()["ANTHROPIC_API_KEY"]) == (KEY, PLACEHOLDER)


def test_an_inner_block_has_its_own_keys_and_a_recording_the_real_ones(tmp_path, monkeypatch):
    outer, inner = (
        record(tmp_path / "a.llm.json", "GROQ_API_KEY"),
        record(tmp_path / "b.llm.json", "XAI_API_KEY"),
    )
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with use_cassette(outer):
        with use_cassette(inner):
            assert keys() == {"XAI_API_KEY": PLACEHOLDER}
        with use_cassette(inner, "record"):
            assert keys() == {"OPENAI_API_KEY": KEY}
        assert keys() == {"GROQ_API_KEY": PLACEHOLDER}


def test_blocks_side_by_side_keep_theirs(tmp_path):
    first = record(tmp_path / "a.llm.json", "GROQ_API_KEY", "CO_API_KEY")
    second = record(tmp_path / "b.llm.json", "XAI_API_KEY", "CO_API_KEY")

    async def seen(path, turns):
        with use_cassette(path):
            for _ in range(turns):
                await asyncio.sleep(0)
            return set(keys())

    async def app():
        return await asyncio.gather(seen(first, 1), seen(second, 3))

    assert asyncio.run(app()) == [
        {"GROQ_API_KEY", "XAI_API_KEY", "CO_API_KEY"},
        {"XAI_API_KEY", "CO_API_KEY"},
    ]
    assert keys() == {}


def test_a_value_that_the_app_sets_is_kept(tape):
    with use_cassette(tape.path):
        os.environ["OPENAI_API_KEY"] = KEY
    assert os.environ.pop("OPENAI_API_KEY") == KEY
