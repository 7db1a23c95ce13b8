"""A test that replayed before a run still replays after it, unless it was edited."""

import os
import random
import re

import pytest

from tests.support import replies

SEEDS = int(os.environ.get("LLM_CASSETTE_SEEDS", 4))
NAMES = ["test_a", "test_b", "test_c", "test_d"]
FIXTURES = ["wide", "narrow", "derived"]
TROUBLES = ["fail", "fail once", "skip", "skip late", "interrupt", "interrupt late"]
SUITE = """
import os

attempts = []

@pytest.fixture(scope="session")
def wide():
    said = ask("wide")[:9]
    yield said
    ask(f"goodbye after {said}")

@pytest.fixture(scope="module")
def narrow(): return ask("narrow")[:9]

@pytest.fixture(scope="module")
def derived(wide): return ask(f"derived from {wide}")[:9]

def chat(name, prompts, *said):
    trouble = os.environ.get(name.upper(), "")
    if trouble == "skip": pytest.skip()
    if trouble == "interrupt": pytest.exit("interrupted")
    for prompt in prompts:
        said = ask(f"{prompt} after {said}")[:9]
    if trouble == "skip late": pytest.skip()
    if trouble == "interrupt late": pytest.exit("interrupted")
    attempts.append(name)
    assert trouble != "fail" and (trouble != "fail once" or attempts.count(name) > 1)
"""


def write(project, tests):
    source = SUITE
    for name, (shared, fixtures, prompts) in tests.items():
        marker, used = "'shared'" if shared else "", ", ".join(fixtures)
        source += f"@pytest.mark.llm_cassette({marker})\n"
        source += f"def {name}({used}): chat({name!r}, {prompts}, {used})\n"
    project.tests(source)


def passing(result):
    """The tests with no failure or error, which a fixture's teardown may add to a pass."""
    named = re.findall(r"(?m)^(PASSED|ERROR) (test_it\S+)", result.stdout.str())
    passed = {test for outcome, test in named if outcome == "PASSED"}
    return passed - {test for outcome, test in named if outcome == "ERROR"}


def replaying(project):
    return passing(project.run("-rpE"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_any_edits_failures_and_partial_runs(project, monkeypatch, seed):
    project.load_only("pytest_rerunfailures")
    rng = random.Random(seed)

    def prompts():
        return rng.choices("xyz", k=rng.randint(1, 3))

    tests = {
        name: (rng.random() < 0.6, rng.sample(FIXTURES, rng.randint(0, 2)), prompts())
        for name in NAMES
    }
    write(project, tests)
    project.record("-k", "not test_d")
    replayed = replaying(project)
    for _ in range(5):
        if rng.random() < 0.4:
            edited = rng.choice(NAMES)
            tests[edited] = *tests[edited][:2], prompts()
            write(project, tests)
            replayed = replaying(project)
        some = rng.sample(NAMES, rng.randint(1, 4))
        by_id = [f"test_it.py::{name}" for name in some]
        arguments = rng.choice([[], [], [], by_id, ["-k", " or ".join(some)]])
        arguments += rng.choice([[], ["-x"], ["--reruns=1"]])
        arguments += rng.choice([[], [], ["--llm-unused=delete"]])
        flag = rng.choice(["--llm-record", "--llm-record=all", "--llm-record=all", "-q"])
        if rng.random() < 0.3:
            usual = [project.server.usual] * rng.randint(0, 6)
            project.server.will(*usual, replies.error(rng.choice([401, 429, 500])))
        with monkeypatch.context() as patch:
            patch.setenv(rng.choice([*NAMES, "none", "none"]).upper(), rng.choice(TROUBLES))
            result = project.record("-rpE", *arguments, flag=flag)
        project.server.script.clear()
        before, replayed = replayed, replaying(project)
        assert before <= replayed
        if "still replay their old answers" not in result.stdout.str():
            assert passing(result) <= replayed
    project.record().assert_outcomes(passed=4)
    assert len(replaying(project)) == 4
