"""What holds for every subcommand."""

import codecs
import json
import os
import subprocess
import sys

import pytest

from pytest_cassette_llm._wording import command_line
from tests.support.calls import MARKUP, chat, exchange, save, save_as_vcr
from tests.support.platforms import WINDOWS

KEY = "made-up-Key-0123456789"
COMMAND = [sys.executable, "-m", "pytest_cassette_llm"]
READERS = {
    "show": lambda path: [path],
    "usage": lambda path: [path],
    "diff": lambda path: ["other.llm.json", path],
    "explain": lambda path: [path, "request.json"],
    "verify": lambda path: [path],
}


@pytest.fixture(params=READERS)
def reader(request, cli, tmp_path):
    save(tmp_path / "other.llm.json", exchange(chat("Other")))
    (tmp_path / "request.json").write_text(json.dumps(chat("Other")))

    def run(path, *more):
        return cli(request.param, *READERS[request.param](path), *more)

    run.name = request.param
    return run


@pytest.mark.parametrize("name", [*READERS, "report"])
def test_help(cli, name):
    assert f"    {name} " in cli("--help").out
    ran = cli(name, "--help")
    assert (ran.code, "--json" in ran.out) == (0, True)
    assert f"Example: llm-cassette {name}" in ran.out
    assert cli(name).code == 2


@pytest.mark.parametrize(("write", "name"), [(save, "a.llm.json"), (save_as_vcr, "a.yaml")])
def test_crlf_and_a_bom_change_nothing(reader, tmp_path, write, name):
    path = write(tmp_path / name, exchange(chat("Grüß\ndich")), exchange(chat(stream=True)))
    clean = reader(name), reader(name, "--json").json
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert (reader(name), reader(name, "--json").json) == clean
    assert clean[0].code in (0, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"version": 1, "rates": 1, "calls": [', "truncated"),
        (b"<<<<<<< HEAD\n", "merge conflict"),
        (b'{"version": 9}', "newer format"),
        (b"\xff\xfe{\x00", "UTF-8"),
        (b"", "empty"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(reader, tmp_path, content, cause):
    (tmp_path / "bad.llm.json").write_bytes(content)
    ran = reader("bad.llm.json")
    assert ran.code == (1 if reader.name == "verify" else 2)
    assert "bad.llm.json" in ran.out + ran.err
    assert cause in ran.out + ran.err


def test_a_wrong_path_is_bad_usage(reader, tmp_path):
    (tmp_path / "empty").mkdir()
    for path in "missing.llm.json", "empty":
        ran = reader(path)
        assert (ran.code, ran.out, path in ran.err) == (2, "", True)


@pytest.mark.parametrize("more", [[], ["--json"]])
def test_no_secret_and_no_escape_is_printed(reader, tmp_path, more):
    call = exchange(chat(f"\x1b[2J{KEY}", model=f"\x1b[2J{KEY}"), f"{KEY} {MARKUP}")
    name = "a.yaml" if WINDOWS else "a\x1b[2J.yaml"  # Windows allows no control character there.
    save_as_vcr(tmp_path / name, call, headers={"authorization": f"Bearer {KEY}"})
    ran = reader(name, *more)
    assert ran.out
    assert KEY not in ran.out + ran.err
    assert "\x1b" not in ran.out + ran.err


def test_a_wildcard_works_in_the_platform_s_own_shell(tmp_path):
    for name in "a[1].llm.json", "b[1].llm.json", "c1.llm.json":
        save(tmp_path / name, exchange())
    line = command_line([*COMMAND, "show", "--json", "c1.llm.json"]) + " ?[1*.json"
    files = json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path))["files"]
    assert [each["file"] for each in files] == ["c1.llm.json", "a[1].llm.json", "b[1].llm.json"]


def test_a_closed_pipe_is_no_traceback(tmp_path):
    path = save(tmp_path / "a.llm.json", exchange(chat("line\n" * 100_000)))
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, "show", path], stdout=pipe, stderr=pipe) as process:
        assert process.stdout.readline().startswith(b"call 1")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminal_that_knows_only_ascii(tmp_path):
    path = save(tmp_path / "a.llm.json", exchange(chat("東京")))
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert rb"\u6771" in subprocess.check_output([*COMMAND, "show", path], env=environment)


def test_colour_is_for_a_terminal(cli, tmp_path, monkeypatch):
    save(tmp_path / "a.llm.json", exchange())
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32m" in cli("verify", ".").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli("verify", ".").out
