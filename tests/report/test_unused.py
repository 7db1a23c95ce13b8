import json

import pytest

from tests.support.calls import exchange, save, save_as_vcr
from tests.support.platforms import needs_links

FOLDER = "cassettes/test_it/"
KEPT = """
    import os
    pytestmark = pytest.mark.llm_cassette

    @pytest.fixture(scope="module")
    def warm(): return ask("Warm up")

    def test_a(): ask("a")

    @pytest.mark.slow
    @pytest.mark.skipif("SKIP" in os.environ, reason="")
    def test_b(warm):
        ask("b1")
        if "CRASH" in os.environ: os._exit(1)
        if "STOP" in os.environ: pytest.exit("stop")
        if "LEAVE" in os.environ: pytest.skip()
        assert "FAIL" not in os.environ
        ask("b2")

    class TestC:
        @pytest.mark.parametrize("n", ["A/b", "c"])
        def test_c(self, n): ask(n)

    @pytest.mark.llm_cassette("shared")
    @pytest.mark.parametrize("n", "de")
    def test_shared(n): ask(n)
"""


@pytest.fixture
def used(project):
    """A project in which every call of every cassette is used."""
    project.load_only("xdist.plugin")
    project.ini("markers = slow")
    project.tests(KEPT)
    project.record().assert_outcomes(passed=6)
    return project


def orphan(project, name=FOLDER + "test_gone.llm.json"):
    return save(project.path / name, exchange())


def delete(project, *args):
    return project.run("--llm-unused=delete", *args)


def test_nothing_is_unused(used):
    result = used.run("--llm-unused=fail")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*unused LLM*", "Found nothing unused."], consecutive=True)


@pytest.mark.parametrize("args", [[], ["-n2"]], ids=["serial", "workers"])
def test_report_fail_and_delete(used, args):
    before = used.cassettes()
    orphans = [
        orphan(used),
        orphan(used, FOLDER + "fixture.cold.llm.json"),
        orphan(used, "cassettes/test_removed/test_a.llm.json"),
        orphan(used, "cassettes/conftest/fixture.cold.llm.json"),
    ]
    used.tests(KEPT.replace('ask("b1")', "pass").replace('"de"', '"e"'))
    with_orphans = used.cassettes()
    assert used.run("--llm-unused=report").ret == 0
    failing = used.run("--llm-unused=fail", *args)
    assert (failing.ret, used.cassettes()) == (1, with_orphans)
    failing.stdout.fnmatch_lines(
        [
            "*shared.llm.json: no test played call 1 of 2",
            "*test_b.llm.json: no test played call 1 of 2",
            "*test_gone.llm.json: no test owns it",
            "Found 4 orphaned cassettes and 2 unplayed calls. *",
        ]
    )
    assert delete(used, *args).ret == 0
    assert used.cassettes().keys() == before.keys()
    assert not orphans[2].parent.exists()
    name = FOLDER + "test_b.llm.json"
    assert json.loads(used.cassettes()[name])["calls"] == json.loads(before[name])["calls"][1:]
    assert used.run("--llm-unused=fail").ret == 0


@pytest.mark.parametrize(
    ("args", "variable", "why"),
    [
        (["-k", "TestC"], None, "*test_b did not run: test_b.llm.json"),
        (["-k", "not shared[d]"], None, "*test_shared[[]d] did not run*shared.llm.json*"),
        (["-m", "not slow"], None, "*test_b did not run: fixture.warm.llm.json*"),
        (["--deselect", "test_it.py::TestC"], None, "*test_c[[]c] did not run*"),
        (["test_it.py::test_a"], None, "*test_it.py was not collected in full*"),
        (["test_it.py::test_shared[d]"], None, "*test_shared[[]e] did not run*"),
        (["--collect-only"], None, "*no test was run*"),
        (["--setup-only"], None, "*no test was run*"),
        ([], "SKIP", "*test_b was skipped*"),
        ([], "LEAVE", "*test_b was skipped*"),
        ([], "FAIL", "*test_b failed*"),
        (["-x"], "FAIL", "*did not run*"),
        ([], "STOP", "*stopped early*"),
        (["-n2"], "CRASH", "*worker gw* crashed*"),
    ],
)
def test_a_partial_run_deletes_nothing_that_is_used(used, monkeypatch, args, variable, why):
    before = used.cassettes()
    monkeypatch.setenv(variable or "NOTHING", "1")
    delete(used, *args).stdout.fnmatch_lines([f"Held back{why}"])
    assert used.cassettes() == before


