"""Every way in reads the one table of settings."""

import inspect
import json
import uuid
from pathlib import Path

import pytest

from pytest_cassette_llm import CassetteError, cli, use_cassette
from pytest_cassette_llm.cli.project import project_values
from pytest_cassette_llm.settings import MARKERS, TABLE, Settings
from pytest_cassette_llm.settings.values import Given
from tests.support.stacks import chat, send


def test_use_cassette_takes_the_tables_keywords_with_their_defaults():
    parameters = list(inspect.signature(use_cassette).parameters.values())[2:]
    assert {found.name for found in parameters} == {name for name in TABLE if TABLE[name].keyword}
    givens = [Given(found.name, found.default, "llm_estimator") for found in parameters]
    settings = Settings().overlaid(given for given in givens if given.value is not None)
    assert all(getattr(settings, given.name) == TABLE[given.name].default for given in givens)


def test_the_help_of_a_marker_names_its_arguments():
    assert all(name in MARKERS[row.marker] for name, row in TABLE.items() if row.marker)


FILES = {
    "pytest.ini": "\ufeff[pytest]\r\nllm_secrets =\r\n  a, b  # why\r\nllm_drift_tolerance = 8\r\n",
    "tox.ini": "[tox]\n[pytest]\nllm_secrets = a b\nllm_drift_tolerance = '8'\n",
    "setup.cfg": "[tool:pytest]\nllm_secrets = a b\nllm_drift_tolerance = 8\n",
    "pytest.toml": '[pytest]\nllm_secrets = ["a", "b"]\nllm_drift_tolerance = 8\n',
    "pyproject.toml": '[tool.pytest.ini_options]\nllm_secrets = "a b"\nllm_drift_tolerance = 8\n',
}


@pytest.mark.parametrize("name", FILES)
def test_the_command_finds_the_projects_file_above_its_input(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "pyproject.toml").write_text("[project]\n")
    settings = Settings().overlaid(project_values(tmp_path / "tests" / "it.llm.json"))
    assert (settings.secrets, settings.tolerance) == (("a", "b"), 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pytest\n", "Can't read pytest's settings in"),
        ("[pytest]\nllm_max_age=x", "in pytest.ini"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "pytest.ini").write_text(text)
    with pytest.raises(CassetteError, match=message):
        Settings().overlaid(project_values(tmp_path))


def test_explain_adds_its_options_to_the_projects_settings(tape, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with use_cassette(tape.path, "record", variables=["uuid"]):
        send(tape.url, chat(f"Order {uuid.uuid4()}", user="ana"))
    Path("request.json").write_text(json.dumps(chat(f"Order {uuid.uuid4()}", user="bo")))
    explain = ["explain", str(tape.path), "request.json", "--ignore-field=user"]
    assert cli.main(explain) == 1
    assert cli.main([*explain, "--variable=uuid"]) == 0
    Path("pytest.ini").write_text("[pytest]\nllm_variables = uuid\nllm_ignore_fields = seed")
    assert cli.main(explain) == 0


def test_stale_fail_refuses_an_accepted_answer_of_a_test_or_its_fixture(project):
    suite = """
        @pytest.fixture(scope="module")
        def plan(): ask("Write a plan for the {0} day")
        def test_own(llm_cassette): ask("Say hello to the {0} world")
        def test_fixture(plan, llm_cassette): pass
        def test_fresh(llm_cassette): ask()
    """
    project.tests(suite.format("whole"))
    project.record()
    project.tests(suite.format("entire"))
    project.run("--llm-accept").assert_outcomes(passed=3)
    project.run("--llm-stale=report").assert_outcomes(passed=3)
    result = project.run("--llm-stale=fail")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*test_own has 1 stale call", "*fixture plan has 1 stale call"])
    project.record("--llm-stale=fail", flag="--llm-record=stale").assert_outcomes(passed=3)
