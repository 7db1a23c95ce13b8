"""Which children join, what joining costs them, and what is left when their parent ends."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from pytest_cassette_llm import Cassette, use_cassette
from pytest_cassette_llm.intercept.remote import children, joining
from tests.support.platforms import needs_signals


def python(*arguments, executable=sys.executable, **options):
    done = subprocess.run([executable, *arguments], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_child_runs_its_own_sitecustomize_and_imports_little(tape, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    code = "import sys, sitecustomize; sitecustomize.MINE; print(*sys.modules, *sys.path)"
    environment, before = {**os.environ, "PYTHONPATH": str(tmp_path)}, dict(os.environ)
    alone = python("-c", code, env=environment)
    with use_cassette(tape.path, "record"):
        linked = python("-c", code, env=environment)
        assert os.environ == before
    added = set(linked) - set(alone)
    assert joining.__name__ in added
    others = {name.partition(".")[0] for name in added} - {"pytest_cassette_llm"}
    assert others <= {"__future__", "importlib", "warnings"}


def test_a_python_of_another_environment_starts_silently(tape, tmp_path):
    python("-m", "venv", "--without-pip", str(tmp_path / "other"))
    folders = os.pathsep.join(str(tmp_path / "other" / name) for name in ("bin", "Scripts"))
    with use_cassette(tape.path):
        other = shutil.which("python", path=folders)
        assert python("-c", "print('ran')", executable=other, cwd=tmp_path) == ["ran"]


def test_a_stranger_is_not_answered(tape):
    with use_cassette(tape.path):
        code = "import os; print(os.environ['LLM_CASSETTE_PARENT'])"
        address = python("-S", "-c", code)[0]
    with pytest.raises(children.BROKEN):
        children.connect(address.replace(":", ":x", 1))
    children.connect(address).close()


def test_the_setting_leaves_children_alone(project):
    project.ini("llm_subprocesses = false")
    project.tests("""
        import subprocess, sys

        def test_it(llm_cassette):
            subprocess.run([sys.executable, "-c", "import app; app.ask()"], check=True)
    """)
    project.run().assert_outcomes(passed=1)
    assert len(project.server.seen) == 1


def test_a_nested_pytest_is_not_captured(project, tape):
    project.tests("def test_plain(): ask()")
    with use_cassette(tape.path) as cassette:
        project.run(subprocess=True).assert_outcomes(passed=1)
    assert (len(project.server.seen), cassette.calls) == (1, [])


ORPHAN = """
import os, pathlib, sys, app

app.ask("paid for")
pathlib.Path("link.tmp").write_text(os.environ["LLM_CASSETTE_PARENT"])
os.rename("link.tmp", "link")
sys.stdin.read()  # This returns when the parent has gone.
try:
    app.ask("too late")
except BaseException as error:
    pathlib.Path("said.tmp").write_text(str(error))
    os.rename("said.tmp", "said")
"""


def _text_of(path):
    deadline = time.monotonic() + 90
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return path.read_text("utf-8")


@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGINT", marks=needs_signals)])
def test_a_pytest_that_is_stopped_leaves_no_port_and_no_live_call(project, name):
    project.file("orphan.py", ORPHAN)
    project.tests("""
        import subprocess, sys, time

        def test_it(llm_cassette):
            global child
            child = subprocess.Popen([sys.executable, "orphan.py"], stdin=subprocess.PIPE)
            time.sleep(120)
    """)
    command = [sys.executable, "-m", "pytest", "--llm-record", "-p", "no:cacheprovider"]
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(run.kill)
        port = int(_text_of(project.path / "link").partition(":")[0])
        run.kill() if name == "SIGKILL" else run.send_signal(signal.SIGINT)
        run.wait(60)
    said = _text_of(project.path / "said")
    assert "was using has ended" in said
    assert len(project.server.seen) == 1
    socket.create_server(("127.0.0.1", port)).close()
    files = [path for path in project.path.glob("cassettes/**/*") if path.is_file()]
    assert [len(Cassette.load(path).calls) for path in files] == ([1] if name == "SIGINT" else [])
