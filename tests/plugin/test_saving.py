"""What is in the file after each kind of run."""

import json
import os

import pytest

from pytest_cassette_llm import Cassette, CassetteError, use_cassette
from tests.support import replies
from tests.support.stacks import chat, send


def prompts(project):
    return [call["request"]["json"]["messages"][0]["content"] for call in project.stored()]


def asking(project, *prompts, then="pass"):
    project.tests(f"def test_it(llm_cassette):\n    for p in {prompts}: ask(p)\n    {then}")


def test_record_takes_a_path_after_it_and_sends_only_what_is_new(project):
    asking(project, "a", "b")
    project.record("test_it.py").assert_outcomes(passed=1)
    asking(project, "c", "b")
    project.record().assert_outcomes(passed=1)
    assert len(project.server.seen) == 3
    assert prompts(project) == ["c", "b"]
    assert list(project.cassettes()) == ["cassettes/test_it/test_it.llm.json"]


def test_with_nothing_new_nothing_is_written(project):
    asking(project, "a")
    project.record()
    [path] = project.path.rglob("*.llm.json")
    os.utime(path, (0, 0))
    project.record().assert_outcomes(passed=1)
    assert path.stat().st_mtime == 0


def test_record_all_replaces_the_answers(project):
    asking(project, "a")
    project.record()
    project.record(flag="--llm-record=all")
    [call] = project.stored()
    assert "Answer 2" in json.dumps(call)


@pytest.mark.parametrize("flag", ["--llm-record", "--llm-record=all"])
@pytest.mark.parametrize("trouble", [None, 401, 429, 500])
def test_a_failed_recording_leaves_the_old_cassette(project, flag, trouble):
    asking(project, "a", "b")
    project.record()
    before = project.cassettes()
    asking(project, "a", "changed")
    if trouble:
        project.server.will(replies.error(trouble))
    else:
        project.server.stop()
    project.record(flag=flag).assert_outcomes(failed=1)
    assert project.cassettes() == before


@pytest.mark.parametrize("status", [None, 400, 401, 429, 503])
def test_an_app_with_a_fallback_loses_no_answer_when_it_is_shut_out(project, status):
    project.tests("""
        import contextlib
        def test_it(llm_cassette):
            with contextlib.suppress(Exception):
                ask()
    """)
    project.record()
    before = project.cassettes()
    project.server.will(replies.error(status)) if status else project.server.stop()
    result = project.record(flag="--llm-record=all")
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["*test_it.llm.json was left as it is*Check the key*"])
    assert project.cassettes() == before


def test_a_half_failed_recording_still_replays_and_is_not_paid_for_twice(project):
    project.tests("""
        def test_it(llm_cassette):
            print("SAW", ask("then " + ask("a")))
    """)
    project.record()
    project.server.will(project.server.usual, replies.error(429))
    result = project.record(flag="--llm-record=all")
    result.stdout.fnmatch_lines(["*still replays its old answers*--llm-record test_it.py::test_it"])
    project.run("-s").stdout.fnmatch_lines(["*SAW Answer 2 to: then Answer 1 to: a"])
    project.record().assert_outcomes(passed=1)
    assert len(project.server.seen) == 5
    project.run("-s").stdout.fnmatch_lines(["*SAW Answer 5 to: then Answer 3 to: a"])
    assert len(project.stored()) == 2


def test_sigterm_keeps_the_calls_made_so_far(project):
    project.load_only()
    asking(project, "a", then="import signal; signal.raise_signal(signal.SIGTERM)")
    assert project.record(subprocess=True).ret != 0
    assert prompts(project) == ["a"]


def test_an_error_event_in_a_200_replaces_nothing(project):
    project.tests(
        "def test_it(llm_cassette): assert 'error' not in post(body('a', stream=True)).text"
    )
    project.record()
    before = project.cassettes()
    project.server.will(replies.Reply(replies.frames([{"error": "busy"}]), headers=replies.SSE))
    project.record(flag="--llm-record=all").assert_outcomes(failed=1)
    assert project.cassettes() == before


@pytest.mark.parametrize("then", ["assert False", "pytest.skip()", "raise KeyboardInterrupt"])
def test_paid_calls_outlive_a_failure(project, then):
    project.load_only()
    asking(project, "a", then=then)
    project.record(subprocess="Interrupt" in then)
    project.server.stop()
    asking(project, "a")
    project.run().assert_outcomes(passed=1)


