"""The drift gate. The server reports 31 tokens, and chars4 makes 3 of "hello there"."""

import pytest

from tests.support import replies

PLAIN = "def test_it(llm_cassette): ask()"
COUNTER = "def count(prompt): return {}"


@pytest.fixture
def recorded(project):
    project.tests(PLAIN)
    project.record().assert_outcomes(passed=1)
    project.server.stop()
    return project


def test_token_drift_and_reported_usage(project):
    project.ini("llm_estimator = chars4")
    project.tests("""
        def test_it(llm_cassette):
            assert (llm_cassette.token_drift(), llm_cassette.usage) == (None, None)
            ask("hello there")
            assert llm_cassette.token_drift() == (3, 31)
            assert llm_cassette.calls[0].drift == (3 - 31) / 31
            assert llm_cassette.reported_usage(body("hello there")).input_tokens == 31
            assert llm_cassette.reported_usage(body("other")) is None
            assert len(llm_cassette.calls) == 1
    """)
    project.round_trip(passed=1)


@pytest.mark.parametrize(
    ("lines", "passes"),
    [
        (["llm_drift_threshold = 90%"], False),
        (["llm_drift_threshold = 91%"], True),
        (["llm_drift_threshold = 0.9"], False),
        (["llm_drift_threshold = 90 %"], False),
        (["llm_drift_threshold = OFF"], True),
        ([], True),
        (["llm_drift_threshold = 0", "llm_drift_tolerance = 28"], True),
        (["llm_drift_threshold = 0", "llm_drift_tolerance = 27"], False),
        (["llm_drift_threshold = 1%  # strict", 'llm_drift_tolerance = "28" ; tokens'], True),
        (["llm_drift_threshold = 91%", "llm_model = another plugin's"], True),
    ],
)
def test_the_ini_threshold(recorded, lines, passes):
    recorded.ini("llm_estimator = chars4", *lines)
    recorded.run().assert_outcomes(passed=passes, failed=not passes)


def test_the_message_has_the_figures_and_where_the_threshold_was_set(recorded):
    recorded.ini("llm_estimator = chars4", "llm_drift_threshold = 90%")
    recorded.run().stdout.fnmatch_lines(
        [
            "Token drift -90.3% exceeds the threshold of 90%*",
            "  call 1, gpt-4o-mini",
            "    estimate   3 (chars4)",
            "    reported   31",
            "    drift      -90.3%",
            "    threshold  90%, set by llm_drift_threshold in pytest.ini",
        ]
    )


@pytest.mark.parametrize(
    ("marker", "flag", "failure"),
    [
        ("", "91%", None),
        ("", "80%", "80%, set by --llm-drift-threshold"),
        ("@pytest.mark.billing", "91%", "2%, set by @pytest.mark.billing*"),
        ("@pytest.mark.loose", "1%", None),
        ("pytestmark = pytest.mark.billing\n@pytest.mark.llm_drift('95%')", "1%", None),
        ("pytestmark = pytest.mark.llm_drift('off')\n@pytest.mark.billing", "off", "2%*"),
        ("@pytest.mark.llm_drift(0.5)", "off", "50%, set by @pytest.mark.llm_drift"),
        ("@pytest.mark.llm_drift('1%', under='off')", "off", None),
        ("@pytest.mark.llm_drift('off', over='1%')", "off", None),
        ("@pytest.mark.llm_drift('99%', under='5%')", "off", "5%*under*"),
        ("@pytest.mark.llm_drift('1%', tolerance=30)", "off", None),
        ("@pytest.mark.llm_drift(0, estimator='counter:count')", "off", None),
    ],
)
def test_the_closest_marker_wins_then_the_flag(recorded, marker, flag, failure):
    recorded.ini(
        "llm_estimator = chars4",
        "llm_drift_threshold = 50%",
        "llm_drift_markers =\n  billing: 2%\n  loose: off",
    )
    recorded.file("counter.py", COUNTER.format(31))
    recorded.tests(f"{marker}\n" + (PLAIN.replace("llm_cassette", "") if marker else PLAIN))
    result = recorded.run("--strict-markers", f"--llm-drift-threshold={flag}")
    result.assert_outcomes(passed=not failure, failed=bool(failure))
    result.stdout.fnmatch_lines([f"    threshold  {failure}" if failure else "*1 call* replayed*"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tox.ini", "[pytest]\nllm_estimator=chars4\nllm_drift_threshold=10%"),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\nllm_estimator='chars4'\nllm_drift_threshold=0.1",
        ),
        pytest.param(
            "pyproject.toml",
            "[tool.pytest]\nllm_estimator='chars4'\nllm_drift_threshold=0.1\n"
            "llm_drift_tolerance=2\nllm_observe_vcr=false\nllm_drift_markers=['a: 1%']",
            marks=pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="needs typed keys"),
        ),
    ],
)
def test_every_kind_of_settings_file(recorded, name, text):
    (recorded.path / "pytest.ini").unlink()
    recorded.file(name, text)
    recorded.run().stdout.fnmatch_lines([f"*10%, set by llm_drift_threshold in {name}*"])


