"""What the proxy adds to a run that starts no child, and to a call.

    python -m benchmarks.proxy

Each figure is a median of CPU time, so that other work on the machine matters little. The client
and the stand-in provider are in this process, so a call's figure includes both of their shares.
Beside it is the time that passed, which shows a wait that costs no CPU.

A client is either one that reads the proxy's variables, as a child does, or a Python socket that is
diverted. Both exchange keys with X25519, OpenSSL's default. A system that prefers P-384 takes
several times as long for each handshake.
"""

import contextlib
import http.client
import json
import os
import resource
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm.intercept.remote import server
from pytest_cassette_llm.intercept.remote.proxy import basic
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


def client_in(environment):
    """Return a client that follows an environment's proxy and CA variables."""
    proxy = urlsplit(environment["https_proxy"])
    context = ssl.create_default_context(cafile=environment["SSL_CERT_FILE"])
    context.set_ecdh_curve("X25519")
    client = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
    password = basic(f"{proxy.username}:{proxy.password}")
    client.set_tunnel(HOST, headers={"proxy-authorization": password})
    return client


def call_cost(client, around, *, keep_alive):
    times = []
    with around, contextlib.closing(client):
        for _ in range(CALLS):
            cpu, wall = time.process_time(), time.perf_counter()
            client.request("POST", "/v1/chat/completions", BODY)
            assert b"to: Hi" in client.getresponse().read()
            if not keep_alive:
                client.close()
            times.append((time.process_time() - cpu, time.perf_counter() - wall))
    cpu, wall = (statistics.median(kind) * 1000 for kind in zip(*times, strict=True))
    return f"{cpu:.1f} ms ({wall:.1f})"


def main():
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as monkeypatch:
        folder, path = Path(name), Path(name, "it.llm.json")
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        (folder / "test_it.py").write_text("def test_it(llm_cassette): pass")
        runs = [(run_cost(folder, "false"), run_cost(folder, "true")) for _ in range(RUNS)]
        whole = statistics.median(off for off, _ in runs)
        added = statistics.median(on - off for off, on in runs)
        print(f"A run of one test takes {whole:.0f} ms, and the proxy adds {added:.0f} ms")

        company = Company(folder, monkeypatch)
        environments = {
            "A child's": server.the_proxy().variables(os.environ),
            "Diverted": os.environ,
        }
        print("| A call | No cassette | Recorded | Replayed |\n|---|---|---|---|")
        for kind, environment in environments.items():
            for title, keep_alive in ("an open connection", True), ("a new one", False):
                ways = [
                    (os.environ, contextlib.nullcontext()),
                    (environment, use_cassette(path, "all")),
                    (environment, use_cassette(path)),
                ]
                costs = [call_cost(client_in(own), way, keep_alive=keep_alive) for own, way in ways]
                print(f"| {kind}, on {title} |", *(f"{cost} |" for cost in costs))
        company.stop()


if __name__ == "__main__":
    main()
