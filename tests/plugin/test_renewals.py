"""A wider fixture's new recording and its tests' take effect together."""

import pytest

from tests.support import replies

SUITE = """
    import os
    tries = []

    @pytest.fixture(scope="{scope}")
    def plan(): return ask("plan")

    def test_first(plan, llm_cassette): print("SAW", ask(f"first {{plan}}"))
    def test_between():
        if os.getenv("TROUBLE"): {between}
    def test_last(plan, llm_cassette):
        if os.getenv("TROUBLE"): {last}
        ask(f"last {{plan}}")
"""
OLD, NEW = "*SAW Answer 2 to: first Answer 1*", "*SAW Answer 5 to: first Answer 4*"


@pytest.fixture
def renew(project, monkeypatch):
    """Record the suite, and then record it afresh with this trouble."""

    def run(*flags, between="pass", last="pass", scope="module", subprocess=False):
        project.tests(SUITE.format(between=between, last=last, scope=scope))
        project.record().assert_outcomes(passed=3)
        with monkeypatch.context() as patch:
            patch.setenv("TROUBLE", "1")
            return project.record(*flags, flag="--llm-record=all", subprocess=subprocess)

    return run


def replays(project, answer):
    result = project.run("-s")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines([answer])


@pytest.mark.parametrize(
    "trouble",
    [
        {"between": "pytest.exit('stop')", "scope": "session"},
        {"between": "assert False"},
        {"last": "assert False"},
        {"last": "pytest.skip()"},
        {"between": "import signal; signal.raise_signal(signal.SIGTERM)", "subprocess": True},
    ],
    ids=["an interrupt", "exitfirst", "a failure", "a skip", "SIGTERM"],
)
def test_an_unfinished_renewal_changes_no_replay_and_is_not_paid_for_twice(project, renew, trouble):
    project.load_only()
    renew("-x", **trouble)
    replays(project, OLD)
    project.record().assert_outcomes(passed=3)
    replays(project, NEW)
    assert len(project.server.seen) == 6
    assert not any(b"set_aside" in content for content in project.cassettes().values())


def test_a_part_of_the_suite_does_not_finish_it(project, renew):
    result = renew(last="assert False")
    result.stdout.fnmatch_lines(["*fixture plan still replay*test_it.py::test_last failed*"])
    project.record("-k", "first", "--llm-unused=delete").assert_outcomes(passed=1)
    replays(project, OLD)


def test_nor_does_a_node_id_begin_it_for_a_session_fixture(project, renew):
    renew("test_it.py::test_last", scope="session")
    replays(project, OLD)


def test_a_test_that_asks_for_it_as_it_runs_is_a_user(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def plan(): return ask()
        def test_static(plan, llm_cassette): ask(plan)
        def test_dynamic(request, llm_cassette): ask("and " + request.getfixturevalue("plan"))
    """)
    project.record()
    for selection in "static", "test_":
        project.record("-k", selection, flag="--llm-record=all")
        project.run().assert_outcomes(passed=2)


def test_a_rerun_that_passes_is_a_pass(project, renew):
    renew("--reruns=1", last="tries.append(1); assert len(tries) > 1")
    replays(project, NEW)


def test_a_skipped_test_with_no_recording_holds_nothing_back(project):
    suite = SUITE.format(between="pass", last="pass", scope="module")
    project.tests(suite + "    @pytest.mark.skip\n    def test_never(plan, llm_cassette): pass")
    project.record()
    project.record(flag="--llm-record=all")
    project.run("-s").stdout.fnmatch_lines([NEW])


def test_a_failure_on_another_worker_holds_it_back(project, renew):
    project.load_only("xdist.plugin")
    renew("-n2", "--dist=load", "--maxschedchunk=1", last="assert False", subprocess=True)
    replays(project, OLD)


def test_a_session_fixture_is_not_renewed_for_one_of_its_modules(project):
    project.tests("@pytest.fixture(scope='session')\ndef plan(): return ask()", "conftest.py")
    for name in "ab":
        project.tests(f"def test_it(plan, llm_cassette): ask(plan + '{name}')", f"test_{name}.py")
    project.record()
    result = project.record("test_a.py", flag="--llm-record=all")
    result.stdout.fnmatch_lines(["*fixture.plan.llm.json was not recorded afresh*"])
    project.run().assert_outcomes(passed=2)
    project.record("test_a.py", "test_b.py", flag="--llm-record=all").assert_outcomes(
        passed=2, warnings=0
    )


def test_a_fixture_that_fell_back_does_not_leave_its_tests_on_the_fallback(project):
    project.tests("""
        @pytest.fixture(scope="module")
        def plan(): return str(post(body("plan")).status_code)
        def test_it(plan, llm_cassette): ask(plan)
    """)
    project.record()
    project.server.will(replies.error(503))
    project.record(flag="--llm-record=all").assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)


def test_a_rerun_asks_the_model_again(project):
    project.tests("def test_it(llm_cassette): assert 'Answer 2' in ask()")
    project.record("--reruns=1")
    project.run().assert_outcomes(passed=1)
