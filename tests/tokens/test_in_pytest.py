"""Estimates as a test sees them."""

import json
import shutil
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm import Cassette
from tests.support import replies
from tests.support.histories import assistant, user, words, write_cassette

FROZEN = Path(__file__).parents[1] / "frozen" / "rates-1.json"
HISTORY = [user("Hi"), assistant(words(9)), user(words(30)), assistant("Yes"), user("Why?")]
COUNTS = st.integers(1, 5000)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([1, 3, 5]), COUNTS), min_size=1, max_size=5), st.data())
def test_an_estimate_depends_on_neither_its_own_usage_nor_a_later_call(
    tmp_path_factory, calls, data
):
    def estimates(calls):
        path = tmp_path_factory.getbasetemp() / "property.yaml"
        write_cassette(path, [({"messages": HISTORY[:n]}, count) for n, count in calls])
        return [call.estimate for call in reversed(Cassette.load(path).calls)][::-1]

    index = data.draw(st.integers(0, len(calls) - 1))
    other = [*calls[:index], (calls[index][0], data.draw(COUNTS))]
    assert estimates(other) == estimates(calls)[: index + 1]


def test_the_conversation_has_the_providers_counts(project):
    def counting(tokens):
        return lambda seen: replies.openai_chat(seen.json, "Fine", tokens)

    project.server.will(*map(counting, (10, 77, 30)))
    project.tests("""
        from pytest_cassette_llm import CassetteError
        from pytest_cassette_llm.tokens import EstimateSource

        def test_it(llm_cassette):
            with pytest.raises(CassetteError, match="no conversation yet"):
                llm_cassette.conversation()
            history = [{"role": "user", "content": "one"}]
            history += [{"role": "assistant", "content": ask(history)}, history[0]]
            ask("something unrelated")
            ask(history)
            chat = llm_cassette.conversation()
            assert (chat.history, chat.model) == (history, "gpt-4o-mini")
            assert chat.records == [(1, 10), (3, 30)]
            assert chat.total_tokens() == (30, EstimateSource.MEASURED)
            assert chat.compact(10) > 0
            assert chat.total_tokens().source is EstimateSource.EXTRAPOLATED
            assert llm_cassette.conversation().history == history
    """)
    project.round_trip(passed=1)


def test_a_failure_shows_the_parts_and_llm_rates_mends_it(project):
    project.server.input_tokens = 131
    project.tests("""
        @pytest.mark.llm_drift("3%")
        def test_it(llm_cassette):
            ask("hello there", model="my-gateway")
            chat = llm_cassette.conversation()
            chat.records.clear()
            assert chat.total_tokens().tokens == llm_cassette.calls[0].estimate
    """)
    project.record().stdout.fnmatch_lines(
        [
            "    estimate   9 (usage-history, no data)",
            "*= 3 framing + 6 new messages",
            "*no rates for the model my-gateway, so generic ones were used*",
        ]
    )
    shutil.copy(FROZEN, project.path / "my rates.json")
    project.ini("llm_rates = my rates.json")
    project.run().assert_outcomes(passed=1)

    project.file("my rates.json", json.dumps({"version": 7}))
    result = project.run()
    assert result.ret != 0
    assert "format version 7" in str(result.stdout) + str(result.stderr)


def test_the_summary_names_the_field_that_made_a_lower_bound(project):
    project.server.input_tokens = 1500
    project.ini("llm_drift_threshold = 10%")
    project.tests("""
        def test_it(llm_cassette):
            ask("hello there", reasoning={"mode": "pro"})
    """)
    result = project.record()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*1 call unchecked*lower bound: unknown field reasoning.mode*"])
