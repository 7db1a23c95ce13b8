"""Beside other plugins, runners and settings."""

import json

import pytest

from tests.support import replies
from tests.support.platforms import needs_trio

ASYNC = """
    import openai
    {}
    async def test_it(llm_cassette{}):
        async with openai.AsyncOpenAI() as client:
            stream = await client.chat.completions.create(**body("Hi"), stream=True)
            assert [chunk async for chunk in stream]
"""


def test_pytest_asyncio_with_warnings_as_errors(project):
    project.tests(ASYNC.format("@pytest.mark.asyncio", ""))
    project.round_trip("-W", "error", subprocess=True, passed=1)


@needs_trio
def test_anyio_on_both_backends(project):
    marks = '@pytest.mark.anyio\n    @pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])'
    project.tests(ASYNC.format(marks, ", anyio_backend"))
    project.round_trip(passed=2)


UNITTEST = """
    import unittest

    @pytest.mark.llm_cassette
    class TestSync(unittest.TestCase):
        def test_it(self):
            self.assertIn("Hi", ask({0!r}))

    @pytest.mark.llm_cassette
    class TestAsync(unittest.IsolatedAsyncioTestCase):
        async def test_it(self):
            self.assertIn("Hi", ask({0!r}))
"""


def test_unittest_classes(project):
    project.tests(UNITTEST.format("Hi"))
    project.round_trip(passed=2)
    project.run("--llm-estimator=chars4", "--llm-drift-threshold=5%").assert_outcomes(failed=2)
    project.tests(UNITTEST.format("Hi there"))
    result = project.run()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["Cassette miss: the request changed*", "2 tests: messages*"])


@pytest.mark.parametrize(
    "suite",
    [
        """
        import unittest

        @pytest.mark.llm_cassette
        class TestIt(unittest.TestCase):
            def test_it(self):
                ask()
        """,
        pytest.param(
            """
            def test_it(llm_cassette, subtests):
                with subtests.test("one"):
                    ask()
            """,
            marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="no subtests built in"),
        ),
    ],
    ids=["unittest", "subtests"],
)
def test_a_failure_that_raises_nothing_still_keeps_the_old_cassette(project, suite):
    project.tests(suite)
    assert project.record().ret == 0
    before = project.cassettes()
    project.server.will(replies.error(401))
    assert project.record(flag="--llm-record=all").ret == 1
    assert project.cassettes() == before
    project.tests(suite.replace("ask()", "ask('other')"))
    result = project.run()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["Cassette miss: the request changed*"])


def test_each_rerun_starts_the_cassette_afresh(project):
    project.tests("""
        runs = []

        @pytest.mark.flaky(reruns=2)
        def test_it(llm_cassette):
            runs.append(ask())
            assert len(llm_cassette.calls) == 1 and len(runs) == 3
    """)
    project.round_trip(passed=1)
    assert (len(project.server.seen), len(project.stored())) == (3, 1)


def test_xdist(project):
    project.load_only("xdist.plugin")
    project.tests("""
        @pytest.mark.parametrize("n", range(4))
        def test_it(llm_cassette, n):
            assert ask(f"prompt {n}").endswith(f"prompt {n}")
    """)
    result = project.round_trip("-n2", subprocess=True, passed=4)
    result.stdout.fnmatch_lines(["*4 calls replayed*124*"])


def test_a_frozen_clock(project):
    project.tests("""
        import time_machine

        @time_machine.travel(0, tick=False)
        def test_it(llm_cassette):
            ask()
    """)
    project.round_trip(passed=1)


ONLY_HTTPX2 = """
    import os, sys

    def test_it(llm_cassette):
        import httpx2  # only now, with the cassette on
        {}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        httpx2.post(url, json={{"model": "m", "messages": []}}).raise_for_status()
        assert len(llm_cassette.calls) == 1
        assert sys.modules.get("httpx", httpx2) is httpx2
        assert not {{"vcr", "urllib3", "aiohttp", "yaml"}} & set(sys.modules)
"""


@pytest.mark.parametrize("line", ["", "httpx2.alias_httpx()"])
def test_with_only_httpx2_in_use_no_other_library_is_loaded(project, monkeypatch, line):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.file("test_it.py", ONLY_HTTPX2.format(line))
    project.round_trip("-p", "llm_cassette", subprocess=True, passed=1)


@pytest.mark.parametrize("ini", ["", "llm_drift_threshold = 10%"])
def test_a_run_that_uses_no_cassette_loads_next_to_nothing(project, monkeypatch, ini):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.ini(ini)
    project.file(
        "test_it.py",
        """
        import sys

        def test_it():
            assert "pytest_cassette_llm.plugin" in sys.modules
            assert not {"httpx", "httpx2", "msgspec", "vcr", "yaml"} & set(sys.modules)
        """,
    )
    result = project.run("-p", "llm_cassette", subprocess=True)
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("llm-cassette:*")


def test_pytest_rewrites_the_assertions_of_the_tests_and_not_those_of_the_plugin(project):
    project.load_only()
    project.tests("""
        pytest.register_assert_rewrite("pytest_cassette_llm.recorder")  # as for an installed plugin

        def test_it(llm_cassette):
            from pytest_cassette_llm.recorder import session
            assert "@pytest_ar" in globals()
            assert "@pytest_ar" not in vars(session)
    """)
    project.run(subprocess=True).assert_outcomes(passed=1)


def test_a_test_that_does_not_ask_is_left_alone(project):
    project.tests("""
        import os, httpx
        original = httpx.HTTPTransport.handle_request

        def test_taped(llm_cassette):
            assert os.environ["OPENAI_API_KEY"]

        def test_plain():
            assert httpx.HTTPTransport.handle_request is original
            assert "OPENAI_API_KEY" not in os.environ
            assert ask()
    """)
    # In this process, a thread that an earlier test left running would keep the patches on.
    project.run(subprocess=True).assert_outcomes(passed=2)
    assert (len(project.server.seen), project.cassettes()) == (1, {})


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("test", [False, True]), ("Session", [True, True]), ("off", [False, False])],
)
def test_when_keys_hold_a_placeholder(project, setting, expected):
    project.ini(f"llm_placeholder_keys = {setting}")
    project.tests(f"""
        import os
        at_import = "ANTHROPIC_API_KEY" in os.environ

        def test_it(llm_cassette):
            assert [at_import, "ANTHROPIC_API_KEY" in os.environ] == {expected}
    """)
    project.run().assert_outcomes(passed=1)


def test_a_key_that_is_set_stays_and_an_empty_one_counts_as_unset(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "mine")
    monkeypatch.setenv("GEMINI_API_KEY", "")
    project.tests("""
        import os

        def test_taped(llm_cassette):
            assert os.environ["OPENAI_API_KEY"] == "mine" and os.environ["GEMINI_API_KEY"]

        def test_plain():
            assert os.environ["GEMINI_API_KEY"] == ""
    """)
    project.run().assert_outcomes(passed=2)


def test_ctrl_c_keeps_the_calls_that_were_paid_for(project):
    project.load_only()
    project.tests("""
        def test_it(llm_cassette):
            ask()
            raise KeyboardInterrupt
    """)
    assert project.record(subprocess=True).ret == pytest.ExitCode.INTERRUPTED
    assert "Answer 1" in json.dumps(project.stored())
