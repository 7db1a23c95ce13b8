"""`llm-cassette import`, and the reader of other recorders' files behind it."""

import codecs
import copy
import gzip
import io
import json
import sys
import zlib
from pathlib import Path

import brotli
import httpx
import pytest
import yaml
import zstandard

from pytest_cassette_llm import Cassette, CassetteError, Usage, _limits, use_cassette
from tests.migration.samples import record as sample
from tests.support import replies
from tests.support.project import KEY

URL = "https://api.provider.test/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Café?"}], "stop": sample.AMBIGUOUS}
ANSWER = replies.openai_chat(BODY, "Ça va", 31).body
HEADERS = {"Content-Type": ["application/json"], "Date": ["Tue, 07 Jan 2025 10:00:00 GMT"]}
SAMPLES = Path(sample.__file__).parent


def interaction(request=None, response=None, encoding=None):
    """In vcrpy's layout. `request` and `response` replace its body and status."""
    headers = copy.deepcopy(HEADERS) | ({"Content-Encoding": [encoding]} if encoding else {})
    plain = {"status": {"code": 200, "message": "OK"}, "body": {"string": ANSWER.decode()}}
    sent = {"method": "POST", "uri": URL, "headers": {"Authorization": [f"Bearer {KEY}"]}}
    return {
        "request": sent | (request or {"body": json.dumps(BODY)}),
        "response": {"headers": headers} | (response or plain),
    }


def cassette(*interactions, dump=yaml.dump):
    return dump({"interactions": list(interactions), "version": 1}).encode()


def packed(encoding, content):
    response = {"status": {"code": 200}, "body": {"string": content}}
    return cassette(interaction(response=response, encoding=encoding))


