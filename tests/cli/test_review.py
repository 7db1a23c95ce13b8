"""What a reviewer gets from `diff`: each edit once, accepted answers, moves, and `--git`."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.support.calls import MARKUP, assistant, chat, exchange, save, system, user
from tests.support.platforms import needs_git

RULES = "You are helpful. " + "Some rule. " * 40 + "Never give refunds."
EDITED = RULES.replace("helpful", "friendly").replace("Never", "Always")


def judged(number, rules=RULES, answer="It is 4", tokens=100):
    """One case of an eval: a question, and a judge that quotes the answer."""
    question = f"Case {number}: what is {number} doubled?"
    asked = exchange(chat([system(rules), user(question)]), answer, tokens=tokens)
    return asked, exchange(chat(f"Rate from 1 to 4. Q: {question} A: {answer}."), "4")


@pytest.fixture
def edits(cli, tmp_path):
    def run(old, new):
        paths = save(tmp_path / "a.llm.json", *old), save(tmp_path / "b.llm.json", *new)
        found = cli("diff", *paths, "--json").json["edits"]
        return [(edit["place"], edit["removed"].strip(), edit["added"].strip()) for edit in found]

    return run


@pytest.mark.parametrize(("was", "now"), [("It is 4", "Four, I think"), ("4", "5")])
def test_a_judge_that_quotes_a_changed_answer_was_not_edited(edits, was, now):
    assert edits(judged(1, answer=was), judged(1, EDITED, now)) == [
        ("system", "helpful", "friendly"),
        ("system", "Never", "Always"),
    ]


def test_an_edit_beside_a_quote_is_still_shown(edits):
    asked, _ = judged(1, answer="Four")
    judge = exchange(chat("Rate from 1 to 9. Q: Case 1: what is 1 doubled? A: Four."))
    assert edits(judged(1), [asked, judge]) == [("user", "4", "9")]


def test_an_edit_that_its_own_answer_repeats_is_shown(edits):
    old, new = ([exchange(chat(f"Say only this word: {word}"), word)] for word in ("red", "blue"))
    assert edits(old, new) == [("user", "red", "blue")]


def test_an_example_that_equals_an_answer_was_not_edited(edits):
    def rated(answer):
        shots = [user("Great!"), assistant("positive"), user("Fine.")]
        later = chat([*shots, assistant(answer), user("Why?")])
        return [exchange(chat(shots), answer), exchange(later)]

    assert edits(rated("positive"), rated("neutral")) == []


def test_a_model_in_the_url_is_one_edit(edits):
    def call(model, host="a.example"):
        body = {"contents": [{"parts": [{"text": "Hi"}]}]}
        return [exchange(body, {}, url=f"https://{host}/models/{model}:generateContent")]

    assert edits(call("small"), call("large")) == [("model", "small", "large")]
    assert edits(call("small"), call("small", "b.example")) == [("url", "a", "b")]


def agent(city, weather, description="Get the weather", question="And tomorrow?", **settings):
    tools = [{"type": "function", "function": {"name": "weather", "description": description}}]
    call = {"id": city, "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'}}
    calling = {"role": "assistant", "tool_calls": [call]}
    history = [user("Hi"), calling, {"role": "tool", "tool_call_id": city, "content": weather}]
    more = {"tools": tools, **settings}
    return [
        exchange(chat(history[:1], **more), {"choices": [{"message": calling}]}),
        exchange(chat(history, **more), weather),
        exchange(chat([*history, assistant(weather), user(question)], **more)),
    ]


def test_later_turns_show_only_what_a_person_edited(edits):
    old = agent("Oslo", "Grey")
    assert edits(old, agent("Rome", "Sunny")) == []
    new = agent("Rome", "Sunny", "Get the forecast", "And tomorrow, please?", temperature=0)
    assert edits(old, new) == [
        ("temperature", "(absent)", "0"),
        ("tools weather.description", "weather", "forecast"),
        ("user", "", ", please"),
    ]


def test_another_result_of_the_same_call_is_an_edit(edits):
    assert edits(agent("Oslo", "Grey"), agent("Oslo", "Wet")) == [
        ("tool result weather", "Grey", "Wet")
    ]


def test_a_large_change_fits_on_one_screen(cli, tmp_path):
    for number in range(50):
        save(tmp_path / f"old/evals/{number}.llm.json", *judged(number))
        save(tmp_path / f"new/evals/{number}.llm.json", *judged(number, EDITED, "Four", 110))
    ran = cli("diff", "old", "new", "--markdown", "--price=gpt-4o-mini: 1000, 0")
    screen, _, folded = ran.out.partition("<details>")
    screen += folded.partition("</details>")[2]
    assert len(screen.splitlines()) < 35
    assert (screen.count("friendly"), screen.count("Always")) == (1, 1)
    assert "50 answers changed, 50 the same" in screen
    assert "- 50 requests changed at `system`" in screen
    assert "| tokens in | 6,550 | 7,050 | +7.6% |" in screen
    assert "| cost | \\$6.55 | \\$7.05 | +7.6% |" in screen
    assert ran.out.count('`"Four"`') == 50


def test_an_edit_is_only_ever_code(cli, tmp_path):
    save(tmp_path / "a.llm.json", exchange(chat(user="x")))
    save(tmp_path / "b.llm.json", exchange(chat(user=f"</details>\n# {MARKUP}")))
    lines = cli("diff", "a.llm.json", "b.llm.json", "--markdown").out.splitlines()
    [line] = [line for line in lines if "script" in line]
    assert line.startswith("  - now `` ")
    assert line.endswith(" ``")


def test_an_accepted_answer_is_not_the_same_answer(cli, tmp_path):
    save(tmp_path / "a.llm.json", exchange())
    save(tmp_path / "b.llm.json", replace(exchange(chat(model="new")), accepted={"model": "0"}))
    both = "a.llm.json", "b.llm.json"
    assert "0 answers changed, 0 the same, 1 accepted and stale" in cli("diff", *both).out
    assert "**Stale: 1 call accepted, not recorded**" in cli("diff", *both, "--markdown").out
    assert cli("diff", *both, "--json").json["files"][0]["accepted"] == [1]
    assert cli("diff", "b.llm.json", "b.llm.json").code == 0
    assert "accepted, so stale: the request differs" in cli("show", "b.llm.json").out
    assert "stale" not in cli("show", "a.llm.json").out


def test_cases_that_an_inserted_one_pushed_along_have_only_moved(cli, tmp_path):
    for number in range(3):
        save(tmp_path / f"old/test_it[{number}].llm.json", *judged(number))
        save(tmp_path / f"new/test_it[{number + 1}].llm.json", *judged(number))
    assert cli("diff", "old", "new").code == 0
    save(tmp_path / "new/test_it[0].llm.json", *judged(9))
    found = cli("diff", "old", "new", "--json").json
    assert found["totals"] == {"added": 2, "removed": 0, "changed": 0, "same": 6, "accepted": 0}
    assert found["moved"]["test_it[3].llm.json"] == "test_it[2].llm.json"


def test_a_rename_and_an_edit_in_one_change(cli, tmp_path):
    for number in range(3):
        save(tmp_path / f"old/test_a[{number}].llm.json", *judged(number))
        save(tmp_path / f"new/test_b[{number + 1}].llm.json", *judged(number, EDITED, "Four"))
    found = cli("diff", "old", "new", "--json").json
    assert found["totals"] == {"added": 0, "removed": 0, "changed": 3, "same": 3, "accepted": 0}
    assert [edit["requests"] for edit in found["edits"]] == [3, 3]


def test_a_removed_case_whose_name_another_has_taken(cli, tmp_path):
    for number in range(2):
        save(tmp_path / f"old/{number}.llm.json", *judged(number))
    save(tmp_path / "new/0.llm.json", *judged(1))
    totals = cli("diff", "old", "new", "--json").json["totals"]
    assert (totals["same"], totals["removed"], totals["changed"]) == (2, 2, 0)


@pytest.fixture
def git(tmp_path):
    def run(*args):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.test"
        subprocess.run(["git", *identity, *args], cwd=tmp_path, check=True, capture_output=True)

    run("init", "-q", "-b", "main")
    for name in "edited[1]", "edited1", "gone", "renamed", "é same":
        save(tmp_path / f"tests/tapes/{name}.llm.json", exchange(chat(name)))
    (tmp_path / "package.json").write_text("{}")
    run("add", ".")
    run("commit", "-qm", "Record")
    return run


@needs_git
def test_against_a_commit(cli, git, tmp_path, monkeypatch):
    assert cli("diff", "--git", "main").code == 0
    tapes = tmp_path / "tests/tapes"
    git("checkout", "-qb", "work")
    for name in "edited[1]", "edited1":
        save(tapes / f"{name}.llm.json", exchange(chat(name), "Bye"))
    git("commit", "-qam", "Record again")
    (tapes / "gone.llm.json").unlink()
    (tapes / "renamed.llm.json").rename(tapes / "new name é.llm.json")
    save(tapes / "untracked.llm.json", exchange(chat("untracked")))
    (tmp_path / "package.json").write_text('{"a": 1}')

    ran = cli("diff", "--git", "main", "--json")
    assert (ran.code, ran.err) == (1, "")
    assert ran.json["totals"] == {"added": 1, "removed": 1, "changed": 2, "same": 1, "accepted": 0}
    assert ran.json["moved"] == {"tests/tapes/new name é.llm.json": "tests/tapes/renamed.llm.json"}
    monkeypatch.chdir(tapes)
    [file] = cli("diff", "--git", "main", "edited[1].llm.json", "--json").json["files"]
    assert file["file"] == "tests/tapes/edited[1].llm.json"
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tapes)
    assert cli("diff", "--git", "main", tapes, "--json").json["totals"]["removed"] == 5


@needs_git
def test_what_git_cannot_give_is_said(cli, git, tmp_path, tmp_path_factory):
    (tmp_path / "tests/tapes/gone.llm.json").write_text("{")
    git("commit", "-qam", "Damage it")
    save(tmp_path / "tests/tapes/gone.llm.json", exchange())
    cases = {
        ("--git", "main"): "the cassette main:tests/tapes/gone.llm.json",
        ("--git", "mian"): "git has no commit 'mian'",
        ("--git=--output=x",): "git has no commit",
        ("--git", "main", "tsets"): "tsets is neither here nor in main",
        ("--git", "main", tmp_path_factory.mktemp("elsewhere")): "inside one repository",
        ("tests",): "Give two cassettes or two folders",
    }
    for args, words in cases.items():
        ran = cli("diff", *args)
        assert (ran.code, words in ran.err) == (2, True), ran
