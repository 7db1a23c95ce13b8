"""Two small delays: loading the plugin, and the first frame of a stream that is being recorded.

Needs pytest-recording and cassetter.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cassetter
import vcr
import workloads

import pytest_cassette_llm

ROUNDS = 21
REST_AFTER = 0.2
PLUGINS = {
    "ours": "pytest_cassette_llm.plugin",
    "cassetter": "cassetter.pytest_plugin",
    "pytest-recording": "pytest_recording.plugin",
}
LOAD = """
import time, pytest
start = time.perf_counter()
import {}
print(time.perf_counter() - start)
"""
RECORDERS = {
    "no recorder": contextlib.nullcontext,
    "ours": lambda path: pytest_cassette_llm.use_cassette(f"{path}.llm.json", "all"),
    "cassetter": lambda path: cassetter.use_cassette(f"{path}.yaml", record_mode="all"),
    "vcrpy": lambda path: vcr.use_cassette(f"{path}.yaml", record_mode="all"),
}


class Slow(workloads.Handler):
    def send_body(self, body):
        first = len(workloads.frames()[0])
        self.wfile.write(body[:first])
        time.sleep(REST_AFTER)
        self.wfile.write(body[first:])


def load(module):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", LOAD.format(module)]
    return float(subprocess.check_output(command, env=environment))


def first_frame(recorder):
    with tempfile.TemporaryDirectory() as folder, recorder(Path(folder, "it")):
        start = time.perf_counter()
        with workloads.client().stream("POST", workloads.PATH, json={"stream": True}) as response:
            return min(time.perf_counter() - start for _ in response.iter_lines())


def show(title, measure, subjects):
    rounds = [{name: measure(each) for name, each in subjects.items()} for _ in range(ROUNDS)]
    print(title)
    for name in subjects:
        print(f"  {name:18}{1000 * statistics.median(each[name] for each in rounds):7.1f} ms")


if __name__ == "__main__":
    os.environ["BENCH_URL"] = workloads.serve(Slow)
    show("Importing the plugin after pytest", load, PLUGINS)
    show(
        f"First frame while recording; the rest comes {REST_AFTER} s later", first_frame, RECORDERS
    )
