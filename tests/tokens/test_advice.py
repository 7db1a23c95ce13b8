"""What a drift failure advises."""

from pathlib import Path

import pytest

from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.checks.thresholds import Gate, Threshold
from pytest_cassette_llm.tokens._estimators import load_estimator
from tests.support import calls

TEXT = "नमस्ते, आप कैसे हैं? " * 20
CALL = calls.exchange(calls.chat(TEXT))


@pytest.mark.parametrize(
    ("name", "rates", "advice"),
    [
        ("usage-history", None, "`llm_estimator = tokenizer`"),
        ("usage-history", Path(__file__).parents[1] / "frozen/rates-1.json", "llm_rates again"),
        ("chars4", None, "Use the usage-history estimator"),
        ("builtins:id", None, "Mend the counter builtins:id"),
    ],
)
def test_the_advice_fits_the_settings(name, rates, advice):
    made = stored_calls([CALL], load_estimator(name, rates))
    limit = Threshold(0.1, "a marker")
    last_line = check_drift(made, Gate(limit, limit)).splitlines()[-1]
    assert advice in last_line
    assert last_line.endswith("raise the threshold that a marker sets.")
