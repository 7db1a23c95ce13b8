import json

import pytest

from pytest_cassette_llm.tokens import Conversation, EstimateSource
from tests.support.histories import TOOL, assistant, turn, user, words

MEASURED, INTERPOLATED, EXTRAPOLATED, NO_DATA = EstimateSource
SYSTEM = {"role": "system", "content": words(46)}


@pytest.fixture
def chat():
    """Its provider counts 200 for a message that the rates size at about 100."""
    made = Conversation([SYSTEM])
    for number in range(3):
        made.append(user(words(96)))
        made.record_usage(300 + 400 * number)
        made.append(assistant(words(96)))
    return made


def test_it_keeps_history_and_records_in_step(chat):
    assert chat.records == [(2, 300), (4, 700), (6, 1100)]
    assert repr(chat) == "<Conversation of 7 messages, 3 records>"
    assert chat.total_tokens() == (pytest.approx(1300, abs=15), EXTRAPOLATED)
    assert chat.split_for_retained(450) == (5, EXTRAPOLATED)


@pytest.mark.parametrize("summary", [None, user(words(46))])
def test_compaction_keeps_what_the_records_taught(chat, summary):
    before = chat.total_tokens().tokens
    saved = chat.compact(450, summary)
    assert chat.history == [SYSTEM, *filter(None, [summary]), user(words(96)), assistant(words(96))]
    assert saved == pytest.approx(700 if summary else 800, abs=15)
    assert chat.total_tokens() == (before - saved, EXTRAPOLATED)
    chat.append(user(words(96)))
    assert chat.total_tokens() == (pytest.approx(before - saved + 200, abs=15), EXTRAPOLATED)
    chat.record_usage(690)
    assert chat.total_tokens() == (690, MEASURED)


def test_compacting_to_nothing_keeps_the_latest_turn_the_fixed_cost_and_the_rate(chat):
    chat.compact(0)
    assert chat.history == [SYSTEM, user(words(96)), assistant(words(96))]
    assert chat.split_for_retained(0).index > 0
    assert chat.total_tokens() == (pytest.approx(500, abs=20), EXTRAPOLATED)
    chat = Conversation.from_dict(chat.to_dict())
    chat.append(user(words(96)))
    assert chat.total_tokens().tokens == pytest.approx(700, abs=30)


def test_a_history_that_fits_is_left_alone(chat):
    before = chat.to_dict()
    assert (chat.compact(5000, user("Summary")), chat.to_dict()) == (0, before)


def test_with_no_records_there_is_still_no_data():
    chat = Conversation([user(words(96)), assistant(words(96)), user(words(96))])
    assert chat.compact(120) == pytest.approx(200, abs=5)
    assert chat.total_tokens().source is NO_DATA


def test_pruning_waits_for_min_savings():
    history = turn("anthropic", words(300)) + turn("anthropic", words(300))
    chat = Conversation(history, [(1, 10), (3, 350), (8, 720)])
    assert (chat.prune(1, min_savings=400), chat.history) == (0, history)
    saved = chat.prune(1, min_savings=250)
    assert saved == pytest.approx(300, abs=15)
    assert chat.history == turn("anthropic", "") + history[4:]
    assert chat.total_tokens() == (720 - saved, EXTRAPOLATED)
    assert chat.prune(1) == 0


def test_it_survives_json(chat):
    chat.model, chat.tools, chat.system = "gpt-4o", [TOOL], "Be brief."
    chat.compact(450)
    data = chat.to_dict()
    restored = Conversation.from_dict(json.loads(json.dumps(data)))
    assert (restored.to_dict(), restored.total_tokens()) == (data, chat.total_tokens())
    data["history"][0]["content"] = "changed"
    assert chat.history[0]["content"] == words(46)


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"history": [], "records": [[1, 2]]},
        {"records": []},
        {"history": [], "records": [{"history_len": 0, "input_tokens": 5, "carried": [1, 0]}]},
    ],
)
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match=r"not what Conversation\.to_dict gives"):
        Conversation.from_dict(data)


def test_unreported_usage_is_refused(chat):
    with pytest.raises(ValueError, match="input_tokens=None"):
        chat.record_usage(None)
