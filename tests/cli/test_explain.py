import io
import json

import pytest

from tests.support.calls import CHAT, MESSAGES, chat, exchange, save


@pytest.fixture
def explain(cli, tmp_path):
    calls = exchange(chat("On 2025-01-01")), exchange(chat("Claude?"), url=MESSAGES)
    save(tmp_path / "a.llm.json", *calls, calls[0])

    def run(body, *more):
        content = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
        (tmp_path / "request.json").write_bytes(content)
        return cli("explain", "a.llm.json", "request.json", *more)

    return run


def test_a_hit(explain):
    ran = explain(chat("On 2025-01-01"))
    assert (ran.code, ran.out) == (0, "It would replay: call 1, then 3 of a.llm.json\n")
    assert explain(chat("Claude?"), "--json").json["calls"] == [2]
    assert explain(chat("On 2026-02-02"), "--ignore-pattern=date").code == 0
    assert "changed at url" in explain(chat("Claude?"), "--url", CHAT + "/x").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_request_as_windows_saves_it(explain, encoding):
    text = json.dumps(chat("Claude?"), indent=4).replace("\n", "\r\n")
    assert explain(text.encode(encoding)).code == 0


def test_standard_input(explain, cli, monkeypatch):
    content = io.BytesIO(json.dumps(chat("Claude?")).encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(content))
    assert cli("explain", "a.llm.json", "-").code == 0


@pytest.mark.parametrize(
    ("body", "more", "problem"),
    [
        (b"{", [], "is not JSON"),
        (b'{"a": NaN}', [], "is not JSON"),
        (b'{"a": ' + b"[" * 200 + b"]" * 200 + b"}", [], "nested deeper"),
        (b"{}", ["--url=/v1/chat"], "not a whole URL"),
        (b"{}", ["--url=http://a:b/"], "Can't use the request"),
        (b"{}", ["--ignore-pattern=("], "not a regular expression"),
    ],
)
def test_bad_input(explain, body, more, problem):
    ran = explain(body, *more)
    assert (ran.code, problem in ran.err) == (2, True)


def test_what_is_missing_is_named(explain, cli, tmp_path):
    assert "Can't read none.json" in cli("explain", "a.llm.json", "none.json").err
    save(tmp_path / "a.llm.json")
    assert "Give --url" in explain(chat()).err


def test_the_diagnosis_is_that_of_a_miss(cli, project, tmp_path):
    project.tests("def test_it(llm_cassette): ask('On 2025-01-01')")
    project.record()
    project.tests("def test_it(llm_cassette): ask('On 2026-02-02')")
    missed = project.run().outlines
    [request] = [line.partition("explain`: ")[2] for line in missed if "explain`: " in line]
    ran = cli("explain", project.path / next(iter(project.cassettes())), request)
    headline, _, _, *details, _ = ran.out.splitlines()
    assert (ran.code, headline) == (1, "Cassette miss: the request changed at messages[0].content")
    assert "  llm_ignore_patterns = date" in details
    assert {headline, *details} <= set(missed)
