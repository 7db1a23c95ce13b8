"""A run, `Cassette.load` and `llm-cassette usage` give the same figures."""

import json
from dataclasses import replace

from pytest_cassette_llm import Cassette
from pytest_cassette_llm.cli import main
from tests.support.calls import exchange, save

SUITE = """
    import json

    @pytest.mark.llm_cassette("shared")
    @pytest.mark.parametrize("n", [1, 2])
    def test_it(llm_cassette, n):
        turns = [{"role": "user", "content": "Größenwahn, 你好世界. " * 20}]
        turns += [{"role": "assistant", "content": ask(turns)}, {"role": "user", "content": "Why?"}]
        ask(turns)
        with open(f"{n}.seen", "w") as file:
            calls = llm_cassette.calls
            json.dump([[c.estimate, c.drift, c.usage.input_tokens] for c in calls], file)
"""
FIGURES = "estimate", "drift", "input_tokens"


def figures_of(report):
    return [[call[name] for name in FIGURES] for row in report["tests"] for call in row["calls"]]


def usage_of(path, capsys):
    capsys.readouterr()
    assert main(["usage", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def loaded(path):
    calls = Cassette.load(path).calls
    return [[call.estimate, call.drift, call.usage.input_tokens] for call in calls]


def test_a_run_a_loaded_file_and_the_command_agree(project, report_of, capsys):
    project.tests(SUITE)
    project.record().assert_outcomes(passed=2)
    recording = [
        call for n in (1, 2) for call in json.loads((project.path / f"{n}.seen").read_text())
    ]
    [path] = project.path.rglob("shared.llm.json")
    replay, command = report_of(), usage_of(path, capsys)

    assert recording[0] == recording[2] != recording[1]
    assert recording == figures_of(replay) == loaded(path) == figures_of(command)
    assert replay["totals"] == command["totals"]
    assert Cassette.load(path).usage.input_tokens == replay["totals"]["input_tokens"]


def test_answers_that_were_set_aside_are_in_no_figure(tmp_path, capsys):
    kept = exchange(tokens=20)
    alone = save(tmp_path / "a.llm.json", kept)
    both = save(tmp_path / "b.llm.json", replace(exchange(tokens=900), set_aside=True), kept)
    assert loaded(both) == loaded(alone) == figures_of(usage_of(both, capsys))


def test_text_that_is_counted_apart_from_media_has_one_drift(tmp_path, capsys):
    video = {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://films/a.mp4"}}
    body = {"contents": [{"role": "user", "parts": [{"text": "What happens here?"}, video]}]}
    counts = [{"modality": "TEXT", "tokenCount": 5}, {"modality": "VIDEO", "tokenCount": 9000}]
    answer = {"usageMetadata": {"promptTokenCount": 9005, "promptTokensDetails": counts}}
    url = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
    path = save(tmp_path / "a.llm.json", exchange(body, answer, url=url))

    [[estimate, drift, _]] = loaded(path)
    assert drift == (estimate - 5) / 5
    assert loaded(path) == figures_of(usage_of(path, capsys))
