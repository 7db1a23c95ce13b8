"""Real pytest-recording does the replay, and we read along."""

import pytest
import vcr.patch
import yaml

from tests.support import replies

ONCE = "--record-mode=once"
needs_httpx2 = pytest.mark.skipif(not hasattr(vcr.patch, "httpx2"), reason="an older vcrpy")
PLAIN = """
    @pytest.mark.vcr
    def test_it():
        assert ask() == "Answer 1 to: hello there"
"""


def yamls(project):
    return {path.name: path.read_bytes() for path in project.path.rglob("*.yaml")}


def prompts(content):
    return [
        yaml.safe_load(each["request"]["body"])["messages"][0]["content"]
        for each in yaml.safe_load(content)["interactions"]
    ]


def recorded(project, source, *ini, passed=1):
    project.tests(source)
    project.ini(*ini)
    project.record(flag=ONCE).assert_outcomes(passed=passed)
    project.server.stop()


def test_a_vcr_test_is_left_alone_by_default(project):
    recorded(project, PLAIN, "llm_drift_threshold = 1%", "llm_estimator = chars4")
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*replayed*")


def test_one_line_of_ini_gives_the_figures_and_the_gate(project):
    recorded(project, PLAIN, "llm_observe_vcr = true", "llm_estimator = chars4")
    before = yamls(project)
    result = project.run("--llm-drift-threshold=91%")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*1 call* replayed*31*7*worst drift*-90.3%*"])
    result = project.run("--llm-drift-threshold=90%")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*drift -90.3%*", "*gpt-4o-mini*"])
    assert (yamls(project), project.cassettes()) == (before, {})


@pytest.mark.parametrize(
    "marker", ['llm_drift("5%", estimator="chars4")', "billing", "llm_budget(input_tokens=30)"]
)
def test_a_check_marker_switches_it_on(project, marker):
    recorded(project, PLAIN, "llm_drift_markers = billing: 2%", "llm_estimator = chars4")
    project.tests(f"\n    @pytest.mark.{marker}{PLAIN}")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*FAILURES*", "*31*", "llm-cassette: *"])
    result.stdout.no_fnmatch_line("*Cassette miss*")


def test_a_budget_that_is_kept_passes(project):
    recorded(project, f"\n    @pytest.mark.llm_budget(calls=1, input_tokens=31){PLAIN}")
    project.run().assert_outcomes(passed=1)


def test_the_fixture_has_the_calls_that_were_made_and_no_others(project):
    source = """
        @pytest.mark.vcr
        def test_it(llm_cassette):
            for number in range(1, COUNT + 1):
                ask(f"question {number}")
            assert llm_cassette.path.name == "test_it.yaml"
            assert len(llm_cassette.calls) == COUNT
            assert llm_cassette.calls[-1].text == f"Answer {COUNT} to: question {COUNT}"
            assert llm_cassette.usage.input_tokens == 31 * COUNT
            assert llm_cassette.token_drift()[1] == 31
            assert llm_cassette.reported_usage(body("question 2")).output_tokens == 7
    """
    recorded(project, source.replace("COUNT", "2"))
    project.tests(source.replace("COUNT", "1"))
    project.run().assert_outcomes(passed=1)


@needs_httpx2
def test_sdks_on_httpx2_are_seen(project, monkeypatch):
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY":
        monkeypatch.setenv(name, "none")
    source = """
        import asyncio, anthropic, openai

        async def stream():
            async with anthropic.AsyncAnthropic() as client:
                async with client.messages.stream(**body("Hi"), max_tokens=9) as events:
                    return await events.get_final_text()

        @pytest.mark.vcr
        def test_it(llm_cassette):
            openai.OpenAI().chat.completions.create(**body("Hi"))
            assert asyncio.run(stream()) == "Answer 2 to: Hi"
            assert [(c.protocol, c.text, c.usage.input_tokens) for c in llm_cassette.calls] == [
                ("openai-chat", "Answer 1 to: Hi", 31), ("anthropic", "Answer 2 to: Hi", 31)]
    """
    recorded(project, source)
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*stale*")


