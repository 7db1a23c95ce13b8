import subprocess
import sys

from tests.support.platforms import needs_fork

# One process forks each writer, so that the kill lands in a save and not in Python's start-up.
KILLER = """
import os, random, signal, sys, time
from pathlib import Path
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
from pytest_cassette_llm.cassette.storage import read_file, write_file

def version(letter):
    answer = Response(200, {}, (letter * 300_000,))
    return Contents([Exchange(Request("GET", "http://a.test/"), answer, digest="0")])

def slow_sync(_):
    # The clock of a kill starts inside a save, however long the machine took to get there.
    os.write(start, b"!")
    time.sleep(0.005)

random.seed(1)
versions, path = [version(b"a"), version(b"b")], Path(sys.argv[1], "it.llm.json")
write_file(path, versions[0])
for _ in range(200):
    started, start = os.pipe()
    if not (writer := os.fork()):
        try:
            os.fsync = slow_sync
            while True:
                write_file(path, random.choice(versions))
        finally:
            os._exit(1)
    os.read(started, 1)
    time.sleep(random.uniform(0, 0.02))
    os.kill(writer, random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    os.waitpid(writer, 0)
    os.close(started), os.close(start)
    [call] = read_file(path).exchanges
    print(call.response.content in (b"a" * 300_000, b"b" * 300_000))
"""


@needs_fork
def test_200_saves_killed_at_random_moments_leave_a_whole_cassette(tmp_path):
    done = subprocess.run([sys.executable, "-c", KILLER, tmp_path], capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", ["True"] * 200)
    assert [path.name for path in tmp_path.glob("*.llm.json")] == ["it.llm.json"]
    assert list(tmp_path.glob(".*.tmp")), "no kill came in the middle of a write"
