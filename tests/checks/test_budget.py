import threading
from dataclasses import replace

import pytest

from pytest_cassette_llm.checks.budget import check_budget
from pytest_cassette_llm.checks.prices import Prices
from tests.support import replies
from tests.support.calls import chat, exchange, measured

GOOD = exchange()
NO_USAGE = exchange(chat(stream=True))
REFUSED = exchange(answer=replies.error(429))
WEATHER = exchange({"city": "Oslo"}, {"sky": "grey"}, url="https://weather.example/now")
IMAGE = exchange({"model": "gpt-image-1"}, {"data": []}, url="https://x.example/v1/images")
COUNTING = exchange(chat(), {"input_tokens": 3}, url="https://x.example/v1/messages/count_tokens")


def verdict(*calls, **budget):
    return check_budget(measured(*calls), budget, Prices(["gpt-4o-mini: 1000, 1000"]))


@pytest.mark.parametrize(
    ("name", "used", "shown"),
    [
        ("calls", 2, "2 calls"),
        ("input_tokens", 62, "62 input tokens"),
        ("output_tokens", 14, "14 output tokens"),
        ("usd", 0.076, "$0.076"),
    ],
)
def test_a_limit_may_be_reached_but_not_passed(name, used, shown):
    assert verdict(GOOD, GOOD, **{name: used}) is None
    assert f"exceeded: {shown}, over {name}=" in verdict(GOOD, GOOD, **{name: used * 0.99})


def test_the_largest_calls_are_shown():
    lines = verdict(*[GOOD] * 6, exchange(tokens=900), input_tokens=10).splitlines()
    assert (lines[1], lines[6]) == ("  call 7, gpt-4o-mini: 900 input tokens", "  and 2 more")


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([NO_USAGE], "none of"),
        ([GOOD, NO_USAGE], "include_usage"),
        ([GOOD, IMAGE], "only some of"),
        ([REFUSED], "the call failed"),
    ],
)
def test_missing_usage_fails(calls, words):
    assert words in verdict(*calls, input_tokens=999)
    assert words in verdict(*calls, usd=999)
    assert verdict(*calls, calls=9) is None


def test_what_is_not_billed_needs_no_usage():
    assert verdict(REFUSED, GOOD, WEATHER, COUNTING, input_tokens=31, usd=1) is None
    assert verdict(input_tokens=0) is None


def test_a_missing_price_fails():
    unpriced = exchange(chat(model="homemade"))
    assert "no price for homemade" in verdict(GOOD, unpriced, usd=999)
    assert verdict(GOOD, unpriced, input_tokens=999) is None


def test_the_usage_of_another_request_proves_nothing():
    assert "stale" in verdict(replace(GOOD, accepted={"model": "0"}), input_tokens=99)


def test_markers_add_up_and_the_closest_wins(project):
    project.tests("""
        pytestmark = pytest.mark.llm_budget(calls=1, output_tokens=10)
        def test_within(): ask()
        def test_over(): ask(); ask()
        @pytest.mark.llm_budget(calls=2)
        def test_more_calls(): ask(); ask()
        @pytest.mark.llm_budget(calls=2, output_tokens=14)
        def test_more_of_both(): ask(); ask()
    """)
    project.round_trip(passed=2, failed=2).stdout.fnmatch_lines(
        [
            "LLM budget exceeded: 2 calls, over calls=1; 14 output tokens, over output_tokens=10",
            "LLM budget exceeded: 14 output tokens, over output_tokens=10",
        ]
    )


@pytest.mark.parametrize(
    ("marker", "problem"),
    [
        ("llm_budget", "it has no limit"),
        ("llm_budget(3)", "It takes calls, input_tokens"),
        ("llm_budget(tokens=3)", "tokens"),
        ("llm_budget(calls=-1)", "not a count"),
        ("llm_budget(usd='cheap')", "not an amount"),
        ("llm_stable_prefix(True)", "no arguments"),
    ],
)
def test_a_bad_marker_is_an_error_before_anything_is_sent(project, marker, problem):
    project.tests(f"@pytest.mark.{marker}\ndef test_it(): ask()")
    result = project.record()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"@pytest.mark.{marker.partition('(')[0]}: *{problem}*"])
    assert not project.server.seen


def test_calls_in_flight_and_in_the_teardown_count(project):
    release = threading.Event()
    project.server.will(lambda seen: release.wait(20) and project.server.usual(seen))
    project.tests("""
        import contextlib, threading

        def ask_while_the_server_lasts():
            with contextlib.suppress(Exception):
                ask()

        @pytest.fixture
        def goodbye():
            yield
            ask("goodbye")

        @pytest.mark.llm_budget(calls=0)
        def test_in_flight(llm_cassette):
            threading.Thread(target=ask_while_the_server_lasts).start()
            while not llm_cassette._session.calls(): pass

        @pytest.mark.llm_budget(output_tokens=10)
        def test_teardown(goodbye): ask()
    """)
    try:
        result = project.record("-k", "in_flight")
    finally:
        release.set()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["LLM budget exceeded: 1 call*over calls=0"])
    result = project.record("-k", "teardown")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["LLM budget exceeded: * output tokens, over output_tokens=10"])


def test_calls_in_a_block_count(project):
    project.tests("""
        from pytest_cassette_llm import use_cassette

        @pytest.mark.llm_budget(calls=2)
        def test_it():
            ask("in the test")
            with use_cassette("outer.llm.json", "record"):
                ask("in a block")
                with use_cassette("inner.llm.json", "record"):
                    ask("in a block in a block")
    """)
    project.record("--llm-max-calls=2").stdout.fnmatch_lines(["*--llm-max-calls=2 is reached*"])
    assert len(project.server.seen) == 2
    project.record().stdout.fnmatch_lines(["LLM budget exceeded: 3 calls*over calls=2"])