def test_under_last_failed(used, monkeypatch):
    used.tests("def test_other(llm_cassette): ask()", "test_other.py")
    used.record()
    before, gone = used.cassettes(), orphan(used)
    quiet = "-o", "asyncio_default_fixture_loop_scope=function"
    with monkeypatch.context() as patch:
        patch.setenv("FAIL", "1")
        used.pytester.runpytest(*quiet)
    result = used.pytester.runpytest(*quiet, "--lf", "--llm-unused=delete")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*test_other.py was not collected in full*"])
    gone.unlink()
    assert used.cassettes() == before


@pytest.mark.parametrize(
    ("source", "args"),
    [
        ("import missing", []),
        ("import missing", ["--continue-on-collection-errors"]),
        ("import missing", ["-n1"]),
        ("pytest.importorskip('missing')", []),
    ],
)
def test_a_module_that_was_not_collected_keeps_its_cassettes(used, source, args):
    before = used.cassettes()
    used.tests(source)
    delete(used, *args).stdout.fnmatch_lines(["Held back*test_it.py*collected*"])
    assert used.cassettes() == before


def test_a_partial_run_finds_what_it_can(used):
    gone = orphan(used)
    used.tests(KEPT.replace('ask("a")', "pass"))
    delete(used, "test_it.py::test_a")
    assert (gone.exists(), FOLDER + "test_a.llm.json" in used.cassettes()) == (True, False)
    delete(used, "-m", "not slow")
    assert not gone.exists()


@pytest.mark.parametrize("args", [[], ["-k", "not renamed"]])
def test_a_renamed_test_does_not_lose_its_recording(used, args):
    before = used.cassettes()
    used.tests(KEPT.replace("test_a", "test_renamed"))
    delete(used, *args).stdout.fnmatch_lines(["*test_renamed*may need one of these: test_a.llm*"])
    assert used.cassettes() == before


def test_nor_does_a_renamed_module(used):
    before = used.cassettes()
    (used.path / "test_it.py").rename(used.path / "test_new.py")
    delete(used)
    used.tests(KEPT.replace("test_a", "test_renamed"), "test_new.py")
    delete(used, "-k", "nothing")
    assert used.cassettes() == before


def test_what_lies_outside_the_run_is_left_alone(used):
    used.tests("def test_other(): pass", "inner/test_other.py")
    orphan(used, "cassettes/test_removed/test_a.llm.json")
    orphan(used, "cassettes/conftest/fixture.cold.llm.json")
    before = used.cassettes()
    delete(used, "inner")
    delete(used, "test_it.py")
    assert used.cassettes() == before
    delete(used, "--ignore=test_it.py").stdout.fnmatch_lines(["*only a part of the suite*"])
    assert before.keys() - used.cassettes().keys() == {"cassettes/test_removed/test_a.llm.json"}


def test_only_our_own_files_are_deleted(used):
    folder = used.path / FOLDER
    others = [
        save_as_vcr(folder / "test_gone.yaml", exchange()),
        used.file(FOLDER + "notes.txt", "mine"),
        used.file(FOLDER + "damaged.llm.json", "{"),
        used.file(FOLDER + "foreign.llm.json", '{"interactions": []}'),
        orphan(used, "cassettes/by_hand/a.llm.json"),
        orphan(used, FOLDER + "loaded.llm.json"),
        orphan(used, FOLDER + "opened.llm.json"),
        orphan(used, FOLDER + "test_not_moved_over.llm.json"),
    ]
    used.tests(f"""{KEPT}
    from pytest_cassette_llm import Cassette, use_cassette

    def test_by_path():
        Cassette.load("{FOLDER}loaded.llm.json")
        with use_cassette("{FOLDER}opened.llm.json"): pass

    @pytest.mark.vcr
    def test_not_moved_over(): pass
    """)
    result = delete(used)
    result.assert_outcomes(passed=8)
    result.stdout.fnmatch_lines(["*can't be read*damaged*", "*another recorder*"])
    assert all(path.exists() for path in others)


