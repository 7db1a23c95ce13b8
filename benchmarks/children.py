"""The time that a cassette adds to a Python child: to its start, and to its first request.

Each figure is the median CPU time of the child, so that other work on the machine matters little.
It needs a platform with the `resource` module.
"""

import contextlib
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_cassette_llm import use_cassette

ROUNDS = 15
# The transport answers in the process. Building the request is what makes a child join.
FIRST_REQUEST = """
import httpx
client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200)))
client.get("http://127.0.0.1/")
"""
CHILDREN = {
    "does nothing": "pass",
    "imports httpx": "import httpx",
    "makes a request": FIRST_REQUEST,
}


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def milliseconds(code, around):
    with around:
        before = cpu_of_children()
        subprocess.run([sys.executable, "-c", code], check=True)
        return (cpu_of_children() - before) * 1000


def main():
    print("| A child that | Alone | Under a cassette | Added |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "none.llm.json")
        for name, code in CHILDREN.items():
            rounds = [
                (
                    milliseconds(code, contextlib.nullcontext()),
                    milliseconds(code, use_cassette(path)),
                )
                for _ in range(ROUNDS)
            ]
            alone, joined = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {alone:.0f} ms | {joined:.0f} ms | {joined - alone:.0f} ms |")


if __name__ == "__main__":
    main()
