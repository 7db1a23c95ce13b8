"""cassetter installed beside us."""

import pytest

from pytest_cassette_llm import use_cassette
from pytest_cassette_llm.cli import main
from tests.migration.samples import record as sample

SUITE = """
    @pytest.mark.llm_cassette
    def test_ours():
        assert ask("ours").endswith("ours")

    @pytest.mark.vcr
    @pytest.mark.parametrize("prompt", ["theirs:1"])
    def test_theirs(prompt):
        assert ask(prompt).endswith(prompt)

    @pytest.mark.llm_cassette
    def test_ours_again():
        assert ask("again").endswith("again")
"""


def test_each_keeps_to_its_own_tests_and_its_files_import(project):
    project.tests(SUITE)
    project.record("--record-mode=once", subprocess=True).assert_outcomes(passed=3)
    [theirs] = project.path.rglob("*.yaml")
    assert theirs.read_text("utf-8").count("- request:") == 1
    assert [b"theirs" in each for each in project.cassettes().values()] == [False, False]
    project.server.stop()
    project.run(subprocess=True).assert_outcomes(passed=3)

    assert main(["import", str(project.path)]) == 0
    project.tests(SUITE.replace("mark.vcr", "mark.llm_cassette"))
    project.run(subprocess=True).assert_outcomes(passed=3)


def test_a_gate_on_a_test_that_cassetter_replays_does_not_pass_in_silence(project):
    project.tests(
        SUITE.replace("@pytest.mark.vcr", '@pytest.mark.llm_drift("1%")\n    @pytest.mark.vcr')
    )
    result = project.run("-k", "theirs", subprocess=True)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*cassetter replays*llm-cassette import*"])


@pytest.mark.parametrize("extension", ["yaml", "toml"])
def test_what_this_release_writes_imports(tmp_path, server, extension):
    plain, *others = sample.record(tmp_path / f"it.{extension}")
    assert main(["import", str(tmp_path)]) == 0
    server.stop()
    with use_cassette(tmp_path / "it.llm.json"):
        assert sample.converse(server.url) == [plain, *others]
