"""Time whole pytest runs beside vcrpy and cassetter, each matching on the body.

Added time is the median run less the median of the same tests with no recorder: on a MockTransport
for a replay, and on the loopback provider for a recording. The runs are interleaved. This needs
pytest-recording, cassetter and openai, and Linux for the peak memory.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads

# The name of each: its tests, and what each test calls.
WORK = {
    "streams": (400, "stream(n)"),
    "agents": (10, "agent(n, 40)"),
    "sdk": (100, "sdk(n)"),
    "embeddings": (1, "embed(n, 50)"),
    "image": (1, "image(n, 20)"),
    "1k-calls": (1, "many(n, 1_000)"),
    "streams-x10": (4000, "stream(n)"),
    "agents-x10": (100, "agent(n, 40)"),
    "sdk-x10": (1000, "sdk(n)"),
    "embeddings-x10": (10, "embed(n, 50)"),
    "turns-x10": (1, "agent(n, 400)"),
    "image-2mb": (1, "image(n, 2)"),
    "10k-calls": (1, "many(n, 10_000)"),
}
# The plugin, its marker, its matchers, and its flags to record and to replay.
TOOLS = {
    "floor": (None, None, None, [], []),
    "framed": (None, None, None, [], []),  # the floor, with a stream given frame by frame
    "ours": ("llm_cassette", "llm_cassette", None, ["--llm-record"], []),
    "cassetter": ("cassetter", "vcr", "json_body", ["--record-mode=all"], ["--record-mode=none"]),
    "vcrpy": ("recording", "vcr", "body", ["--record-mode=all"], ["--record-mode=none"]),
}
TESTS = """
import pytest, workloads

@pytest.fixture(scope="module")
def vcr_config():
    return {{"match_on": ["method", "uri", {matcher!r}]}}

{marker}
@pytest.mark.parametrize("n", range({count}))
def test_it(n):
    workloads.{call}
"""
# A child's peak memory starts at its parent's, which here holds the provider's replies. So a small
# process starts pytest, and prints the seconds and the peak kilobytes.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(folder, tool, url, *, record):
    """Seconds, and peak memory in MB."""
    plugin, _, _, record_flags, replay_flags = TOOLS[tool]
    if record:
        shutil.rmtree(folder / "cassettes", ignore_errors=True)
    environment = {
        **os.environ,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path]),
        "BENCH_URL": url,
        "BENCH_FLOOR": "" if plugin or record else tool,
    }
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "pytest", "-qx"]
    command += ["-p", plugin] if plugin else []
    command += record_flags if record else replay_flags
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{tool} failed:\n{done.stdout[-3000:]}{done.stderr[-1000:]}")
    seconds, kilobytes = map(float, done.stdout.splitlines()[-1].split())
    return seconds, kilobytes / 1000


def prepare(folder, work, tool, url):
    """Write the tests, and record them. Gives the MB on disk."""
    count, call = WORK[work]
    _, marker, matcher, _, _ = TOOLS[tool]
    marker = marker and f"@pytest.mark.{marker}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pytest.ini").write_text(
        "[pytest]\nllm_drift_threshold = 100000%\n" * (tool == "ours")
    )
    tests = TESTS.format(matcher=matcher, marker=marker or "", count=count, call=call)
    (folder / "test_it.py").write_text(tests)
    run(folder, tool, url, record=True)
    return sum(path.stat().st_size for path in folder.glob("cassettes/**/*.*")) / 1e6


def measure(root, work, tools, url, args):
    if args.record or not work.startswith("streams"):
        tools = [tool for tool in tools if tool != "framed"]
    disk = {tool: prepare(root / work / tool, work, tool, url) for tool in tools}
    runs = {tool: [] for tool in tools}
    for _ in range(args.rounds):
        for tool in tools:
            runs[tool].append(run(root / work / tool, tool, url, record=args.record))
    floor = statistics.median(seconds for seconds, _ in runs["floor"])
    for tool in tools:
        seconds, memory = zip(*runs[tool], strict=True)
        middle = statistics.median(seconds)
        print(
            f"{work:15}{tool:10}{middle:8.2f}{middle - floor:8.2f}"
            f"{statistics.pstdev(seconds):8.2f}{max(memory):9.0f}{disk[tool]:9.2f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"some of {', '.join(WORK)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--record", action="store_true", help="time recording, and not replay")
    parser.add_argument("--without", action="append", default=[], choices=list(TOOLS)[1:])
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the test projects")
    args = parser.parse_args()
    if unknown := set(args.work) - set(WORK):
        parser.error(f"there is no work called {unknown.pop()}")
    tools, url = [tool for tool in TOOLS if tool not in args.without], workloads.serve()
    print(
        f"{'work':15}{'tool':10}{'run s':>8}{'added':>8}{'spread':>8}{'peak MB':>9}{'disk MB':>9}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for work in args.work or list(WORK)[:2]:
            measure(args.keep or Path(folder), work, tools, url, args)


if __name__ == "__main__":
    main()
