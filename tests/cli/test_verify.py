import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from tests.support import replies
from tests.support.calls import CHAT, assistant, chat, exchange, save, save_as_vcr, user

KEY = "sk-MadeUp0123456789abcdefghij"
PLAIN_KEY = "made-up-Key-0123456789"
ROOT = Path(__file__).parents[2]


def findings(cli, *more):
    ran = cli("verify", ".", "--json", *more)
    assert ran.code == bool(ran.json["findings"])
    assert "0123456789" not in ran.out
    return [each["message"] for each in ran.json["findings"]]


def test_what_was_recorded_is_clean(cli, project):
    project.tests("""
        import os
        def test_it(llm_cassette):
            key = os.environ["OPENAI_API_KEY"]
            post(body(key, api_key=key, stream=True), URL + "?key=" + key)
    """)
    project.record().assert_outcomes(passed=1)
    assert cli("verify", project.path)[:2] == (0, "Verified 1 cassette: 0 findings.\n")


def test_an_edit_is_found_and_a_new_layout_is_not(cli, tmp_path):
    path = save(tmp_path / "a.llm.json", exchange(), exchange(answer="Paris"), exchange())
    stored = json.loads(path.read_text("utf-8"))
    path.write_text(json.dumps(stored, indent=8, sort_keys=True))
    assert findings(cli) == []
    del stored["calls"][2]["digest"]
    path.write_text(json.dumps(stored).replace("Paris", "Lyon"))
    assert [each[:17] for each in findings(cli)] == ["call 2 was edited", "call 3 has no dig"]
    assert "--allow-edits" in cli("verify", ".").out
    assert findings(cli, "--allow-edits") == []


SPELLED_OUT = replies.frames(
    {"choices": [{"delta": {"content": piece}}]} for piece in (KEY[:5], KEY[5:12], KEY[12:])
)


@pytest.mark.parametrize(
    ("call", "place"),
    [
        (exchange(chat(f"Use {KEY}")), "request.body.messages[0].content"),
        (exchange(chat(api_key=PLAIN_KEY)), "request.body.api_key"),
        (exchange(answer={}, url=f"{CHAT}?key={PLAIN_KEY}"), "request.url"),
        (exchange(answer={"access_token": PLAIN_KEY}), "response.body.access_token"),
        (exchange(answer=replies.Reply(SPELLED_OUT, headers=replies.SSE)), "response.body[0]"),
    ],
)
@pytest.mark.parametrize(("write", "name"), [(save, "a.llm.json"), (save_as_vcr, "a.yaml")])
def test_a_secret_is_located_and_not_printed(cli, tmp_path, write, name, call, place):
    write(tmp_path / name, exchange(), call)
    [found] = findings(cli)
    assert found.startswith(f"a secret in call 2, {place}")


def test_a_secret_in_a_history_is_found_once(cli, tmp_path):
    later = chat([user(KEY), assistant("Hello"), user("Hi")])
    save(tmp_path / "a.llm.json", exchange(chat(KEY)), exchange(later))
    assert len(findings(cli)) == 1


def test_a_secret_that_the_user_names(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TENANT", PLAIN_KEY)
    save(tmp_path / "a.llm.json", exchange(chat(PLAIN_KEY)))
    assert (len(findings(cli)), len(findings(cli, "--secret=MY_TENANT"))) == (0, 1)


def test_what_another_recorder_left(cli, tmp_path):
    path = save_as_vcr(tmp_path / "a.yaml", exchange(), headers={"X-Api-Key": PLAIN_KEY})
    assert findings(cli) == ["a secret in call 1, the request header x-api-key"]
    save_as_vcr(path, exchange())
    path.write_text(f"# {KEY}\n{path.read_text('utf-8')}")
    assert findings(cli) == ["a secret in line 1"]


@pytest.mark.parametrize(
    "value", ["REDACTED", "test_openai_api_key", "<FILTERED>", "XXXXXXXXXX", PLACEHOLDER]
)
def test_a_stand_in_is_no_secret(cli, tmp_path, value):
    call = exchange(chat(api_key=value), {}, url=f"{CHAT}?key={value}")
    save_as_vcr(tmp_path / "a.yaml", call, headers={"authorization": f"Bearer {value}"})
    assert findings(cli) == []


def test_the_pre_commit_hook(cli, tmp_path):
    if not (hooks := ROOT / ".pre-commit-hooks.yaml").exists():
        pytest.skip("not in a checkout")
    [hook] = yaml.safe_load(hooks.read_text("utf-8"))
    names = "t/cassettes/m/a.llm.json", "t/cassettes/m/a.yaml", "package.json", "config.yaml"
    chosen = [name for name in names if re.search(hook["files"], name)]
    save(tmp_path / names[0], exchange())
    save_as_vcr(tmp_path / names[1], exchange(chat(KEY)))
    ran = cli(*shlex.split(hook["entry"])[1:], *chosen)
    assert (ran.code, ran.out.splitlines()[-1]) == (1, "Verified 2 cassettes: 1 finding.")
