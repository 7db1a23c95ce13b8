"""`llm_all_tests`, `llm_live`, and the threads that a finished test leaves behind."""

import pytest

from tests.support.project import KEY


def sent(project):
    return [seen.json["messages"][0]["content"] for seen in project.server.seen]


@pytest.fixture
def guarded(project):
    project.ini("llm_all_tests = true")
    return project


def test_every_test_has_a_cassette_but_a_live_one(guarded):
    guarded.tests("""
        def test_forgot(): ask("forgot")
        @pytest.mark.llm_live
        def test_meant(): ask("meant")
    """)
    guarded.run().assert_outcomes(failed=1, passed=1)
    assert sent(guarded) == ["meant"]
    guarded.record().assert_outcomes(passed=2)
    assert list(guarded.cassettes()) == ["cassettes/test_it/test_forgot.llm.json"]


@pytest.mark.parametrize("flags", [(), ("--llm-record",)], ids=["replay", "record"])
@pytest.mark.parametrize("file", ["conftest.py", "test_it.py"])
def test_a_call_at_import_is_refused(guarded, file, flags):
    guarded.tests("ask()\ndef test_it(): pass", file)
    result = guarded.run(*flags)
    assert result.ret in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
    assert "Move the call into a test or a fixture" in result.stdout.str() + result.stderr.str()
    assert not sent(guarded)


def test_a_client_that_is_built_at_import_has_a_key_and_a_live_test_has_none(guarded):
    guarded.tests("""
        import os
        AT_IMPORT = os.environ["OPENAI_API_KEY"]
        def test_replayed(): assert os.environ["OPENAI_API_KEY"] == AT_IMPORT
        @pytest.mark.llm_live
        def test_live(): assert "OPENAI_API_KEY" not in os.environ
    """)
    guarded.run().assert_outcomes(passed=2)
    guarded.load_only("xdist.plugin")
    guarded.run("-n1", subprocess=True).assert_outcomes(passed=2)


def test_a_live_test_sends_the_real_key(guarded, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    guarded.tests("def test_a(): pass\n@pytest.mark.llm_live\ndef test_b(): ask()")
    guarded.run().assert_outcomes(passed=2)
    assert guarded.server.seen[0].headers["authorization"] == f"Bearer {KEY}"


def test_the_closest_marker_or_argument_decides(project):
    project.tests("""
        @pytest.fixture(autouse=True)
        def everywhere(llm_cassette): pass

        @pytest.mark.llm_cassette
        class TestRecorded:
            @pytest.mark.llm_live
            def test_live(self): ask("live 1")
            @pytest.mark.llm_live
            def test_reads_no_cassette(self, llm_cassette): llm_cassette.calls

        @pytest.mark.llm_live
        class TestLive:
            def test_live(self): ask("live 2")
            @pytest.mark.llm_budget(calls=1)
            def test_marked(self): ask()
            def test_asks(self, llm_cassette): ask()
    """)
    result = project.run()
    result.assert_outcomes(passed=2, failed=3)
    result.stdout.fnmatch_lines(["*llm_cassette.calls can't be used in a test that is marked*"])
    assert sent(project) == ["live 1", "live 2"]


LEFT_RUNNING = """
    import contextlib, threading
    go = threading.Event()
    def later():
        go.wait(20)
        with contextlib.suppress(BaseException):
            ask("left over")
    thread = threading.Thread(target=later)
    def test_starts(llm_cassette): thread.start()
    {}
    def test_next(): go.set(); thread.join(); ask("its own")
"""


@pytest.mark.parametrize("flags", [(), ("--llm-record",), ("--llm-live",)], ids=str)
def test_a_finished_tests_thread_is_refused_in_a_test_with_no_cassette(project, flags):
    project.tests(LEFT_RUNNING.format("def test_between(): pass"))
    result = project.run(*flags)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["*its thread was started by a test that has ended*"])
    assert sent(project) == ["its own"]


def test_recording_it_for_another_test_names_both(project):
    project.tests(LEFT_RUNNING.format("@pytest.mark.llm_cassette"))
    result = project.record()
    result.stdout.fnmatch_lines(
        ["*test_it.py::test_next has a call*test_it.py::test_starts start*"]
    )
