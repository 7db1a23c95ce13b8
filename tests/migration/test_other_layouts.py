"""Other recorders' layouts and folders, and tests that read the `vcr` fixture."""

import base64
import enum
import gzip
import json

import pytest
import vcr
import yaml

from pytest_cassette_llm import Cassette, CassetteError
from pytest_cassette_llm.cli import main
from pytest_cassette_llm.runner.vcr_view import RecordMode
from tests.support import calls, replies

ASKED = json.dumps(calls.chat())
ANSWER = replies.openai_chat(calls.chat(), "Hello", 8).body
JSON = {"Content-Type": ["application/json"]}
STATUS = {"code": 200, "message": "OK"}
HIDDEN = {"Content-Type": "**REDACTED**", "Content-Encoding": "**REDACTED**"}
RUBY = f"""---
http_interactions:
- request: {{method: post, uri: "{calls.CHAT}", body: {{encoding: UTF-8, string: '{ASKED}'}}}}
  response:
    status: {{code: 200, message: OK}}
    body:
      encoding: ASCII-8BIT
      %s
  recorded_at: Tue, 01 Apr 2025 10:00:00 GMT
"""
IN_BASE64 = base64.b64encode(ANSWER).decode()
LANGCHAIN = {
    "requests": [{"method": "POST", "uri": calls.CHAT, "headers": {}, "body": ASKED.encode()}],
    "responses": [{"status": STATUS, "headers": HIDDEN, "body": {"string": gzip.compress(ANSWER)}}],
}
GO = {
    "request": {"method": "POST", "url": calls.CHAT, "headers": JSON, "body": ASKED},
    "response": {"status": "200 OK", "code": 200, "headers": JSON, "body": ANSWER.decode()},
}
FILES = {
    "langchain.yaml.gz": gzip.compress(yaml.safe_dump(LANGCHAIN).encode()),
    "go.yaml": yaml.safe_dump({"version": 2, "interactions": [GO]}).encode(),
    "ruby.yml": (RUBY % f"string: !binary {IN_BASE64}").encode(),
    "exact.yml": (RUBY % f"base64_string: {IN_BASE64}").encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_layout_is_found_imported_and_read(tmp_path, cli, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert cli(tmp_path)[0] == 0
    [call] = Cassette.load(tmp_path / f"{name.partition('.')[0]}.llm.json").calls
    assert (call.request.json, call.text, call.usage.input_tokens) == (calls.chat(), "Hello", 8)


@pytest.mark.parametrize(
    ("name", "document", "words"),
    [
        ("a.har", {"log": {"entries": []}}, "it is a HAR file"),
        ("a.json", [{"scope": "https://example.test"}], "it is a nock file"),
        ("a.json", {"name": "my-package"}, "it may be no cassette"),
    ],
)
def test_a_format_that_is_not_read_is_not_called_damaged(tmp_path, name, document, words):
    (tmp_path / name).write_text(json.dumps(document))
    with pytest.raises(CassetteError, match=words) as caught:
        Cassette.load(tmp_path / name)
    assert "Restore" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("data/vcr/test_b/named.yaml", "tests/b/cassettes/test_b/named.llm.json"),
        ("tests/cassettes/test_only[1].yaml", "tests/a/cassettes/test_a/test_only[1].llm.json"),
        ("tests/cassettes/TestB.test_x.yaml", "tests/b/cassettes/test_b/TestB.test_x.llm.json"),
        ("tests/a/tapes/test_twin.yaml", "tests/a/cassettes/test_a/test_twin.llm.json"),
        ("tests/tapes/test_twin.yaml", "tests/tapes/test_twin.llm.json"),
    ],
    ids=["by folder", "by test", "by class", "the nearer of two", "either of two"],
)
def test_a_cassette_from_another_folder_goes_where_its_test_looks(
    tmp_path, monkeypatch, cli, source, target
):
    modules = {"a": "def test_only(): ...", "b": "class TestB: ..."}
    for name, text in modules.items():
        (tmp_path / "tests" / name).mkdir(parents=True)
        (tmp_path / "tests" / name / f"test_{name}.py").write_text(f"{text}\ndef test_twin(): ...")
    calls.save_as_vcr(tmp_path / source, calls.exchange())
    monkeypatch.chdir(tmp_path)
    assert cli(tmp_path)[0] == 0
    assert list(tmp_path.rglob("*.llm.json")) == [tmp_path / target]


