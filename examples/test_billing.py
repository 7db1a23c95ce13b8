"""The drift gate catches the app's characters/4 counter."""

import pytest
import travel


@pytest.mark.xfail(strict=True, reason="characters/4 misses the chat framing")
@pytest.mark.billing
@pytest.mark.llm_drift(estimator="travel:count_tokens")
def test_the_bill_is_right():
    travel.answer("What is the capital of Spain?")
