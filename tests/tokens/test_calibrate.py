"""`llm-cassette calibrate`, on a made-up gateway whose true costs are known."""

import json
import random
import re
import sys
from pathlib import Path

import msgspec
import pytest

from pytest_cassette_llm.cli import main
from pytest_cassette_llm.tokens import _rates
from tests.support.histories import (
    TOOL,
    assistant,
    estimator,
    first_estimate,
    prompt,
    user,
    write_cassette,
)

pytest.importorskip("scipy")

WORDS = ["the", "train", "leaves", "early", "so", "pack", "tonight", "and", "bring", "boots"]


def true_count(messages):
    """A hidden system prompt, dear framing and a tokenizer that is poor at English."""
    return 400 + sum(7 + round(1.25 * len(message["content"].split())) for message in messages)


def chat(seed):
    draw = random.Random(seed)
    texts = (" ".join(draw.choices(WORDS, k=draw.randint(3, 300))) for _ in range(3))
    return [role(text) for role, text in zip((user, assistant, user), texts, strict=True)]


def calls(seed):
    turns = chat(seed)[:1], chat(seed)
    return [({"model": "Gate/way+1", "messages": sent}, true_count(sent)) for sent in turns]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(8):
        write_cassette(tmp_path / f"{seed}.yaml", calls(seed))
    return tmp_path


def calibrate(*args):
    return main(["calibrate", *args, "-o", "rates.json"])


def assert_learned():
    new = chat(99)
    estimate = estimator(rates=Path("rates.json")).estimate(prompt(new, "Gate/way+1"))
    assert (estimate.tokens, estimate.note) == (pytest.approx(true_count(new), rel=0.02), None)


def test_it_learns_the_gateway_and_leaves_other_models_alone(folder, capsys):
    assert calibrate(".") == 0
    assert_learned()
    other = estimator(rates=folder / "rates.json").estimate(prompt(chat(99)))
    assert other.parts == first_estimate(chat(99)).parts
    out = capsys.readouterr().out
    before, after = map(float, re.search(r"first turn +8 +(\S+)% +(\S+)%", out).groups())
    assert after < 2 < 50 < before
    assert "llm_rates = rates.json" in out


def test_a_template_that_was_learned_is_not_charged_to_embeddings(folder):
    assert calibrate(".") == 0
    asked = prompt(["the train leaves early"], "Gate/way+1", "embeddings")
    assert estimator(rates=folder / "rates.json").estimate(asked).tokens == 5


def test_counts_that_were_edited_by_hand_do_not_bend_the_fit(folder):
    write_cassette(folder / "edited.yaml", [(calls(50)[0][0], 3), (calls(51)[0][0], 90_000)])
    assert calibrate(".") == 0
    assert_learned()


def test_the_error_after_is_that_of_calls_left_out(tmp_path, monkeypatch, capsys):
    """No model has calls outside its own cassette, so nothing held out can improve."""
    monkeypatch.chdir(tmp_path)
    for model in range(5):
        own = [(calls(n)[0][0] | {"model": f"m{model}"}, calls(n)[0][1]) for n in range(4)]
        write_cassette(tmp_path / f"{model}.yaml", own)
    assert calibrate(".") == 0
    before, after = re.search(r"first turn +20 +(\S+) +(\S+)", capsys.readouterr().out).groups()
    assert before == after


def test_one_cassette_will_do_and_repeats_count_once(folder, capsys):
    write_cassette(folder / "all.yaml", [call for seed in range(8) for call in calls(seed)] * 2)
    assert calibrate("all.yaml") == 0
    assert "16 distinct calls" in capsys.readouterr().out
    assert_learned()


def test_it_replaces_its_own_file_with_the_same(folder):
    assert calibrate(".") == 0
    first = (folder / "rates.json").read_bytes()
    (folder / "rates.json").write_bytes(b'\xef\xbb\xbf{"version": 1,\r\n "groups": []}')
    assert calibrate(".") == 0
    assert (folder / "rates.json").read_bytes() == first


def test_from_priors_writes_every_family(folder):
    assert calibrate(".", "--from-priors") == 0
    written = json.loads((folder / "rates.json").read_text())
    assert ("extends" in written, written["groups"][0]["name"]) == (False, "generic")


def test_the_file_stands_alone(folder, monkeypatch):
    """That holds for a model that the shipped rates know, and for one that they don't."""
    known = [(body | {"model": "gpt-4o"}, tokens) for n in range(4) for body, tokens in calls(n)]
    write_cassette(folder / "known.yaml", known)
    assert calibrate(".") == 0

    def estimates():
        # Another spacing makes it a file that was not read before.
        path = folder / "rates.json"
        path.write_text(path.read_text() + " ")
        asked = [prompt(chat(99), model, tools=[TOOL]) for model in ("Gate/way+1", "gpt-4o")]
        return [estimator(rates=path).estimate(one).tokens for one in asked]

    before = estimates()
    doubled = [
        msgspec.structs.replace(group, rates={name: 2 * n + 1 for name, n in group.rates.items()})
        for group in _rates.shipped().groups
    ]
    monkeypatch.setattr(_rates, "shipped", lambda: _rates.Rates(doubled))
    assert estimates() == before
    other = prompt(chat(99), "claude-sonnet-4-5")
    moved = estimator(rates=folder / "rates.json").estimate(other).tokens
    assert moved > 2 * first_estimate(chat(99), "claude-sonnet-4-5").tokens


def test_it_learns_what_an_unknown_field_costs(folder):
    for seed in range(20, 26):
        sent = [(body | {"persona": "pirate"}, tokens + 70) for body, tokens in calls(seed)]
        write_cassette(folder / f"{seed}.yaml", sent)
    assert calibrate(".") == 0
    assert_learned()
    fitted, new = estimator(rates=Path("rates.json")), chat(99)
    estimate = fitted.estimate(prompt(new, "Gate/way+1", persona="pirate"))
    assert estimate.tokens == pytest.approx(true_count(new) + 70, rel=0.02)
    assert estimate.lower_bound is None
    assert (
        fitted.estimate(prompt(new, "Gate/way+1", mood="sad")).lower_bound == "unknown field mood"
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["0.yaml", "-o", "rates.json"], "Found 2 distinct calls .* Record at least 5"),
        ([".", "-o", "0.yaml"], "0.yaml exists and is not a rates file"),
        ([".", "-o", "."], "exists and is not a rates file"),
        ([".", "-o", "0.yaml/rates.json"], "Can't write"),
        (["missing", "-o", "rates.json"], "missing"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(folder, capsys, args, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["calibrate", *args]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_without_the_extra(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert calibrate(".") == 2
    assert "pytest-cassette-llm[calibrate]" in capsys.readouterr().err
