"""Texts that are easy to misjudge come near the count of the model's real tokenizer."""

import unicodedata

import pytest

from tests.support.histories import first_estimate, user

SEPARATE_ACCENTS = unicodedata.normalize("NFD", "Chuyến phà đầu tiên rời bến lúc bảy giờ sáng. ")


# The counts are those of o200k_base and of Qwen 3's tokenizer, which joins accents first.
@pytest.mark.parametrize(
    ("model", "text", "count"),
    [
        ("gpt-4o", "lorem ipsum dolor sit amet " * 100, 502),
        ("gpt-4o", "x" * 4000, 500),
        ("gpt-4o", SEPARATE_ACCENTS * 50, 1751),
        ("qwen3-32b", SEPARATE_ACCENTS * 50, 751),
    ],
    ids=["lorem ipsum", "one letter", "accents kept apart", "accents joined"],
)
def test_the_estimate_is_within_a_tenth(model, text, count):
    framing = first_estimate([user("a")], model).tokens - 1
    assert first_estimate([user(text)], model).tokens - framing == pytest.approx(count, rel=0.1)