@pytest.mark.parametrize("plugins", [[], ["-p", "no:recording"]], ids=["installed", "uninstalled"])
def test_the_vcr_fixture_is_a_view_of_our_cassette(project, plugins):
    project.tests("""
        import json

        @pytest.mark.llm_cassette
        def test_it(vcr, llm_cassette):
            replays = llm_cassette.mode == "replay"
            assert (len(vcr.requests), vcr.all_played) == (replays, not replays)
            answer = ask("a")
            [request], [response] = vcr.requests, vcr.responses
            assert (request.method, request.path) == ("POST", "/v1/chat/completions")
            assert json.loads(request.body) == body("a")
            assert answer.encode() in response["body"]["string"]
            assert (vcr.play_count, vcr.all_played) == (replays, True)
            assert (vcr.play_counts, vcr.dirty) == ({0: 1} if replays else {}, not replays)
            assert vcr.record_mode == ("none" if replays else "new_episodes")
            assert (vcr.write_protected, vcr.rewound) == (replays, replays)
            assert (vcr.data, vcr.responses_of(request)) == ([(request, response)], [response])
            assert response["headers"]["Content-Type"] == ["application/json"]
            [call] = vcr.interactions
            assert (call.request.body.body_type, call.request.body.content) == ("json", body("a"))
            assert call.response.body.content["choices"][0]["message"]["content"] == answer
            assert vcr.played_indices + vcr.grpc_played_indices + vcr.ws_played_indices == [replays]
            assert vcr._path == vcr.path == str(llm_cassette.path)
            with pytest.raises(AttributeError, match="read-only view.*allow_repeats"):
                vcr.rewind()

        def test_with_no_cassette(vcr):
            assert vcr is None
    """)
    project.round_trip(*plugins, passed=2)


def test_the_record_mode_equals_that_of_other_recorders():
    numbered = enum.Enum("RecordMode", "NONE ALL")  # as cassetter's is
    for none, other in ("none", "all"), (vcr.mode.NONE, vcr.mode.ALL), tuple(numbered):
        assert (RecordMode.NONE == none, none == RecordMode.NONE) == (True, True)  # noqa: SIM300
        assert (RecordMode.NONE != none, RecordMode.NONE != other) == (False, True)  # noqa: SIM300
    assert RecordMode.NONE in {"none"}


@pytest.mark.parametrize(
    "name",
    [
        "!!python/object/new:multidict._multidict.istr [Content-Type]",
        "!!python/object/apply:multidict._multidict.istr [Content-Type]",
        "!!python/object/new:multidict._multidict_py.istr {args: [Content-Type], state: {a: 1}}",
    ],
)
def test_a_header_whose_name_is_an_istr(tmp_path, name):
    path = calls.save_as_vcr(tmp_path / "a.yaml", calls.exchange(calls.chat(stream=True)))
    text = path.read_text("utf-8")
    assert "content-type:" in text
    path.write_text(text.replace("content-type:", f"? {name}\n      :"), "utf-8")
    assert Cassette.load(path).calls[0].text == "Hello"


@pytest.mark.parametrize("command", ["usage", "show", "verify", "import", "diff ."])
@pytest.mark.parametrize(
    ("name", "document", "words"),
    [
        ("a/recording.har", {"log": {"entries": []}}, "it is a HAR file"),
        ("a.json", {"mappings": []}, "it is a WireMock file"),
    ],
)
def test_a_folder_of_files_that_are_not_read_is_named(
    tmp_path, monkeypatch, capsys, command, name, document, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "0.json").write_text('{"log": "verbose"}')
    (tmp_path / name).write_text(json.dumps(document))
    assert main([*command.split(), "."]) != 0
    assert words in "".join(capsys.readouterr())
