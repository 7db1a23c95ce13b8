"""What holds for any history and any records."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cassette_llm.tokens import (
    Conversation,
    apply_prune,
    prunable_indices,
    savings_for_drop,
    savings_for_prune,
    split_for_retained,
    total_tokens,
)
from tests.support import histories
from tests.support.histories import (
    estimator,
    prompt,
    prompt_of,
    steps,
    turn,
    unseen,
    user,
    with_records,
)

ANY_RECORDS = with_records() | with_records(rising=False)
MODELS = st.sampled_from([None, "gpt-4o", "claude-sonnet-4-5", "gemini-2.0-flash"])
quick = settings(max_examples=60)


@quick
@given(with_records(), MODELS)
def test_with_rising_records_estimates_rise_with_the_prefix(case, model):
    history, records = case
    totals = [total_tokens(history[:n], records, model=model) for n in range(len(history) + 1)]
    assert all(short.tokens <= long.tokens for short, long in pairwise(totals))
    assert [totals[length].tokens for length, _ in records] == [count for _, count in records]


@quick
@given(ANY_RECORDS, st.integers(0, 1500))
def test_the_retained_tail_fits_and_no_earlier_turn_would(case, retained):
    history, records = case

    def tail(start):
        return savings_for_drop(history, records, range(start, len(history))).tokens

    index = split_for_retained(history, records, retained).index
    assert tail(index) <= retained
    replies = [n for n in range(index) if history[n].get("role") in ("assistant", "model")]
    assert all(tail(n) > retained for n in replies)


@quick
@given(ANY_RECORDS, st.data())
def test_the_savings_of_adjacent_ranges_add_up(case, data):
    history, records = case
    a, b, c = sorted(data.draw(st.integers(0, len(history))) for _ in range(3))
    left, right, both = (
        savings_for_drop(history, records, range(*ends)).tokens for ends in ((a, b), (b, c), (a, c))
    )
    assert 0 <= left <= left + right == both <= total_tokens(history, records).tokens


@quick
@given(ANY_RECORDS, st.integers(0, 2))
def test_pruning_is_idempotent_and_saves_no_more_than_dropping(case, protected):
    history, records = case
    indices = prunable_indices(history, protected)
    pruned = apply_prune(history, indices)
    assert (apply_prune(pruned, indices), prunable_indices(pruned, protected)) == (pruned, [])
    dropped = sum(savings_for_drop(history, records, range(n, n + 1)).tokens for n in indices)
    assert 0 <= savings_for_prune(history, records, indices).tokens <= dropped + len(indices)


@quick
@given(with_records(), st.integers(0, 600))
def test_compacting_lowers_the_total_by_what_it_says(case, retained):
    conversation = Conversation(*case)
    before = conversation.total_tokens().tokens
    saved = conversation.compact(retained)
    if conversation.records:
        assert conversation.total_tokens().tokens == before - saved
    assert 0 <= saved <= before
    restored = Conversation.from_dict(conversation.to_dict())
    assert restored.total_tokens() == conversation.total_tokens()


@quick
@given(histories.histories(), st.lists(st.integers(1, 5000), min_size=1, max_size=5))
def test_the_parts_of_an_estimate_add_up_and_asking_changes_nothing(history, counts):
    asked, unasked = estimator(), estimator()
    for length, count in enumerate(counts):
        request = prompt(history[: 2 * length + 1])
        asked.estimate(request)
        asked.learn(request, count)
        unasked.learn(request, count)
    estimate = asked.estimate(prompt(history))
    assert estimate == unasked.estimate(prompt(history))
    assert estimate.tokens == sum(tokens for _, tokens in estimate.parts)


NAMES = st.sampled_from(
    """role content parts type text tools tool_calls function name arguments input prompt thinking
    reasoning response_format json_schema schema properties parameters required enum items $ref
    tool_choice functionResponse functionDeclarations toolResult source data image_url documents
    tool_use tool_result document assistant tool defer_loading thoughtSignature images""".split()  # noqa: SIM905
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | NAMES | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.dictionaries(NAMES, JUNK, max_size=4)


@quick
@given(OBJECTS, st.lists(OBJECTS, max_size=3), st.sampled_from(list(histories.PATHS)))
def test_a_body_of_any_shape_gets_an_estimate(fields, items, path):
    body = dict.fromkeys(("messages", "contents", "input", "tools"), items) | fields
    request, learner = prompt_of(body, path), estimator()
    assert learner.estimate(request).tokens >= 0
    learner.learn(request, 50)
    assert learner.estimate(request).tokens >= 0
    assert total_tokens(items, [], tools=items).tokens >= 0


@pytest.mark.parametrize(
    "work",
    [
        total_tokens,
        lambda history, records: savings_for_drop(history, records, range(len(history))),
        lambda history, records: savings_for_prune(history, records, prunable_indices(history, 1)),
        lambda history, records: Conversation(history, records).compact(5 * len(history)),
        lambda history, records: Conversation(history, records).prune(1),
    ],
    ids=["total", "drop", "prune savings", "compact", "prune"],
)
def test_ten_times_the_history_is_ten_times_the_work(work):
    def cost(turns):
        history = [
            message for _ in range(turns) for message in turn("chat", unseen("Sun"), unseen("Day"))
        ]
        records = [(n, 12 * n) for n in range(1, len(history), 2)]
        return steps(lambda: work(history, records))

    cost(1)
    assert 8 < cost(200) / cost(20) < 11


def test_ten_times_the_unrelated_calls_is_ten_times_the_work():
    def cost(calls):
        prompts, learner = [prompt([user(unseen("Question"))]) for _ in range(calls)], estimator()
        return steps(lambda: [(learner.estimate(p), learner.learn(p, 10)) for p in prompts])

    cost(1)
    assert 8 < cost(1000) / cost(100) < 11
