"""The CPU time of whole pytest runs, beside cassetter and vcrpy. README.md has the method.

    python benchmarks/speed.py                    # the four targets
    python benchmarks/speed.py --record agents    # any work, recorded
    python benchmarks/speed.py --scale 10 streams

Needs cassetter, openai, anthropic, pytest-asyncio, aiohttp, requests, websockets, and Linux.
"""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import realistic
import trivial_tests
import workloads

# The name of each: its tests, and what each test calls.
WORK = {
    "realistic": (100, "realistic.ask(n)"),  # and as many async tests
    "agents": (10, "workloads.agent(n, 40)"),
    "streams": (400, "workloads.stream(n)"),
    "sdk": (100, "workloads.sdk(n)"),
    "embeddings": (1, "workloads.embed(n, 50)"),
    "image": (1, "workloads.image(n, 20)"),
    "image-2mb": (1, "workloads.image(n, 2)"),
    "400-turns": (1, "workloads.agent(n, 400)"),
    "1k-calls": (1, "workloads.many(n, 1_000)"),
    "10k-calls": (1, "workloads.many(n, 10_000)"),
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
import pytest, {module}

pytestmark = {marker}

@pytest.fixture(scope="module")
def vcr_config():
    return {{"match_on": ["method", "uri", {matcher!r}]}}

@pytest.mark.parametrize("n", range({count}))
def test_it(n):
    {call}
"""
ASYNC_TESTS = """
import anthropic, openai

@pytest.mark.asyncio
@pytest.mark.parametrize("n", range({count}))
async def test_async(n):
    await realistic.ask_async(n)
"""
# A child's peak memory starts at its parent's, which here holds the provider's replies. So a small
# process starts pytest, and prints its CPU seconds and its peak kilobytes.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Figures(NamedTuple):
    run: float
    added: float


class Provider(workloads.Handler):
    """Both made-up providers, with a count of the requests that reach them."""

    requests = 0

    def answer(self, content):
        Provider.requests += 1
        if realistic.SYSTEM[:50].encode() in content:
            return realistic.answer(self.path, content)
        return super().answer(content)


def run(folder, tool, url, *, record):
    """CPU seconds, and peak memory in MB."""
    plugin, _, _, record_flags, replay_flags = TOOLS[tool]
    if record:
        shutil.rmtree(folder / "cassettes", ignore_errors=True)
    environment = {
        # A machine's own CA settings would change which bundle the clients load.
        **{name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT")},
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),  # It begins with this folder.
        "BENCH_URL": url,
        "BENCH_FLOOR": "" if plugin or record else tool,
    }
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "pytest", "-qx"]
    command += ["-p", plugin] if plugin else []
    command += record_flags if record else replay_flags
    requests = Provider.requests
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{tool} failed:\n{done.stdout[-3000:]}{done.stderr[-1000:]}")
    if not record and Provider.requests != requests:
        sys.exit(f"{tool} reached the provider in a replay.")
    seconds, kilobytes = map(float, done.stdout.splitlines()[-1].split())
    return seconds, kilobytes / 1000


def write_tests(folder, work, tool, scale):
    count, call = WORK[work]
    _, marker, matcher, _, _ = TOOLS[tool]
    tests, settings = TESTS, "[pytest]\n"
    if work == "realistic":
        tests += ASYNC_TESTS
        settings += "addopts = -p asyncio\nasyncio_default_fixture_loop_scope = function\n"
    tests = tests.format(
        module=call.partition(".")[0],
        marker=f"pytest.mark.{marker}" if marker else [],
        matcher=matcher,
        count=max(1, round(count * scale)),
        call=call,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pytest.ini").write_text(settings)
    (folder / "test_it.py").write_text(tests)


def measure(root, work, url, args):
    """Print a line for each tool, and return their figures."""
    # The first target is a ratio of whole runs, which take long and vary little.
    is_a_whole_run = work == "realistic" and not args.work
    tools = args.tools if is_a_whole_run else ["floor", *args.tools]
    folders = {tool: root / work / tool for tool in tools}
    for tool, folder in folders.items():
        write_tests(folder, work, tool, args.scale)
        if TOOLS[tool][0] and not args.record:
            run(folder, tool, url, record=True)
    runs, order = {tool: [] for tool in folders}, list(folders)
    for _ in range(args.rounds or (3 if is_a_whole_run else 5)):
        for tool in order:
            runs[tool].append(run(folders[tool], tool, url, record=args.record))
        order.reverse()
    floor = math.nan if is_a_whole_run else statistics.median(cpu for cpu, _ in runs["floor"])
    figures = {}
    for tool, folder in folders.items():
        seconds, memory = zip(*runs[tool], strict=True)
        middle = statistics.median(seconds)
        disk = sum(path.stat().st_size for path in folder.glob("cassettes/**/*.*")) / 1e6
        figures[tool] = Figures(middle, middle - floor)
        print(
            f"{work:12}{tool:10}{middle:8.2f}{middle - floor:8.2f}"
            f"{statistics.pstdev(seconds):8.2f}{max(memory):9.0f}{disk:9.2f}",
            flush=True,
        )
    return figures


def show_targets(figures):
    def ratio(work, figure):
        return getattr(figures[work]["ours"], figure) / getattr(figures[work]["cassetter"], figure)

    trivial = trivial_tests.measure()
    rows = [
        ("The whole realistic run, against cassetter's", ratio("realistic", "run"), 0.65),
        ("Added to the agents, against cassetter's", ratio("agents", "added"), 0.15),
        ("Added to the streams, against cassetter's", ratio("streams", "added"), 1),
        ("Added to a trivial test under llm_all_tests, in ms", trivial["llm_all_tests"][1], 1),
    ]
    print()
    for title, figure, target in rows:
        print(f"{title:52}{figure:5.2f}   target {target:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", nargs="*", help=f"some of {', '.join(WORK)}")
    parser.add_argument("--rounds", type=int, help="5 unless given, and 3 for the first target")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the number of tests")
    parser.add_argument("--record", action="store_true", help="time recording, and not replay")
    parser.add_argument(
        "--tools", nargs="+", default=["ours", "cassetter"], choices=list(TOOLS)[1:]
    )
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the test projects")
    args = parser.parse_args()
    if unknown := set(args.work) - set(WORK):
        parser.error(f"there is no work called {unknown.pop()}")
    if not args.work and (args.record or not {"ours", "cassetter"} <= set(args.tools)):
        parser.error("the targets compare replays of ours and cassetter. Name the work to time.")
    url = workloads.serve(Provider)
    print(
        f"{'work':12}{'tool':10}{'CPU s':>8}{'added':>8}{'spread':>8}{'peak MB':>9}{'disk MB':>9}"
    )
    with tempfile.TemporaryDirectory() as folder:
        root = args.keep or Path(folder)
        figures = {work: measure(root, work, url, args) for work in args.work or list(WORK)[:3]}
    if not args.work:
        show_targets(figures)


if __name__ == "__main__":
    main()
