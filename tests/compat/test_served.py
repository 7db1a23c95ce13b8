"""Clients that no adapter can see record, replay and miss through `llm_server`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.project import KEY

SUITES = Path(__file__).parent / "served"


@pytest.fixture(scope="module")
def node_script(tmp_path_factory):
    """This runs before pytester moves the home folder, which holds npm's settings and cache."""
    folder = tmp_path_factory.mktemp("node")
    npm = shutil.which("npm")
    assert npm, "This test needs Node 20 or later, with npm."
    flags = "--no-audit", "--no-fund", "--ignore-scripts", "--no-package-lock"
    install = [npm, "install", *flags, "--prefix", folder, "openai", "@anthropic-ai/sdk"]
    subprocess.run(install, check=True)
    return shutil.copy(SUITES / "ask.mjs", folder)


def record_replay_and_miss(project, monkeypatch, suite, tests, *flags):
    project.file("test_it.py", (SUITES / suite).read_text("utf-8"))
    monkeypatch.setenv("PROMPT", "Hi")
    project.record(*flags, subprocess=True).assert_outcomes(passed=tests)
    assert all(KEY in str(seen.headers) for seen in project.server.seen)
    cassettes = project.cassettes()
    assert len(cassettes) == tests
    assert not any(KEY.encode() in content for content in cassettes.values())
    project.run(*flags, subprocess=True).assert_outcomes(passed=tests)
    monkeypatch.setenv("PROMPT", "Bye")
    missed = project.run(*flags, subprocess=True)
    missed.assert_outcomes(failed=tests)
    missed.stdout.fnmatch_lines(["FAILED * Cassette miss*"] * tests)
    assert len(project.server.seen) == tests


def test_the_sdks_for_node(node_script, project, monkeypatch):
    monkeypatch.setenv("NODE_SCRIPT", str(node_script))
    record_replay_and_miss(project, monkeypatch, "with_node.py", 6, "-n", "2")
    printed = [path.read_text("utf-8") for path in project.path.glob("*.printed")]
    assert len(printed) == 6
    assert all(text.startswith("After 1 attempt(s): 400 Cassette miss: the") for text in printed)


def test_litellm_s_route_in_rust(project, monkeypatch):
    monkeypatch.setenv("LITELLM_RUST", "1")
    record_replay_and_miss(project, monkeypatch, "with_litellm.py", 2)
