"""What the proxy adds to a run that starts no child, and to a call.

    python -m benchmarks.proxy

Each figure is a median of CPU time, so that other work on the machine matters little. The client
and the stand-in provider are in this process, so a call's figure includes both of their shares.
"""

import contextlib
import http.client
import json
import resource
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pytest_cassette_llm import use_cassette
from tests.support.company import HOST, Company

RUNS = 11
CALLS = 200
BODY = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]})


def run_cost(folder, proxy):
    command = [sys.executable, "-m", "pytest", "-q", "-o", f"llm_proxy={proxy}"]
    command += ["--disable-plugin-autoload", "-p", "llm_cassette"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000


def call_cost(company, around, *, keep_alive):
    context, times = ssl.create_default_context(cafile=company.certificate), []
    client = http.client.HTTPSConnection("127.0.0.1", company.port, context=context)
    client.set_tunnel(HOST)
    with around, contextlib.closing(client):
        for _ in range(CALLS):
            start = time.process_time()
            client.request("POST", "/v1/chat/completions", BODY)
            assert b"to: Hi" in client.getresponse().read()
            if not keep_alive:
                client.close()
            times.append(time.process_time() - start)
    return statistics.median(times) * 1000


def main():
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as monkeypatch:
        folder, path = Path(name), Path(name, "it.llm.json")
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        (folder / "test_it.py").write_text("def test_it(llm_cassette): pass")
        runs = [(run_cost(folder, "false"), run_cost(folder, "true")) for _ in range(RUNS)]
        off, on = map(statistics.median, zip(*runs, strict=True))
        print(f"A run of one test: {off:.0f} ms with the proxy off, {on:.0f} ms with it on")

        company = Company(folder, monkeypatch)
        print("| A call | No cassette | Recorded | Replayed |\n|---|---|---|---|")
        for title, keep_alive in ("on an open connection", True), ("on a new one", False):
            ways = contextlib.nullcontext(), use_cassette(path, "all"), use_cassette(path)
            costs = [call_cost(company, way, keep_alive=keep_alive) for way in ways]
            print(f"| {title} |", *(f"{cost:.1f} ms |" for cost in costs))
        company.stop()


if __name__ == "__main__":
    main()