def test_a_passing_test_keeps_the_errors_that_it_handled(project):
    project.server.will(replies.error(400, "too long"))
    project.tests("def test_it(llm_cassette): assert post(body('a')).status_code == 400; ask('b')")
    project.round_trip(passed=1)


def test_calls_of_fixtures_before_and_after_are_the_tests(project):
    project.tests("""
        @pytest.fixture(autouse=True)
        def around():
            ask("before")
            yield
            ask("after")
        def test_it(llm_cassette): ask("during")
    """)
    project.round_trip(passed=1)
    assert prompts(project) == ["before", "during", "after"]


def test_a_full_disk_leaves_the_old_file(project, monkeypatch):
    asking(project, "a")
    project.record()
    before = project.cassettes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    result = project.record(flag="--llm-record=all")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["Can't save the cassette*No space left*unchanged."])
    assert project.cassettes() == before
    assert len(list(project.path.glob("cassettes/*/*"))) == 1


def test_a_block_that_raises_passes_its_error_on_and_loses_no_call(tape):
    with tape.record():
        send(tape.url, chat("old"))
    with pytest.raises(KeyError, match="Answer 2"), use_cassette(tape.path, "all"):
        raise KeyError(send(tape.url, chat("new")).text)
    kept = Cassette.load(tape.path).calls
    assert [call.text for call in kept] == ["Answer 1 to: old", "Answer 2 to: new"]


def test_a_block_with_an_unknown_mode_names_the_modes(tape):
    wrong = use_cassette(tape.path, "once")
    with pytest.raises(CassetteError, match=r"'once' is not a mode.*replay"), wrong:
        pass


def test_awkward_ids_get_distinct_portable_files(project):
    ids = ["a/b", "a:b", "a_b", "../x", "CON", "x" * 300, "x" * 301, "Case", "case", "é", "a."]
    project.tests(f"""
        @pytest.mark.parametrize("p", {ids}, ids={ids})
        def test_it(llm_cassette, p): assert ask(p).endswith(p[:60])
        class TestOne:
            def test_same(self, llm_cassette): ask("one")
        class TestTwo:
            def test_same(self, llm_cassette): ask("two")
        @pytest.mark.llm_cassette("../../CON")
        def test_named(): ask()
        @pytest.mark.llm_cassette("nul")
        def test_named_like_a_windows_device(): ask()
    """)
    project.round_trip(passed=len(ids) + 4)
    names = [path.removeprefix("cassettes/test_it/") for path in project.cassettes()]
    assert len({name.lower() for name in names}) == len(ids) + 4
    assert not any(name.startswith("nul") for name in names)
    assert all(len(name) < 130 and not set(name) & set('<>:"/\\|?*') for name in names)
    assert "TestOne.test_same.llm.json" in names


def test_tests_that_share_a_named_cassette_keep_each_others_calls(project):
    source = """
        pytestmark = pytest.mark.llm_cassette("shared")
        def test_one(): ask({!r})
        def test_two(): ask("two")
        def test_three(): ask("two")
    """
    project.tests(source.format("one"))
    project.record().assert_outcomes(passed=3)
    project.tests(source.format("new"))
    project.record("-k", "test_one", flag="--llm-record=all")
    [path] = project.path.rglob("*.llm.json")
    stored = [call.request.json["messages"][0]["content"] for call in Cassette.load(path).calls]
    assert sorted(stored) == ["new", "two", "two"]
    assert len(project.server.seen) == 4
    project.run().assert_outcomes(passed=3)


def test_workers_record_a_shared_file_and_a_wide_fixture_once(project):
    project.load_only("xdist.plugin")
    project.tests("""
        @pytest.fixture(scope="session")
        def summary():
            return ask("set up")

        @pytest.mark.llm_cassette("shared")
        @pytest.mark.parametrize("n", range(24))
        def test_it(summary, n): ask(f"{n} {summary}")
    """)
    for recordings, flag in enumerate(["--llm-record", "--llm-record=all"], 1):
        project.record("-n2", flag=flag, subprocess=True).assert_outcomes(passed=24)
        assert len(project.server.seen) == 25 * recordings
        project.run().assert_outcomes(passed=24)


def test_a_cassette_dir_keeps_modules_of_one_name_apart(project):
    project.ini("llm_cassette_dir = recorded", "addopts = --import-mode=importlib")
    for folder in "ab":
        project.tests(f"def test_it(llm_cassette): ask('{folder}')", f"{folder}/test_x.py")
    project.round_trip(passed=2)
    assert list(project.cassettes()) == [f"recorded/{f}/test_x/test_it.llm.json" for f in "ab"]
