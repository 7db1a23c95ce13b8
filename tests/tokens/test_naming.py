"""What `llm_estimator` can name, the app's own counter included."""

import sys

import pytest

from pytest_cassette_llm import CassetteError
from tests.support.histories import TOOL, assistant, estimator, prompt, user

HI = [user("Hi")]


@pytest.fixture
def counter(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "own_counter.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return estimator("own_counter : count")

    yield load
    sys.modules.pop("own_counter", None)


@pytest.mark.parametrize("name", ["Usage_History", " usage history ", "CHARS-4"])
def test_case_and_spacing_do_not_count(name):
    assert estimator(name).estimate(prompt(HI)).source[:5] == name.strip().lower()[:5]


def test_an_unknown_name_lists_the_known():
    with pytest.raises(CassetteError, match=r"'bytes' is not an estimator\. Use usage-history"):
        estimator("bytes")


def test_a_counter_gets_the_records_that_still_hold(counter):
    own = counter("def count(prompt): return sum(r.input_tokens for r in prompt.records)")
    history = [*HI, assistant("Hello"), *HI, assistant("Again"), *HI]
    own.learn(prompt(history[:1]), 1)
    own.learn(prompt(history[:3]), 20)
    own.learn(prompt(history[:3], tools=[TOOL]), 300)
    own.learn(prompt([user("Other")]), 4000)
    estimate = own.estimate(prompt(history))
    assert (estimate.tokens, estimate.source) == (21, "own_counter:count")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "Can't import the estimator own_counter:count: AttributeError"),
        ("\n1 / 0", r"Can't import .*ZeroDivisionError.*own_counter.py:2"),
        ("count = 3", "is not a function"),
        ("def count(prompt):\n  return prompt.body['x']", r"raised KeyError.*own_counter.py:2"),
        ("def count(prompt): return 1.5", r"own_counter.py:1\) returned 1.5"),
        ("def count(prompt): return -1", "returned -1"),
        ("count = bool", "returned True"),
    ],
)
def test_a_faulty_counter_is_explained(counter, source, message):
    with pytest.raises(CassetteError, match=message):
        counter(source).estimate(prompt(HI))
