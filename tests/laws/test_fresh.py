"""Whatever is done to a suite, every answer is its request's own, and none is paid for twice."""

import json
import os
import random
import re

import pytest

SEEDS = int(os.environ.get("LLM_CASSETTE_SEEDS", "3"))
TEMPLATE = "What is {topic} made of?\nYou are a {tone} tutor. Answer in one sentence."
MODULE = """
import json

def run(case):
    prompt = TEMPLATE.format(tone=TONE, topic=case["topic"])
    answers = [ask(prompt)]
    if case["follows_up"]:
        turns = [("user", prompt), ("assistant", answers[0]), ("user", f"Why {case['topic']}?")]
        answers.append(ask([{"role": role, "content": text} for role, text in turns]))
    with open("answers.jsonl", "a") as log:
        print(json.dumps([case["topic"], answers]), file=log)
"""
METHOD = """
    @pytest.mark.parametrize("case", {cases})
    def {name}(self, llm_cassette, case):
        run(case)
"""


class Suite:
    """Two evals whose cases have positional ids."""

    def __init__(self, project, rng):
        self.project, self.rng = project, rng
        self.names = (f"x{number}" for number in range(999))
        self.tone = "kind"
        self.evals = [
            {
                "module": "test_a.py",
                "cls": "TestIt",
                "name": f"test_{next(self.names)}",
                "cases": [self.new_case() for _ in range(3)],
            }
            for _ in range(2)
        ]

    def new_case(self):
        name = next(self.names)
        return {"id": name, "topic": f"thing{name}", "follows_up": self.rng.random() < 0.4}

    def insert(self, cases, case=None):
        case = case or self.new_case()
        cases.insert(self.rng.randint(0, len(cases)), case)

    def add_a_sample(self, cases):
        self.insert(cases, {**self.rng.choice(cases), "id": next(self.names)})

    def replace_a_question(self, cases):
        cases[self.rng.randrange(len(cases))] = self.new_case()

    def change(self):
        chosen = self.rng.choice(self.evals)
        cases, name = chosen["cases"], next(self.names)
        kind = self.rng.choice(["insert", "sample", "replace", "remove", "reorder", "rename"])
        if kind == "rename":
            field = self.rng.choice(["module", "cls", "name"])
            names = {"module": f"test_{name}.py", "cls": f"Test{name}", "name": f"test_{name}"}
            chosen[field] = names[field]
        elif kind == "reorder":
            self.rng.shuffle(cases)
        elif kind == "remove" and len(cases) > 2:
            cases.pop(self.rng.randrange(len(cases)))
        elif kind != "remove":
            makers = {"insert": self.insert, "sample": self.add_a_sample}
            makers.get(kind, self.replace_a_question)(cases)

    @property
    def cases(self):
        return [case for chosen in self.evals for case in chosen["cases"]]

    def run(self, *args):
        """Run pytest, and check each answer that a test was given."""
        for old in self.project.path.glob("test_*.py"):
            old.unlink()
        for module in {chosen["module"] for chosen in self.evals}:
            source = f"TEMPLATE, TONE = {TEMPLATE!r}, {self.tone!r}" + MODULE
            here = [chosen for chosen in self.evals if chosen["module"] == module]
            for cls in {chosen["cls"] for chosen in here}:
                methods = [METHOD.format(**chosen) for chosen in here if chosen["cls"] == cls]
                source += f"class {cls}:" + "".join(methods)
            self.project.tests(source, module)
        log = self.project.file("answers.jsonl", "")
        result = self.project.record(*args[1:], flag=args[0]) if args else self.project.run()
        given = [json.loads(line) for line in log.read_text().splitlines()]
        for topic, answers in given:
            assert all(re.search(rf"\b{topic}\b", answer) for answer in answers)
        answers = [answer for _, answers in given for answer in answers]
        assert len(set(answers)) == len(answers), "two cases share an answer"
        return result


def calls_of(cases):
    return sum(1 + case["follows_up"] for case in cases)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_answer_is_its_own_and_is_paid_for_once(project, seed):
    rng = random.Random(seed)
    project.load_only()
    suite = Suite(project, rng)
    suite.run("--llm-record")
    for _ in range(2):
        old, paid = suite.cases, len(project.server.seen)
        for _ in range(rng.randint(1, 3)):
            suite.change()
        new = [case for case in suite.cases if case not in old]
        if rng.random() < 0.5:
            suite.run(rng.choice(["--llm-accept", "--llm-record"]), "-k", f"case{rng.randrange(3)}")
        if rng.random() < 0.5:
            suite.run("--llm-accept")
        suite.run("--llm-record").assert_outcomes(passed=len(suite.cases))
        # A new sample may take over the answers of one that was removed.
        assert len(project.server.seen) - paid <= calls_of(new)
        replay = suite.run()
        replay.assert_outcomes(passed=len(suite.cases))
        assert "stale" not in replay.stdout.str()

    suite.tone = "stern"
    suite.run("--llm-accept").assert_outcomes(passed=len(suite.cases))
    suite.tone = "calm"
    suite.change()
    suite.run("--llm-accept")
