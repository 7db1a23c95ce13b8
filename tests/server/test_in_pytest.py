"""`llm_server` as a test uses it."""

import signal
import subprocess
import sys

import pytest

from pytest_cassette_llm import Cassette
from tests.support.outsider import PROGRAM, is_listening
from tests.support.platforms import needs_signals
from tests.support.project import KEY

# Each other plugin would be loaded again by each process.
OURS_ONLY = "--disable-plugin-autoload", "-p", "pytest_cassette_llm.plugin"
XDIST = *OURS_ONLY, "-p", "xdist.plugin", "-n", "2"
TESTS = """
import os, subprocess, sys

def run(llm_server, prompt):
    command = [sys.executable, "-S", "program.py", prompt]
    return subprocess.check_output(command, env=llm_server.env(), text=True)

def test_one(llm_server):
    assert "to: one" in run(llm_server, "one")

@pytest.mark.llm_budget(calls=1)
def test_two(llm_server):
    run(llm_server, os.environ.get("PROMPT", "two"))
"""


@pytest.mark.parametrize("flags", [(), XDIST], ids=["plain", "xdist"])
def test_record_replay_and_miss(project, monkeypatch, flags):
    project.file("program.py", PROGRAM)
    project.tests(TESTS)
    project.record(*flags).assert_outcomes(passed=2)
    assert [seen.headers["authorization"] for seen in project.server.seen] == [f"Bearer {KEY}"] * 2
    cassettes = project.cassettes()
    assert sorted(cassettes) == [f"cassettes/test_it/test_{n}.llm.json" for n in ("one", "two")]
    monkeypatch.setenv("PROMPT", "three")
    result = project.run(*flags)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["Cassette miss: the request changed at*", "*three*", "*--llm-record test_it.py::test_two"]
    )
    assert len(project.server.seen) == 2
    assert project.cassettes() == cassettes


def test_a_python_child_that_is_pointed_at_the_server_is_recorded_once(project):
    project.file("program.py", "import app; print(app.ask())")
    project.tests("""
        import subprocess, sys

        def test_it(llm_server, llm_cassette):
            subprocess.run([sys.executable, "program.py"], env=llm_server.env(), check=True)
            assert len(llm_cassette.calls) == 1
    """)
    project.round_trip(passed=1)
    assert len(project.stored()) == len(project.server.seen) == 1


def test_the_proxy_starts_again_when_pytester_has_forgotten_its_modules(pytester):
    pytester.makepyfile("""
        def test_twice(pytester):
            pytester.makepyfile(test_inner="def test_it(llm_cassette): pass")
            for _ in range(2):
                flags = "--disable-plugin-autoload", "-p", "llm_cassette"
                pytester.runpytest_inprocess(*flags).assert_outcomes(passed=1)
    """)
    pytester.runpytest_subprocess(*OURS_ONLY, "-p", "pytester").assert_outcomes(passed=1)


def test_a_wider_fixture_s_client_serves_each_test_and_is_held_to_its_budget(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def backend(llm_server):
            url = llm_server.url(URL)
            post(body("warm up"), url).raise_for_status()
            return lambda prompt: post(body(prompt), url).raise_for_status()

        def test_one(backend):
            backend("one")

        @pytest.mark.llm_budget(calls=1)
        def test_two(backend):
            backend("two")
            backend("three")
    """)
    result = project.round_trip(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*udget*"])
    holders = [name for name, content in project.cassettes().items() if b"warm up" in content]
    assert holders == ["cassettes/test_it/fixture.backend.llm.json"]


@pytest.mark.parametrize(
    ("stop", "calls"), [pytest.param("SIGINT", [1], marks=needs_signals), ("SIGKILL", [])]
)
def test_a_stopped_pytest_leaves_no_port_and_no_damaged_file(project, stop, calls):
    project.tests("""
        import time

        def test_it(llm_server):
            post(body("Hi"), llm_server.url(URL))
            print("\\nserving", llm_server.url(URL), flush=True)
            time.sleep(60)
    """)
    command = [sys.executable, "-m", "pytest", *OURS_ONLY, "-s", "--llm-record"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        url = next(line.split()[1] for line in process.stdout if line.startswith("serving"))
        assert is_listening(url)
        process.kill() if stop == "SIGKILL" else process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    assert not is_listening(url)
    assert [len(Cassette.load(path).calls) for path in project.cassettes()] == calls
