"""The summary's length and words, from made-up rows."""

from pytest_cassette_llm.report import summary
from tests.support.calls import chat, exchange, row


def rows_with(count, **reasons):
    rows = [row(f"test_{number:03}", exchange()) for number in range(count)]
    for number, test in enumerate(rows):
        test["calls"][0].update({name: text.format(number % 40) for name, text in reasons.items()})
    return rows


def test_it_is_a_few_lines_however_many_reasons_there_are():
    rows = rows_with(200, stale="edit {}", unchecked="stale: edit {}")
    assert list(summary.left_out(rows, verbose=False)) == []
    assert list(summary.stale(rows, verbose=False)) == [
        "  5 calls stale (edit 0) in test_000 and 4 more",
        "  5 calls stale (edit 1) in test_001 and 4 more",
        "  5 calls stale (edit 10) in test_010 and 4 more",
        "  185 calls stale for other reasons, which -v lists",
        "  To record the stale calls afresh: pytest --llm-record=stale",
    ]
    assert len(list(summary.left_out(rows_with(200, unchecked="why {}"), verbose=False))) == 4


def test_verbose_names_every_test():
    lines = list(summary.stale(rows_with(200, stale="edit {}"), verbose=True))
    assert sum(line.startswith("    test_") for line in lines) == 200


def test_the_totals_say_that_they_leave_out_a_call():
    rows = [row("test_it", exchange(), exchange(chat(stream=True)))]
    assert next(summary.left_out(rows, verbose=False)).endswith("leave out 1 call with no usage")
