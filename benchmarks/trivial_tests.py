"""The CPU time that `llm_all_tests` adds to a test that makes no call.

    python benchmarks/trivial_tests.py

A suite of 1,000 empty tests runs with and without the plugin, in turn, with httpx, requests,
aiohttp and websockets imported. A run's figure is the CPU time of its median test, so start-up is
left out. Each line has the lowest of the runs, since other work on the machine only ever adds.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
CONFTEST = """
import statistics, time
import aiohttp, httpx, pytest, requests, websockets.sync.client

times = []

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_logstart():
    times.append(time.process_time())
    return (yield)

def pytest_unconfigure():
    print(1000 * statistics.median(after - before for before, after in zip(times, times[1:])))
"""
SETUPS = {
    "without the plugin": [],
    "installed, and unused": ["-p", "llm_cassette"],
    "llm_all_tests": ["-p", "llm_cassette", "-o", "llm_all_tests=true"],
}


def milliseconds(folder, arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return float(output.split()[-1])


def measure():
    """For each set-up, the milliseconds that a test takes, and how many of them are added."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conftest.py").write_text(CONFTEST)
        for module in range(10):
            tests = "".join(f"def test_{number}(): pass\n" for number in range(100))
            Path(folder, f"test_{module}.py").write_text(tests)
        rounds = [
            {name: milliseconds(folder, arguments) for name, arguments in SETUPS.items()}
            for _ in range(ROUNDS)
        ]
    lowest = {name: min(figures[name] for figures in rounds) for name in SETUPS}
    return {name: (ms, ms - lowest["without the plugin"]) for name, ms in lowest.items()}


if __name__ == "__main__":
    for name, (whole, added) in measure().items():
        print(f"{name:24}{whole:6.2f} ms a test, {added:+.2f}")
