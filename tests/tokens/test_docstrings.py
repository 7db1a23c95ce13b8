"""The examples in the token API's docstrings give what they show."""

import doctest

import pytest

from pytest_cassette_llm import tokens
from pytest_cassette_llm.tokens import _api, _ledger


@pytest.mark.parametrize("module", [tokens, _api, _ledger], ids=lambda module: module.__name__)
def test_examples(module):
    public = {name: getattr(tokens, name) for name in tokens.__all__}
    results = doctest.testmod(module, extraglobs=public)
    assert results.attempted
    assert not results.failed
