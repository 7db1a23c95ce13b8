"""A test that replayed before a run still replays after it, unless it was edited."""

import os
import random

import pytest

from tests.support import replies

SEEDS = int(os.environ.get("LLM_CASSETTE_SEEDS", 4))
NAMES = ["test_a", "test_b", "test_c", "test_d"]
SUITE = """
import os

def chat(prompts):
    said = ""
    for prompt in prompts:
        said = ask(f"{prompt} after {said[:9]}")
    assert os.environ["PYTEST_CURRENT_TEST"].split()[0][-6:] != os.environ.get("BROKEN")
"""


def write(project, tests):
    source = SUITE
    for name, (shared, prompts) in tests.items():
        marker = "'shared'" if shared else ""
        source += f"@pytest.mark.llm_cassette({marker})\ndef {name}(): chat({prompts})\n"
    project.tests(source)


def passing(result):
    lines = [line for line in result.outlines if line.startswith("PASSED ")]
    return {line.rpartition("::")[2] for line in lines}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_any_edits_failures_and_partial_runs(project, monkeypatch, seed):
    rng = random.Random(seed)
    tests = {name: (rng.random() < 0.7, rng.choices("xy", k=rng.randint(1, 3))) for name in NAMES}
    write(project, tests)
    project.record("-k", "not test_d")
    replayed = passing(project.run("-rp"))
    for _ in range(5):
        if rng.random() < 0.6:
            edited = rng.choice(NAMES)
            tests[edited] = tests[edited][0], rng.choices("xyz", k=rng.randint(1, 3))
            write(project, tests)
            replayed = passing(project.run("-rp"))
        chosen = [f"test_it.py::{name}" for name in rng.sample(NAMES, rng.randint(1, 4))]
        flags = rng.choice([["--llm-record"], ["--llm-record=all"], ["--llm-unused=delete"]])
        if rng.random() < 0.5:
            usual = [project.server.usual] * rng.randint(0, 3)
            project.server.will(*usual, replies.error(rng.choice([401, 429, 500])))
        with monkeypatch.context() as patch:
            patch.setenv("BROKEN", rng.choice([*NAMES, "", ""]))
            passed = passing(project.record("-rp", *chosen, flag=flags[0]))
        project.server.script.clear()
        before, replayed = replayed, passing(project.run("-rp"))
        assert before | passed <= replayed
