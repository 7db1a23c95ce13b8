"""Real clients, with nothing but `llm_cassette`, against hosts that only the namespace has."""

import io
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.project import KEY
from tests.support.replies import Reply


def record_replay_and_miss(project, monkeypatch, suite, tests):
    provider = project.server
    monkeypatch.setenv("PROMPT", "Hi")
    project.record(suite, subprocess=True).assert_outcomes(passed=tests)
    assert len(project.cassettes()) == tests
    assert not any(KEY.encode() in content for content in project.cassettes().values())
    assert len(provider.seen) >= tests
    provider.connections = 0
    project.run(suite, subprocess=True).assert_outcomes(passed=tests)
    monkeypatch.setenv("PROMPT", "Bye")
    missed = project.run(suite, subprocess=True)
    missed.assert_outcomes(failed=tests)
    missed.stdout.fnmatch_lines(["*Cassette miss: the request changed at*"])
    assert provider.connections == 0


def test_the_sdks_for_node(project, monkeypatch, node):
    record_replay_and_miss(project, monkeypatch, "with_node.py", 6)
    assert all(seen.method == "POST" for seen in project.server.seen)


def test_curl_go_dspy_and_litellm(project, monkeypatch):
    subprocess.run(["go", "build", "ask.go"], cwd=project.path, check=True)
    monkeypatch.setenv("LITELLM_RUST", "1")
    record_replay_and_miss(project, monkeypatch, "with_others.py", 11)


def test_the_proxy_serves_beside_gevent(project, monkeypatch):
    subprocess.run(["go", "build", "ask.go"], cwd=project.path, check=True)
    record_replay_and_miss(project, monkeypatch, "with_gevent.py", 6)


def test_base_urls_for_programs_that_ignore_proxies(project, node):
    # An endpoint that is given in code needs the proxy, and nothing else does.
    project.run("with_base_urls.py", "-k", "azure and False", subprocess=True).assert_outcomes(
        passed=1
    )
    project.ini("llm_proxy = false")
    others = project.run("with_base_urls.py", "-k", "not (azure and False)", subprocess=True)
    others.assert_outcomes(passed=10)
    assert project.server.connections == 0


def test_what_cannot_be_recorded_is_a_miss_that_says_why(project):
    result = project.run("with_no_way_in.py", subprocess=True)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*doesn't trust the certificate*", "*only HTTP/2, as gRPC*"])
    assert project.server.connections == 0


def test_the_command_serves_node(project, monkeypatch, node):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def serve(mode, prompt):
        command = [sys.executable, "-m", "pytest_cassette_llm", "serve", "it.llm.json"]
        command += ["--mode", mode, "--", "sh", "-c", f"$NODE ask.mjs openai {prompt}"]
        return subprocess.run(command, capture_output=True, text=True)

    live = serve("record", "Hi").stdout
    project.server.connections = 0
    assert serve("replay", "Hi").stdout == live != ""
    assert "llm-cassette: Cassette miss" in serve("replay", "Bye").stderr
    assert project.server.connections == 0


@pytest.fixture
def packages(project):
    """Have the provider serve a repository, a wheel and a package for npm."""
    folder = project.path / "served"
    (folder / "simple" / "toy").mkdir(parents=True)
    wheel = "toy-1-py3-none-any.whl"
    (folder / "simple" / "toy" / "index.html").write_text(f'<a href="/{wheel}">{wheel}</a>')
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr("toy.py", "")
        archive.writestr(
            "toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n"
        )
        archive.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("toy-1.dist-info/RECORD", "")
    with tarfile.open(folder / "toy.tgz", "w:gz") as archive:
        manifest, entry = b'{"name": "toy", "version": "1.0.0"}', tarfile.TarInfo("p/package.json")
        entry.size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    git = (
        "git init -q toy && cd toy && touch toy.py && git add toy.py && "
        "git -c user.name=A -c user.email=a@a.test commit -qm Begin && "
        "git update-server-info && mv .git ../toy.git"
    )
    subprocess.run(git, shell=True, cwd=folder, check=True)

    def usual(seen):
        path = folder / seen.path.strip("/")
        path = path / "index.html" if path.is_dir() else path
        kind = {"content-type": "text/html" if path.suffix == ".html" else "text/plain"}
        return Reply(path.read_bytes(), headers=kind) if path.exists() else Reply(b"", 404)

    project.server.usual = usual


def test_a_browser_a_clone_and_installs_work_in_a_replay(project, packages):
    project.run("with_tools.py", subprocess=True).assert_outcomes(passed=6)
    assert project.cassettes() == {}
    assert {seen.headers["host"] for seen in project.server.seen} == {"packages.test"}
