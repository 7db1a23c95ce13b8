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
from pytest_cassette_llm.cassette.matching.staleness import why_stale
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
    session = Session.open(path, Settings(record_hosts=("127.0.0.1",), **settings))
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
        ask("Old, edited")
    assert path.read_bytes() == before


@pytest.mark.parametrize(("field", "stale"), [("user", []), ("max_tokens", ["max_tokens"])])
def test_only_a_harmless_change_leaves_a_call_fresh(path, field, stale):
    with running(save(path, call("Hi", "One")), mode=Mode.ACCEPT):
        ask("Hi", **{field: 5})
    assert list(read_file(path).exchanges[0].accepted) == stale


def test_what_looser_matching_answers_for_another_request_is_stale(path):
    before = save(path, call("Hi", "One"), call("Ho", "Two")).read_bytes()
    with running(path, match="sequence") as session:
        assert [ask("Hi"), ask("Why?")] == ["One", "Two"]
    stale = [list(logged.exchange.accepted or ()) for logged in session.calls()]
    assert (stale, path.read_bytes()) == ([[], ["messages[0].content"]], before)
    with running(path, match="sequence", renews_stale=True), pytest.raises(CassetteMiss):
        ask("Why?")


def test_an_edit_by_hand_stays_visible(path):
    with running(save(path, call("Old", "One", digest="0" * 16)), mode=Mode.ACCEPT):
        ask("Old, edited")
    assert read_file(path).exchanges[0].digest == "0" * 16


def test_a_later_unchanged_request_does_not_lose_its_answer_silently(path):
    before = save(path, call("Name a river", "Nile"), call("Name a lake", "Chad")).read_bytes()
    with running(path, mode=Mode.ACCEPT):
        ask("Name a big lake")
        with pytest.raises(CassetteMiss, match=r"(?s)ambiguous.*This is call 2"):
            ask("Name a lake")
    assert path.read_bytes() == before


def seeded(*seeds):
    timings = (Timing(2 * n, 1, (1,), 1) for n in range(len(seeds)))
    calls = (exchange(chat(seed=seed), str(seed), url=URL) for seed in seeds)
    return [replace(call, timing=timing) for call, timing in zip(calls, timings, strict=True)]


def test_a_guess_by_order_needs_the_other_call_too(path):
    before = save(path, *seeded(1, 2)).read_bytes()
    with running(path, mode=Mode.ACCEPT) as session:
        ask("Hi", seed=3)
    assert "made only one of those calls" in str(session.misses.errors()[0])
    assert path.read_bytes() == before


def test_a_leftover_recording_of_the_same_prompt_is_no_doubt(path):
    save(path, *(exchange(chat(seed=seed), str(seed), url=URL) for seed in (1, 2)))
    with running(path, mode=Mode.ACCEPT) as session:
        assert ask("Hi", seed=3) == "1"
    assert not session.misses


@pytest.mark.parametrize(("seeds", "is_ambiguous"), [((2, 1), False), ((8, 9), True)])
def test_concurrent_calls_with_no_recorded_caller(path, seeds, is_ambiguous):
    async def main():
        async with httpx.AsyncClient(verify=NO_CERTIFICATES) as client:
            posts = [client.post(URL, json=chat("Hi there", seed=seed)) for seed in seeds]
            return await asyncio.gather(*posts)

    save(path, *(replace(call, timing=None) for call in seeded(1, 2)))
    with running(path, mode=Mode.ACCEPT) as session:
        first, _ = asyncio.run(main())
    assert bool(session.misses) == is_ambiguous
    assert is_ambiguous or first.json()["choices"][0]["message"]["content"] == "2"


def test_a_retried_call_keeps_its_error_and_its_answer(path):
    with running(save(path, call("Old", replies.error(429)), call("Old", "One")), mode=Mode.ACCEPT):
        assert httpx.post(URL, json=chat("Old, edited"), verify=NO_CERTIFICATES).status_code == 429
        assert ask("Old, edited") == "One"
    assert [each.response.status for each in read_file(path).exchanges] == [429, 200]


def test_a_probe_is_kept_as_a_stale_404_and_a_model_call_is_not(path):
    save(path, call("Hi", "One"))
    for accepts in True, False:
        with running(path, mode=Mode.ACCEPT if accepts else Mode.REPLAY) as session:
            for _ in range(2):
                assert httpx.get(PROBE, verify=NO_CERTIFICATES).status_code == 404
        assert not session.misses
    assert "never sent" in why_stale(read_file(path).exchanges[-1], None)
    with running(path, mode=Mode.ACCEPT), pytest.raises(CassetteMiss, match="no answer to accept"):
        ask("Hi", stream=True)


