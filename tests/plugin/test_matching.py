"""What is a hit, what is a miss, and what a miss says."""

import json

import pytest

from tests.support.platforms import WINDOWS

BASE = {
    "model": "gpt-4o-mini",
    "messages": [
        {"role": "system", "content": "You are a terse assistant."},
        {"role": "user", "content": "Hi"},
    ],
    "input": "Name a river",
    "response_format": {"type": "text"},
    "tool_choice": "auto",
    "temperature": 1,
    "store": True,
    "stop": ["a", "b"],
}


def sending(project, body, marker=""):
    project.tests(f"{marker}\ndef test_it(llm_cassette):\n    post({body!r})")


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("terse", "chatty", "messages[0].content"),
        ("a river", "a lake", "input"),
        ('"text"', '"json_object"', "response_format.type"),
        ("gpt-4o-mini", "gpt-4o", "model"),
        ("auto", "none", "tool_choice"),
        ("true", "1", "store"),
        ('"a", "b"', '"b", "a"', "stop[0]"),
    ],
)
def test_a_changed_request_misses_and_names_the_path(project, old, new, path):
    sending(project, BASE)
    project.record().assert_outcomes(passed=1)
    before = project.cassettes()
    sending(project, json.loads(json.dumps(BASE).replace(old, new)))
    result = project.run()
    result.assert_outcomes(failed=1)
    assert f"Cassette miss: the request changed at {path}\n" in result.stdout.str()
    result.stdout.fnmatch_lines(
        ["*from *app.py:*", "*- recorded*", "*+ sent*", "*pytest --llm-record test_it.py::test_it"]
    )
    assert "site-packages" not in result.stdout.str()
    assert (len(project.server.seen), project.cassettes()) == (1, before)


def test_layout_key_order_and_number_form_do_not_count(project):
    sending(project, BASE)
    project.record()
    other = json.dumps({**dict(reversed(BASE.items())), "temperature": 1.0}, indent=4)
    project.tests(f"""
        from app import client
        def test_it(llm_cassette):
            response = client.post(URL, content={other!r}, headers={{"x-new": "1"}})
            assert "Answer 1" in response.text
            assert list(llm_cassette.calls[0].request.json)[0] == "stop"
    """)
    project.run().assert_outcomes(passed=1)


def test_no_cassette_is_said_and_nothing_is_sent(project):
    project.tests(
        "@pytest.mark.parametrize('x', ['a b;$(c)'])\ndef test_it(llm_cassette, x): ask()"
    )
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Cassette miss: no cassette yet"])
    quote = '"' if WINDOWS else "'"
    assert f"pytest --llm-record {quote}test_it.py::test_it[a b;$(c)]{quote}" in result.stdout.str()
    assert not project.server.seen
    assert not project.cassettes()


@pytest.mark.parametrize(
    ("preset", "first", "second"),
    [
        ("date", "'2026-03-01'", "'2027-12-25'"),
        ("date", "'Sunday, March 1, 2026'", "'Friday, December 25, 2026'"),
        ("time", "'09:15:00'", "'23:01:59'"),
        ("date time", "'2026-03-01T09:15:00.123Z'", "'2027-12-25T10:00:01Z'"),
        ("uuid", "uuid.uuid4()", "uuid.uuid4()"),
        ("tmp_path", "tmp_path / 'a.txt'", "tmp_path / 'a.txt'"),
    ],
)
def test_volatile_text_suggests_a_preset_that_then_hits(project, preset, first, second):
    source = "import uuid\ndef test_it(llm_cassette, tmp_path): ask('Now: %s, go' % ({}))"
    project.tests(source.format(first))
    project.record(f"--basetemp={project.path}/base1").assert_outcomes(passed=1)
    project.tests(source.format(second))
    result = project.run(f"--basetemp={project.path}/base2")
    result.stdout.fnmatch_lines([f"  llm_ignore_patterns = {preset}"])
    project.ini(f"llm_ignore_patterns = {preset}")
    project.run(f"--basetemp={project.path}/base3").assert_outcomes(passed=1)
    project.tests(source.format(second).replace("go", "stop"))
    project.run().assert_outcomes(failed=1)


