"""Time a replayed call through `llm-cassette serve`, beside aimock serving the same stream.

    python benchmarks/server.py

Needs Linux, and Node with npm. aimock is installed in a temporary folder.
"""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from pytest_cassette_llm import use_cassette

WARM_UP = 150
CALLS = 400
CHARACTERS_A_FRAME = 5
TEXTS = {"200 frames": "word " * 197, "10 frames": "word " * 7}
"""aimock adds three frames to those of the text."""
AIMOCK = """
import { LLMock } from "@copilotkit/aimock";
const mock = new LLMock({ host: "127.0.0.1", port: 0, chunkSize: Number(process.argv[2]) });
mock.onMessage("order", { content: process.argv[3] });
await mock.start();
console.log(`OPENAI_BASE_URL=${mock.url}/v1`);
"""


def body(number):
    messages = [{"role": "user", "content": f"Tell me about order {number}."}]
    return {"model": "gpt-4o-mini", "stream": True, "messages": messages}


class Contender:
    """A server's process, and one connection to it."""

    def __init__(self, command, environment=None):
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        line = next(line for line in self.process.stdout if line.startswith("OPENAI_BASE_URL="))
        self.url = line.strip().partition("=")[2]
        self._parts = urlsplit(self.url)
        assert self._parts.hostname == "127.0.0.1"
        self._connection = http.client.HTTPConnection(self._parts.netloc)

    def call(self, number):
        """Return the seconds until the answer's last byte, and how many frames it has."""
        content = json.dumps(body(number)).encode()
        path, headers = f"{self._parts.path}/chat/completions", {"content-type": "application/json"}
        start = time.perf_counter()
        self._connection.request("POST", path, content, headers)
        response = self._connection.getresponse()
        answer = response.read()
        seconds = time.perf_counter() - start
        assert response.status == 200, answer
        return seconds, answer.count(b"data: ")

    def cpu_seconds(self):
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def close(self):
        self._connection.close()
        self.process.terminate()
        self.process.wait()


def compare(folder, text):
    """Record aimock's answers, and then let the two servers take turns at the same requests."""
    cassette = folder / "it.llm.json"
    aimock = ["node", folder / "aimock.mjs", str(CHARACTERS_A_FRAME), text]
    with (
        contextlib.closing(Contender(aimock)) as source,
        use_cassette(cassette, "all"),
        httpx.Client(trust_env=False) as client,
    ):
        for number in range(WARM_UP + CALLS):
            client.post(f"{source.url}/chat/completions", json=body(number)).raise_for_status()
    serve = [sys.executable, "-m", "pytest_cassette_llm", "serve", cassette]
    with (
        contextlib.closing(Contender(serve, {**os.environ, "OPENAI_BASE_URL": source.url})) as ours,
        contextlib.closing(Contender(aimock)) as theirs,
    ):
        for number in range(WARM_UP):
            assert ours.call(number)[1] == theirs.call(number)[1]
        before = {each: each.cpu_seconds() for each in (ours, theirs)}
        times = {ours: [], theirs: []}
        for number in range(WARM_UP, WARM_UP + CALLS):
            for each in (ours, theirs) if number % 2 else (theirs, ours):
                times[each].append(each.call(number)[0])
        for name, each in ("ours", ours), ("aimock", theirs):
            cpu = (each.cpu_seconds() - before[each]) / CALLS * 1000
            median = statistics.median(times[each]) * 1000
            print(f"  {name:7} {median:.2f} ms a call, {cpu:.2f} ms of the server's CPU")


def main():
    with tempfile.TemporaryDirectory() as name:
        flags = "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", name
        subprocess.run(["npm", "install", *flags, "@copilotkit/aimock"], check=True)
        Path(name, "aimock.mjs").write_text(AIMOCK)
        for title, text in TEXTS.items():
            print(title)
            compare(Path(name), text)


if __name__ == "__main__":
    main()