def test_a_shared_file_keeps_what_other_tests_need(path):
    timing = Timing(0, 1, (1,), 1)
    save(path, call("Old", "Pool"), *(call("Old", name, test=name, timing=timing) for name in "ab"))
    for owner, answer in ("a", "a"), ("imported", "Pool"):
        with running(path, mode=Mode.ACCEPT, owner=owner):
            assert ask(f"Old, for {owner}") == answer
    stored = [(each.test, each.request.body) for each in read_file(path).exchanges]
    assert stored == [
        (None, chat("Old")),
        ("a", chat("Old, for a")),
        ("b", chat("Old")),
        ("imported", chat("Old, for imported")),
    ]


def test_another_tests_answer_is_not_accepted(path):
    save(path, call("Old", "One", test="a"))
    with running(path, mode=Mode.ACCEPT, owner="b"), pytest.raises(CassetteMiss):
        ask("Old, edited")


def test_no_secret_or_variable_is_kept_or_told(path, monkeypatch):
    secret, order = "made-up-Key-0123456789", str(uuid.uuid4())
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    variables = parse_variable_lines(["uuid"], PRESETS)
    save(path, call("Find <llm:uuid:1> in all of our old archive", "Found <llm:uuid:1>"))
    with running(path, mode=Mode.ACCEPT, variables=variables) as session:
        assert ask(f"Find {order} in all of our old records. {secret}") == f"Found {order}"
    told = json.dumps(session.accepted_causes())
    assert not any(value in path.read_text("utf-8") + told for value in (secret, order))
    assert "archive" not in path.read_text("utf-8")


def miss(path, url, body):
    """The message for a request, which no HTTP library is given."""
    session = Session.open(path, Settings(can_accept=True, miss_folder=lambda: path.parent))
    head = RequestHead("POST", url, [("content-type", "application/json")])
    with pytest.raises(CassetteMiss):
        run_sync(session.handle(Outgoing.of(head, json.dumps(body).encode()), None))
    return session.misses.message(), session.misses.first().causes


def test_no_advice_lets_a_providers_host_go_live(path):
    save(path, exchange(url="https://gateway.example/v1/chat/completions"))
    for url in "https://api.anthropic.com/v1/files", "https://gateway.example/health":
        assert "llm_ignore_hosts" not in miss(path, url, {})[0]
    assert "llm_ignore_hosts" in miss(path, "https://crm.example/health", {})[0]


def missed(path, old, new, url=URL):
    return miss(save(path, exchange(old, url=url)), url, new)[0]


def test_a_miss_shows_every_edit_of_a_text(path):
    old = "You are helpful. " + "Some rule. " * 100 + "Say hello.\n" * 50 + "Never give refunds."
    new = old.replace("helpful", "friendly").replace("Never", "Always").replace("hello", "bye", 1)
    shown = [line for line in missed(path, chat(old), chat(new)).splitlines() if "+ sent" in line]
    assert len(shown) == 3
    assert all(
        word in line for word, line in zip(("friendly", "bye", "Always"), shown, strict=True)
    )


def test_a_miss_says_when_tools_differ_in_their_order_only(path):
    tools = [{"type": "function", "function": {"name": name}} for name in ("search", "write")]
    message = missed(path, chat(tools=tools), chat(tools=tools[::-1]))
    assert "Only the order differs" in message
    assert "+ sent      write, search" in message


def test_a_miss_advises_recording_first_and_accepting_only_where_it_works(path):
    *_, record, accept = missed(path, chat("Name a river"), chat("Name a long river")).splitlines()
    assert ('"record"' in record, '"accept"' in accept) == (True, True)
    for old, new in (
        ("Name a river", "Why is snow white?"),
        ("It is 2025-01-01", "It is 2025-01-02"),
    ):
        assert '"accept"' not in missed(path, chat(old), chat(new))


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        (chat("One.\r\n  Two."), chat("One.\nTwo."), ["llm_ignore_patterns = whitespace"]),
        (
            chat("See tmpk3j9x_2a"),
            chat("See tmpq81mzz0c"),
            ["llm_ignore_patterns = tmp[a-z0-9_]{8}"],
        ),
        (chat(), chat(generationConfig={"temperature": 1}), []),
        (chat(generationConfig={"seed": 1}), chat(generationConfig={"seed": 2}), []),
        (chat(model="a-2024-05-13"), chat(model="a-2024-11-20"), []),
    ],
)
def test_a_rule_is_advised_only_for_what_changes_with_each_run(path, old, new, rules):
    lines = missed(path, old, new).splitlines()
    assert [line.strip() for line in lines if line.startswith("  llm_")] == rules


def test_the_whole_request_is_saved_without_its_secrets(path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", secret := "made-up-Key-0123456789")
    message = missed(path, chat(), chat(f"Use {secret} today"))
    [saved] = path.parent.glob("it-*.json")
    assert saved.name in message
    assert "today" in saved.read_text("utf-8")
    assert secret not in saved.read_text("utf-8")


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