def test_ignored_fields_of_ini_and_marker_add_up(project):
    project.ini("llm_ignore_fields = metadata.trace_id")
    project.tests("""
        import os
        @pytest.mark.llm_cassette(ignore_fields=["messages[*].name"], ignore_patterns=[r"#\\w+"])
        def test_it():
            noise = os.urandom(4).hex()
            message = {"role": "user", "name": noise, "content": f"Order #{noise}"}
            assert ask([message], metadata={"trace_id": noise}).startswith("Answer 1")
    """)
    project.round_trip(passed=1)


@pytest.mark.parametrize(
    ("field", "passed"), [("tags[-1]", 1), ("tags[1]", 1), ("tags[0]", 0), ("tags[2]", 0)]
)
def test_an_ignored_index_leaves_the_other_items_to_match(project, field, passed):
    project.ini(f"llm_ignore_fields = {field} model[0]")
    source = "def test_it(llm_cassette): ask(tags=['same', {!r}])"
    project.tests(source.format("old"))
    project.round_trip(passed=1)
    project.tests(source.format("newer"))
    project.run().assert_outcomes(passed=passed, failed=1 - passed)


def test_equal_requests_replay_in_order_and_are_then_used_up(project):
    source = "def test_it(llm_cassette): assert [ask()[:8] for _ in range({})] == {}"
    project.tests(source.format(2, ["Answer 1", "Answer 2"]))
    project.round_trip(passed=1)
    project.tests(source.format(3, ["Answer 1", "Answer 2", "Answer 2"]))
    project.run().stdout.fnmatch_lines(["Cassette miss: *recorded twice, used up"])
    project.tests(
        "@pytest.mark.llm_cassette(allow_repeats=True)\n"
        + source.format(3, ["Answer 1", "Answer 2", "Answer 2"])
    )
    project.run().assert_outcomes(passed=1)


def test_sequence_ignores_the_body_and_calls_show_what_was_sent_now(project):
    source = """
        @pytest.mark.llm_cassette(match="sequence")
        def test_it(llm_cassette):
            assert [ask("{0}1"), ask("{0}2")] == ["Answer 1 to: old1", "Answer 2 to: old2"]
            assert llm_cassette.calls[1].request.json == body("{0}2")
    """
    project.tests(source.format("old"))
    project.record()
    project.tests(source.format("new"))
    project.run().assert_outcomes(passed=1)


def test_a_list_of_fields_is_all_that_counts(project):
    marker = "@pytest.mark.llm_cassette(match=['model', 'messages[-1].content'])"
    sending(project, BASE, marker)
    project.record()
    sending(project, {**BASE, "temperature": 0, "messages": BASE["messages"][1:]}, marker)
    project.run().assert_outcomes(passed=1)
    sending(project, {**BASE, "model": "other"}, marker)
    project.run().stdout.fnmatch_lines(["*changed at model"])


@pytest.mark.parametrize(
    "swallow",
    [
        "try: ask()\n    except BaseException: pass",
        "try: ask()\n    except BaseException: raise AttributeError('something else')",
        "try: ask()\n    except BaseException: pytest.skip('the provider is down')",
        "asyncio.run(both())",
        "with pytest.raises(BaseException): ask()",
    ],
)
def test_a_swallowed_miss_is_still_the_headline(project, swallow):
    project.tests(
        "import asyncio\n"
        "async def both(): await asyncio.gather(asyncio.to_thread(ask), return_exceptions=True)\n"
        f"def test_it(llm_cassette):\n    {swallow}"
    )
    result = project.run("-rf")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*caught this*", "FAILED test_it.py::test_it - *Cassette miss*"])