@pytest.mark.parametrize(
    "call",
    [
        "requests.post(URL, json=body('Hi'))",
        "requests.post(URL, data=io.BytesIO(json.dumps(body('Hi')).encode()))",
        "requests.post(URL, data=iter([json.dumps(body('Hi')).encode()]))",
        "asyncio.run(by_aiohttp())",
    ],
)
def test_other_libraries_are_seen(project, call):
    source = f"""
        import aiohttp, asyncio, io, json, requests

        async def by_aiohttp():
            async with aiohttp.ClientSession() as session:
                await (await session.post(URL, data=json.dumps(body("Hi")))).read()

        @pytest.mark.vcr
        def test_it(llm_cassette):
            {call}
            [made] = llm_cassette.calls
            assert (made.request.json, made.usage.input_tokens) == (body("Hi"), 31)
    """
    project.server.will(lambda seen: replies.openai_chat({}, "Hello", 31))
    recorded(project, source)
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*stale*")


def test_a_stale_answer_is_pointed_out_and_not_gated(project):
    recorded(project, PLAIN, "llm_observe_vcr = true", "llm_estimator = chars4")
    project.tests(PLAIN.replace("ask()", "ask('something else')"))
    result = project.run("--llm-drift-threshold=1%")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["  1 call stale (*) in test_it.py::test_it"])


def test_a_stale_call_shows_the_request_as_sent_and_an_explicit_gate_fails(project):
    recorded(project, PLAIN)
    project.tests("""
        @pytest.mark.vcr
        @pytest.mark.llm_drift("99%")
        def test_it(llm_cassette):
            ask("something else")
            assert llm_cassette.calls[0].request.json == body("something else")
    """)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*FAILURES*", "*stale*", "*short test summary*"])


def test_what_a_filter_or_an_ignore_rule_hides_is_no_change(project):
    source = """
        import uuid

        @pytest.fixture
        def vcr_config():
            return {"filter_headers": ["authorization"], "filter_post_data_parameters": ["user"]}

        @pytest.mark.vcr
        @pytest.mark.llm_drift("1000%")
        def test_it():
            ask(user=str(uuid.uuid4()), prompt_cache_key=str(uuid.uuid4()))
    """
    recorded(project, source, "llm_ignore_fields = prompt_cache_key")
    assert b"authorization" not in yamls(project)["test_it.yaml"]
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*stale*")


def test_vcrpy_still_decides_what_matches(project):
    source = PLAIN.replace("vcr", 'vcr(match_on=["uri", "body"], serializer="json")')
    recorded(project, source, "llm_observe_vcr = true")
    project.run().stdout.fnmatch_lines(["*1 call* replayed*"])
    project.tests(source.replace("ask()", "ask('something else')"))
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*CannotOverwriteExistingCassette*"])


@pytest.mark.parametrize(
    ("mode", "sent", "stored"),
    [
        ("none", 0, ["one"]),
        ("once", 0, ["one"]),
        ("new_episodes", 1, ["one", "two"]),
        ("rewrite", 2, ["one", "two"]),
    ],
)
def test_record_mode_keeps_its_meaning(project, mode, sent, stored):
    source = """
        @pytest.mark.vcr
        def test_it(llm_cassette):
            answers = [ask(prompt) for prompt in PROMPTS]
            assert [call.text for call in llm_cassette.calls] == answers
    """
    project.tests(source.replace("PROMPTS", '["one"]'))
    project.record(flag=ONCE).assert_outcomes(passed=1)
    project.tests(source.replace("PROMPTS", '["one", "two"]'))
    result = project.record(flag=f"--record-mode={mode}")
    result.assert_outcomes(**{"passed" if sent else "failed": 1})
    assert len(project.server.seen) == 1 + sent
    assert (prompts(yamls(project)["test_it.yaml"]), project.cassettes()) == (stored, {})


@pytest.mark.parametrize("flag", ["--llm-record", "--llm-record=all", "--llm-live"])
def test_our_flags_send_nothing_for_a_vcr_test(project, flag):
    project.tests(PLAIN)
    project.ini("llm_observe_vcr = true")
    project.record(flag=flag).assert_outcomes(failed=1)
    assert (project.server.seen, yamls(project), project.cassettes()) == ([], {}, {})


def test_disable_recording_goes_live_writes_nothing_and_is_still_checked(project):
    project.tests(PLAIN)
    project.ini("llm_observe_vcr = true", "llm_estimator = chars4", "llm_drift_threshold = 10%")
    result = project.record("--llm-record", flag="--disable-recording")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*-90.3%*"])
    assert (len(project.server.seen), yamls(project), project.cassettes()) == (1, {}, {})


