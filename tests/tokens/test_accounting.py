"""The functions of `pytest_cassette_llm.tokens`, on worked cases."""

import subprocess
import sys

import pytest

from pytest_cassette_llm import tokens
from pytest_cassette_llm.tokens import (
    EstimateSource,
    UsageRecord,
    apply_prune,
    prunable_indices,
    savings_for_drop,
    savings_for_prune,
    split_for_retained,
    total_tokens,
)
from tests.support.histories import (
    SHAPES,
    TOOL,
    assistant,
    steps,
    tool_use,
    turn,
    unseen,
    user,
    words,
)

MEASURED, INTERPOLATED, EXTRAPOLATED, NO_DATA = EstimateSource
SIX = [user(words(96)), assistant(words(96))] * 3
RECORDS = [UsageRecord(2, 200), UsageRecord(4, 400), UsageRecord(6, 600)]


def test_it_needs_neither_pytest_nor_an_http_library():
    code = """if True:
        import sys
        for name in "pytest _pytest httpx httpx2 urllib3 aiohttp vcr numpy tiktoken".split():
            sys.modules[name] = None
        from pytest_cassette_llm.tokens import *
        print(total_tokens([{"role": "user", "content": "Hello"}], [(1, 8)]).tokens)
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("8\n", "")


def test_the_public_names_are_listed_and_no_others_resolve():
    assert all(getattr(tokens, name).__name__ == name for name in dir(tokens))
    with pytest.raises(AttributeError, match="Ledger"):
        _ = tokens.Ledger


def test_a_total_says_what_it_rests_on():
    assert total_tokens(SIX, RECORDS) == (600, MEASURED)
    assert total_tokens(SIX, RECORDS[:2]) == (pytest.approx(600, abs=3), EXTRAPOLATED)
    assert total_tokens(SIX, []) == (pytest.approx(600, rel=0.1), NO_DATA)
    assert total_tokens([], []) == (0, NO_DATA)


def test_a_count_is_shared_out_by_size_and_the_worse_source_wins():
    history = [user("Hi"), assistant(words(296)), user(words(96))]
    records = [(1, 8), (3, 408)]
    assert savings_for_drop(history, records, range(1, 3)) == (400, MEASURED)
    part = savings_for_drop(history, records, range(1, 2))
    assert part == (pytest.approx(300, abs=2), INTERPOLATED)
    assert savings_for_drop([*history, user("Hi")], records, range(2, 4)).source is EXTRAPOLATED


def test_new_messages_are_corrected_by_what_the_records_show():
    dear = [(2, 400), (4, 800)]
    assert total_tokens(SIX, dear).tokens == pytest.approx(1200, rel=0.04)


@pytest.mark.parametrize(
    "fixed",
    [{"system": words(1000)}, {"system": [{"text": words(1000)}]}, {"tools": [TOOL] * 20}, {}],
    ids=["system", "blocks", "tools", "not shown"],
)
def test_the_fixed_cost_is_neither_saved_nor_part_of_the_rate(fixed):
    records = [(2, 1200), (4, 1400)]
    assert savings_for_drop(SIX, records, range(2), **fixed).tokens == pytest.approx(200, rel=0.1)
    assert total_tokens(SIX, records, **fixed).tokens == pytest.approx(1600, abs=5)


def test_a_system_message_is_part_of_the_fixed_cost():
    history = [{"role": "system", "content": words(500)}, *SIX]
    assert savings_for_drop(history, [(3, 700)], range(1)).tokens == 0


def test_what_sizes_do_not_explain_goes_to_the_image():
    image = user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])
    history, records = [*SIX[:2], image, SIX[1]], [(2, 200), (4, 1300)]
    assert savings_for_drop(history, records, range(2, 3)).tokens == pytest.approx(1000, abs=10)
    assert total_tokens([*history, SIX[0]], records).tokens == pytest.approx(1400, abs=10)


@pytest.mark.parametrize("span", [range(0), range(3, 1), range(4, 7), range(-1, 2), range(10**18)])
def test_an_empty_or_out_of_bounds_range_saves_nothing(span):
    assert savings_for_drop(SIX, RECORDS, span).tokens == 0


@pytest.mark.parametrize(
    ("retained", "expected"),
    [
        (10**6, (0, INTERPOLATED)),
        (400, (2, MEASURED)),
        (399, (3, INTERPOLATED)),
        (0, (6, MEASURED)),
    ],
)
def test_the_split_is_the_smallest_index_that_fits(retained, expected):
    assert split_for_retained(SIX, RECORDS, retained) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_a_split_never_parts_a_result_from_its_call(shape):
    history = turn(shape, words(20))
    assert {split_for_retained(history, [], n).index for n in range(120)} == {0, 1, 3, 4}


def test_a_split_keeps_reasoning_with_its_calls():
    call, result = tool_use("responses", "Sun")
    thought = {"type": "reasoning", "content": [{"text": words(9)}]}
    history = [user("Hi"), thought, call, call, result, result]
    assert {split_for_retained(history, [], n).index for n in range(150)} == {0, 1, 6}


def test_splitting_is_not_quadratic():
    def cost(length):
        history = [user(unseen("Message")) for _ in range(length)]
        records = [(n, 10 * n) for n in range(1, length)]
        return steps(lambda: split_for_retained(history, records, 10))

    cost(1)
    assert 8 < cost(1000) / cost(100) < 11


@pytest.mark.parametrize("shape", SHAPES)
def test_pruning_empties_old_results_only(shape):
    history = turn(shape, "old") + turn(shape, "") + turn(shape, "new")
    assert [prunable_indices(history, n) for n in range(5)] == [[2, 10], [2], [2], [], []]
    pruned = apply_prune(history, [0, 2, 99, -2])
    assert pruned == turn(shape, "") * 2 + turn(shape, "new")
    assert history[:4] == turn(shape, "old")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_savings_of_pruning_are_not_overstated(shape):
    history = turn(shape, words(10))
    before, after = (total_tokens(messages, []).tokens for messages in (history, turn(shape, "")))
    records = [(4, before)]
    saved = savings_for_prune(history, records, [2, 2])
    assert before - after - 2 <= saved.tokens <= before - after
    assert saved.tokens < savings_for_drop(history, records, range(2, 3)).tokens - 3
    assert saved.source is INTERPOLATED
    assert savings_for_prune(history, records, [0, 1, 50]).tokens == 0


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (RECORDS[::-1], (600, MEASURED)),
        ([*RECORDS, (6, 610), (6, 605)], (605, MEASURED)),
        ([(2, 900), (6, 600)], (600, MEASURED)),
        ([*RECORDS, (9, 900)], (600, MEASURED)),
        ([(4, 400), (7, 450)], (450, EXTRAPOLATED)),
        ([(7, 450)], (450, NO_DATA)),
    ],
    ids=["unsorted", "repeated", "falling", "too long", "a ceiling", "only too long"],
)
def test_odd_records(records, expected):
    assert total_tokens(SIX, records) == expected
    assert savings_for_drop(SIX, records, range(2, 4)).tokens >= 0


@pytest.mark.parametrize("record", [(1, -5), (-1, 5), (1, None), (1, "5"), (1, 5.5), (True, 5)])
def test_a_record_that_is_no_count_is_refused(record):
    with pytest.raises(ValueError, match="two whole numbers, 0 or more"):
        total_tokens(SIX, [record])


def test_other_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"history\[1\] is a str, not a dict"):
        total_tokens([user("Hi"), "Hello"], [])
    with pytest.raises(ValueError, match="retained must be 0 or more"):
        split_for_retained(SIX, [], -1)
    with pytest.raises(ValueError, match="protected_turns must be 0 or more"):
        prunable_indices(SIX, -1)
    with pytest.raises(TypeError, match=r"range\(start, stop\), not \(1, 3\)"):
        savings_for_drop(SIX, [], (1, 3))


def test_an_sdk_block_is_sized_as_its_dict():
    types = pytest.importorskip("anthropic.types")
    block = types.TextBlock(type="text", text=words(50))
    assert total_tokens([assistant([block])], []) == total_tokens([assistant(words(50))], [])
