"""What an accepting session answers and saves, and what a miss advises."""

import asyncio
import contextlib
import json
import uuid
from dataclasses import replace

import httpx
import pytest

from pytest_cassette_llm import CassetteMiss
from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.matching.rules import PRESETS, parse_variable_lines
from pytest_cassette_llm.cassette.model import Timing
from pytest_cassette_llm.cassette.storage import read_file
from pytest_cassette_llm.intercept.activation import switched_on
from pytest_cassette_llm.recorder.clock import run_sync
from pytest_cassette_llm.recorder.handler import Outgoing, RequestHead
from pytest_cassette_llm.recorder.session import Session
from pytest_cassette_llm.settings import Mode, Settings
from tests.support import replies
from tests.support.calls import chat, exchange, save
from tests.support.stacks import NO_CERTIFICATES

URL = "http://127.0.0.1:9/v1/chat/completions"
PROBE = "http://127.0.0.1:9/v1/models"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it.llm.json"


def call(prompt, answer, **more):
    return replace(exchange(chat(prompt), answer, url=URL), **more)


@contextlib.contextmanager
def running(path, passed=True, **settings):
    session = Session.open(path, Settings(**settings))
    with switched_on(session):
        yield session
    session.finish(passed=passed and not session.misses)


def ask(prompt, **more):
    response = httpx.post(URL, json=chat(prompt, **more), verify=NO_CERTIFICATES)
    return response.json()["choices"][0]["message"]["content"]


def test_only_the_request_changes_in_the_file(path):
    timing = Timing(3, 40, (41,), 42)
    save(
        path, call("Old", "One", timing=timing, recorded_at="2020-01-01T00:00:00Z"), call("x", "y")
    )
    before = read_file(path)
    with running(path, mode=Mode.ACCEPT):
        assert ask("Old, edited") == "One"
    after = read_file(path)
    new, unplayed = after.exchanges
    assert (new.request.body, list(new.accepted)) == (chat("Old, edited"), ["messages[0].content"])
    assert (new.timing, new.recorded_at) == (timing, "2020-01-01T00:00:00Z")
    assert (new.response, new.digest) == (before.exchanges[0].response, digest_of(new))
    assert digest_of(replace(new, accepted=None)) != new.digest
    assert unplayed.digest == before.exchanges[1].digest
    with running(path) as session:
        assert ask("Old, edited") == "One"
    assert session.measured()[0]._unchecked.endswith("at messages[0].content")


def test_a_failed_test_writes_nothing(path):
    before = save(path, call("Old", "One")).read_bytes()
    with running(path, passed=False, mode=Mode.ACCEPT):
        ask("New")
    assert path.read_bytes() == before


def test_a_changed_setting_is_still_checked(path):
    with running(save(path, call("Hi", "One")), mode=Mode.ACCEPT) as session:
        ask("Hi", max_tokens=5)
    assert session.measured()[0]._unchecked is None
    assert read_file(path).exchanges[0].accepted == {}


def test_an_edit_by_hand_stays_visible(path):
    with running(save(path, call("Old", "One", digest="0" * 16)), mode=Mode.ACCEPT):
        ask("New")
    assert read_file(path).exchanges[0].digest == "0" * 16


def test_a_later_unchanged_request_does_not_lose_its_answer_silently(path):
    before = save(path, call("Name a river", "Nile"), call("Name a lake", "Chad")).read_bytes()
    with running(path, mode=Mode.ACCEPT):
        ask("Name a big lake")
        with pytest.raises(CassetteMiss, match=r"(?s)ambiguous.*This is call 2"):
            ask("Name a lake")
    assert path.read_bytes() == before


def test_a_guess_by_order_needs_the_other_call_too(path):
    before = save(path, call("Spell cat", "cat"), call("Spell dog", "dog")).read_bytes()
    with running(path, mode=Mode.ACCEPT) as session:
        ask("Spell hen")
    assert "made only one of those calls" in str(session.misses.errors()[0])
    assert path.read_bytes() == before


def test_a_leftover_recording_of_the_same_prompt_is_no_doubt(path):
    save(path, *(exchange(chat(seed=seed), str(seed), url=URL) for seed in (1, 2)))
    with running(path, mode=Mode.ACCEPT) as session:
        assert ask("Hi", seed=3) == "1"
    assert not session.misses


@pytest.mark.parametrize(("words", "is_ambiguous"), [("dog cat", False), ("hen fox", True)])
def test_concurrent_calls_with_no_recorded_caller(path, words, is_ambiguous):
    async def main():
        async with httpx.AsyncClient(verify=NO_CERTIFICATES) as client:
            posts = [client.post(URL, json=chat(f"Do spell {word}")) for word in words.split()]
            return await asyncio.gather(*posts)

    save(path, call("Spell cat", "cat"), call("Spell dog", "dog"))
    with running(path, mode=Mode.ACCEPT) as session:
        first, _ = asyncio.run(main())
    assert bool(session.misses) == is_ambiguous
    assert is_ambiguous or '"dog"' in first.text