BOTH = """
    @pytest.fixture(scope="module")
    def shared():
        return ask("shared")

    @pytest.mark.llm_cassette
    def test_ours(shared):
        assert ask("ours").endswith("ours")

    @pytest.mark.vcr
    def test_theirs(llm_cassette):
        assert ask("theirs").endswith("theirs")
        assert len(llm_cassette.calls) == 1

    @pytest.mark.llm_cassette
    def test_ours_again():
        assert ask("again").endswith("again")
"""


def test_block_network_blocks_what_is_live_and_nothing_else(project):
    project.tests(BOTH)
    project.record(ONCE).assert_outcomes(passed=3)
    before = project.cassettes()
    project.run("--block-network").assert_outcomes(passed=3)
    for flag, test in ("--disable-recording", "theirs"), ("--llm-record=all", "again"):
        result = project.record("--block-network", "-k", test, flag=flag)
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["*Network is disabled*"])
    assert (len(project.server.seen), project.cassettes()) == (4, before)


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "theirs first"])
def test_neither_plugin_records_the_other_s_traffic(project, monkeypatch, order):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugins = [f"-p{name}" for name in ["llm_cassette", "recording"][::order]]
    tests = [f"test_it.py::test_{name}" for name in ["ours", "theirs", "ours_again"][::order]]
    project.tests(BOTH)
    project.record(ONCE, *plugins, *tests, subprocess=True).assert_outcomes(passed=3)
    [(name, content)] = yamls(project).items()
    assert (name, prompts(content)) == ("test_theirs.yaml", ["theirs"])
    ours = project.cassettes().values()
    assert [each.count(b'"request"') for each in ours] == [1, 1, 1]
    assert not any(b"theirs" in each for each in ours)
    project.server.stop()
    project.run(*plugins, *tests[::-1], subprocess=True).assert_outcomes(passed=3)


def test_pytest_recording_loaded_by_its_module_name(project):
    recorded(project, PLAIN, "llm_observe_vcr = true")
    result = project.run("-pno:recording", "-ppytest_recording.plugin")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*1 call* replayed*"])


def test_vcrpy_first_imported_under_our_patches_does_not_go_through_them(project):
    project.tests(BOTH.replace('assert ask("ours")', 'import vcr; assert ask("ours")'))
    project.record(ONCE, subprocess=True).assert_outcomes(passed=3)
    assert not any(b"theirs" in each for each in project.cassettes().values())
    assert prompts(yamls(project)["test_theirs.yaml"]) == ["theirs"]


def test_only_model_calls_count(project):
    source = """
        @pytest.mark.vcr
        def test_it(llm_cassette):
            ask()
            post({"spans": []}, URL.replace("chat/completions", "traces"))
            post({}, URL.replace("v1/chat/completions", "orders"))
            assert [call.protocol for call in llm_cassette.calls] == ["openai-chat"]
    """
    recorded(project, source)
    project.run().assert_outcomes(passed=1)


def test_a_live_call_that_vcrpy_ignores_still_counts(project):
    project.tests("""
        @pytest.mark.vcr(ignore_localhost=True)
        def test_it(llm_cassette):
            ask()
            assert llm_cassette.usage.input_tokens == 31
    """)
    project.run().assert_outcomes(passed=1)
    assert yamls(project) == {}


def test_a_repeat_of_a_call_just_recorded_counts(project):
    source = """
        @pytest.mark.vcr(allow_playback_repeats=True)
        def test_it(llm_cassette):
            ask()
            ask()
            assert llm_cassette.usage.input_tokens == 62
    """
    recorded(project, source)
    project.run().assert_outcomes(passed=1)


def test_a_recording_that_we_cannot_read_is_still_vcrpy_s_to_replay(project):
    source = """
        @pytest.mark.vcr
        def test_it(llm_cassette):
            deep = []
            for _ in range(200):
                deep = [deep]
            ask(deep=deep)
            assert ask() == "Answer 2 to: hello there"
            assert len(llm_cassette.calls) == 1
    """
    recorded(project, source)
    project.run().assert_outcomes(passed=1)


def test_reports_have_the_observed_calls(project):
    recorded(project, PLAIN, "llm_observe_vcr = true")
    project.run("--llm-report=report.json", "-n1").assert_outcomes(passed=1)
    report = (project.path / "report.json").read_text("utf-8")
    assert all(part in report for part in ("test_it.py::test_it", "gpt-4o-mini", "31"))
