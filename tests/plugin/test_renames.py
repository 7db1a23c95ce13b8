"""Recordings follow their requests when tests are renamed or moved, and when cases shift."""

import pytest

EVAL = """
    CASES = {cases}
    @pytest.mark.parametrize("case", {parameters})
    def test_eval(llm_cassette, case):
        question = {question}
        assert ask(question).endswith(question)
"""
# Parameters that are indices say nothing of which case has moved where.
BY_VALUE = {"parameters": "[[case] for case in CASES]", "question": "case[0]"}
BY_INDEX = {"parameters": "range(len(CASES))", "question": "CASES[case]"}


@pytest.fixture
def project(project):
    project.load_only("xdist.plugin")
    return project


def write(project, cases, how=BY_VALUE):
    project.tests(EVAL.format(cases=cases.split(), **how))


def names(project):
    return [
        name.removeprefix("cassettes/").removesuffix(".llm.json") for name in project.cassettes()
    ]


def test_a_rename_is_told_once_and_then_moved_unchanged(project):
    source = "@pytest.mark.parametrize('n', range(2))\ndef {}(llm_cassette, n): ask()"
    project.tests(source.format("test_old"))
    project.record()
    before = list(project.cassettes().values())
    project.tests(source.format("test_new"))
    result = project.run()
    assert result.stdout.str().count("_ test_new[") == 1
    result.stdout.fnmatch_lines(
        ["*look renamed*", "*test_new[[]1] was *test_old[[]1].llm.json", "*2 tests*--llm-accept"]
    )
    result.stdout.no_fnmatch_line("*misses by cause*")
    project.run("--llm-accept").assert_outcomes(passed=2)
    assert names(project) == ["test_it/test_new[0]", "test_it/test_new[1]"]
    assert list(project.cassettes().values()) == before


@pytest.mark.parametrize("ini", ["", "llm_cassette_dir = cassettes"])
def test_a_module_moves_with_its_fixture_and_its_shared_cassette(project, ini):
    project.ini(ini)
    source = """
        @pytest.fixture(scope="module")
        def plan(): return ask("plan")
        def test_one(llm_cassette, plan): ask("one " + plan)
        @pytest.mark.llm_cassette("shared")
        def test_two(plan): ask("two " + plan)
    """
    old = project.tests(source, "a/test_old.py")
    project.record()
    old.unlink()
    project.tests(source, "b/test_new.py")
    project.record().assert_outcomes(passed=2)
    assert len(project.server.seen) == 3
    assert [name.count("test_new") for name in names(project)] == [1, 1, 1]


def test_a_test_follows_from_a_module_that_is_not_collected(project):
    project.tests("def test_moves(llm_cassette): ask('a')\ndef test_stays(llm_cassette): ask('b')")
    project.record()
    project.tests("def test_stays(llm_cassette): ask('b')")
    project.tests(
        "def test_moves(llm_cassette): ask('a')\ndef test_stays(llm_cassette): ask('b')",
        "test_2.py",
    )
    project.run("--llm-accept", "test_2.py").assert_outcomes(passed=1, failed=1)
    assert names(project) == ["test_2/test_moves", "test_it/test_stays"]


def test_a_renamed_test_sees_the_keys_that_it_was_recorded_with(project, monkeypatch):
    source = "import os\ndef {}(llm_cassette): assert os.environ['GROQ_API_KEY'] and ask()"
    project.tests(source.format("test_old"))
    monkeypatch.setenv("GROQ_API_KEY", "made-up-Groq-0123456789")
    project.record()
    monkeypatch.delenv("GROQ_API_KEY")
    project.tests(source.format("test_new"))
    project.run("--llm-accept").assert_outcomes(passed=1)


def test_equal_concurrent_calls_keep_their_callers_answers(project):
    source = """
        import asyncio
        async def main():
            return await asyncio.gather(*(asyncio.to_thread(ask) for _ in range(3)))
        def {}(llm_cassette):
            print("answers", asyncio.run(main()))
    """
    project.tests(source.format("test_old"))
    [recorded] = [line for line in project.record("-s").outlines if "answers [" in line]
    project.tests(source.format("test_new"))
    assert recorded in project.run("--llm-accept", "-s").outlines


def test_a_test_that_fails_on_its_answer_still_takes_it(project):
    project.tests("def test_old(llm_cassette): assert not ask()")
    project.record()
    project.tests("def test_new(llm_cassette): assert not ask()")
    project.run("--llm-accept").assert_outcomes(failed=1)
    assert names(project) == ["test_it/test_new"]


@pytest.mark.parametrize("how", [BY_VALUE, BY_INDEX], ids=["values", "indices"])
@pytest.mark.parametrize(("cases", "new"), [("x a b c", 1), ("b c", 0), ("c a b", 0)])
def test_only_a_new_case_is_paid_for(project, how, cases, new):
    write(project, "a b c", how)
    project.record()
    write(project, cases, how)
    assert project.record().ret == 0
    assert (len(project.server.seen), len(names(project))) == (3 + new, len(cases.split()))


