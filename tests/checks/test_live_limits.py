from unittest.mock import Mock

import pytest

from pytest_cassette_llm.runner.live_limits import LiveLimits
from pytest_cassette_llm.settings import Settings
from tests.support import replies
from tests.support.calls import chat, exchange

FIVE = """
    @pytest.mark.llm_cassette
    @pytest.mark.parametrize("n", range(5))
    def test_it(n): ask(f"Question {n}")
"""
CENT_A_CALL = "llm_prices = gpt-4o-mini: 100, 1000"  # 31 in and 7 out cost $0.0101


def test_calls_stop_at_the_limit_and_the_next_run_goes_on(project):
    project.tests("def test_it(llm_cassette):\n    for n in range(3): ask(str(n))")
    result = project.record("--llm-max-calls=2")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["*was not sent: --llm-max-calls=2 is reached*", "*2 calls recorded*", "*1 call not sent*"]
    )
    assert len(project.server.seen) == len(project.stored()) == 2
    project.record("--llm-max-calls=1").assert_outcomes(passed=1)
    project.record("--llm-max-calls=0").assert_outcomes(passed=1)
    assert len(project.server.seen) == len(project.stored()) == 3


def test_a_stopped_re_recording_loses_nothing(project):
    project.tests(FIVE)
    project.record()
    project.record("--llm-max-calls=2", flag="--llm-record=all").assert_outcomes(passed=2, failed=3)
    project.run().assert_outcomes(passed=5)


def test_threads_cannot_pass_the_limit(project):
    project.tests("""
        from concurrent.futures import ThreadPoolExecutor
        def test_it(llm_cassette):
            with ThreadPoolExecutor(8) as pool: list(pool.map(ask, map(str, range(16))))
    """)
    project.record("--llm-max-calls=5", flag="--llm-live").assert_outcomes(failed=1)
    assert len(project.server.seen) == 5


@pytest.mark.parametrize(("limit", "sent"), [("0", 0), ("0.02", 2), ("$0.025", 3)])
def test_calls_stop_once_the_cost_is_reached(project, limit, sent):
    project.ini(CENT_A_CALL)
    project.tests(FIVE)
    project.record(f"--llm-max-cost={limit}").assert_outcomes(passed=sent, failed=5 - sent)
    assert len(project.server.seen) == len(project.cassettes()) == sent


@pytest.mark.parametrize(
    ("more", "why"), [("model='homemade'", "no price for homemade"), ("stream=True", "no usage")]
)
def test_an_unknown_cost_stops_the_calls(project, more, why):
    project.tests(f"def test_it(llm_cassette):\n    for n in 'ab': post(body(n, {more}))")
    project.record("--llm-max-cost=100").stdout.fnmatch_lines([f"*can't be held*{why}*"])
    assert len(project.server.seen) == 1


def test_a_refused_call_costs_nothing(project):
    project.ini(CENT_A_CALL)
    project.server.will(replies.error(429))
    project.tests("def test_it(llm_cassette): post(body('a')); ask('a')")
    project.record("--llm-max-cost=0.01").assert_outcomes(passed=1)


@pytest.mark.parametrize(("flag", "sent"), [("--llm-max-calls=3", 3), ("--llm-max-cost=0.03", 4)])
def test_workers_share_a_limit(project, flag, sent):
    project.load_only("xdist.plugin")
    project.ini(CENT_A_CALL)
    project.tests(FIVE.replace("range(5)", "range(8)"))
    result = project.record(flag, "-n2")
    result.assert_outcomes(passed=sent, failed=8 - sent)
    result.stdout.fnmatch_lines(["*not sent*this worker's share, of 2*"])
    assert len(project.server.seen) == sent


def test_a_crashed_workers_share_is_not_spent_twice(project):
    project.load_only("xdist.plugin")
    project.tests("""
        import os
        def test_crash(llm_cassette): ask("a"); os._exit(1)
        def test_next(llm_cassette): ask("b")
    """)
    project.record("--llm-max-calls=1", "-n1").stdout.fnmatch_lines(["*replaces a crashed one*"])
    assert len(project.server.seen) == 1


def test_calls_under_way_count_toward_the_cost():
    limits = LiveLimits(Settings(max_cost=0.025, price_lines=("*: 1000, 0",)), {})
    finished = exchange(tokens=10)
    assert limits.may_send(Mock(request=finished.request, exchange=finished, done=True)) is None
    waiting = [Mock(request=finished.request, exchange=None, done=False) for _ in range(3)]
    reasons = [limits.may_send(call) for call in waiting]
    assert reasons[:2] == [None, None]
    assert "is reached with the calls under way, at about $0.03" in reasons[2]


def sent_at_once(body, *, before=(), prices=("*: 1000, 1000",)):
    """Return how many of 20 concurrent calls a limit of $1 lets through, and its last word."""
    limits = LiveLimits(Settings(max_cost=1, price_lines=prices), {})
    for call in before:
        assert limits.may_send(Mock(request=call.request, exchange=call, done=True)) is None
    burst = [Mock(request=exchange(body).request, exchange=None, done=False) for _ in range(20)]
    reasons = [limits.may_send(call) for call in burst]
    return reasons.count(None), reasons[-1]


@pytest.mark.parametrize(
    ("limit", "sent"), [({"max_tokens": 10}, 20), ({"max_tokens": 300}, 4), ({}, 1)]
)
def test_a_first_burst_counts_at_its_longest_answers(limit, sent):
    assert sent_at_once(chat(**limit))[0] == sent


def test_a_cheap_model_says_nothing_of_a_dear_one():
    prices = ("gpt-4o-mini: 1, 1", "gpt-4o: 1000, 1000")
    body = chat(model="gpt-4o", max_tokens=300)
    assert sent_at_once(body, before=[exchange()], prices=prices)[0] == 4


def test_a_short_prompt_says_nothing_of_a_long_one():
    assert sent_at_once(chat("word " * 300), before=[exchange()])[0] == 4


def test_a_burst_of_unknown_cost_is_stopped_after_its_first_call():
    sent, reason = sent_at_once(chat(model="homemade"), prices=())
    assert sent == 1
    assert "a call under way is unknown (no price for homemade. Give the price" in reason