GOOD = cassette(interaction())
LAYOUTS = {
    "vcrpy.yaml": GOOD,
    "vcrpy.yml": GOOD,
    "vcrpy.json": cassette(interaction(), dump=json.dumps),
    "crlf_bom.yaml": codecs.BOM_UTF8 + GOOD.replace(b"\n", b"\r\n"),
    "crlf_bom.json": codecs.BOM_UTF8
    + cassette(interaction(), dump=lambda v: json.dumps(v, indent=4)).replace(b"\n", b"\r\n"),
    "old.yaml": cassette(
        interaction(response={"status_code": 200, "content": ANSWER.decode()}, encoding="gzip")
    ),
    "parsed.yaml": cassette(
        interaction(
            {"parsed_body": BODY}, {"status": {"code": 200}, "parsed_body": json.loads(ANSWER)}
        )
    ),
    "aiohttp.yaml": cassette(interaction({"body": BODY})),
    "tuple.yaml": cassette(interaction({"body": {**BODY, "stop": tuple(BODY["stop"])}})),
    "file_body.yaml": cassette(interaction({"body": io.BytesIO(json.dumps(BODY).encode())})),
    "iterator_body.yaml": cassette(interaction({"body": iter([b"{", json.dumps(BODY)[1:]])})),
    "python2.yaml": GOOD.replace(b"method: ", b"method: !!python/unicode "),
    "merged.yaml": GOOD.replace(b"method: POST", b"<<: {method: POST}"),
    "gzip.yaml": packed("gzip", gzip.compress(ANSWER)),
    "deflate.yaml": packed("deflate", zlib.compress(ANSWER)),
    "raw_deflate.yaml": packed("deflate", zlib.compress(ANSWER)[2:-4]),
    "brotli.yaml": packed("br", brotli.compress(ANSWER)),
    "zstd.yaml": packed("zstd", zstandard.compress(ANSWER)),
    "twice.yaml": packed("gzip, BR", brotli.compress(gzip.compress(ANSWER))),
    "decoded_already.yaml": packed("br", ANSWER),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_imports_and_replays(tmp_path, cli, name):
    source = tmp_path / name
    source.write_bytes(LAYOUTS[name])
    assert cli(tmp_path)[0] == 0
    target = source.with_suffix(".llm.json")
    assert source.read_bytes() == LAYOUTS[name]
    assert json.loads(target.read_bytes())["calls"][0]["recorded_at"] == "2025-01-07T10:00:00Z"
    for path in source, target:
        assert Cassette.load(path).reported_usage(BODY) == Usage(31, 7)
        with use_cassette(path):
            assert httpx.post(URL, json=BODY, verify=False).json() == json.loads(ANSWER)


@pytest.mark.parametrize("extension", ["yaml", "toml"])
def test_cassetter_s_files_import_and_replay(tmp_path, cli, server, extension):
    assert cli(SAMPLES / f"cassetter.{extension}", "--output", tmp_path)[0] == 0
    server.stop()
    with use_cassette(tmp_path / "cassetter.llm.json") as played:
        plain, streamed, *others = sample.converse(server.url)
    assert plain["content"] == "Answer 1 to: Café?"
    assert streamed == replies_text(sample.BODY)
    assert others == [sample.AUDIO, {"ok": True}, {"ok": True}]
    stored = Cassette.load(played.path).calls
    assert [call.request.json for call in stored] == [call.request.json for call in played.calls]


def replies_text(body):
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    return b"".join(replies.openai_chat(body, "Answer 2 to: Café?", 31).body).decode()


def bomb():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join([*lines, "interactions: *a11"]).encode()


BAD = {
    "empty": (b"", "empty"),
    "not a cassette": (b"services: {}", "no list of calls or interactions"),
    "syntax": (b"interactions:\n- a: [\n", "not plain YAML at line 3"),
    "two documents": (GOOD + b"---\n" + GOOD, "not plain YAML"),
    "conflict": (b"<<<<<<< HEAD\n" + GOOD, "merge conflict"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "utf-16": (GOOD.decode().encode("utf-16"), "not UTF-8"),
    "bomb": (bomb(), "aliases expand past the limit"),
    "loop": (b"interactions: &a [*a]", "refers to itself"),
    "deep": (b"interactions: " + b"[" * 200 + b"]" * 200, "nested deeper"),
    "very deep": (b"interactions: " + b"[" * 100_000, "nest"),
    "python call": (b"interactions: !!python/object/apply:os.mkdir [made]", "os.mkdir"),
    "python name": (b"interactions: [!!python/name:os.mkdir '']", "os.mkdir"),
    "wrong tag": (b"interactions: !!int x", "not plain YAML"),
    "wrong file body": (b"a: !!python/object/new:_io.BytesIO {state: 1}", "not plain YAML"),
    "no response": (b"interactions: [{request: {}}]", "interaction 1: it lacks a request or"),
    "no method": (GOOD.replace(b"method", b"verb"), "lacks a method"),
    "no status": (GOOD.replace(b"code", b"number"), "lacks a status"),
    "bad port": (GOOD.replace(b".test", b".test:port"), "interaction 1"),
    "cut gzip": (packed("gzip", gzip.compress(ANSWER)[:30]), "not valid gzip"),
    "cut deflate": (packed("deflate", zlib.compress(ANSWER)[:60]), "not valid deflate"),
    "cut brotli": (packed("br", brotli.compress(ANSWER)[:60]), "not valid br"),
    "cut zstd": (packed("zstd", zstandard.compress(ANSWER)[:60]), "not valid zstd"),
    "escapes": (b'interactions: !<%1B[31m> ""', "not plain YAML"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_skipped_with_its_reason(tmp_path, cli, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    content, reason = BAD[name]
    Path("bad.yaml").write_bytes(content)
    Path("good.yaml").write_bytes(GOOD)
    code, out, _ = cli(".")
    assert code == 1
    assert out.startswith("Skipped bad.yaml: ")
    assert reason in out
    assert "\x1b" not in out
    assert "Converted 1 file(s) with 1 call(s), skipped 1." in out
    assert "pytest --llm-accept" in out
    assert {path.name for path in tmp_path.iterdir()} == {"bad.yaml", "good.yaml", "good.llm.json"}


def test_bad_toml(tmp_path, cli):
    (tmp_path / "a.toml").write_text("[[interactions]]\nrequest = ")
    assert "not valid TOML" in cli(tmp_path)[1]


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
    ],
)
def test_a_body_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, encoding, compress):
    monkeypatch.setattr(_limits, "BODY_BYTES", _limits.MB)
    (path := tmp_path / "a.yaml").write_bytes(packed(encoding, compress(bytes(3 * _limits.MB))))
    with pytest.raises(CassetteError, match="decompressed body is larger than the limit of 1 MB"):
        Cassette.load(path)


def test_a_missing_codec_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "brotli", None)
    (path := tmp_path / "a.yaml").write_bytes(LAYOUTS["brotli.yaml"])
    with pytest.raises(CassetteError, match="pip install brotli"):
        Cassette.load(path)


def test_the_aliases_that_vcrpy_writes_are_fine(tmp_path):
    content = cassette(*[interaction()] * 3)
    assert b"*id001" in content
    (path := tmp_path / "a.yaml").write_bytes(content)
    assert Cassette.load(path).usage == Usage(93, 21)


def test_secrets_are_scrubbed_and_the_rest_still_replays(tmp_path, cli):
    body = {**BODY, "api_key": "body-Secret-123", "tenant": "tenant-Secret-123"}
    leaky = interaction(
        {"uri": f"{URL}?key=query-Secret-123", "body": json.dumps(body)},
        {"status": {"code": 401}, "body": {"string": f"{KEY} and cookie-Secret-123 are wrong"}},
    )
    leaky["response"]["headers"]["Set-Cookie"] = ["id=cookie-Secret-123; Path=/"]
    sign_in = interaction({"uri": "https://login.test/oauth2/token", "body": "grant_type=x"})
    (tmp_path / "a.yaml").write_bytes(cassette(sign_in, leaky))
    assert "Left out 1 sign-in" in cli(tmp_path, "--secret", "tenant")[1]
    text = (tmp_path / "a.llm.json").read_text("utf-8")
    assert "Secret" not in text
    assert KEY not in text
    with use_cassette(tmp_path / "a.llm.json"):
        assert httpx.post(f"{URL}?key=other", json=body, verify=False).status_code == 401


@pytest.mark.parametrize("mask", ["REDACTED", "[FILTERED]", "<redacted>", "XXXXXXXX", "scrubbed"])
def test_another_recorder_s_mask_is_not_taken_for_a_secret(tmp_path, cli, mask):
    answer = replies.openai_chat(BODY, f"Her name is {mask}", 31).body.decode()
    masked = interaction(response={"status": {"code": 200}, "body": {"string": answer}})
    masked["request"]["headers"] = {"authorization": [mask]}
    (tmp_path / "a.yaml").write_bytes(cassette(masked))
    cli(tmp_path)
    assert Cassette.load(tmp_path / "a.llm.json").calls[0].text == f"Her name is {mask}"


def test_output_keeps_the_folders_and_the_summary_has_the_sizes(tmp_path, cli):
    for module in "test_a", "test_b":
        (tmp_path / "old" / module).mkdir(parents=True)
        (tmp_path / "old" / module / "test_it.yaml").write_bytes(GOOD)
    (tmp_path / "old" / "package.json").write_text("{}")
    code, out, err = cli(tmp_path / "old", "--output", tmp_path / "new")
    after = sum(
        (tmp_path / "new" / module / "test_it.llm.json").stat().st_size
        for module in ("test_a", "test_b")
    )
    assert code == 0
    assert f"skipped 0. Size: {2 * len(GOOD):,} bytes before, {after:,} after." in out
    assert "Importing 2/2" in err
    assert not list((tmp_path / "old").rglob("*.llm.json"))


def test_a_second_import_replaces_nothing_without_force(tmp_path, cli):
    (tmp_path / "a.yaml").write_bytes(GOOD)
    assert [cli(tmp_path)[0], cli(tmp_path)[0]] == [0, 0]
    target = tmp_path / "a.llm.json"
    edited = target.read_text("utf-8").replace("va", "ira")
    target.write_text(edited, "utf-8")
    code, out, _ = cli(tmp_path)
    assert (code, "--force" in out, target.read_text("utf-8")) == (1, True, edited)
    assert cli(tmp_path, "--force")[0] == 0
    assert target.read_text("utf-8") != edited
    assert "in our format already" in cli(target)[1]


def test_two_sources_never_share_a_target(tmp_path, cli):
    for name in "vcrpy.json", "vcrpy.yaml":
        (tmp_path / name).write_bytes(LAYOUTS[name])
    code, out, _ = cli(tmp_path, "--force", "--json")
    outcome = json.loads(out)
    assert (code, len(outcome["converted"]), len(outcome["skipped"])) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "why"), [("nowhere", "does not exist"), ("", "Found no cassette")]
)
def test_nothing_to_import_is_an_error(tmp_path, cli, name, why):
    code, _, err = cli(tmp_path / name)
    assert (code, why in err) == (2, True)


def test_an_output_that_cannot_be_written_is_reported(tmp_path, cli):
    (source := tmp_path / "a.yaml").write_bytes(GOOD)
    code, out, _ = cli(source, "--output", source)
    assert (code, "Can't save" in out, source.read_bytes()) == (1, True, GOOD)
