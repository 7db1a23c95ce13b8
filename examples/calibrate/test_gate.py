"""Calls that the fit never saw pass a tight gate, because pytest.ini names the fitted rates.

    llm-cassette calibrate calibrate/cassettes/test_samples -o calibrate/smollm2.json

With the generic rates (`pytest calibrate -o llm_rates=`) the gate fails: they know nothing of the
worked example that this server puts before the tools.
"""

import pytest
import travel


@pytest.mark.llm_drift("5%")
async def test_the_fitted_rates_know_the_tool_preamble():
    assert await travel.answer_with_tools("What is the weather like in Buenos Aires today?")
