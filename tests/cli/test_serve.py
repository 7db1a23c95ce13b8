import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_cassette_llm import Cassette
from tests.support.outsider import PROGRAM, is_listening
from tests.support.platforms import needs_signals
from tests.support.project import KEY

RUN = sys.executable, "-S", "program.py"
SERVE = sys.executable, "-m", "pytest_cassette_llm", "serve", "it.llm.json"


@pytest.fixture(autouse=True)
def _program(cli, server, monkeypatch):
    Path("program.py").write_text(PROGRAM)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def texts():
    return [call.text for call in Cassette.load("it.llm.json").calls]


def test_a_command_records_replays_and_misses(cli, server, monkeypatch):
    recorded = cli("serve", "it.llm.json", "--mode", "record", "--", *RUN, "Hi")
    assert (recorded.code, recorded.err) == (0, "llm-cassette: 0 replayed, 1 sent, 0 missed\n")
    monkeypatch.delenv("OPENAI_API_KEY")
    replayed = cli("serve", "it.llm.json", "--", *RUN, "Hi")
    assert (replayed.code, replayed.err) == (0, "llm-cassette: 1 replayed, 0 sent, 0 missed\n")
    assert cli("serve", "it.llm.json", "--", *RUN, "Hi", "fail").code == 3
    missed = cli("serve", "it.llm.json", "--", *RUN, "Bye", "--", "-x")
    assert missed.code == 1
    assert missed.err.count("Cassette miss: the request changed at") == 1
    assert "llm-cassette serve it.llm.json --mode record -- " in missed.err
    assert "program.py Bye -- -x\n" in missed.err
    assert cli("serve", "it.llm.json", "--ignore-field", "messages", "--", *RUN, "Bye").code == 0
    assert (len(server.seen), texts()) == (1, ["Answer 1 to: Hi"])


def test_a_variable_is_left_out_of_the_file_and_filled_in(cli):
    serve = "serve", "it.llm.json", "--variable", "email"
    assert cli(*serve, "--mode", "record", "--", *RUN, "ana@example.org").code == 0
    assert cli(*serve, "--", *RUN, "bo@example.org").code == 0
    assert "ana@" not in Path("it.llm.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--port", "70000"), "70000 is not a port"),
        (("--pace", "-1"), "pace is -1"),
        (("--mode", "once"), "invalid choice"),
        (("--", "no-such-program"), "no program 'no-such-program'"),
    ],
)
def test_bad_arguments(cli, arguments, message):
    ran = cli("serve", "it.llm.json", *arguments)
    assert ran.code == 2
    assert message in ran.err
    assert not Path("it.llm.json").exists()


@needs_signals
@pytest.mark.parametrize(
    ("victim", "stop"), [("command", "SIGKILL"), ("serve", "SIGTERM"), ("both", "SIGINT")]
)
def test_a_stop_leaves_no_process_or_port_and_keeps_what_was_paid_for(victim, stop):
    number = getattr(signal, stop)
    command = [*SERVE, "--mode", "record", "--", *RUN, "Hi", "wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        process.stdout.readline()
        child, url = process.stdout.readline().split()
        # A terminal sends Ctrl-C to the whole group, which a negative id names.
        os.kill({"command": int(child), "serve": process.pid, "both": -process.pid}[victim], number)
        assert process.wait(30) == 128 + number
    with pytest.raises(ProcessLookupError):
        os.kill(int(child), 0)
    assert not is_listening(url)
    assert texts() == ["Answer 1 to: Hi"]


@needs_signals
def test_with_no_command_it_prints_the_variables_and_only_adds_calls(cli):
    cli("serve", "it.llm.json", "--mode", "record", "--", *RUN, "old")
    command = [*SERVE, "--mode", "record"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("OPENAI_BASE_URL="))
            name, url = line.strip().split("=")
            subprocess.run([*RUN, "new"], env={**os.environ, name: url}, check=True)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert texts() == ["Answer 1 to: old", "Answer 2 to: new"]
