"""A run after a change: its causes, accepting, stale calls, and the gate on new answers."""

import re

import pytest

from pytest_cassette_llm import Cassette
from tests.support import replies

SHARED_PROMPT = """
    @pytest.mark.parametrize("n", range(3))
    def test_it(llm_cassette, n):
        ask(f"You are {word}. Question {{n}}")
        assert llm_cassette.mode == "{mode}"
        assert {passes}
"""


def write(project, word, mode="replay", passes="True"):
    project.tests(SHARED_PROMPT.format(word=word, mode=mode, passes=passes))


def test_an_edit_is_told_once_then_accepted_then_renewed(project):
    project.ini("llm_prices = gpt-4o-mini: 1000, 1000")
    write(project, "brief", "record")
    project.record().assert_outcomes(passed=3)

    write(project, "terse", passes="n != 2")
    result = project.run()
    result.assert_outcomes(failed=3)
    assert result.stdout.str().count("_ test_it[") == 1
    result.stdout.fnmatch_lines(
        [
            "FAILED test_it.py::test_it[[]2]*",
            "*= LLM misses by cause =*",
            "3 tests: messages[[]0].content changed",
            "*- recorded*brief*",
            "To record 3 tests, at about $0.*: pytest --llm-record",
            "To keep the recorded answers of 3 tests, offline: pytest --llm-accept",
        ]
    )
    assert project.run("-v").stdout.str().count("_ test_it[") == 3

    before = project.cassettes()
    result = project.run("--llm-accept")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*changes accepted*", "2 tests: *", "*not accepted*", "1 test: *"])
    same = [content == before[name] for name, content in project.cassettes().items()]
    assert same == [False, False, True]

    write(project, "terse", "record")
    result = project.run("-k", "not 2")
    result.stdout.fnmatch_lines(["*2 calls stale (*", "*: pytest --llm-record=stale"])
    project.record("-k", "not 2", flag="--llm-record=stale").assert_outcomes(passed=2)
    result = project.record("-k", "not 2", flag="--llm-record=stale")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["llm-cassette: 2 calls replayed*"])


@pytest.mark.parametrize(("more", "sent"), [({}, 1), ({"conversation": "conv_1"}, 2)])
def test_only_a_stale_call_is_sent_again_unless_a_server_keeps_state(project, more, sent):
    source = "def test_it(llm_cassette): ask('Name a hill.{}'); ask('Judge it.', **{}); assert {}"
    project.tests(source.format("", more, True))
    project.record()
    project.tests(source.format(" Be brief.", more, True))
    project.run("--llm-accept").assert_outcomes(passed=1)

    project.tests(source.format(" Be brief.", more, False))
    result = project.record(flag="--llm-record=stale")
    result.stdout.fnmatch_lines([f"*spent now: * {sent} call*"])
    project.tests(source.format(" Be brief.", more, True))
    project.run().stdout.fnmatch_lines(["*1 call stale*"])
    assert "spent now" not in project.record().stdout.str()
    project.run("--llm-stale=fail", "--llm-unused=fail").assert_outcomes(passed=1)


def test_the_quote_for_another_model_is_at_its_price(project):
    project.ini("llm_prices =\n  cheap: 0, 0\n  gpt-4o-mini: 0, 0\n  dear: 1000000, 0")
    project.tests("def test_it(llm_cassette): ask(model='cheap')")
    project.record()
    [call] = Cassette.load(project.path / next(iter(project.cassettes()))).calls
    project.tests("def test_it(llm_cassette): ask(model='dear')")
    assert f"at about ${call.usage.input_tokens}.00:" in project.run().stdout.str()


def test_causes_add_up_across_workers(project):
    project.load_only("xdist.plugin")
    write(project, "brief", "record")
    project.record()
    write(project, "terse")
    result = project.run("-n", "2")
    result.stdout.fnmatch_lines(["3 tests: messages[[]0].content changed"])
    assert result.stdout.str().count("_ test_it[") == 1


@pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["serial", "xdist"])
def test_a_miss_does_not_hide_behind_xfail(project, workers):
    source = """
        @pytest.mark.xfail
        def test_changed(llm_cassette): assert not ask("{}")

        @pytest.mark.xfail
        def test_same(llm_cassette): assert not ask()
    """
    project.load_only("xdist.plugin")
    project.tests(source.format("Old"))
    assert "LLM misses" not in project.record().stdout.str()

    project.tests(source.format("Old, edited"))
    result = project.run(*workers)
    result.assert_outcomes(xfailed=2)
    result.stdout.fnmatch_lines(
        [
            "*= LLM misses in xfailed tests =*",
            "1 test: messages[[]0].content changed",
            "  in test_it.py::test_changed",
            "To see each miss in full: pytest --runxfail",
        ]
    )


def test_an_old_call_is_stale_and_still_checked(project):
    project.ini("llm_max_age = 90 Days")
    project.tests("@pytest.mark.llm_budget(input_tokens=999)\ndef test_it(): ask()")
    project.record()
    [path] = project.path.rglob("*.llm.json")
    path.write_text(re.sub(r'"recorded_at": "\d+', '"recorded_at": "2001', path.read_text("utf-8")))
    result = project.run("--llm-drift-threshold=99%")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*worst drift*", "*1 call stale (*older than llm_max_age) in *"])
    project.record(flag="--llm-record=stale").stdout.fnmatch_lines(["*1 call recorded*"])
    assert '"2001' not in path.read_text("utf-8")


def test_a_fixture_is_accepted_only_if_its_tests_pass(project):
    source = """
        @pytest.fixture(scope="module")
        def shared(): return ask("{}")

        def test_it(llm_cassette, shared): assert {}
    """
    project.tests(source.format("Old", True))
    project.record()
    before = project.cassettes()
    project.tests(source.format("Old, edited", False))
    project.run("--llm-accept").assert_outcomes(failed=1)
    assert project.cassettes() == before
    project.tests(source.format("Old, edited", True))
    project.run("--llm-accept").stdout.fnmatch_lines(["*changes accepted*", "  in fixture shared"])
    project.record(flag="--llm-record=stale").stdout.fnmatch_lines(["*1 call recorded*"])


def test_the_gate_fails_on_the_named_parts_only(project):
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    before = project.cassettes()
    project.server.by_path["/chat/completions"] = lambda body, _, tokens: replies.openai_chat(
        body, "Other words", tokens
    )
    project.tests("def test_it(llm_cassette): ask(model='gpt-5')")
    result = project.record("--llm-fail-on-change=tool_calls,finish_reason", flag="--llm-live")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["1 request changed at model", "1 answer changed, *0 calls added*"])
    result = project.record("--llm-fail-on-change", "Text, tool_names", flag="--llm-live")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["LLM answers changed in text (1 call)", '*+ text: "Other words"'])
    assert project.cassettes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--llm-accept --llm-record=stale", "--llm-record=stale and --llm-accept are different"),
        ("--llm-accept --llm-live", "--llm-accept and --llm-live are different modes"),
        ("--llm-record=stale --llm-live", "--llm-record=stale and --llm-live are different"),
        ("--llm-record=stale --llm-record=all", "Give one of them"),
        ("--llm-fail-on-change=text", "Add --llm-live or --llm-record=all"),
        ("--llm-fail-on-change=txt --llm-live", "'txt' is not one of"),
        ("--llm-fail-on-change= --llm-live", "'' is not one of"),
        ("-o llm_max_age=90", "'90' is not an age"),
    ],
)
def test_bad_flags_are_refused(project, arguments, message):
    result = project.run(*arguments.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()
