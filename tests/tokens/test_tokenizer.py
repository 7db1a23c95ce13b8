"""The `tokenizer` estimator, with a tokenizer that is made here and so needs no download."""

import json
import sys

import pytest

from pytest_cassette_llm import CassetteError
from pytest_cassette_llm.tokens._estimators import load_estimator
from tests.support import replies
from tests.support.histories import assistant, prompt, user

pytest.importorskip("tokenizers")

# This makes a token of every word, and asks for texts to be cut, which counting must ignore.
BY_WORDS = {
    "version": "1.0",
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
}
TEXT = "Donaudampfschifffahrtsgesellschaft " * 50


@pytest.fixture
def by_words(tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(BY_WORDS))
    return path


def estimator(*tokenizers, rates=None):
    return load_estimator("tokenizer", rates, tokenizers)()


def test_text_is_counted_by_the_named_tokenizer_on_the_same_engine(by_words):
    counter = estimator(("other", "none"), ("MINE-*", by_words))
    first = prompt([user(TEXT)], "mine-7b")
    estimate = counter.estimate(first)
    assert (estimate.tokens, estimate.source) == (3 + 4 + 50, "tokenizer, no data")
    counter.learn(first, 57)
    later = counter.estimate(prompt([user(TEXT), assistant("a b"), user("c")], "mine-7b"))
    assert later.parts == (("measured prefix", 57), ("new messages", 11))


def test_claude_has_its_own_tokenizer():
    ctok = pytest.importorskip("ctok")
    estimate = estimator().estimate(prompt([user(TEXT)], "claude-sonnet-4-5", "anthropic"))
    assert estimate.tokens == pytest.approx(ctok.token_count(TEXT), abs=1)


def test_a_tokenizer_that_cannot_be_had_is_an_error(tmp_path, monkeypatch):
    def error(*tokenizers, model="mine"):
        with pytest.raises(CassetteError) as raised:
            estimator(*tokenizers).estimate(prompt([user("Hi")], model))
        return str(raised.value)

    assert "No tokenizer is known for the model mine. Name one in llm_tokenizers" in error()
    assert "No tokenizer is known for the model grok-4" in error(model="grok-4")
    assert "Can't load the tokenizer" in error(("*", tmp_path / "missing.json"))
    assert "Can't load the tokenizer o201k_base" in error(("*", "o201k_base"))
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    assert "pytest-cassette-llm[tokenizer]" in error(("*", "p50k_base"))


def test_the_settings_reach_the_gate(project):
    project.file("models/tokenizer.json", json.dumps(BY_WORDS))
    project.ini(
        "llm_estimator = tokenizer",
        "llm_drift_threshold = 2%",
        "llm_tokenizers =\n  qwen3:4b: o200k_base\n  gpt-4o-* : 'models/tokenizer.json'  # ours",
    )
    project.server.will(lambda seen: replies.openai_chat(seen.json, "Fine", 57))
    project.tests(f"def test_it(llm_cassette): ask({TEXT!r})")
    project.record().assert_outcomes(passed=1)
    result = project.run("-o", "llm_tokenizers=nonsense")
    result.stderr.fnmatch_lines(["*llm_tokenizers: 'nonsense' is not `model glob: source`*"])
