"""Measure what following a rename adds to a run, in a suite of many cassettes.

    python benchmarks/renaming.py [MODULES]

Each module has 100 cases of one call. The cassettes are written directly, and no socket is opened.
Times are CPU seconds of a whole pytest process. accepting.md has the figures.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response, Timing
from pytest_cassette_llm.cassette.storage import write_file

CASES = 100
URL = "http://127.0.0.1:9/v1/chat/completions"
APP = f"""
import httpx
client = httpx.Client()

def ask(question):
    body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": question}}]}}
    return client.post({URL!r}, json=body).json()["choices"][0]["message"]["content"]
"""
MODULE = """
import pytest
from app import ask

@pytest.mark.parametrize("case", range({cases}))
def {name}(llm_cassette, case):
    assert ask(f"Question {module}.{{case}}") == f"Answer {module}.{{case}}"
"""


def record(folder, modules):
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "app.py").write_text(APP)
    for module in range(modules):
        for case in range(CASES):
            question = {"role": "user", "content": f"Question {module}.{case}"}
            answer = {"choices": [{"message": {"content": f"Answer {module}.{case}"}}]}
            call = Exchange(
                Request("POST", URL, "json", {"model": "gpt-4o-mini", "messages": [question]}, {}),
                Response(200, {"content-type": "application/json"}, (json.dumps(answer).encode(),)),
                timing=Timing(0, 1, (1,), 1),
            )
            path = folder / f"cassettes/test_{module}/test_old[{case}].llm.json"
            write_file(path, Contents([call]))


def name_the_tests(folder, modules, name):
    for module in modules:
        source = MODULE.format(cases=CASES, name=name, module=module)
        (folder / f"test_{module}.py").write_text(source)


def run(folder, label, *arguments):
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "llm_cassette", *arguments]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    before = os.times()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = os.times()
    print(f"{label}: {sum(after[2:4]) - sum(before[2:4]):.1f} s", flush=True)


def main(modules):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(folder, modules)
        name_the_tests(folder, range(modules), "test_old")
        one_module = "-k", "test_0.py"
        run(folder, "collect all, replay 100", *one_module)
        run(folder, "the same with --llm-accept, and no miss", *one_module, "--llm-accept")
        name_the_tests(folder, [0], "test_renamed")
        run(folder, "the same, after those were renamed", *one_module, "--llm-accept")
        name_the_tests(folder, range(modules), "test_renamed_again")
        run(folder, "the same, after all were renamed", *one_module, "--llm-accept")
        run(folder, "move all the rest", "--llm-accept")
        run(folder, "replay all")
        assert len(list(folder.rglob("*.llm.json"))) == modules * CASES


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
