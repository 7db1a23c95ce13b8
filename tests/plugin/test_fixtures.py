"""Fixtures that are wider than a test."""

import pytest

from tests.support import replies

SUITE = """
    @pytest.fixture(scope={scope!r})
    def summary():
        yield ask("set up")
        ask("tear down")

    class TestIt:
        def test_a(self, summary, llm_cassette):
            assert "set up" in summary and "a" in ask("a")
            assert len(llm_cassette.calls) == 1

        def test_b(self, summary, llm_cassette):
            assert "set up" in summary and "b" in ask("b")
"""
A, B = "test_it.py::TestIt::test_a", "test_it.py::TestIt::test_b"


@pytest.mark.parametrize("scope", ["class", "module", "package", "session"])
def test_it_has_its_own_cassette_and_every_order_passes(project, scope):
    project.tests(SUITE.format(scope=scope))
    project.round_trip(passed=2)
    [own] = [data for name, data in project.cassettes().items() if "fixture.summary" in name]
    assert b"set up" in own
    assert b"tear down" in own
    for order in [A], [B], [B, A]:
        project.run(*order).assert_outcomes(passed=len(order))


def test_it_is_covered_when_a_test_with_no_cassette_comes_first(project):
    project.file(
        "conftest.py",
        """
        import pytest
        from app import ask

        @pytest.fixture(scope="session")
        def summary():
            return ask("shared")
        """,
    )
    project.tests("def test_plain(summary): assert summary", "test_a.py")
    project.tests("def test_taped(summary, llm_cassette): assert summary", "test_b.py")
    project.round_trip(passed=2)
    assert list(project.cassettes()) == ["cassettes/conftest/fixture.summary.llm.json"]
    project.run("test_a.py").assert_outcomes(passed=1)


@pytest.mark.parametrize("ini", ["", "llm_cassette_dir = tapes"])
def test_once_recorded_it_replays_for_a_test_with_no_cassette_alone(project, ini):
    project.ini(ini)
    project.tests(SUITE.format(scope="module") + "\n    def test_plain(summary): assert summary")
    project.round_trip(passed=3)
    project.run("test_it.py::test_plain").assert_outcomes(passed=1)


def test_each_parameter_has_a_file_and_so_has_what_depends_on_it(project):
    project.tests("""
        @pytest.fixture(scope="module", params=["small", {"size": "large"}])
        def model(request):
            return request.param

        @pytest.fixture(scope="module")
        def summary(model):
            return ask(f"as {model}")

        def test_it(summary, model, llm_cassette):
            assert str(model) in summary
    """)
    project.round_trip(passed=2)
    assert list(project.cassettes()) == [
        "cassettes/test_it/fixture.summary[model1].llm.json",
        "cassettes/test_it/fixture.summary[small].llm.json",
    ]


@pytest.mark.parametrize(
    "values",
    [("{'doc': 'a'}", "{'doc': 'b'}"), ("1", "'1'"), ("Doc('a')", "Doc('b')")],
    ids=["dicts", "a number and its text", "objects"],
)
def test_indirect_parameters_never_share_a_file(project, values):
    project.tests(f"""
        class Doc:
            def __init__(self, text): self.text = text

        @pytest.fixture(scope="module")
        def summary(request): return ask(repr(getattr(request.param, "text", request.param)))

        @pytest.mark.parametrize("summary", [{values[0]}], indirect=True)
        def test_a(summary, llm_cassette): pass

        @pytest.mark.parametrize("summary", [{values[1]}], indirect=True)
        def test_b(summary, llm_cassette): pass
    """)
    project.round_trip(passed=2)
    assert len(project.cassettes()) == 2
    project.run("-k", "test_b").assert_outcomes(passed=1)


