"""The code and the commands in the manual run, and its links lead somewhere.

CONTRIBUTING.md says what is done with each kind of fenced block.
"""

import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

import pytest_cassette_llm as package
from tests.support.platforms import needs_git, needs_sh
from tests.support.project import KEY

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(DOCS.glob("*.md")),
    *sorted((ROOT / "benchmarks").glob("*.md")),
    ROOT / "examples" / "README.md",
]
# The commands of these pages take minutes, or need recordings that are not in the repository.
MEASURING = {"estimation"}
# These install from a registry, run this suite or a benchmark, or need Node or a real model.
CANNOT_RUN = re.compile(r"pip install|tox -e|\.ci/run|benchmarks/|\bnpm |\bnode\b|TRAVEL_SERVER")
POSIX_ONLY = re.compile(r"^cp |'", re.M)


@dataclass
class Block:
    language: str
    note: str
    code: str

    @property
    def file_name(self):
        found = re.fullmatch(r'title="(.+)"', self.note)
        return found[1] if found else None

    @property
    def is_shell(self):
        return self.language == "sh" and not self.note


def blocks_in(text):
    return [Block(*found) for found in re.findall(r"^```(\w*) ?(.*)\n((?s:.*?))^```", text, re.M)]


def blocks(language, note=""):
    cases = []
    for page in PAGES:
        for number, block in enumerate(blocks_in(page.read_text("utf-8")), 1):
            if (block.language, block.note) == (language, note):
                cases.append(pytest.param(block.code, id=f"{page.stem}-{number}"))
    return cases


