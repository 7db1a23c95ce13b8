"""A suite recorded by pytest-recording is gated as it is, then imported and replayed."""

import pytest

from tests.support.project import KEY

SUITE = r"""
    IDS = ["a/b", "gpt-4.1", "openai:GPT", "with space", "é", "it's", "x.json", "long " * 80]

    @pytest.mark.vcr
    def test_plain():
        assert ask("first").endswith("first") and ask("second").endswith("second")

    @pytest.mark.vcr()
    def test_Stream():
        reply = post(body("Hi", stream=True, stream_options={"include_usage": True}))
        assert reply.text.endswith("data: [DONE]\n\n")

    @pytest.mark.vcr
    @pytest.mark.parametrize("prompt", IDS, ids=IDS)  # or pytest may shorten the long one
    def test_ids(prompt):
        assert ask(prompt).endswith(prompt[:60])

    @pytest.mark.vcr
    class TestOuter:
        @pytest.mark.parametrize("prompt", ["a.b", "A:b"])
        def test_plain(self, prompt):
            assert ask(prompt).endswith(prompt)

        class TestInner:
            def test_plain(self):
                assert ask("inner").endswith("inner")

    @pytest.mark.vcr
    @pytest.mark.default_cassette("Named.yaml")
    def test_named():
        assert ask("named").endswith("named")
"""
TESTS = 14


def test_gate_import_swap_and_replay(project, cli):
    project.tests(SUITE)
    project.record(flag="--record-mode=once").assert_outcomes(passed=TESTS)
    project.server.stop()
    sources = {path: path.read_bytes() for path in project.path.rglob("*.yaml")}
    assert all(KEY.encode() in content for content in sources.values())

    def gated():
        result = project.run()
        result.assert_outcomes(passed=TESTS)
        result.stdout.fnmatch_lines(["*15 calls replayed*465*105*"])
        project.run("--llm-drift-threshold=1%").assert_outcomes(failed=TESTS)

    project.ini("llm_observe_vcr = true", "llm_estimator = chars4")
    gated()

    code, out, _ = cli(project.path)
    assert (code, f"Converted {TESTS} file(s) with 15 call(s)" in out) == (0, True)
    assert {path: path.read_bytes() for path in sources} == sources
    imported = project.cassettes()
    assert not any(KEY.encode() in content for content in imported.values())

    for path in sources:
        path.unlink()
    project.tests(SUITE.replace("mark.vcr", "mark.llm_cassette"))
    project.ini("llm_estimator = chars4")
    gated()
    project.run("--llm-unused=fail").assert_outcomes(passed=TESTS)
    project.record().assert_outcomes(passed=TESTS)
    assert project.cassettes() == imported


def test_a_cassette_named_in_the_marker_and_shared(project, cli):
    source = """
        @pytest.mark.default_cassette("shared")
        @pytest.mark.vcr
        def test_one():
            assert ask() == "Answer 1 to: hello there"

        @pytest.mark.vcr("shared.yaml")
        def test_two():
            assert ask() == "Answer 1 to: hello there"
    """
    project.tests(source)
    project.record(flag="--record-mode=once").assert_outcomes(passed=2)
    project.server.stop()
    assert cli(project.path)[0] == 0
    project.tests(source.replace("mark.vcr", "mark.llm_cassette"))
    project.run().assert_outcomes(passed=2)


@pytest.mark.parametrize("cure", ['match="sequence"', 'ignore_fields=["user"]'])
def test_a_field_that_vcrpy_removed_is_a_miss_until_it_is_ignored(project, cli, cure):
    source = """
        @pytest.mark.MARKER
        def test_it():
            assert ask(user="ann") == "Answer 1 to: hello there"
    """
    project.tests(source.replace("MARKER", 'vcr(filter_post_data_parameters=["user"])'))
    project.record(flag="--record-mode=once").assert_outcomes(passed=1)
    project.server.stop()
    cli(project.path)
    project.tests(source.replace("MARKER", "llm_cassette"))
    project.run().stdout.fnmatch_lines(["*request changed at*user*"])
    project.tests(source.replace("MARKER", f"llm_cassette({cure})"))
    project.run().assert_outcomes(passed=1)


def test_an_imported_cassette_is_recorded_again_in_place(project, cli):
    source = """
        @pytest.mark.vcr
        @pytest.mark.parametrize("model", ["a:b"])
        def test_it(model):
            assert ask("one").endswith("one")
    """
    project.tests(source)
    project.record(flag="--record-mode=once").assert_outcomes(passed=1)
    cli(project.path)
    project.tests(source.replace("mark.vcr", "mark.llm_cassette").replace("one", "two"))
    project.round_trip(passed=1)
    assert [call["request"]["json"]["messages"][0]["content"] for call in project.stored()] == [
        "two"
    ]