def test_a_file_that_is_named_by_the_index_of_a_parameter_still_replays(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def summary(request): return ask(request.param["doc"])

        @pytest.mark.parametrize("summary", [{"doc": "a"}], indirect=True)
        def test_a(summary, llm_cassette): pass
    """)
    project.record()
    [path] = project.path.rglob("*.llm.json")
    path.rename(path.with_name("fixture.summary[summary0].llm.json"))
    for _ in range(2):
        project.run("--llm-unused=delete").assert_outcomes(passed=1)


RESTING = """
    @pytest.fixture(scope="module")
    def summary(): return ask("set up")
    def test_a(summary, llm_cassette): ask("a " + summary)
    def test_b(summary, llm_cassette): ask("b " + summary)
"""


def test_it_is_not_recorded_afresh_for_only_some_of_its_tests(project):
    project.tests(RESTING)
    project.record()
    result = project.record("test_it.py::test_a", flag="--llm-record=all")
    result.stdout.fnmatch_lines(["*fixture.summary.llm.json was not recorded afresh*"])
    project.run().assert_outcomes(passed=2)


def test_its_old_answer_stays_for_a_test_that_failed_on_the_new_one(project):
    project.tests(RESTING)
    project.record()
    project.server.will(project.server.usual, project.server.usual, replies.error(429))
    project.record(flag="--llm-record=all").assert_outcomes(passed=1, failed=1)
    project.run("-k", "test_b").assert_outcomes(passed=1)
    project.record().assert_outcomes(passed=2)
    project.run().assert_outcomes(passed=2)
    assert len(project.server.seen) == 7


@pytest.mark.parametrize("call", ["ask()", "swallow()"])
def test_its_miss_reaches_every_test_that_uses_it(project, call):
    project.tests(f"""
        def swallow():
            try:
                ask()
            except BaseException:
                pass

        @pytest.fixture(scope="module")
        def summary():
            {call}

        def test_a(summary, llm_cassette): pass
        def test_b(summary, llm_cassette): pass
    """)
    result = project.run()
    assert "passed" not in result.parseoutcomes()
    result.stdout.fnmatch_lines(["Cassette miss: no cassette yet", "*fixture.summary.llm.json"])
    result.stdout.fnmatch_lines(["*::test_a - *Cassette miss*", "*::test_b - *Cassette miss*"])
    assert not project.server.seen


def test_a_miss_in_its_teardown_is_an_error(project):
    project.tests(SUITE.format(scope="module"))
    project.record().assert_outcomes(passed=2)
    project.tests(SUITE.format(scope="module").replace("tear down", "clean up"))
    result = project.run()
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*Cassette miss: the request changed at messages[[]0].content"])


def test_its_damaged_cassette_is_a_short_error(project):
    project.tests(SUITE.format(scope="module"))
    project.file("cassettes/test_it/fixture.summary.llm.json", '{"version": 1')
    result = project.run()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["Can't read the cassette*truncated*"])
    result.stdout.no_fnmatch_line("*pytest_cassette_llm*")


def test_its_drift_fails_the_tests_that_use_it(project):
    project.tests(SUITE.format(scope="module"))
    project.record().assert_outcomes(passed=2)
    result = project.run("--llm-estimator=chars4", "--llm-drift-threshold=10%")
    result.stdout.fnmatch_lines(["Token drift*of fixture summary)"])


@pytest.mark.parametrize(
    "suite",
    [
        """
        import unittest

        @pytest.mark.llm_cassette
        class TestIt(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.summary = ask("set up")

            def test_a(self): assert self.summary and ask("a")
            def test_b(self): assert self.summary and ask("b")
        """,
        """
        pytestmark = pytest.mark.llm_cassette

        def setup_module():
            ask("set up")

        class TestIt:
            def test_a(self): assert ask("a")
            def test_b(self): assert ask("b")
        """,
    ],
    ids=["setUpClass", "setup_module"],
)
def test_classic_set_up_is_such_a_fixture(project, suite):
    project.tests(suite)
    project.round_trip(passed=2)
    project.run(B).assert_outcomes(passed=1)