def test_a_miss_skips_the_retries_of_an_sdk(project):
    project.tests("""
        import openai
        def test_it(llm_cassette, monkeypatch):
            monkeypatch.setattr("time.sleep", lambda seconds: print("SLEPT"))
            openai.OpenAI(max_retries=5).chat.completions.create(**body("Hi"))
    """)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.no_fnmatch_line("SLEPT")
    result.stdout.no_fnmatch_line("*caught this*")


def test_a_miss_in_a_fixture_or_its_teardown_is_reported(project):
    project.tests("""
        @pytest.fixture
        def before(): ask()
        @pytest.fixture
        def after():
            yield
            try: ask()
            except BaseException: pass
        def test_one(before, llm_cassette): pass
        def test_two(after, llm_cassette): pass
    """)
    result = project.run()
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(
        ["*setup of test_one*", "Cassette miss*", "*teardown*", "Cassette m*"]
    )


def test_an_expected_miss_is_never_sent_and_must_happen(project):
    project.tests("""
        def test_misses(llm_cassette):
            with llm_cassette.expect_miss():
                ask()
        def test_does_not(llm_cassette):
            with llm_cassette.expect_miss():
                pass
    """)
    for result in project.record(), project.run():
        result.assert_outcomes(passed=1, failed=1)
        result.stdout.fnmatch_lines(["*made no unrecorded request*"])
    assert not project.server.seen


def test_a_renamed_test_is_pointed_to_its_old_file(project):
    project.tests("def test_old(llm_cassette): ask()")
    project.record()
    project.tests("def test_something_else(llm_cassette): ask()")
    project.run().stdout.fnmatch_lines(["*test_old.llm.json has this request."])


def test_reordered_parameters_are_pointed_to_their_file(project):
    source = "@pytest.mark.parametrize('p', {})\ndef test_it(llm_cassette, p): ask(p[0])"
    project.tests(source.format([["a"], ["b"]]))
    project.record()
    project.tests(source.format([["b"], ["a"]]))
    assert "test_it[p1].llm.json has this request" in project.run("-k", "p0").stdout.str()


def test_recorded_text_puts_no_escapes_in_the_terminal(project):
    project.tests(r"def test_it(llm_cassette): post({'\x1b[2Jkey': '\x9b31m \u202e one'})")
    project.record()
    project.tests(r"def test_it(llm_cassette): post({'\x1b[2Jkey': '\x9b31m \u202e two'})")
    output = project.run().stdout.str()
    assert "two" in output
    assert not set(output) & set("\x1b\x9b\u202e")


def test_a_list_of_fields_that_the_body_lacks_does_not_match_everything(project):
    test = '@pytest.mark.llm_cassette(match=["mesages"])\ndef test_it(): ask({!r})'
    project.tests(test.format("one"))
    project.round_trip(passed=1)
    project.tests(test.format("two"))
    project.run().assert_outcomes(failed=1)


def test_the_same_body_to_another_url_misses(project):
    project.tests("def test_it(llm_cassette): post(body('Hi'))")
    project.round_trip(passed=1)
    project.tests("def test_it(llm_cassette): post(body('Hi'), URL + '?api-version=2')")
    project.run().stdout.fnmatch_lines(["Cassette miss: the request changed at url"])


def test_a_comment_in_the_ini_file_ignores_nothing_and_a_regex_keeps_its_hash(project):
    project.ini(
        "llm_ignore_fields = user  # but not model",
        "llm_ignore_patterns =\n  time  # of day\n  order #\\d+",
    )
    test = "def test_it(llm_cassette): ask('{0}:30, order #{0}', user='{0}', model={1!r})"
    project.tests(test.format(1, "a"))
    project.round_trip(passed=1)
    project.tests(test.format(2, "a"))
    project.run().assert_outcomes(passed=1)
    project.tests(test.format(2, "b"))
    project.run().assert_outcomes(failed=1)