def test_a_counter_sees_the_prompt_and_only_earlier_records(project):
    project.file(
        "counter.py",
        """
        seen = []
        def count(prompt):
            seen.append((prompt.model, prompt.protocol, len(prompt.messages), len(prompt.records)))
            prompt.body["messages"].clear()
            return 31
        """,
    )
    project.tests("""
        import counter
        @pytest.mark.llm_drift(0, estimator="counter:count")
        def test_it(llm_cassette):
            history = [{"role": "user", "content": "one"}]
            history += [{"role": "assistant", "content": ask(history)}, history[0]]
            ask(history)
            assert [call.estimate for call in llm_cassette.calls] == [31, 31]
            assert counter.seen == [("gpt-4o-mini", "openai-chat", *n) for n in [(1, 0), (3, 1)]]
            assert llm_cassette.calls[1].request.json["messages"] == history
            assert llm_cassette.conversation().history == history
    """)
    project.round_trip(passed=1)


def test_a_repeat_does_not_see_its_own_count(recorded):
    recorded.tests("""
        @pytest.mark.llm_cassette(allow_repeats=True)
        def test_it(llm_cassette):
            ask()
            first = llm_cassette.token_drift()
            ask()
            assert llm_cassette.token_drift() == first != (31, 31)
    """)
    recorded.run().assert_outcomes(passed=1)


def test_a_stream_without_usage_passes_no_marker_silently(project):
    project.tests("""
        @pytest.mark.llm_drift("99%")
        def test_marked(): post(body("Hi", stream=True))
        def test_unmarked(llm_cassette):
            post(body("Hi", stream=True))
            assert llm_cassette.usage is llm_cassette.calls[0].drift is None
    """)
    result = project.round_trip("--llm-drift-threshold=1%", passed=1, failed=1)
    result.stdout.fnmatch_lines(["*could check none*", "*include_usage*", "llm-cassette: *2 *"])


def test_the_shortfall_of_a_lower_bound_is_not_gated(project):
    project.server.input_tokens = 900
    project.tests("""
        def test_it(llm_cassette):
            part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A"*9000}}
            ask([{"role": "user", "content": [part]}])
    """)
    result = project.round_trip("--llm-drift-threshold=1%", passed=1)
    result.stdout.fnmatch_lines(["*lower bound*"])


def test_a_later_turn_rests_on_the_earlier_count_and_not_on_its_own(project):
    project.server.will(
        *(lambda seen, n=n: replies.openai_chat(seen.json, "Hi", n) for n in (100, 900))
    )
    project.tests("""
        def test_it(llm_cassette):
            ask("one")
            ask([{"role": "user", "content": "one"}, {"role": "user", "content": "two"}])
            estimated, reported = llm_cassette.token_drift()
            assert 100 < estimated < 120 and reported == 900
    """)
    project.round_trip(passed=1)


def test_a_lower_bound_that_is_too_high_is_gated(project):
    project.tests("""
        def test_it(llm_cassette):
            part = {"type": "image_url", "image_url": {"url": "https://a.test/cat.png"}}
            ask([{"role": "user", "content": [part, {"type": "text", "text": "word " * 200}]}])
    """)
    project.record("--llm-drift-threshold=50%").stdout.fnmatch_lines(["Token drift +*"])


def test_live_applies_the_checks_and_writes_nothing(project):
    project.tests(PLAIN)
    result = project.record("--llm-estimator=chars4", "--llm-drift-threshold=5%", flag="--llm-live")
    result.assert_outcomes(failed=1)
    assert (len(project.server.seen), project.cassettes()) == (1, {})