def test_a_retried_call_keeps_its_error_and_its_answer(path):
    with running(save(path, call("Old", replies.error(429)), call("Old", "One")), mode=Mode.ACCEPT):
        assert httpx.post(URL, json=chat("New"), verify=NO_CERTIFICATES).status_code == 429
        assert ask("New") == "One"
    assert [each.response.status for each in read_file(path).exchanges] == [429, 200]


def test_a_probe_is_kept_as_a_failed_connection_and_a_model_call_is_not(path):
    save(path, call("Hi", "One"))
    for accepts in True, False:
        with running(path, mode=Mode.ACCEPT if accepts else Mode.REPLAY) as session:
            for _ in range(2):
                with pytest.raises(httpx.ConnectError):
                    httpx.get(PROBE, verify=NO_CERTIFICATES)
        assert not session.misses
    with running(path, mode=Mode.ACCEPT), pytest.raises(CassetteMiss, match="no answer to accept"):
        ask("Hi", stream=True)


def test_a_shared_file_keeps_what_other_tests_need(path):
    timing = Timing(0, 1, (1,), 1)
    save(path, call("Old", "Pool"), *(call("Old", name, test=name, timing=timing) for name in "ab"))
    for owner, answer in ("a", "a"), ("imported", "Pool"):
        with running(path, mode=Mode.ACCEPT, owner=owner):
            assert ask(f"New for {owner}") == answer
    stored = [(each.test, each.request.body) for each in read_file(path).exchanges]
    assert stored == [
        (None, chat("Old")),
        ("a", chat("New for a")),
        ("b", chat("Old")),
        ("imported", chat("New for imported")),
    ]


def test_another_tests_answer_is_not_accepted(path):
    save(path, call("Old", "One", test="a"))
    with running(path, mode=Mode.ACCEPT, owner="b"), pytest.raises(CassetteMiss):
        ask("New")


def test_no_secret_or_variable_is_kept_or_told(path, monkeypatch):
    secret, order = "made-up-Key-0123456789", str(uuid.uuid4())
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    variables = parse_variable_lines(["uuid"], PRESETS)
    save(path, call("Find <llm:uuid:1> for Ana", "Found <llm:uuid:1>"))
    with running(path, mode=Mode.ACCEPT, variables=variables) as session:
        assert ask(f"Find {order} with {secret}") == f"Found {order}"
    told = json.dumps(session.accepted_causes())
    assert not any(value in path.read_text("utf-8") + told for value in (secret, order))
    assert "Ana" not in path.read_text("utf-8")


def miss(path, url, body):
    """The message for a request, which no HTTP library is given."""
    session = Session.open(path, Settings())
    head = RequestHead("POST", url, [("content-type", "application/json")])
    with pytest.raises(CassetteMiss):
        run_sync(session.handle(Outgoing.of(head, json.dumps(body).encode()), None))
    return str(session.misses.errors()[0]), session.misses.first_finding().causes


def test_no_advice_lets_a_providers_host_go_live(path):
    save(path, exchange(url="https://gateway.example/v1/chat/completions"))
    for url in "https://api.anthropic.com/v1/files", "https://gateway.example/health":
        assert "llm_ignore_hosts" not in miss(path, url, {})[0]
    assert "llm_ignore_hosts" in miss(path, "https://crm.example/health", {})[0]


def test_no_advice_takes_or_overwrites_a_cassette(path):
    save(path.with_name("other.llm.json"), call("Hi", "One"))
    assert "copy it to" in miss(path, URL, chat())[0]
    message, _ = miss(save(path, call("Ho", "Two")), URL, chat())
    assert "other.llm.json has this request" in message
    assert "copy" not in message


def test_one_edit_is_one_cause_and_only_a_setting_may_be_ignored(path):
    def causes(old, new):
        return miss(save(path, exchange(old, url=URL)), URL, new)[1]

    [cat], [dog] = (causes(chat(f"Spell {word}"), chat(f"Write {word}")) for word in ("cat", "dog"))
    [other] = causes(chat("Spell cat"), chat("Draw cat"))
    assert cat["key"] == dog["key"] != other["key"]
    assert "rule" not in cat
    [trace] = causes(chat(metadata={"trace": "a"}), chat(metadata={"trace": "b"}))
    assert trace["rule"] == "llm_ignore_fields = metadata.trace"
    [day] = causes(chat("It is 2025-01-01"), chat("It is 2025-01-02"))
    assert day["rule"] == "llm_ignore_patterns = date"