class Reader:
    """Does in a project's folder what a reader of a page would do in an editor and a shell."""

    def __init__(self, project, monkeypatch):
        self._project = project
        self._monkeypatch = monkeypatch
        self._background = []
        monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)

    def edit(self, block):
        if block.language != "diff":
            self._project.file(block.file_name, block.code)
            return
        lines = block.code.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] != "+")
        new = "".join(line[1:] for line in lines if line[0] != "-")
        text = (self._project.path / block.file_name).read_text("utf-8")
        assert old in text
        self._project.file(block.file_name, text.replace(old, new))

    def run(self, command):
        """Return the exit code and the output of one command."""
        if command.endswith("&"):
            return self._start(command.removesuffix("&"))
        if command == "kill $!":
            self.stop_background()
            return 0, ""
        settings, pytest_arguments = re.match(r"((?:\w+=\S+ )*)(pytest\b.*)?", command).groups()
        if pytest_arguments:
            return self._pytest(settings.split(), shlex.split(pytest_arguments)[1:])
        # Whatever needs no POSIX shell goes to the platform's own, which is `cmd` on Windows.
        line = ["sh", "-c", command] if POSIX_ONLY.search(command) else command
        done = subprocess.run(line, shell=line is command, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def _pytest(self, settings, arguments):
        # A process of its own would spend a second or two on importing the SDK.
        with self._monkeypatch.context() as patch:
            for setting in settings:
                patch.setenv(*setting.split("=", 1))
            result = self._project.run(*arguments)
        return result.ret, result.stdout.str() + result.stderr.str()

    def _start(self, command):
        process = subprocess.Popen(shlex.split(command), stdout=subprocess.PIPE, text=True)
        self._background.append(process)
        first_line = process.stdout.readline()
        assert first_line, f"{command} ended before it was ready"
        return 0, first_line

    def stop_background(self):
        while self._background:
            process = self._background.pop()
            process.terminate()
            process.communicate()


@pytest.fixture
def project(project):
    """A project with only the plugins that the manual uses."""
    project.load_only("pytest_asyncio.plugin", "pytest_recording.plugin", "respx.plugin")
    return project


@pytest.fixture
def reader(project, monkeypatch):
    reader = Reader(project, monkeypatch)
    yield reader
    reader.stop_background()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_the_tutorial_prints_what_it_shows(project, reader):
    for name in "app.py", "pytest.ini":
        (project.path / name).unlink()
    # Only the port is changed, so that two runs of this test can share a machine.
    text = (DOCS / "tutorial.md").read_text("utf-8").replace("8123", str(free_port()))
    output, compared = "", 0
    for block in blocks_in(text):
        if block.file_name:
            reader.edit(block)
        elif block.is_shell:
            output = "".join(reader.run(command)[1] for command in block.code.splitlines())
            output = output.replace(os.sep, "/")
        elif block.language == "text":
            shown = [re.escape(line) for line in block.code.splitlines() if line != "..."]
            assert re.search(".*".join(shown), output, re.S), f"{block.code}\nis not in\n{output}"
            compared += 1
    assert compared >= 7


def pages_with_commands():
    pages = []
    for page in PAGES:
        script = "".join(each.code for each in blocks_in(page.read_text("utf-8")) if each.is_shell)
        if script and page.stem not in {"tutorial", *MEASURING}:
            marks = [needs_sh] if POSIX_ONLY.search(script) else []
            marks += [needs_git] if "git " in script else []
            pages.append(pytest.param(page, marks=marks, id=page.stem))
    return pages


def set_up_a_recorded_suite(project):
    """Make the files that the commands of the guides name."""
    project.tests("def test_chat(llm_cassette): ask()", "tests/test_app.py")
    project.record("--llm-report=shard-1.json", "--llm-report=shard-2.json")
    project.file("request.json", json.dumps(project.server.seen[0].json))
    if shutil.which("git"):
        identity = "-c user.name=test -c user.email=test@example.test"
        for command in "init -qb main", "add .", f"{identity} commit -qm Record":
            subprocess.run(["git", *command.split()], check=True)


def set_up_a_vcr_suite(project):
    """Record a test with vcrpy, and then change its prompt, which vcrpy does not notice."""
    source = "@pytest.mark.vcr\ndef test_summary():\n    ask('Summarise {}.')\n"
    project.tests(source.format("this"), "tests/test_app.py")
    project.record(flag="--record-mode=once").assert_outcomes(passed=1)
    project.tests(source.format("that"), "tests/test_app.py")
    project.server.stop()


@pytest.mark.parametrize("page", pages_with_commands())
def test_commands(project, reader, monkeypatch, page):
    if page.stem == "migration":
        set_up_a_vcr_suite(project)
    else:
        set_up_a_recorded_suite(project)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    if page.stem == "reviewing":  # It begins after a prompt has been edited.
        project.tests("def test_chat(llm_cassette): ask('Edited.')", "tests/test_app.py")
    for block in blocks_in(page.read_text("utf-8")):
        if block.file_name:
            reader.edit(block)
        elif block.is_shell:
            for command in block.code.splitlines():
                code, output = reader.run(command)
                # The stand-in never gives the same answer twice, and `diff` says so with 1.
                expected = 1 if command.startswith("llm-cassette diff") else 0
                assert code == expected, f"{command}\n{output}"


@pytest.mark.parametrize("code", blocks("sh", "not-run") + blocks("python", "not-run"))
def test_only_what_cannot_run_is_left_out(code):
    assert CANNOT_RUN.search(code)


@pytest.mark.parametrize("code", blocks("python"))
def test_python(project, monkeypatch, code):
    path = project.file("test_it.py", code)
    tests = code.count("def test_")
    if tests:
        project.round_trip(passed=tests)
    else:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert runpy.run_path(str(path))


@pytest.mark.parametrize("text", [each for each in blocks("ini") if "[pytest]" in each.values[0]])
def test_ini(project, text):
    project.file("pytest.ini", text)
    project.tests("def test_it(): pass")
    project.run("--strict-config").assert_outcomes(passed=1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_block_escapes_the_tests_by_its_fence(page):
    for block in blocks_in(page.read_text("utf-8")):
        assert block.language not in ("py", "python3", "bash", "shell"), block.code
        assert block.note in ("", "not-run", "websocket") or block.file_name, block.code


def test_the_api_reference_has_every_public_name():
    reference = (DOCS / "api.md").read_text("utf-8")
    names = list(package.__all__)
    for owner in package.Call, package.Cassette, package.LiveCassette, package.Usage:
        names += [name for name in vars(owner) if not name.startswith("_")]
    names += [f"{name}=" for name in inspect.signature(package.use_cassette).parameters][2:]
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", reference)] == []


def test_the_sample_cassette_opens(tmp_path):
    sample = next(each.values[0] for each in blocks("json") if each.id.startswith("file-format"))
    path = tmp_path / "sample.llm.json"
    path.write_text(sample)
    assert len(package.Cassette.load(path).calls) == len(json.loads(sample)["calls"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
