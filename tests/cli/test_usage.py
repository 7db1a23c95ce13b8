import gc
import json
import sys
from dataclasses import replace

import pytest

from pytest_cassette_llm import Cassette
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cli import reading
from tests.support.calls import chat, exchange, save, save_as_vcr


def test_files_of_both_kinds_add_up(cli, tmp_path):
    save(tmp_path / "tapes/a.llm.json", exchange(), exchange(chat(model="homemade")))
    save_as_vcr(tmp_path / "tapes/b.yaml", exchange(tokens=1000))
    ran = cli("usage", "tapes", "--price", "gpt*: 1000, 0")
    assert (ran.code, ran.err) == (0, "")
    assert [line.split()[:6] for line in ran.out.splitlines()[1:4]] == [
        ["tapes/"],
        ["a.llm.json", "2", "62", "0", "14", "$0.031+"],
        ["b.yaml", "1", "1,000", "0", "7", "$1.00"],
    ]
    assert "leaves out 1 call with no known price: homemade" in ran.out
    totals = cli("usage", "tapes", "--json").json["totals"]
    assert (totals["calls"], totals["input_tokens"], totals["output_tokens"]) == (3, 1062, 21)


def test_drift_past_a_threshold_is_a_finding(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path[:])
    save(tmp_path / "a.llm.json", exchange(tokens=100))
    (tmp_path / "app_counter.py").write_text("count = lambda prompt: 95\nbroken = lambda p: 1 / 0")
    own = "usage", ".", "--estimator=app_counter:count"
    assert [cli(*own, f"--drift-threshold={each}").code for each in ("5%", "4%", "4")] == [0, 1, 2]
    assert "1 call is past the threshold, in a.llm.json" in cli(*own, "--drift-threshold=4%").err
    ran = cli("usage", ".", "--estimator=app_counter:broken")
    assert (ran.code, "a.llm.json" in ran.err) == (2, True)


def test_a_request_whose_values_are_not_stored_is_not_checked(cli, tmp_path):
    save(tmp_path / "a.llm.json", exchange(chat("Ship <llm:uuid:1>"), tokens=40))
    ran = cli("usage", ".", "--drift-threshold=10%")
    assert (ran.code, "1 call: the values of its variables are not stored" in ran.out) == (0, True)


def test_in_a_shared_file_each_test_is_estimated_alone(cli, tmp_path):
    save(tmp_path / "a.llm.json", *(replace(exchange(tokens=500), test=name) for name in "aab"))
    first, again, other = cli("usage", ".", "--json").json["tests"][0]["calls"]
    assert (again["estimate"], other["estimate"]) == (500, first["estimate"])


def test_a_damaged_file_is_left_out_and_said_so(cli, tmp_path):
    save(tmp_path / "a.llm.json", exchange())
    (tmp_path / "b.llm.json").write_text("{")
    ran = cli("usage", ".", "--json", "-o", "a.html")
    assert (ran.code, ran.json["totals"]["calls"]) == (2, 1)
    assert "the totals leave out 1 unreadable file" in ran.err
    assert "Hello" in (tmp_path / "a.html").read_text("utf-8")


def test_it_shows_progress_and_holds_one_file_at_a_time(cli, tmp_path, monkeypatch):
    for number in range(12):
        save(tmp_path / f"{number}.llm.json", exchange(chat("Hold me")))
    read, held = reading.read_file, []

    def counting(path):
        gc.collect()
        kinds = Contents, type(exchange())
        alive = (each for each in gc.get_objects() if type(each) in kinds)
        held.append(sum(1 for _ in alive))
        return read(path)

    monkeypatch.setattr(reading, "read_file", lambda p: counting(p) if len(held) < 3 else read(p))
    assert "Reading 12/12" in cli("usage", ".").err
    assert held == held[:1] * 3


def test_the_corpus_agrees_with_its_expected_counts(cli, corpus, monkeypatch):
    monkeypatch.chdir(corpus)
    ran = cli("usage", ".", "--json")
    calls = {row["id"]: row["calls"] for row in ran.json["tests"]}
    expected = list(map(json.loads, (corpus / "expected.jsonl").read_text("utf-8").splitlines()))
    assert (ran.code, ran.json["totals"]["calls"]) == (0, len(expected))
    for row in filter(lambda row: row["scored"], expected):
        call = calls[row["file"]][row["call"]]
        counts = row["input_tokens"], row["output_tokens"]
        # A zero is a count that was left out, unless it is the output of an empty answer.
        is_left_out = not row["input_tokens"] or (
            not row["output_tokens"] and Cassette.load(row["file"]).calls[row["call"]].text
        )
        wanted = (None, None) if is_left_out else counts
        assert (call["input_tokens"], call["output_tokens"]) == wanted, row


@pytest.mark.parametrize("args", [["-o", "a.txt"], ["--price", "x"], ["--estimator=none"]])
def test_a_bad_option(cli, tmp_path, args):
    save(tmp_path / "a.llm.json", exchange())
    ran = cli("usage", ".", *args)
    assert (ran.code, ran.out) == (2, "")
