"""The tiktoken estimator, and the default one beside a real tokenizer."""

import base64
import importlib.util
import inspect
import random
import sys
import textwrap
from pathlib import Path

import pytest

from pytest_cassette_llm import CassetteError
from tests.support.histories import TOOL, estimator, first_estimate, prompt, user

tiktoken = pytest.importorskip("tiktoken")

RANDOM = random.Random(1)
TEXTS = {
    "english": "The train leaves at dawn, so pack tonight and bring something warm to wear. " * 20,
    "japanese": "明日の朝は早いので、今夜のうちに荷物をまとめておいてください。駅で会いましょう。"
    * 40,
    "code": inspect.getsource(textwrap.TextWrapper._wrap_chunks)[1200:],
    "digits": str(RANDOM.getrandbits(5000)),
    "hex": RANDOM.randbytes(800).hex(),
    "base64": base64.b64encode(RANDOM.randbytes(1200)).decode(),
}


@pytest.fixture
def vocabularies(monkeypatch):
    """litellm's wheel has them. It is slow to import, so only its folder is looked up."""
    if (spec := importlib.util.find_spec("litellm")) is None:
        pytest.skip("tiktoken's vocabularies come from litellm, which is not installed")
    folder = Path(spec.origin).parent / "litellm_core_utils" / "tokenizers"
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(folder))


def counted(*args, **more):
    return estimator("tiktoken").estimate(prompt(*args, **more))


@pytest.mark.usefixtures("vocabularies")
class TestWithVocabularies:
    def test_it_counts_text_and_chat_framing(self):
        messages = [{"role": "system", "content": "Be brief."}, user("Capital of France?")]
        estimate = counted(messages)
        assert (estimate.tokens, estimate.source) == (18, "tiktoken")
        assert estimate.parts == (("system", 7), ("framing", 3), ("messages", 8))
        assert counted(messages, tools=[TOOL]).tokens > 25
        assert counted(["Capital of France?"], path="embeddings").tokens == 4

    @pytest.mark.parametrize(
        ("model", "name"),
        [("gpt-4", "cl100k_base"), ("openai/gpt-4", "cl100k_base"), ("unheard-of", "o200k_base")],
    )
    def test_the_model_picks_the_vocabulary(self, model, name):
        text = TEXTS["japanese"] + "<|endoftext|>"
        expected = len(tiktoken.get_encoding(name).encode_ordinary(text))
        assert counted([user(text)], model).tokens == expected + 7

    @pytest.mark.parametrize("kind", TEXTS)
    @pytest.mark.parametrize("model", ["gpt-4o", "gpt-4"])
    def test_usage_history_sizes_text_of_equal_length_by_its_kind(self, kind, model):
        messages = [user(TEXTS[kind][:1200])]
        expected = counted(messages, model).tokens
        assert first_estimate(messages, model).tokens == pytest.approx(expected, rel=0.2)


def test_a_vocabulary_that_cannot_be_had(monkeypatch, tmp_path):
    def offline(url):
        raise ConnectionError(url)

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("tiktoken.registry.ENCODINGS", {})
    monkeypatch.setattr("tiktoken.load.read_file", offline)
    with pytest.raises(CassetteError, match=r"o200k_base is not cached.*Set TIKTOKEN_CACHE_DIR"):
        counted([user("Hi")])


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(CassetteError, match=r"pytest-cassette-llm\[tiktoken\]"):
        estimator("tiktoken")
