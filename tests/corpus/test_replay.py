"""Each call replays through the transport, from the source and from its imported copy."""

import contextlib
import gzip
import io
import json
import zlib
from pathlib import Path

import brotli
import httpx
import pytest
import yaml
import zstandard

from pytest_cassette_llm import Cassette, use_cassette
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.cli import main

CODECS = {
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "br": brotli.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


def header(message, name):
    found = {key.lower(): value for key, value in message["headers"].items()}.get(name, "")
    return found[0] if isinstance(found, list) else found


def content(message):
    """A body as the app sent or got it, read here with none of the product's code."""
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"]).encode()
    body = message.get("body", message.get("content")) or b""
    if isinstance(body, dict):
        body = body["string"] if "string" in body else json.dumps(body)
    if isinstance(body, str):
        return body.encode()
    return CODECS.get(header(message, "content-encoding"), bytes)(body)


def is_same_body(got, response):
    """Bytes are compared, unless the corpus kept only the value of a JSON body."""
    body = response.get("body", response.get("content"))
    if "parsed_body" in response or (isinstance(body, dict) and "string" not in body):
        got = json.dumps(json.loads(got)).encode()
    return got == content(response)


@pytest.fixture(scope="module")
def interactions(corpus, cassettes):
    return {
        name: yaml.load((corpus / name).read_bytes(), yaml.CSafeLoader)["interactions"]
        for name in cassettes
    }


def differences(interactions, path_of):
    """The calls whose replayed status or body is not the recorded one, with the replayed body."""
    found = {}
    with httpx.Client(verify=False) as client:
        for name, recorded in interactions.items():
            with use_cassette(path_of(name)):
                for number, each in enumerate(recorded):
                    request, response = each["request"], each["response"]
                    got = client.request(
                        request["method"],
                        request["uri"],
                        content=content(request),
                        headers={"content-type": header(request, "content-type")},
                    )
                    status = response.get("status_code") or response["status"]["code"]
                    if got.status_code != status or not is_same_body(got.content, response):
                        found[f"{name}#{number}"] = got.content
    return found


def test_every_call_replays_with_the_same_body(corpus, interactions):
    assert interactions
    assert differences(interactions, corpus.joinpath) == {}


def test_every_file_imports_keeps_its_usage_and_replays(corpus, cassettes, interactions, tmp_path):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["import", str(corpus), "--output", str(tmp_path), "--json"]) == 0
    outcome = json.loads(out.getvalue())
    targets = {Path(old).resolve(): new for old, new in outcome["converted"].items()}
    assert outcome["bytes_after"] < outcome["bytes_before"]

    def imported(name):
        return targets[(corpus / name).resolve()]

    for name, source in cassettes.items():
        calls = Cassette.load(imported(name)).calls
        assert [call.usage for call in calls] == [call.usage for call in source.calls], name
    changed = differences(interactions, imported)
    assert [name for name, body in changed.items() if PLACEHOLDER.encode() not in body] == []
    print(
        f"{outcome['bytes_before']:,} bytes became {outcome['bytes_after']:,}; scrubbed:", *changed
    )
    assert len(changed) <= outcome["calls"] // 200, "scrubbing changes too many answers"