def test_cases_shift_under_xdist(project):
    write(project, "a b c d")
    project.record()
    write(project, "x d a b c")
    project.record("-n", "2").assert_outcomes(passed=5)
    project.run().assert_outcomes(passed=5)
    assert (len(project.server.seen), len(names(project))) == (5, 5)


def test_a_case_that_did_not_run_keeps_its_answer_in_a_spare_file(project):
    write(project, "a b")
    project.record()
    write(project, "x a b")
    for case in "case0", "case1", "case2":
        project.record("-k", case).assert_outcomes(passed=1)
    assert (len(project.server.seen), len(names(project))) == (3, 3)


def test_a_new_sample_never_takes_the_answer_of_one_that_exists(project):
    write(project, "a", BY_INDEX)
    project.record()
    write(project, "a a", BY_INDEX)
    project.run("--llm-accept", "test_it.py::test_eval[1]").assert_outcomes(failed=1)
    project.record().assert_outcomes(passed=2)
    assert len(project.server.seen) == 2


def test_a_new_case_of_a_renamed_test_leaves_the_others_their_answers(project):
    source = "@pytest.mark.parametrize('q', {})\ndef {}(llm_cassette, q): ask('plan')"
    project.tests(source.format(["a"], "test_old"))
    project.record()
    project.tests(source.format(["new", "a"], "test_new"))
    project.run("--llm-accept").assert_outcomes(passed=1, failed=1)
    assert names(project) == ["test_it/test_new[a]"]


def test_a_wrong_guess_fails_the_run_and_is_not_kept(project):
    write(project, "a b", BY_INDEX)
    project.record()
    write(project, "b b", BY_INDEX)
    result = project.run("--llm-accept")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*test_eval[[]0] sends the same request as *test_eval[[]1]*"])
    assert project.record().ret == 0
    assert len(project.server.seen) == 3


def test_a_cassette_that_code_opens_by_its_path_is_left_alone(project):
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    (project.path / "cassettes/test_it").rename(project.path / "cassettes/samples")
    project.run("--llm-accept").assert_outcomes(failed=1)


def test_a_run_with_no_miss_reads_no_other_cassette(project, monkeypatch):
    write(project, "a b")
    project.record()
    monkeypatch.setattr("pytest_cassette_llm.runner.journal._calls_at", None)
    monkeypatch.setattr("pytest_cassette_llm.runner.owners.Owners._folders", None)
    for flags in [], ["--llm-accept"], ["--llm-record"]:
        project.run(*flags).assert_outcomes(passed=2)


@pytest.mark.parametrize(
    "source",
    [
        """
        class Test{0}:
            @pytest.fixture(scope="class")
            def plan(self): return ask("plan")
            def test_it(self, llm_cassette, plan): ask(plan)
        """,
        """
        import unittest
        @pytest.mark.llm_cassette
        class {0}Case(unittest.TestCase):
            def test_it(self): ask()
        """,
        """
        @pytest.mark.llm_cassette("shared")
        def test_{0}(): ask()
        @pytest.mark.llm_cassette("shared")
        def test_stays(): ask()
        """,
        """
        import uuid
        @pytest.mark.llm_cassette(variables=["uuid"])
        def test_{0}():
            for order in str(uuid.uuid4()), str(uuid.uuid4()):
                assert order in ask(order)
        """,
    ],
    ids=["class", "unittest", "section", "variables"],
)
def test_nothing_is_left_under_the_old_name(project, source):
    project.tests(source.format("Former"))
    project.record()
    project.tests(source.format("Present"))
    assert project.run("--llm-accept").ret == project.run().ret == 0
    assert "Former" not in repr(project.cassettes())


def test_an_interrupted_shift_loses_no_answer(project):
    write(project, "a b c")
    project.record()
    stop = "case[0] if case != ['b'] else pytest.exit('Ctrl-C')"
    write(project, "x a b c", BY_VALUE | {"question": stop})
    project.record()
    write(project, "x a b c")
    project.record().assert_outcomes(passed=4)
    assert (len(project.server.seen), len(names(project))) == (4, 4)


def test_sigterm_in_a_shift_loses_no_answer(project):
    write(project, "a")
    project.record()
    stop = "case[0] if case != ['a'] else __import__('signal').raise_signal(15)"
    write(project, "x a", BY_VALUE | {"question": stop})
    assert project.record(subprocess=True).ret != 0
    write(project, "x a")
    project.run("--llm-accept").assert_outcomes(passed=2)


def test_a_merge_conflict_says_how_to_keep_one_side(project):
    write(project, "a")
    project.record()
    [name] = project.cassettes()
    project.file(name, "<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> other\n")
    project.run().stdout.fnmatch_lines(["*git checkout --ours*`pytest --llm-record` pays only*"])