@needs_links
def test_a_link_is_not_deleted(used):
    link = used.path / FOLDER / "link.llm.json"
    link.symlink_to(orphan(used, "cassettes/by_hand/a.llm.json"))
    delete(used).stdout.fnmatch_lines(["*a link*"])
    assert link.exists()


def test_a_file_that_no_tests_name_can_have_led_to_is_spared(used):
    golden, renamed = orphan(used, FOLDER + "golden.llm.json"), orphan(used)
    delete(used).stdout.fnmatch_lines(["Held back, as a test's own code may read it: golden*"])
    assert (golden.exists(), renamed.exists()) == (True, False)


def test_a_test_that_no_longer_uses_a_cassette_owns_none(project):
    project.tests("def test_it(): pass")
    path = orphan(project, FOLDER + "test_it.llm.json")
    delete(project)
    assert not path.exists()


def test_an_imported_cassette_goes_by_another_name(project):
    project.tests("@pytest.mark.parametrize('n', ['a/b'])\ndef test_it(llm_cassette, n): ask()")
    project.record()
    [(name, content)] = project.cassettes().items()
    imported = {**json.loads(content), "imported_from": "test_it[a-b].yaml"}
    (project.path / name).unlink()
    path = project.file(FOLDER + "test_it[a-b].llm.json", json.dumps(imported))
    delete(project).assert_outcomes(passed=1)
    delete(project, "-k", "nothing")
    assert path.exists()


def test_with_a_cassette_dir_and_while_recording(project):
    project.ini("llm_cassette_dir = tapes", "testpaths = suite")
    project.file("conftest.py", CONFTEST)
    project.tests("def test_it(llm_cassette, warm): ask()", "suite/test_it.py")
    for name in "suite/test_it/test_gone", "suite/old/test_old/test_a", "conftest/fixture.cold":
        orphan(project, f"tapes/{name}.llm.json")
    project.record("--llm-unused=delete").assert_outcomes(passed=1)
    assert list(project.cassettes()) == [
        "tapes/conftest/fixture.warm.llm.json",
        "tapes/suite/test_it/test_it.llm.json",
    ]


CONFTEST = """
    import pytest
    from app import ask

    @pytest.fixture(scope="session")
    def warm(): return ask("Warm up")
"""


def test_a_file_that_changed_during_the_run_is_kept(project, tmp_path):
    project.tests("def test_it(llm_cassette): ask('a'); ask('b')")
    project.record()
    other = save(tmp_path / "other.llm.json", exchange(), exchange())
    source = f"def test_it(llm_cassette): ask('a'); os.replace({str(other)!r}, llm_cassette.path)"
    project.tests(f"import os\n{source}")
    delete(project).stdout.fnmatch_lines(["*it changed during the run*"])
    assert len(project.stored()) == 2


def test_a_file_that_cannot_be_deleted_fails_the_run(used, monkeypatch):
    def refuse(path, **_):
        raise PermissionError(13, "Permission denied")

    path = orphan(used)
    with monkeypatch.context() as patch:
        patch.setattr(type(path), "unlink", refuse)
        result = delete(used)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*test_gone*can't delete*"])


@pytest.mark.parametrize(
    "reads",
    [
        "shutil.copy(PATH, tmp_path)",
        "PATH.read_text()",
        "subprocess.run([sys.executable, '-m', 'pytest_cassette_llm', 'show', PATH], check=True)",
        "subprocess.run([sys.executable, '-c', CHILD, PATH], check=True)",
    ],
    ids=["copy", "read", "the command", "use_cassette in a child"],
)
def test_a_file_that_something_opened_is_never_deleted(project, reads):
    project.tests("def test_golden(llm_cassette): ask()")
    project.record()
    project.tests(f"""
        import pathlib, shutil, subprocess, sys
        PATH = pathlib.Path("cassettes/test_it/test_golden.llm.json")
        CHILD = "import sys, pytest_cassette_llm as p\\nwith p.use_cassette(sys.argv[1]): pass"
        def test_it(llm_cassette, tmp_path): {reads}
    """)
    project.run("--llm-unused=delete").assert_outcomes(passed=1)
    assert len(project.cassettes()) == 1
